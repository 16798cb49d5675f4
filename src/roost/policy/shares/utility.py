"""Classes of service, and the weights that their utility curves give.

A curve need not be concave. It enters the law only through its centre: the mean share at which its
utility is gained. Flows on one bottleneck then get rates in proportion to their centres.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from roost.model.settings.slo import ELASTIC, RATE_ADAPTIVE, REAL_TIME, Curve, Utility
from roost.model.shares import Claim

CURVES: dict[str, Curve] = {
    # Every bit more helps, each less than the last.
    ELASTIC: ((0, 0), (0.1, 0.6), (0.3, 0.8), (1, 1)),
    # Poor when starved, good past a knee.
    RATE_ADAPTIVE: ((0, 0), (0.2, 0.1), (0.6, 0.9), (0.8, 1)),
    # Worthless until it has nearly all that it needs.
    REAL_TIME: ((0.75, 0), (0.85, 1)),
}
# A curve that is content with almost nothing must still make progress.
MIN_WEIGHT = 0.05


def centre(curve: Curve) -> float:
    """∫ x·u′(x) dx / ∫ u′(x) dx, with straight lines between the points and flat ends."""
    moment = sum((u1 - u0) * (x0 + x1) / 2 for (x0, u0), (x1, u1) in pairwise(curve))
    return moment / (curve[-1][1] - curve[0][1])


@lru_cache(maxsize=1024)
def weight_of(utility: Utility = ELASTIC) -> float:
    """The weight of a checked utility curve. Elastic is 1, rate-adaptive 2 and real-time 4."""
    curve = CURVES[utility] if isinstance(utility, str) else utility
    return max(MIN_WEIGHT, round(centre(curve) / centre(CURVES[ELASTIC]), 9))


def weights_of(claims: Sequence[Claim]) -> list[float]:
    """Each tenant's weight, divided among its active flows, so that more flows gain it nothing."""
    totals: dict[str, float] = defaultdict(float)
    for claim in claims:
        totals[claim.tenant] += claim.weight
    return [claim.tenant_weight * claim.weight / totals[claim.tenant] for claim in claims]
