"""Groups the calls of functions with `batch=`, and holds them back while a batch fills.

A batch travels as one datagram, so its worker takes all of its calls or none.
"""

import math

from msgspec.structs import replace

from roost.bus.messages import Outcome
from roost.model.calls import BatchPlace, Key
from roost.model.limits import MB
from roost.model.settings.slo import parse_slo
from roost.policy.nodes import batching
from roost.policy.nodes.batching import Arrivals, BatchTimes
from roost.policy.nodes.turns import Lane
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.state import State

# The limit on a batch's inline arguments, which go to its worker in one message.
MAX_INLINE_BYTES = 8 * MB


def note_arrivals(state: State, calls: list[LiveCall]) -> None:
    state.arrivals.renew(_key(calls[0]), Arrivals).note(len(calls), state.now_s)


def size_for(state: State, lane: Lane[LiveCall]) -> int:
    """The most items for the lane's next batch."""
    first, kind = lane.calls[0], lane.kind
    assert kind.batch is not None
    if first.record.attempts:
        # A retried item runs alone, so that a bad one fails no other.
        return 1
    limit, target_s = kind.batch, None
    if lane.cap is not None:
        limit = min(limit, lane.cap[1])
    if (share := first.record.share) and share.slo and share.fanout == 1:
        target_s = parse_slo(share.slo).latency_s
        # Once the target has been missed in the queue, throughput matters more than latency.
        target_s = target_s if state.now_s < first.enqueued_s + target_s else None
    batches = state.arrivals.renew(_key(first), Arrivals).batches
    return batching.best_size(_times(state, first), limit, target_s, batches)


def is_filling(state: State, lane: Lane[LiveCall]) -> bool:
    """Whether the lane should wait for more calls. If so, a timer is set to try it again."""
    first, kind = lane.calls[0], lane.kind
    if state.draining or len(lane.calls) >= (size := size_for(state, lane)):
        return False
    profile = state.profiles.by_key.get(_key(first))
    usual_cores = (profile and profile.mean_cpu_cores) or 0.0
    is_busy = lane.running > 0 and not batching.has_free_worker(state.nodes, kind, usual_cores)
    until_s = batching.send_by_s(
        _times(state, first), state.arrivals.renew(_key(first), Arrivals), size, first.enqueued_s,
        state.apps.function(kind).batch_wait_s, is_worker_busy=is_busy,
    )  # fmt: skip
    if first.deadline_s is not None:
        # Wait for only half of the slack, since a full batch runs longer than one item.
        until_s = min(until_s, (first.enqueued_s + first.deadline_s) / 2)
    if until_s <= state.now_s:
        return False
    state.shortlist.dirty[lane] = None
    state.place_again_s = min(state.place_again_s, until_s)
    return True


def count_waiting(state: State, lane: Lane[LiveCall]) -> int:
    """How many batches the lane's calls will make."""
    return math.ceil(len(lane.calls) / size_for(state, lane))


def take(state: State, lane: Lane[LiveCall]) -> list[LiveCall]:
    """Take the next batch out of its lane."""
    size, first = size_for(state, lane), lane.calls[0]
    if lane.cap is not None:
        size = min(size, lane.cap[1] - lane.running)
    if lane.kind.rate_limit is not None:
        size = min(size, state.rate_limits.room(_key(first), lane.kind.rate_limit))
    calls, size_bytes = [lane.calls.popleft()], 0
    while lane.calls and len(calls) < size and size_bytes < MAX_INLINE_BYTES:
        record, arguments = lane.calls[0].record, lane.calls[0].stored.arguments
        # A timeout ends the whole batch.
        if record.attempts or record.timeout_s != first.record.timeout_s:
            break
        calls.append(lane.calls.popleft())
        size_bytes += len(arguments.data) if arguments else 0
    place = BatchPlace(len(calls), first.record.id)
    for call in calls:
        call.record.batch = place
    state.arrivals.renew(_key(first), Arrivals).batches += 1
    return calls


def whole_outcome(call: LiveCall, outcome: Outcome) -> Outcome | None:
    """For a batch's first call, the outcome with the whole batch's usage. None for the others."""
    place, usage = call.record.batch, outcome.usage
    if place is None or place.first_call != call.record.id:
        return None
    if usage is None or not usage.shared:
        return outcome
    return replace(outcome, usage=usage.scaled(place.size))


def _times(state: State, call: LiveCall) -> BatchTimes:
    profile = state.profiles.by_key.get(_key(call))
    return profile.batch_times if profile else {}


def _key(call: LiveCall) -> Key:
    return call.record.namespace, call.record.function
