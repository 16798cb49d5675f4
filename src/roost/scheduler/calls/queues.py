"""Moves unfinished calls between lanes, timers and nodes, and keeps the counts of each."""

import math
from bisect import insort
from heapq import heappush

from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.turns import Cap, Lane, Urgency
from roost.scheduler.calls import links
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import BACKING_OFF, DELAYING, PAUSED, QUEUED, WAITING
from roost.scheduler.effects import Gather
from roost.scheduler.state import State
from roost.scheduler.workers import pool


def job_cap(job: str | None, max_concurrency: int | None) -> Cap | None:
    return (job, max_concurrency) if job and max_concurrency else None


def lane_of(state: State, call: LiveCall) -> Lane[LiveCall]:
    record, urgency = call.record, Urgency.BEST_EFFORT
    if call.reservation is not None:
        urgency = Urgency.MINIMUM if call.deadline_s is None else Urgency.DEADLINE
    cap = job_cap(record.job, record.max_concurrency) if record.job else None
    lane = state.turns.lane(call.kind, record.depth, state.now_s, cap, urgency=urgency)
    state.shortlist.dirty[lane] = None
    return lane


def enqueue(state: State, calls: list[LiveCall], *, first: bool = False) -> None:
    """Put calls in their lane, which must be the same for all."""
    for call in calls:
        call.move(QUEUED)
    _join_lane(state, calls, first)


def change_depth(state: State, call: LiveCall, depth: int) -> None:
    """Change a call's nesting depth, and move a waiting call to the queue for that depth."""
    if call.state in (QUEUED, WAITING):
        withdraw(state, call)
    call.record.depth = depth
    if call.state is QUEUED:
        _join_lane(state, [call], False)
    elif call.state is WAITING:
        state.waiting[waiting_key(call)] += 1


def _join_lane(state: State, calls: list[LiveCall], first: bool) -> None:
    lane, deadline_s = lane_of(state, calls[0]), calls[0].reservation and calls[0].deadline_s
    state.may_place = True
    for call in calls:
        call.lane = lane
        state.queued += 1
        if deadline_s is not None:
            insort(lane.calls, call, key=lambda each: each.deadline_s or math.inf)
        elif first:
            lane.calls.appendleft(call)
        else:
            lane.calls.append(call)


def back_off(state: State, call: LiveCall, wait_s: float) -> None:
    call.move(BACKING_OFF)
    call.due_s = state.now_s + wait_s
    state.backing_off[call.kind] += 1
    heappush(state.retries_due, (call.due_s, call.record.id))


def pause(state: State, call: LiveCall) -> None:
    call.move(PAUSED)
    state.paused[call.record.namespace].add(call)


def delay(state: State, call: LiveCall) -> None:
    call.move(DELAYING)
    state.delaying[call] = None
    state.journal.save_now(call)


def await_inputs(state: State, call: LiveCall) -> None:
    call.move(WAITING)
    links.join(state, call)
    if call.record.is_delayed:
        # A provisional result would be gone by its time.
        links.of(call).needs_stored_inputs = True
        for producer in links.of(call).producers:
            links.want(state, producer)
    state.waiting[waiting_key(call)] += 1
    state.effects.append(Gather(call))


def waiting_key(call: LiveCall) -> tuple[str, WorkerKind, int]:
    """What a waiting call counts under. Depths count apart, or an input's children could starve."""
    return call.record.namespace, call.kind, call.record.depth


def withdraw(state: State, call: LiveCall) -> None:
    """Take a waiting call from wherever it waits, before it is moved to its next state."""
    if call.state is QUEUED and call.lane is not None:
        call.lane.calls.remove(call)
        state.queued -= 1
        if call.lane.calls:
            # The next call may be able to go where this one could not.
            state.shortlist.dirty[call.lane], state.may_place = None, True
        state.turns.settle(call.lane, 0, state.now_s)
        call.lane = None
    elif call.due_s is not None:
        call.due_s = None
        state.backing_off[call.kind] -= 1
        if not state.backing_off[call.kind]:
            del state.backing_off[call.kind]
    elif call.state is WAITING:
        state.waiting[key := waiting_key(call)] -= 1
        if not state.waiting[key]:
            del state.waiting[key]
    elif call.state is DELAYING:
        del state.delaying[call]
    elif call.state is PAUSED:
        state.paused[call.record.namespace].discard(call)
        if not state.paused[call.record.namespace]:
            del state.paused[call.record.namespace]


def release(state: State, call: LiveCall) -> None:
    """Free the worker's slot and the place in its lane that a running call held."""
    assert call.node is not None
    if call.children:
        note_children(state, call, waiting=False)
    if call.kind.rate_limit:
        state.rate_limits.settle(call, state.now_s, state.now)
    node, worker, lane = call.node, call.worker, call.lane
    state.running -= 1
    call.node, call.worker, call.lane, call.record.holder = None, 0, None, None
    # A fused call has no lane, and its worker stays lent.
    if lane is not None:
        state.turns.settle(lane, 1, state.now_s)
        if lane.calls:
            state.shortlist.dirty[lane] = None
        idle = node.release(worker)
        if idle is not None and (idle.outdated or idle.single_use or lane.kind.max_workers):
            pool.tidy(state, node, idle, awaited=bool(lane.calls))


def note_children(state: State, call: LiveCall, *, waiting: bool) -> None:
    """Note whether a call's worker is waiting for the call's children."""
    # A worker that runs several calls can have several parents among them.
    parents = state.parents.pop(call.worker, set()) - {call} | ({call} if waiting else set())
    if parents and call.node is not None:
        state.parents[call.worker] = parents
    if call.node is not None and (worker := call.node.workers.get(call.worker)) is not None:
        worker.has_children, worker.used_cores = bool(parents), None
