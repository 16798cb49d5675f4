"""Several calls of an `async def` function in one worker."""

import os
import signal

import pytest

from runtime.support import (
    cancel,
    deploy_app,
    failure,
    output,
    result,
    spawn_with,
    worker_states,
)


@pytest.fixture
def shared(server):
    """Undeployed afterwards, or the next deploy would start with as many workers as this left."""
    deploy_app(
        server,
        "app",
        """
        @roost.function(concurrency=3)
        async def hold(gate, name="", blocking=False):
            print("before", name)
            wait_at(gate) if blocking else await await_at(gate)
            print("after", name, file=sys.stderr)
            return os.getpid()
        """,
    )
    yield server
    server.request("DELETE", "/v1/apps/app")


def test_a_worker_fills_before_the_next_starts_and_logs_stay_apart(shared, gate):
    calls = [shared.spawn("app.hold", gate=gate, name=name) for name in "abcd"]
    gate.reached(4)
    assert worker_states(shared, "app.hold").count("busy") == 2
    gate.open()
    records = [shared.final(call) for call in calls]
    a, b, c, d = map(result, records)
    assert a == b == c != d
    assert [record["usage"]["shared"] for record in records] == [True, True, True, False]
    for call, name in zip(calls, "abcd", strict=True):
        assert output(shared, call, "stdout") == f"before {name}\n"
        assert output(shared, call, "stderr") == f"after {name}\n"


def test_a_timeout_and_a_cancel_spare_the_other_calls(shared, gate):
    spared, cancelled = (shared.spawn("app.hold", gate=gate) for _ in range(2))
    pid, _ = gate.reached(2)
    late = spawn_with(shared, "app.hold", {"timeout_s": 0.05}, gate=gate)
    assert failure(shared.final(late))["kind"] == "timeout"
    assert cancel(shared, cancelled)["status"] == "cancelled"
    gate.open()
    assert result(shared.final(spared)) == pid
    assert gate.visits == [pid] * 3


def test_a_call_that_blocks_the_loop_is_killed_with_its_worker(shared, gate):
    bystander = shared.spawn("app.hold", gate=gate)
    gate.reached()
    blocker = spawn_with(shared, "app.hold", {"timeout_s": 0.05}, gate=gate, blocking=True)
    pid, _ = gate.reached(2)
    unbegun = shared.spawn("app.hold", gate=gate)
    assert failure(shared.final(blocker))["kind"] == "timeout"
    assert failure(shared.final(bystander))["kind"] == "crash"
    gate.open()
    record = shared.final(unbegun)
    assert result(record) != pid
    assert record["attempts"] == 1


def test_a_crash_fails_every_call_and_retries_go_to_a_new_worker(shared, gate):
    lost = shared.spawn("app.hold", gate=gate)
    retried = spawn_with(shared, "app.hold", {"retries": 1}, gate=gate)
    pid, _ = gate.reached(2)
    os.kill(pid, signal.SIGKILL)
    assert failure(shared.final(lost))["kind"] == "crash"
    gate.open()
    record = shared.final(retried)
    assert result(record) != pid
    assert record["attempts"] == 2


def test_cancelling_a_call_while_its_worker_starts_spares_the_others(server, gate, other_gate):
    source = f"""
        async def load():
            if os.path.exists({gate + ".visits"!r}):
                await await_at({other_gate!r})

        @roost.function(concurrency=2, setup=load)
        async def hold(gate):
            await await_at(gate)
    """
    deploy_app(server, "starting", source)
    filling = [server.spawn("starting.hold", gate=gate) for _ in range(2)]
    gate.reached(2)
    cancelled, spared = (server.spawn("starting.hold", gate=gate) for _ in range(2))
    other_gate.reached()
    assert cancel(server, cancelled)["status"] == "cancelled"
    other_gate.open()
    gate.open()
    assert {server.final(call)["status"] for call in [*filling, spared]} == {"succeeded"}
