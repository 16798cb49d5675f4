"""One controller on SQLite, and nodes that join it through NATS."""

import hashlib
import signal

import pytest

from cluster.machines import APP, Machines, statuses, ticket, wait_until_ready
from harness import is_alive, wait_for
from roost.wire.cluster.tickets import LINK_VERSION
from runtime.support import Gate, deploy_app, failure, limits_holding, output, result, spawn_with

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def machines(nats, tmp_path_factory):
    machines = Machines(tmp_path_factory.mktemp("cluster"), "--bus", nats.url)
    yield machines
    machines.close()


@pytest.fixture(scope="module")
def head(machines):
    head = machines.serve("head")
    given = head.user.json("nodes", "ticket")["ticket"]
    node = machines.start_node("first", "--join", given, "--max-workers", 2)
    machines.joined("first", node)
    deploy_app(head, "app", APP)
    return head


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path / "gate"))
    gate.open()


def test_code_secrets_large_values_and_nested_calls_follow_to_the_node(head):
    head.request("PUT", "/v1/secrets/WORD", {"value": "open sesame"})
    head.user.write(
        "job.py",
        """
        import hashlib, os, roost

        @roost.function(secrets=["WORD"])
        def flip(data):
            return data[::-1] + os.environ["WORD"].encode()

        @roost.function
        def outer(size):
            print("Žofie")
            return flip.remote(b"ab" * size)

        def main():
            for size in (1, 400_000, 3_000_000):
                print(hashlib.sha256(outer.remote(size)).hexdigest())
            print(sum(map(len, flip.map([b"x"] * 300))))
        """,
    )
    lines = head.user.roost("run", "job.py").stdout.split()
    sums = [hashlib.sha256(b"ba" * n + b"open sesame").hexdigest() for n in (1, 400_000, 3_000_000)]
    assert [line for line in lines if len(line) == 64] == sums
    assert (lines.count("Žofie"), lines[-1]) == (3, "3600")


def test_a_joining_node_takes_the_backlog_and_labels_and_draining_steer_calls(machines, head, gate):
    deploy_app(head, "picky", "@roost.function(labels=['gpu'])\ndef f(): pass")
    picky = head.spawn("picky.f")
    assert wait_for(lambda: limits_holding(head, picky)) == {"labels"}
    calls = [head.spawn("app.hold", gate=gate) for _ in range(4)]
    gate.reached(2)
    second = machines.join(head, "second", "--label", "gpu")
    gate.reached(4)
    assert head.final(picky)["node"] == "second"

    draining = head.user.start("nodes", "drain", "second")
    wait_for(lambda: statuses(head)["second"] == "draining")
    assert draining.poll() is None
    gate.open()
    assert draining.wait(30) == 0
    assert [result(head.final(call)) for call in calls] == ["done"] * 4
    assert statuses(head)["second"] == "drained"
    picky = head.spawn("picky.f")
    assert wait_for(lambda: limits_holding(head, picky)) == {"labels", "draining"}
    assert head.explained(picky) == ["draining"]
    head.request("DELETE", "/v1/nodes/second/drain")
    assert head.final(picky)["status"] == "succeeded"

    second.terminate()
    assert second.wait(30) == 0
    wait_for(lambda: head.get("/v1/nodes")["absent"] == ["second"])


def test_a_killed_nodes_calls_are_lost_or_retried_and_it_returns_without_a_ticket(
    machines, head, gate
):
    source = APP.replace("@roost.function\n", "@roost.function(labels=['frail'])\n")
    deploy_app(head, "frail", source)
    node = machines.join(head, "frail", "--label", "frail")
    once = head.spawn("frail.hold", gate=gate)
    twice = spawn_with(head, "frail.hold", {"retries": 1}, gate=gate)
    pids = gate.reached(2)
    node.kill()
    wait_for(lambda: not any(map(is_alive, pids)))
    node = machines.joined("frail", machines.start_node("frail", "--label", "frail"))
    assert failure(head.final(once))["kind"] == "node_lost"
    assert head.explained(once)[0] == "node_lost"
    gate.reached(3)

    # On SIGTERM it finishes what it has.
    node.terminate()
    wait_for(lambda: statuses(head)["frail"] == "draining")
    gate.open()
    assert (head.final(twice)["attempts"], len(gate.visits), node.wait(30)) == (2, 3, 0)

    head.user.roost("nodes", "remove", "frail")
    said = machines.user("frail").roost("node", "--name", "frail", status=2).stderr
    assert "has been removed" in said


def test_tickets_expire_and_can_be_revoked_and_the_data_port_refuses_strangers(machines, head):
    stranger = machines.user("stranger")
    expired, revoked = ticket(head, valid_s=0.001), ticket(head)
    head.user.roost("nodes", "revoke", revoked)
    for given, cause in ((expired, "expired"), (revoked, "revoked"), (revoked[:-9], "cut short")):
        assert cause in stranger.roost("node", "--join", given, status=2).stderr
    digest = head.request("POST", "/v1/sdk/blobs", b"private").json["blob"]
    for token in ("", "node.first.00", head.token):
        headers = {"Authorization": f"Bearer {token}"}
        assert head.request("GET", f"/v1/data/blobs/{digest}", None, headers).status == 401
        assert head.request("POST", "/v1/data/blobs", b"x", headers).status == 401
        body = {"name": "x", "link_version": LINK_VERSION}
        assert head.request("POST", "/v1/data/join", body, headers).status == 401


def test_a_restarted_controller_takes_over_running_calls_and_cancels(machines, head, gate):
    deploy_app(head, "stuck", APP.replace("retries=1", "retries=1, labels=['stuck']"))
    node, stuck_gate = machines.join(head, "stuck", "--label", "stuck"), Gate(gate + "-stuck")
    stuck = head.spawn("stuck.hold_again", gate=stuck_gate)
    stuck_gate.reached()
    head.request("PUT", "/v1/nodes/stuck/drain")
    # The file's other tests have used this server too.
    earlier = head.causes()
    node.send_signal(signal.SIGSTOP)
    assert head.request("POST", f"/v1/calls/{stuck}/cancel?wait=0").json["status"] == "running"
    parent = head.spawn("app.parent", gate=gate)
    gate.reached()
    (child,) = head.get(f"/v1/calls?parent={parent}")["calls"]
    wait_for(lambda: output(head, child["id"]))
    wait_for(lambda: head.causes() - earlier == {"silent"})
    head.stop(signal.SIGKILL)
    again = machines.serve("head", "--port", head.url.rpartition(":")[2])
    wait_until_ready(again, "first")
    gate.open()
    assert result(again.final(parent)) == "done"
    assert (len(gate.visits), again.final(child["id"])["attempts"]) == (1, 1)
    assert output(again, child["id"]).endswith("before\nafter\n")
    node.send_signal(signal.SIGCONT)
    assert again.final(stuck)["status"] == "cancelled"


def test_a_call_waits_for_a_node_with_a_gpu_and_runs_on_that(machines, head):
    source = "@roost.function(gpus=64)\ndef f(): return os.environ['CUDA_VISIBLE_DEVICES']"
    deploy_app(head, "model", f"import os\n{source}")
    call = head.spawn("model.f")
    assert wait_for(lambda: limits_holding(head, call)) == {"gpus"}
    assert head.explained(call) == ["gpus"]
    # NVML is not asked about these, so any machine can offer them.
    devices = [f"MIG-{number}" for number in range(64)]
    machines.join(head, "second", "--gpus", ",".join(devices))
    record = head.final(call)
    assert (record["result"], record["gpu"]["devices"]) == (",".join(devices), devices)
