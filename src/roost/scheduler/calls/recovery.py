"""Recovers the calls that an earlier controller left unfinished.

An *orphan* is a call that was running on another machine, whose node has not yet reconnected.
"""

from roost.model.calls import Failure
from roost.model.components import HOST_FUNCTION
from roost.model.limits import LEASED_IDS
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
from roost.records.calls import StoredCall
from roost.scheduler.apps import worker_kind
from roost.scheduler.calls import lifecycle, links, queues
from roost.scheduler.calls.call import LiveCall, Reservation
from roost.scheduler.calls.states import CANCELLING, COMMITTING, ORPHANED, PARKED, RUNNING
from roost.scheduler.events import Recover, ResumeJob
from roost.scheduler.state import State
from roost.scheduler.workers import gpus

_SERVER_STOPPED = Failure("node_lost", "the server stopped while it was running")
# Nodes may yet report fused calls with ids past the last stored one. The clock is normally far
# past those, but not if it has been set back.
_UNSTORED_IDS = 1024 * LEASED_IDS


def recover(state: State, event: Recover) -> None:
    state.last_id = event.last_id
    state.profiles.by_key.update(event.profiles)
    state.shares.restore()
    state.activities.restore(event.activities)
    state.rate_limits.restore(event.begins, state.now)
    cut_short: set[int] = set()
    # Nodes on other machines run on, and return to the next server that has a bus.
    may_return = state.in_cluster or state.settings.embedded
    # A fused call's id can be lower than its parent's.
    for stored in sorted(event.unfinished, key=lambda each: each.record.depth):
        record = stored.record
        if not record.version:
            cut_short.add(record.id)
            call = state.calls[record.id] = LiveCall(stored, record, WorkerKind("", ""))
            lifecycle.close(state, call, None, _SERVER_STOPPED)
            continue
        call = _revive(state, stored)
        # Nobody is waiting for the calls of a caller that the stop cut short.
        record.cancelling |= record.parent in cut_short
        if record.status == "running" and record.holder and record.node and may_return:
            state.last_id = max(state.last_id, record.holder.dispatch)
            state.orphans.setdefault(record.node, []).append(call)
            call.move(ORPHANED)
            # An orphan counts towards its job's `max_concurrency` even before its node has said
            # hello.
            call.lane = queues.lane_of(state, call)
            call.lane.running += 1
            if record.cancelling:
                call.move(CANCELLING)
        elif record.status == "running":
            cut_short.add(record.id)
            lifecycle.fail(state, call, _SERVER_STOPPED)
        elif record.cancelling:
            lifecycle.finalize(state, call, "cancelled")
        else:
            lifecycle.enqueue_when_due(state, call)
        if state.settings.embedded and call.state < RUNNING:
            queues.withdraw(state, call)
            call.move(PARKED)
            if record.job:
                state.parked.setdefault(record.job, []).append(call)
    for call in state.calls.values():
        # One that began with a provisional input needs it again if it is retried.
        links.join(state, call)
        if call.state is COMMITTING and call.links is not None:
            links.leave(state, call)
    state.last_id += _UNSTORED_IDS


def resume_job(state: State, event: ResumeJob) -> None:
    for call in state.parked.pop(event.job_id, ()):
        if call.state is PARKED:
            lifecycle.enqueue_when_due(state, call)


def adopt_orphans(state: State, node: NodeState) -> None:
    for call in state.orphans.pop(node.info.name, ()):
        if call.record.holder is not None and call.record.holder.life == node.life:
            _take_over(state, call, node)
        else:
            _give_up(state, call, f"{node.info.name} was restarted")


def give_up_orphans(state: State) -> None:
    while state.orphans and not state.settings.embedded:
        name, calls = state.orphans.popitem()
        for call in calls:
            _give_up(state, call, f"{name} did not return to the new controller")


def _give_up(state: State, orphan: LiveCall, why: str) -> None:
    assert orphan.lane is not None
    state.turns.settle(orphan.lane, 1, state.now_s)
    orphan.lane, state.may_place = None, True
    lifecycle.fail(state, orphan, Failure("node_lost", why))


def _revive(state: State, stored: StoredCall) -> LiveCall:
    record = stored.record
    version = state.apps.versions[record.version]
    spec = version.functions[record.function.partition(".")[2]]
    kind = worker_kind(version, spec, record.memory_mb)
    # A named component's host goes on where it runs. One that does not is started when needed.
    goes_on = record.component is not None and record.status == "running"
    if goes_on:
        kind = kind._replace(node=record.node)
    if record.status == "queued":
        record.recovered_at = state.now.wall_s
    enqueued_s = state.now_s - max(0.0, state.now.wall_s - record.ready_at)
    call = state.calls[record.id] = LiveCall(stored, record, kind, None, enqueued_s, in_store=True)
    if record.share is not None:
        deadline_s = enqueued_s + (record.share.slack_s or 0.0) if record.share.slo else None
        state.shares.enter(call, Reservation(record.share, deadline_s=deadline_s))
    # Nobody is waiting for what an embedded run left behind, so it is not started again.
    record.cancelling |= version.embedded and not record.detached
    # Nobody waits for a program's host or a stream either, since both went through the old
    # controller.
    record.cancelling |= (spec.name == HOST_FUNCTION and not goes_on) or record.is_streamed
    if state.in_cluster and (parent := state.calls.get(record.parent or 0)):
        parent.children = parent.children or set()
        parent.children.add(call)
    elif state.in_cluster and record.parent:
        state.early_children[record.parent].add(call)
    return call


def _take_over(state: State, call: LiveCall, node: NodeState) -> None:
    """Count a call as running on the node where an earlier controller put it."""
    record, now_s = call.record, state.now_s
    assert record.holder is not None and call.lane is not None
    if call.state is ORPHANED:
        call.move(RUNNING)
    state.running += 1
    call.node, (_, call.worker, call.dispatch) = node, record.holder
    call.dispatched_s = call.enqueued_s + max(0.0, (record.started_at or 0) - record.ready_at)
    request = state.profiles.predict(record.namespace, call.kind, now_s, nested=record.depth > 0)
    request.urgent = bool(call.lane.urgency)
    # The worker's secrets are unknown to this controller, so the worker takes no further call.
    node.occupy(call.worker, request, 1, now_s).outdated = True
    node.started(call.worker)
    if record.gpu is not None:
        gpus.take_over(state, node, node.workers[call.worker], record.gpu.devices)
    if call.children:
        queues.note_children(state, call, waiting=True)
