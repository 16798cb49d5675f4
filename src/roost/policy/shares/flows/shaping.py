"""The limits for containers' own traffic on a node's link, in one direction.

Their sockets are not Roost's, so the signal is the link's load against its stated speed, and the
law is run as it is for the node's CPUs, with the whole link for one core.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roost.model.shares import Claim
from roost.policy.shares.cpu import CpuShares, Demand, demand_of
from roost.policy.shares.utility import weights_of

# Leaves the queue in the containers' own buckets, where no other traffic waits behind it.
USABLE = 0.97
# Parts of the link.
IDLE_BELOW = 0.005
# One that uses this much of its limit may want more.
HUNGRY_FROM = 0.8
# The others are taken to want about this factor more than they use, rounded to its powers.
MARGIN = 1.25
# A minimum is of payload, and a limit counts packets' headers too.
FRAMING = 1.06


class Use(NamedTuple):
    claim: Claim
    bytes_per_s: float
    limit_bytes_per_s: float


class LinkShares:
    def __init__(self, link_bytes_per_s: float) -> None:
        self._link_bytes_per_s = link_bytes_per_s * USABLE
        self._shares = CpuShares()

    def limits(self, uses: Sequence[Use], dt_s: float) -> list[float]:
        link = self._link_bytes_per_s
        demands = [self._demand(use) for use in uses]
        active = [demand for demand in demands if demand is not None]
        self._shares.update(active, 1.0, dt_s)
        rates, claims = self._shares.rates_cores(), [demand.claim for demand in active]
        fair = iter(_parts(claims))
        limits = []
        for use, demand in zip(uses, demands, strict=True):
            # One that is not held back may burst at what it would get if it were.
            part = next(fair) if demand else _parts([*claims, use.claim])[-1]
            part = max(part, self._minimum(use))
            if demand is not None:
                part = rates[demand] if demand.cores == 1 else max(rates[demand], part)
            limits.append(part * link)
        return limits

    def _demand(self, use: Use) -> Demand | None:
        used = use.bytes_per_s / self._link_bytes_per_s
        if use.bytes_per_s >= HUNGRY_FROM * use.limit_bytes_per_s:
            wanted = 1.0
        elif used >= IDLE_BELOW:
            wanted = min(MARGIN ** math.ceil(math.log(used, MARGIN) + 0.6), 1.0)
        else:
            return None
        return demand_of(use.claim._replace(min_cores=self._minimum(use)), wanted)

    def _minimum(self, use: Use) -> float:
        return min(use.claim.min_bytes_per_s * FRAMING / self._link_bytes_per_s, 1.0)


def _parts(claims: Sequence[Claim]) -> list[float]:
    weights = weights_of(claims)
    total = sum(weights)
    return [weight / total for weight in weights]
