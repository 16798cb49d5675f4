"""Applies `law` to a real network, whose links mark nothing and whose speeds are unknown.

A path's price is read from its queueing delay, which every sender behind a bottleneck sees alike.
Each delay stands for one level, a rate per unit of weight, so senders that never talk to each other
still settle at rates in proportion to their weights. That curve is this project's own.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from roost.model.shares import Claim
from roost.policy.shares.law import Flow
from roost.policy.shares.utility import weights_of

# A sender's own bursts cause this much, on a link that has room.
FREE_DELAY_S = 0.0015
# Each unit of weight keeps a few packets in the queue, as in TCP Vegas.
_QUEUED_BYTES = 4000.0
# On a fast link that is too little to measure, so the delay also grows by this much each time the
# level falls by a factor of e, from about _TOP_LEVEL down.
_FOLD_S, _TOP_LEVEL = 0.001, 2e8
# A link with a shallow buffer drops instead of delaying. A loss of 1% counts as 3 ms.
LOSS_DELAY_S = 0.3
LEAST_BYTES_PER_S = 4000.0
# The part of a delay's error that is corrected in a round trip.
_CORRECTION = 0.4
# And the most of the way to rest that is covered in one.
_MOST_PACE = 0.3


def resting_delay_s(level: float) -> float:
    """The queueing delay at which a flow keeps this many bytes a second for each unit of weight."""
    return FREE_DELAY_S + _FOLD_S * math.log1p(_TOP_LEVEL / level) + _QUEUED_BYTES / level


def best_of(claims: Sequence[Claim]) -> Claim:
    """The claim of a transfer that several calls wait for: the highest weight and minimum."""
    heaviest = max(claims, key=lambda claim: claim.tenant_weight * claim.weight)
    return heaviest._replace(min_bytes_per_s=max(claim.min_bytes_per_s for claim in claims))


def node_weights(claims: Sequence[Claim]) -> list[float]:
    """The weights of one node's flows, scaled so that they compare with another node's.

    Unscaled, a tenant's only flow on each of two nodes would weigh the same whatever its class.
    """
    by_tenant: dict[str, list[Claim]] = defaultdict(list)
    for claim in claims:
        by_tenant[claim.tenant].append(claim)
    wanted = sum(fmean(c.tenant_weight * c.weight for c in own) for own in by_tenant.values())
    weights = weights_of(claims)
    total = sum(weights)
    return [weight * wanted / total for weight in weights]


def next_rates(
    rates: Sequence[float],
    delays_s: Sequence[float],
    *,
    weight: float,
    minimum: float,
    maximum: float,
    round_trip_s: float,
    clear_s: float,
    dt_s: float,
) -> list[float]:
    """One step of the law for a flow's paths. `clear_s` is how long one has been free of delay."""
    level = sum(rates) / weight
    resting_s, fold_s = resting_delay_s(level), _FOLD_S + _QUEUED_BYTES / level
    # Prices are in units of the flow's own marginal utility, so it rests at a price of 1.
    prices = (max(1 + (delay_s - resting_s) / fold_s, 0.0) for delay_s in delays_s)
    marks = [-math.expm1(-price) for price in prices]
    # On a long path, a small change of rate is a large change of delay, so the steps are small
    # unless the error is large or has lasted.
    error_s = max(fold_s, min(delays_s) - resting_s, clear_s / 4)
    pace = min(_CORRECTION * error_s / round_trip_s, _MOST_PACE)
    flow = Flow(
        level, weight, minimum, paths=len(rates), maximum=maximum, gain_per_s=pace / round_trip_s
    )
    flow.rates = list(rates)
    return [max(rate, LEAST_BYTES_PER_S) for rate in flow.step(marks, min(dt_s, round_trip_s))]
