"""Short calls travel together, but are started, stopped and charged one by one."""

import pytest

from roost.bus.messages import Dispatch
from roost.policy.nodes.profile import expected_run_s
from roost.policy.nodes.turns import BATCH_S
from runtime.rig import Rig, in_event_loop, until
from runtime.support import Gate

SIZE, MIDDLE = 7, 3


@pytest.fixture
def patient(monkeypatch):
    """Keeps a batch together behind a slow call, so that the test can act in the middle of it."""
    monkeypatch.setattr("roost.invoker.workers.modes.serial.SLOW_BATCH_S", 600)


async def send_batch(rig, gate, then, **options):
    """Calls that the worker gets in one message. The middle one does `then`."""
    lesson = {"gate": Gate(rig.home / "lesson"), "name": 0}
    for _ in range(100):
        await rig.finals(rig.submit("work.step", *[lesson] * 20))
        if expected_run_s(rig.controller.view.profiles["default", "work.step"]) < BATCH_S / SIZE:
            break
    received = rig.nodes["a"].received
    received.clear()
    steps = [{"gate": gate, "name": n, "then": then if n == MIDDLE else None} for n in range(SIZE)]
    calls = rig.submit("work.step", *steps, **options)
    dispatches = await until(lambda: [each for each in received if isinstance(each, Dispatch)])
    assert len(dispatches[0].attempts) == SIZE
    return calls


def statuses(records):
    return {n: each.status for n, each in enumerate(records) if each.status != "succeeded"}


@in_event_loop
async def test_a_crash_requeues_the_unstarted_calls_without_spending_a_retry(tmp_path, gate):
    async with Rig(tmp_path, "a") as rig:
        records = await rig.finals(await send_batch(rig, gate, "crash"))
    assert statuses(records) == {MIDDLE: "failed"}
    assert records[MIDDLE].failure.kind == "crash"
    assert [record.attempts for record in records] == [1] * SIZE
    assert sorted(gate.visits) == list(range(SIZE))


@in_event_loop
async def test_a_timeout_hits_only_the_call_that_overran(tmp_path, gate, patient):
    async with Rig(tmp_path, "a") as rig:
        records = await rig.finals(await send_batch(rig, gate, "wait", timeout_s=1))
    assert statuses(records) == {MIDDLE: "failed"}
    assert records[MIDDLE].failure.kind == "timeout"
    assert sorted(gate.visits) == list(range(SIZE))


@in_event_loop
async def test_cancelling_the_running_call_spares_those_behind_it(tmp_path, gate, patient):
    async with Rig(tmp_path, "a") as rig:
        calls = await send_batch(rig, gate, "wait")
        await until(lambda: MIDDLE in gate.visits)
        rig.controller.facade.calls.cancel(calls[MIDDLE])
        records = await rig.finals(calls)
    assert statuses(records) == {MIDDLE: "cancelled"}
    assert [record.attempts for record in records] == [1] * SIZE
    assert sorted(gate.visits) == list(range(SIZE))


@in_event_loop
async def test_cancelling_a_call_further_back_spares_the_running_one(tmp_path, gate, patient):
    async with Rig(tmp_path, "a") as rig:
        calls = await send_batch(rig, gate, "wait")
        await until(lambda: MIDDLE in gate.visits)
        rig.controller.facade.calls.cancel(calls[MIDDLE + 2])
        await rig.finals([calls[MIDDLE + 2]])
        gate.open()
        records = await rig.finals(calls)
    assert statuses(records) == {MIDDLE + 2: "cancelled"}
    assert sorted(gate.visits) == [n for n in range(SIZE) if n != MIDDLE + 2]


@in_event_loop
async def test_calls_do_not_wait_behind_one_that_turns_out_slow(tmp_path, gate):
    async with Rig(tmp_path, "a") as rig:
        calls = await send_batch(rig, gate, "wait")
        assert statuses(await rig.finals(calls[MIDDLE + 1 :])) == {}
        assert calls[MIDDLE].record.status == "running"
        gate.open()
        assert statuses(await rig.finals(calls)) == {}
    assert sorted(gate.visits) == list(range(SIZE))
