"""Nodes that join, fall silent and are lost."""

import pytest

from harness import is_alive
from roost.bus.messages import Dispatch, Progress
from roost.policy.nodes.admission import VERSION_STARTS_PER_CORE
from runtime.rig import Rig, in_event_loop, until
from runtime.support import MB


@pytest.fixture
def quick_loss(monkeypatch):
    monkeypatch.setattr("roost.controller.controller.TICK_S", 0.05)
    monkeypatch.setattr("roost.invoker.invoker.IDLE_HEARTBEAT_S", 0.05)


@in_event_loop
async def test_a_node_that_joins_during_a_backlog_takes_calls_at_once(tmp_path, gate):
    async with Rig(tmp_path, "old", max_workers=1) as rig:
        calls = rig.submit("work.hold", *[{"gate": gate}] * 10)
        await until(lambda: gate.visits)
        await rig.join("new")
        await until(lambda: len(gate.visits) == 2)
        assert [call.record.node for call in calls[:3]] == ["old", "new", None]
        gate.open()
        assert {record.status for record in await rig.finals(calls)} == {"succeeded"}


@in_event_loop
async def test_a_burst_between_two_heartbeats_spreads_and_its_starts_are_capped(tmp_path):
    async with Rig(tmp_path, "a", "b") as rig:
        # Known to sleep, so that the CPU gate does not hold the burst back.
        await rig.finals(rig.submit("work.nap", {"seconds": 0.2}))
        calls = rig.submit("work.nap", *[{"seconds": 0.2}] * 100)
        rig.controller._shell.wake()
        for node in rig.controller.view.nodes:
            starting = sum(worker.starting for worker in node.workers.values())
            assert starting == VERSION_STARTS_PER_CORE
        records = await rig.finals(calls)
        assert {record.status for record in records} == {"succeeded"}
        assert {record.node for record in records} == {"a", "b"}
        assert records[-1].held.candidates[0].limit == "starts"


@in_event_loop
async def test_memory_that_a_call_took_counts_before_the_next_heartbeat(tmp_path, monkeypatch):
    async with Rig(tmp_path, "a") as rig:
        monkeypatch.setattr("roost.policy.nodes.state.NodeState.observe", lambda *_: [])
        monkeypatch.setattr("roost.policy.nodes.admission.SILENT_AFTER_S", 600)
        (node,) = rig.controller.view.nodes
        before_bytes = node.free_bytes
        await rig.finals(rig.submit("work.hoard_a", {"mb": 100}))
        assert before_bytes - node.free_bytes >= 100 * MB


@in_event_loop
async def test_a_silent_node_gets_nothing_until_it_speaks_again(tmp_path, monkeypatch):
    monkeypatch.setattr("roost.invoker.invoker.IDLE_HEARTBEAT_S", 0.05)
    monkeypatch.setattr("roost.policy.nodes.admission.SILENT_AFTER_S", 0.3)
    async with Rig(tmp_path, "quiet") as rig:
        quiet = rig.nodes["quiet"]
        await rig.finals(rig.submit("work.echo", {}))
        quiet.fall_silent()
        await until(lambda: len(quiet.held) > 8)
        quiet.received.clear()
        waiting = rig.submit("work.echo", {})
        held = await until(lambda: waiting[0].lane.held)
        assert [each.limit for each in held.candidates] == ["silent"]

        await rig.join("other")
        records = await rig.finals(waiting + rig.submit("work.echo", *[{}] * 20))
        assert {record.node for record in records} == {"other"}
        assert not any(isinstance(message, Dispatch) for message in quiet.received)

        quiet.speak_again()
        other = rig.nodes["other"]
        other.fall_silent()
        await until(lambda: len(other.held) > 8)
        assert (await rig.finals(rig.submit("work.echo", {})))[0].node == "quiet"


@in_event_loop
async def test_a_lost_nodes_call_fails_and_its_late_result_cannot_commit(
    tmp_path, gate, quick_loss
):
    async with Rig(tmp_path, "a") as rig:
        node = rig.nodes["a"]
        calls = rig.submit("work.hold", {"gate": gate})
        await until(lambda: gate.visits)
        node.fall_silent()
        gate.open()
        await until(lambda: any(isinstance(m, Progress) and m.outcomes for m in node.held))
        (lost,) = await rig.finals(calls)
        assert (lost.status, lost.failure.kind) == ("failed", "node_lost")

        node.speak_again()
        (later,) = await rig.finals(rig.submit("work.echo", {}))
        assert (later.status, later.node) == ("succeeded", "a")
        assert await rig.finals(calls) == [lost]
        assert len(gate.visits) == 1


@in_event_loop
async def test_a_retry_is_not_settled_by_the_lost_attempt(tmp_path, gate, quick_loss):
    async with Rig(tmp_path, "a") as rig:
        first = rig.nodes["a"]
        (call,) = rig.submit("work.hold", {"gate": gate}, retries=1)
        (stale_pid,) = await until(lambda: gate.visits)
        first.fall_silent()
        await rig.join("b")
        await until(lambda: len(gate.visits) == 2)

        # On its return the node is told to kill what it runs, and reports that call as failed.
        first.speak_again()
        await until(lambda: any(isinstance(m, Progress) and m.outcomes for m in first.sent))
        await until(lambda: not is_alive(stale_pid))
        assert call.record.status == "running"
        gate.open()
        (record,) = await rig.finals([call])
        assert (record.status, record.node, record.attempts) == ("succeeded", "b", 2)
        assert [(node, kind) for node, kind, *_ in record.earlier] == [("a", "node_lost")]
        assert int(call.stored.value.data) == gate.visits[1]
