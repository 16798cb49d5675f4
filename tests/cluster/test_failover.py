"""Two controllers on PostgreSQL."""

import signal
from collections import Counter

import pytest

from cluster.machines import APP, leads, wait_until_ready
from harness import wait_for
from runtime.support import Gate, deploy_app, result

pytestmark = pytest.mark.long

TICK = """
    @roost.function(schedule="* * * * * *")
    def tick():
        pass
"""


def test_a_standby_takes_over_from_a_frozen_leader_which_then_stands_by(machines, tmp_path):
    gate, late_gate = Gate(tmp_path / "gate"), Gate(tmp_path / "late")
    first, second = machines.serve("first"), machines.serve("second")
    assert leads(first) and not leads(second) and first.token == second.token
    # By way of the standby, which passes everything on.
    machines.join(second, "node")
    deploy_app(second, "app", APP + TICK)
    large = first.call("app.echo", value="x" * 2_000_000)
    running = first.spawn("app.hold", gate=gate)
    gate.reached()
    wait_for(lambda: len(first.get("/v1/calls?function=app.tick")["calls"]) > 1)

    script = "import roost, sys; print(roost.Function.lookup('app.hold').remote(sys.argv[1]))"
    where = {"ROOST_URL": f"{first.url},{second.url}", "ROOST_TOKEN": first.token}
    client = machines.user("client").start(
        "-c", script, late_gate, command=[first.process.args[0]], env=where
    )
    late_gate.reached()
    first.process.send_signal(signal.SIGSTOP)
    gate.open()
    wait_for(lambda: "leading" in second.log.read_text())
    wait_until_ready(second, "node")
    late_gate.open()
    assert result(second.final(running)) == "done"
    assert client.communicate(timeout=60)[0] == "done\n"
    assert len(second.request("GET", large["result_url"]).body) == 2_000_002

    assert machines.user("client").json("nodes", env=where)["controllers"][0] == second.url
    first.process.send_signal(signal.SIGCONT)
    wait_for(lambda: "standing_by" in first.log.read_text())
    assert result(first.call("app.echo", value=1)) == 1 and leads(second)

    # A leader that is stopped hands over.
    assert second.stop() == 0
    assert "is not running" in second.user.roost("calls", status=1).stderr
    wait_for(lambda: leads(first))
    wait_until_ready(first, "node")
    assert result(first.call("app.echo", value=2)) == 2
    ticks = first.get("/v1/calls?function=app.tick&limit=1000")["calls"]
    assert max(Counter(call["scheduled_at"] for call in ticks).values()) == 1
    assert len(gate.visits) == len(late_gate.visits) == 1


FUSED = """
    @roost.function(retries=1)
    def step(gate, n):
        with open(gate + ".steps", "a") as steps:
            print(n, file=steps)
        time.sleep(0.002)
        return roost.sdk.context.context.is_lent

    @roost.function
    def walk(gate):
        n = 0
        while not os.path.exists(gate + ".open"):
            if step.remote(gate, n):
                visit(gate)
            n += 1
        return n
"""


@pytest.mark.slow
def test_fused_calls_run_once_and_are_all_recorded_through_a_failover(machines, tmp_path):
    gate = Gate(tmp_path / "gate")
    first = machines.serve("first")
    machines.join(first, "node")
    deploy_app(first, "app", FUSED)
    walk = first.spawn("app.walk", gate=gate)
    gate.reached(200)
    # The workers are older than the standby, and must still find it.
    second = machines.serve("second")
    first.process.kill()
    wait_for(lambda: "leading" in second.log.read_text())
    wait_until_ready(second, "node")
    gate.reached(len(gate.visits) + 300)
    gate.open()
    count = result(second.final(walk))
    assert (tmp_path / "gate.steps").read_text().split() == [str(n) for n in range(count)]
    steps = second.get(f"/v1/calls?parent={walk}&limit=10000")["calls"]
    assert [(call["status"], call["attempts"]) for call in steps] == [("succeeded", 1)] * count


RESTING = """
    @roost.function
    def step():
        return roost.sdk.context.context.is_lent and roost.current_call().id

    @roost.function
    def follow_up(step_id):
        pass

    @roost.function
    def walk():
        pairs = []
        while len(pairs) < 30:
            if step_id := step.remote():
                pairs.append((step_id, follow_up.spawn(step_id).id))
        return pairs
"""


@pytest.mark.slow
def test_no_work_is_accepted_before_the_fused_calls_that_it_rests_on(machines):
    server = machines.serve("first")
    machines.join(server, "node")
    deploy_app(server, "app", RESTING)
    # A node's reports go by NATS, and its workers' requests straight to the controller.
    for step, follow_up in result(server.call("app.walk")):
        assert server.final(step)["finished_at"] <= server.final(follow_up)["created_at"]
