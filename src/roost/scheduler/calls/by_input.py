"""A call's features, and putting a job's long calls first by them."""

from itertools import islice

from roost.policy.nodes.by_input import Features, Fit
from roost.policy.nodes.turns import Lane
from roost.scheduler.calls.call import LiveCall
from roost.wire import features

# A call is overtaken only by so many of its job's next inputs, so it cannot starve.
LOOKAHEAD_CALLS = 1024
# It is overtaken by one that should take this many times as long, and at least this time.
LONGER_FACTOR, LONG_S = 2, 0.05


def features_of(call: LiveCall) -> Features:
    """Those of a call that has all its inputs."""
    if call.features is None:
        found = features.read(call.stored.arguments) if call.stored.arguments else {}
        if not call.record.keep_payloads:
            # Profiles are stored, and a number may be what was not to be kept.
            found = {name: x for name, x in found.items() if not name.endswith(features.NUMBER)}
        call.features = found
    return call.features


def put_longest_first(lane: Lane[LiveCall], fit: Fit) -> None:
    """Let a long call of the first one's job overtake it, so that the job does not end on it."""
    first, kind = lane.calls[0], lane.kind
    job, index = first.record.job, first.record.job_index
    # One at a time the order gains nothing, and may be what the limit is for.
    is_serial = kind.max_workers == 1 or (lane.cap is not None and lane.cap[1] == 1)
    if job is None or index is None or is_serial or lane.urgency or first.room_search:
        return
    place, largest = 0, -1.0
    for position, call in enumerate(islice(lane.calls, LOOKAHEAD_CALLS)):
        record, value = call.record, features_of(call).get(fit.feature, -1.0)
        is_near = record.job == job and (record.job_index or 0) < index + LOOKAHEAD_CALLS
        if value > largest and is_near:
            place, largest = position, value
    first_s, longest_s = fit.predict(features_of(first)), fit.predict({fit.feature: largest})
    if first_s and longest_s and longest_s >= max(LONG_S, LONGER_FACTOR * first_s):
        lane.bring_forward(place)
