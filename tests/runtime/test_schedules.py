"""Schedules on a real clock. A sixth field in front makes them fire every second."""

import signal
import time
from datetime import datetime

from harness import wait_for
from runtime.support import deploy_app, refused_deploy, result, write_app

TICK = """
    @roost.function(schedule="* * * * * *")
    def tick():
        {}
"""


def seconds(instant):
    return datetime.fromisoformat(instant).timestamp()


def firings(server, function, at_least=0):
    """The records, oldest first."""

    def listed():
        return server.get(f"/v1/calls?function={function}&limit=1000")["calls"]

    wait_for(lambda: len(listed()) >= at_least)
    return sorted(listed(), key=lambda record: seconds(record["created_at"]))


def schedule(server, function):
    listed = server.get("/v1/schedules")["schedules"]
    return next((each for each in listed if each["function"] == function), None)


def test_a_bad_schedule_is_refused_and_the_working_one_keeps_firing(server):
    deployed_at = time.time()
    version = deploy_app(server, "steady", TICK.format("return 1"))
    for options, why in [
        ('schedule="0 0 30 2 *"', "cannot fire"),
        ('schedule="2020-01-01 03:00"', "cannot fire"),
        ('schedule="0 3 * * *", timezone="Mars/Olympus"', "unknown timezone"),
    ]:
        source = TICK.format("return 2") + f"\n    @roost.function({options})\n    def bad(): ..."
        assert why in refused_deploy(server, "steady", source)

    records = firings(server, "steady.tick", len(firings(server, "steady.tick")) + 1)
    for record in records:
        assert (record["version"], result(server.final(record["id"]))) == (version, 1)
        due = seconds(record["scheduled_at"])
        assert due == int(due) and deployed_at < due <= seconds(record["created_at"])
    assert server.call("steady.tick")["scheduled_at"] is None
    assert server.request("DELETE", "/v1/apps/steady").status == 200
    assert schedule(server, "steady.tick") is None


def test_a_firing_is_skipped_while_the_last_one_runs(server, gate):
    deploy_app(server, "slow", TICK.format(f"wait_at({gate!r})"))
    wait_for(lambda: schedule(server, "slow.tick")["skipped"])
    assert len(firings(server, "slow.tick")) == 1
    gate.open()
    first, second, *_ = firings(server, "slow.tick", 2)
    assert seconds(second["created_at"]) >= seconds(first["finished_at"])


def test_after_a_kill_nothing_fires_twice_and_one_call_catches_up(user, gate, other_gate):
    server = user.serve()
    warm = (
        f"\n    @roost.function(min_warm=1, setup=lambda: visit({other_gate!r}))\n    def f(): ..."
    )
    deploy_app(server, "app", TICK.format(f"visit({gate!r})") + warm)
    gate.reached()
    server.stop(signal.SIGKILL)
    down_at = time.time()

    # An embedded server on the same home runs neither schedule, and keeps nothing warm.
    source = TICK.format("pass") + "\n    def main():\n        tick.remote(); time.sleep(2)"
    user.roost("run", write_app(user, "local", source))
    assert len(other_gate.visits) == 1
    up_at = time.time()

    server = user.serve()
    records = firings(server, "app.tick", len(firings(server, "app.tick")) + 1)
    due = [seconds(record["scheduled_at"]) for record in records]
    assert len(set(due)) == len(due)
    assert not [each for each in records if down_at < seconds(each["created_at"]) < up_at]
    made_up = [e for e in records if seconds(e["scheduled_at"]) < up_at < seconds(e["created_at"])]
    assert len(made_up) == 1
    assert {record["attempts"] for record in records} <= {0, 1}
    assert [record["scheduled_at"] for record in firings(server, "local.tick")] == [None]
