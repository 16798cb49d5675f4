"""Fused workers call each other directly, and nothing else about their calls changes."""

from pathlib import Path

import pytest

from harness import User, is_alive, needs_two_cores, wait_for
from runtime.support import result

APP = Path(__file__).with_name("fused_app.py")


def serve(user, *flags):
    server = user.serve(*flags)
    user.roost("secret", "set", "KEY", stdin="one")
    server.deploy(APP.read_text())
    return server


@pytest.fixture(scope="module")
def fusing(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("fusing"))
    yield serve(user)
    user.close()


def children(server, parent):
    found = server.get(f"/v1/calls?parent={parent['id']}&limit=1000")["calls"]
    return sorted(found, key=lambda call: call["id"])


def cores(server, call):
    return server.get(f"/v1/calls/{call['id']}/explain")["cores"]


@pytest.mark.parametrize(
    "asked",
    [
        {"how": "echo", "value": {"a": [1]}},
        {"how": "echo", "send_bytes": 500_000},
        {"how": "large", "value": 3_000_000},
        {"how": "raise", "value": "key"},
        {"how": "exit"},
        {"how": "sleep", "options": {"timeout_s": 0.2}},
        {"how": "grow"},
        {"how": "child grows"},
        {"how": "unpicklable"},
        {"how": "whoami"},
        {"how": "signal"},
        {"how": "secret"},
        {"how": "environment"},
    ],
    ids=lambda asked: asked["how"],
)
def test_a_fused_call_ends_as_any_other_does(fusing, asked):
    seen = {}
    for callee in ("near", "apart"):
        parent = fusing.call("app.caller", callee=callee, **asked)
        child = children(fusing, parent)[-1]
        assert cores(fusing, child)["fused_into"] == ("app.caller" if callee == "near" else None)
        error = child["error"] and child["error"]["kind"]
        measured = child["timing"]["run_s"] is not None and child["usage"]["cpu_s"] is not None
        seen[callee] = (result(parent), child["status"], child["attempts"], error, measured)
    if asked["how"].endswith(("grow", "grows")):
        # How far it got is in the message.
        seen = {name: (each[0][:2], *each[1:]) for name, each in seen.items()}
    assert seen["near"] == seen["apart"]


def test_a_fused_call_that_crashes_is_retried(fusing, tmp_path):
    file = str(tmp_path / "failed")
    parent = fusing.call(
        "app.caller", callee="near", how="fail once", value=file, options={"retries": 1}
    )
    assert result(parent) == file
    assert children(fusing, parent)[-1]["attempts"] == 2


def test_every_call_of_a_fused_chain_has_its_record_and_its_log(fusing):
    top = fusing.call("app.chain", rounds=60)
    for n, first in enumerate(children(fusing, top)[-60:]):
        (second,) = children(fusing, first)
        (third,) = children(fusing, second)
        assert {call["status"] for call in (first, second, third)} == {"succeeded"}
        logs = fusing.get(f"/v1/calls/{third['id']}/logs")["logs"]
        assert "".join(chunk["text"] for chunk in logs) == f"third {n}\n"
    assert cores(fusing, second) | {"cpus": None, "mems": None} == {
        "cpus": None,
        "mems": None,
        "fused_into": "app.first",
        "fused_callees": ["app.third"],
        "apart_reason": None,
    }
    assert "Fused: app.first calls it" in fusing.user.roost("explain", second["id"]).stdout


def test_fuse_false_keeps_them_apart_and_explain_says_so(fusing):
    parent = fusing.call("app.insistent")
    assert result(parent) is True
    assert cores(fusing, children(fusing, parent)[-1])["apart_reason"] == "apart has fuse=False"


def test_threads_and_tasks_of_a_caller_each_get_their_own_results(fusing):
    assert result(fusing.call("app.threaded")) == list(range(100))
    assert result(fusing.call("app.awaiting")) == ["KeyError('k')", 1, 2]


@pytest.mark.parametrize("how", ["gate", "nest"])
def test_cancelling_a_caller_stops_what_it_waits_for(fusing, gate, how):
    parent = {"id": fusing.spawn("app.caller", callee="near", how=how, value=gate)}
    (pid,) = gate.reached()
    (child,) = wait_for(
        lambda: fusing.get(f"/v1/calls?parent={parent['id']}&status=running")["calls"]
    )
    assert cores(fusing, child)["fused_into"] == "app.caller"
    fusing.request("POST", f"/v1/calls/{parent['id']}/cancel")
    assert fusing.final(child["id"])["status"] == "cancelled"
    wait_for(lambda: not is_alive(pid))


def test_a_cancelled_fused_call_raises_in_its_caller(fusing, gate):
    parent = fusing.spawn("app.caller", callee="near", how="gate", value=gate)
    gate.reached()
    (child,) = wait_for(lambda: fusing.get(f"/v1/calls?parent={parent}&status=running")["calls"])
    fusing.request("POST", f"/v1/calls/{child['id']}/cancel")
    assert result(fusing.final(parent))[0] == "Cancelled"


def test_a_caller_that_stops_waiting_cancels_the_call(fusing, gate):
    parent = fusing.call("app.interrupted", gate=gate)
    assert result(parent) == "after"
    assert fusing.final(children(fusing, parent)[-2]["id"])["status"] == "cancelled"


def test_a_call_that_is_cancelled_as_it_is_sent_is_stopped(fusing, gate):
    parent = fusing.call("app.impatient", gate=gate)
    path = f"/v1/calls?parent={parent['id']}&status=cancelled"
    wait_for(lambda: len(fusing.get(path)["calls"]) == 3)


def test_a_process_that_outlasts_a_fused_call_can_still_make_calls(fusing):
    assert result(fusing.call("app.pooled")) == ["from a fork"] * 3


def test_a_fused_worker_does_not_keep_an_old_secret(fusing):
    assert result(fusing.call("app.caller", callee="keyed", how="secret")) == "one"
    fusing.user.roost("secret", "set", "KEY", stdin="two")
    assert result(fusing.call("app.caller", callee="keyed", how="secret")) == "two"


@needs_two_cores
def test_a_callee_on_another_node_is_brought_to_its_caller(user):
    server = serve(user, "--nodes", 2, "--node-policy", "round-robin")
    top = server.call("app.chain", rounds=1)
    assert children(server, top)[-1]["node"] == top["node"]
