"""Reorders a job's calls by what their inputs predict, such as starting the longest first."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf

from roost.policy.nodes import backfill
from roost.policy.nodes.by_input import Features, Fit, find_tail
from roost.policy.nodes.profile import Profile, expected_run_s, predict_call
from roost.policy.nodes.request import Request
from roost.policy.nodes.state import NodeState
from roost.policy.nodes.turns import Lane
from roost.scheduler.calls.call import LiveCall
from roost.wire import features

# A call is overtaken only by so many of its job's next inputs, so it cannot starve.
LOOKAHEAD_CALLS = 1024
# Searches that do more for each call look at only so many.
SHORT_LOOKAHEAD_CALLS = 128
# A call is overtaken by one that should take this many times as long, and at least this time.
LONGER_FACTOR, LONG_S = 2, 0.05
# If so many calls have given no fit, the function is taken not to follow its input.
LEARNING_CALLS = 24


def features_of(call: LiveCall) -> Features:
    """The numbers that predict a call's time and memory. The call must have all its inputs."""
    if call.features is None:
        found = features.read(call.stored.arguments) if call.stored.arguments else {}
        if not call.record.keep_payloads:
            # Profiles are stored, and a number may be what was not to be kept.
            found = {name: x for name, x in found.items() if not name.endswith(features.NUMBER)}
        call.features = found
    return call.features


def choose_first(lane: Lane[LiveCall], profile: Profile | None) -> None:
    """Move to the front of the lane the call of the first job that should start next."""
    if not _may_reorder(lane):
        return
    if profile is not None and profile.time_fit:
        _put_longest_first(lane, profile.time_fit, LONG_S)
    elif profile is not None and profile.memory_fit:
        # A call's waits can hide how its time follows its input. A large call is likely long.
        if expected_run_s(profile) >= LONG_S:
            _put_longest_first(lane, profile.memory_fit, 0.0)
    elif (profile is None or profile.calls < LEARNING_CALLS) and lane.kind.concurrency == 1:
        _order_for_learning(lane)


def charge_probe(lane: Lane[LiveCall], profile: Profile) -> None:
    """Charge the large call that started before any fit with the memory that the fit predicts."""
    probe, lane.probe = lane.probe, None
    if probe is None or probe.node is None or probe.lane is not lane:
        return
    if (worker := probe.node.busy.get(probe.worker)) is not None:
        request = worker.request
        request.memory_bytes, request.run_s = predict_call(lane.kind, profile, features_of(probe))
        probe.node.note_peak(worker.id, request.memory_bytes)


def fill_gap(
    lane: Lane[LiveCall], first: Request, profile: Profile, nodes: Sequence[NodeState], now_s: float
) -> bool:
    """If the first call must wait for memory, let the largest that will not delay it overtake."""
    # If nothing is running, the first call becomes overdue and reserves a node instead.
    if not (lane.running and _may_reorder(lane)):
        return False
    if (gap := backfill.gap_before(nodes, first, now_s)) is None:
        return False
    place = largest_bytes = 0
    for position, found in _near(lane, SHORT_LOOKAHEAD_CALLS):
        memory_bytes, run_s = predict_call(lane.kind, profile, found)
        # Without a fit for time, nothing says that it would end before the gap does.
        run_s = run_s if profile.time_fit else inf
        if memory_bytes > largest_bytes and gap.takes(memory_bytes, run_s):
            place, largest_bytes = position, memory_bytes
    if place:
        lane.bring_forward(place)
    return place > 0


def _put_longest_first(lane: Lane[LiveCall], fit: Fit, least: float) -> None:
    """Let a long call overtake, so the job does not end on it. `least` has the fit's unit."""
    place, largest = 0, -1.0
    for position, found in _near(lane, LOOKAHEAD_CALLS):
        if (value := found.get(fit.feature, -1.0)) > largest:
            place, largest = position, value
    first, longest = fit.predict(features_of(lane.calls[0])), fit.predict({fit.feature: largest})
    if first and longest and longest >= max(least, LONGER_FACTOR * first):
        lane.bring_forward(place)


def _order_for_learning(lane: Lane[LiveCall]) -> None:
    """Where inputs have a heavy tail, start the largest, and then ordinary ones to learn from.

    The largest probably ends last. The other large ones stay back, since nothing tells yet how
    many of them fit in memory together.
    """
    near = dict(_near(lane, SHORT_LOOKAHEAD_CALLS))
    if (tail := find_tail(list(near.values()))) is None:
        return
    values = {position: found.get(tail.feature, 0.0) for position, found in near.items()}
    if lane.running:
        lane.bring_forward(next(place for place, x in values.items() if x < tail.least))
    else:
        lane.bring_forward(max(values, key=values.__getitem__))
        lane.probe = lane.calls[0]


def _may_reorder(lane: Lane[LiveCall]) -> bool:
    first = lane.calls[0]
    # With one call at a time, reordering gains nothing, and the order may be why the user set the
    # limit.
    is_serial = lane.kind.max_workers == 1 or (lane.cap is not None and lane.cap[1] == 1)
    # A call that stays back for its data, or seeks room on a disk, has its own order.
    has_order = is_serial or lane.urgency or lane.staying or first.disk_search
    return len(lane.calls) > 1 and first.record.job_index is not None and not has_order


def _near(lane: Lane[LiveCall], count: int) -> Iterator[tuple[int, Features]]:
    """The places and features of the calls that may overtake the first, and of the first."""
    first = lane.calls[0].record
    end_index = (first.job_index or 0) + LOOKAHEAD_CALLS
    for position, call in enumerate(islice(lane.calls, count)):
        if call.record.job == first.job and (call.record.job_index or 0) < end_index:
            yield position, features_of(call)
