"""What holds of the scheduler's state between any two events. Tests check it after every step."""

import math
from collections import Counter
from itertools import chain

from roost.policy.nodes.gpus import holders
from roost.policy.nodes.state import NodeState
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.queues import waiting_key
from roost.scheduler.calls.states import (
    BACKING_OFF,
    CANCELLING,
    COMMITTING,
    DELAYED,
    DELAYING,
    DONE,
    NEW,
    ORPHANED,
    PARKED,
    PAUSED,
    PROVISIONAL,
    QUEUED,
    RUNNING,
    STATUS,
    WAITING,
)
from roost.scheduler.state import State


def check(state: State) -> None:
    """Raise AssertionError, with what is wrong, if the state contradicts itself."""
    calls = list(state.calls.values())
    for call in calls:
        _check_call(state, call)
    _check_places(state, calls)
    _check_counts(state, calls)
    # A fused call has no lane, and takes no slot of its lent worker.
    slots = Counter(call.worker for call in calls if call.node is not None and call.lane)
    for node in state.nodes:
        _check_node(state, node, slots)
        _check_gpus(node)
    assert list(state.by_name.values()) == state.nodes, "the nodes' two lists differ"
    state.rate_limits.check()
    state.locations.check(state.by_name)
    state.sources.check()


def _check_call(state: State, call: LiveCall) -> None:
    record, name = call.record, f"{call.state.name} call {call.record.id}"
    assert call.state not in (NEW, DONE, DELAYED), f"{name} is live"
    assert record.is_final == (call.state is COMMITTING), f"{name} has the status {record.status}"
    assert STATUS.get(call.state, record.status) == record.status, f"{name} is {record.status}"
    assert record.attempts <= record.retries + 1, f"{name} has had too many attempts"
    if call.state < PROVISIONAL:
        assert record.cancelling == (call.state is CANCELLING), f"{name} has a stray cancel"
    if record.is_delayed:
        assert call.state in (WAITING, PARKED, DELAYING), f"{name} is not due"
    if call.node is not None:
        assert call.state in (RUNNING, CANCELLING), f"{name} is on a node"
        assert state.by_name.get(call.node.info.name) is call.node, f"{name} is on a lost node"
        if (worker := call.node.workers.get(call.worker)) is not None:
            held = worker.gpu and worker.gpu.devices
            assert held == (record.gpu and record.gpu.devices), f"{name} names the wrong GPUs"
    else:
        assert call.state is not RUNNING, f"{name} has no node"
        is_orphan = call.state in (ORPHANED, CANCELLING) and bool(record.version)
        has_lane = call.state is QUEUED or is_orphan
        assert (call.lane is not None) == has_lane, f"{name} and its lane disagree"
    if (arguments := call.stored.arguments) is not None and call.state < COMMITTING:
        # One that an earlier controller began with a provisional input refers to that.
        may_refer = call.state in (WAITING, PARKED) or call.state >= RUNNING
        assert may_refer or not arguments.refs, f"{name} lacks an input"
        assert call.state is not WAITING or arguments.refs, f"{name} waits for nothing"
    assert (call.provisional is None) != (call.state is PROVISIONAL), f"{name} has a stray result"
    assert call.provisional is None or call.provisional.node in state.by_name, f"{name} is lost"
    for producer in call.links.producers if call.links else ():
        assert producer.links and call in producer.links.consumers, (
            f"{name} is unknown to its input"
        )
        assert max(producer.state, call.state) < COMMITTING, f"{name} has a link that has ended"
    for child in call.children or ():
        assert child.state < COMMITTING, f"{name} waits for a child that has ended"


def _check_places(state: State, calls: list[LiveCall]) -> None:
    """Check that each call is in the one collection that its state names, so none is stuck."""
    journal, timed = state.journal, set(state.retries_due)
    deferred = chain(journal.deferred, journal.writing[1] if journal.writing else ())
    orphans = list(chain(*state.orphans.values()))
    places = {
        QUEUED: [call for lane in state.turns.lanes.values() for call in lane.calls],
        BACKING_OFF: [call for call in calls if (call.due_s, call.record.id) in timed],
        DELAYING: list(state.delaying),
        PAUSED: list(chain(*state.paused.values())),
        ORPHANED: [call for call in orphans if call.state is not CANCELLING],
        PROVISIONAL: list(state.provisional.values()),
        COMMITTING: [each for each in deferred if isinstance(each, LiveCall)],
    }
    for expected, found in places.items():
        in_state = sorted(call.record.id for call in calls if call.state is expected)
        there = sorted(call.record.id for call in found)
        assert in_state == there, f"{in_state} are {expected.name}, but {there} are kept so"
    for call in calls:
        if call.state is CANCELLING and call.node is None and call.record.version:
            assert call in orphans, f"nothing will stop call {call.record.id}"


def _check_counts(state: State, calls: list[LiveCall]) -> None:
    running = [call for call in calls if call.node is not None]
    assert state.queued == sum(call.state is QUEUED for call in calls), "`queued` is wrong"
    assert state.running == len(running), "`running` is wrong"
    backing_off = Counter(call.kind for call in calls if call.state is BACKING_OFF)
    assert state.backing_off == backing_off, "`backing_off` is wrong"
    waiting = Counter(waiting_key(call) for call in calls if call.state is WAITING)
    assert state.waiting == waiting, "`waiting` is wrong"
    by_lane = Counter(call.lane for call in calls if call.lane and call.state is not QUEUED)
    assert by_lane.keys() <= set(state.turns.lanes.values()), "a running call's lane is gone"
    for lane in state.turns.lanes.values():
        assert lane.running == by_lane[lane], f"a lane of {lane.kind.function} has leaked a place"
        assert lane.running or lane.calls, f"an empty lane of {lane.kind.function} is kept"
        assert lane.cap is None or lane.running <= lane.cap[1], "a job is past its max_concurrency"
    reserved = Counter(
        c.reservation
        for c in calls
        if c.reservation and c.state < COMMITTING and c.answered_s is None
    )
    for reservation, count in reserved.items():
        assert reservation.unfinished == count, "a reservation has lost count of its calls"
    assert reserved or not any(state.shares.reserved), "rates are reserved for no call"
    for child in chain(*state.early_children.values()):
        assert child.state < COMMITTING, "a call that has ended is kept for its parent"
    for worker, parents in state.parents.items():
        assert all(call.worker == worker for call in parents), "a parent has left its worker"


def _check_node(state: State, node: NodeState, slots: Counter[int]) -> None:
    name, workers = node.info.name, node.workers.values()
    parts = sorted(chain(node.busy, node.idle, node.lent))
    assert parts == sorted(node.workers), f"a worker of {name} is not just one of busy, idle, lent"
    assert sorted(chain(*node.idle_by_kind.values())) == sorted(node.idle), "idle lists differ"
    assert node.worker_bytes == sum(w.memory_bytes for w in workers), f"{name} has leaked memory"
    starting = Counter(worker.request.kind.version for worker in workers if worker.starting)
    assert node.starts_by_version == starting, f"{name} has lost count of its starts"
    for worker in workers:
        loan = state.loans.get(worker.id)
        assert (loan is not None) == (worker.id in node.lent), f"{worker.id} and its loan disagree"
        ahead = worker.request.kind.concurrency if worker.id in state.prewarms else 0
        expected = 1 if loan else ahead + slots[worker.id]
        assert worker.calls == expected, f"{worker.id} has {worker.calls} slots, not {expected}"
        assert bool(worker.calls) != (worker.id in node.idle), f"{worker.id} is wrongly idle"
        assert worker.id in state.parents or not worker.has_children, f"{worker.id} has no children"


def _check_gpus(node: NodeState) -> None:
    ids = {gpu.id for gpu in node.info.gpus}
    for worker in node.workers.values():
        count = len(ids.intersection(worker.gpu.devices)) if worker.gpu else 0
        assert count == math.ceil(worker.request.kind.gpus), f"{worker.id} has {count} GPUs"
    for gpu in node.info.gpus:
        owners = [each for each in holders(node, gpu) if each.gpu and not each.gpu.is_guest]
        is_whole = any(each.request.kind.gpus >= 1 for each in owners)
        assert len(owners) == 1 or not is_whole, f"the GPU {gpu.id} is given away twice"
