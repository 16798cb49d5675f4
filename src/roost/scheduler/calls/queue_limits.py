"""The limits on how many calls may wait, for each function and for each tenant."""

from roost.model.errors import Busy, InvalidInput
from roost.model.limits import MAX_NESTING_DEPTH
from roost.policy.allotment import Allotment
from roost.policy.nodes.backlog import LONG_QUEUE_CALLS, MAX_WAIT_S, expected_wait_s
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.turns import Lane, Urgency
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.queues import job_cap
from roost.scheduler.calls.submission import Submission
from roost.scheduler.state import State


def room(state: State, what: Submission, kind: WorkerKind, depth: int, wanted: int) -> int:
    """How many of the calls may be queued. Raises Busy if not one may."""
    if depth > MAX_NESTING_DEPTH:
        raise InvalidInput(f"calls may be nested {MAX_NESTING_DEPTH} deep, and no deeper")
    settings = state.settings
    most = state.queued + wanted + (state.waiting.total() if state.waiting else 0)
    far_from_full = most <= settings.max_queue and most <= settings.max_queue_total
    if most > LONG_QUEUE_CALLS and what.held_open:
        far_from_full = False
    # Due calls come a window at a time, and the queue may be full of calls that wait for them.
    if what.past_queue_limit or what.delayed or (far_from_full and not state.backing_off):
        return wanted
    cap = job_cap(what.job, what.max_concurrency)
    lanes = [lane for u in Urgency if (lane := state.turns.lanes.get((kind, depth, cap, u)))]
    waiting = sum(len(lane.calls) for lane in lanes)
    if waiting >= LONG_QUEUE_CALLS and what.held_open:
        _check_wait(state, what.version.namespace, lanes, waiting)
    room = settings.max_queue - waiting - state.backing_off[kind]
    room -= state.waiting[what.version.namespace, kind, depth]
    if room <= 0:
        raise Busy(f"{kind.function} has its limit of {settings.max_queue:,} calls waiting")
    # Nested calls are exempt, or a server full of waiting parents would never empty.
    if not depth and most > settings.max_queue_total:
        room = min(room, _tenants_room(state, what.version.namespace))
    if room <= 0:
        limit = f"the server's limit of {settings.max_queue_total:,} calls waiting"
        raise Busy(f"{what.version.namespace} has used its part of {limit}")
    return min(room, wanted)


def _tenants_room(state: State, namespace: str) -> int:
    """How many more calls the tenant may queue, once the server's total limit is reached."""
    allotment = Allotment(limit := state.settings.max_queue_total)
    lanes = [lane for lane in state.turns.lanes.values() if lane.calls]
    queued = [(lane.calls[0].record.namespace, len(lane.calls)) for lane in lanes]
    for tenant, count in (*queued, *((key[0], count) for key, count in state.waiting.items())):
        # Nested calls can take a tenant past the limit, which must not cost the others.
        allotment.add(tenant, min(count, limit - allotment.held[tenant]))
    # However many tenants are full, each other one can still have a call waiting.
    return max(allotment.room(namespace), 1 - allotment.held[namespace])


def _check_wait(state: State, namespace: str, lanes: list[Lane[LiveCall]], waiting: int) -> None:
    function = lanes[0].kind.function
    oldest_s = state.now_s - min(lane.calls[0].enqueued_s for lane in lanes if lane.calls)
    profile = state.profiles.by_key.get((namespace, function))
    running = sum(lane.running for lane in lanes)
    if expected_wait_s(waiting, running, profile.run_s if profile else None, oldest_s) > MAX_WAIT_S:
        raise Busy(
            f"{function} has {waiting:,} calls waiting, and this one would wait over "
            f"{MAX_WAIT_S:g} s; try later, or queue it with /calls?wait=0"
        )
