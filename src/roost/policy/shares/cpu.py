"""Turns workers' claims into CPU weights, by running `law` with the node's CPUs as one link.

The kernel divides a CPU by weight and gives away what a worker leaves, so a rate is a floor and
never a cap. The highest weight is an ordinary process's. That leaves the server, which every call
passes through, as quick as the most urgent call, and needs no privilege.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from roost.model.shares import Claim
from roost.policy.shares.budget import RESERVABLE
from roost.policy.shares.law import Flow, Marker
from roost.policy.shares.utility import weights_of

MIN_WEIGHT = 0.002
# A call may be over in milliseconds, so after a change the law runs ahead until it is at rest.
SETTLING_STEPS = 300
SETTLING_STEP_S = 0.1
AT_REST = 0.005
# Minimums are rounded up by at most this factor, so that each job's does not unsettle the law.
MINIMUM_STEP = 1.05


class Demand(NamedTuple):
    claim: Claim
    # The most that it could use.
    cores: float


def demand_of(claim: Claim, cores: float) -> Demand:
    least = claim.min_cores and MINIMUM_STEP ** math.ceil(math.log(claim.min_cores, MINIMUM_STEP))
    return Demand(claim._replace(min_cores=min(least, cores), min_bytes_per_s=0.0), cores)


class CpuShares:
    """The rates of a node's busy workers. One flow stands for all with an equal demand."""

    def __init__(self) -> None:
        self._counts: Counter[Demand] = Counter()
        self._flows: dict[Demand, Flow] = {}
        self._marker = Marker()
        self._capacity_cores = 1.0

    def rates_cores(self) -> dict[Demand, float]:
        return {demand: flow.rate for demand, flow in self._flows.items()}

    def weights(self) -> dict[Demand, float]:
        rates = self.rates_cores()
        most = max(rates.values(), default=1.0)
        return {demand: max(MIN_WEIGHT, rate / most) for demand, rate in rates.items()}

    def update(self, demands: Sequence[Demand], capacity_cores: float, dt_s: float) -> None:
        """Step the law, given one demand for each busy worker."""
        before, self._counts = self._counts, Counter(demands)
        self._capacity_cores = capacity_cores
        weights = weights_of([each.claim for each in demands])
        # Prices stay near 1, where the law is quickest, whatever the tenants' weights.
        scale = capacity_cores / (sum(weights) or 1.0)
        left_cores, fit = RESERVABLE * capacity_cores, {}
        for is_reserved in (True, False):
            cores = sum(d.claim.min_cores for d in demands if d.claim.is_reserved == is_reserved)
            fit[is_reserved] = min(1.0, left_cores / (cores or 1.0))
            left_cores = max(0.0, left_cores - cores)
        flows = {}
        for demand, weight in dict(zip(demands, weights, strict=True)).items():
            minimum = demand.claim.min_cores * fit[demand.claim.is_reserved]
            flow = flows[demand] = self._flows.get(demand) or Flow(scale, weight, minimum)
            flow.scale, flow.weight, flow.minimum = scale, weight, minimum
            flow.maximum = demand.cores
        self._flows = flows
        if self._counts == before:
            self._step(dt_s)
        else:
            self._settle()

    def _step(self, dt_s: float) -> None:
        mark = self._marker.step(self._load_cores(), self._capacity_cores, dt_s)
        for flow in self._flows.values():
            flow.step([mark], dt_s)

    def _settle(self) -> None:
        for _ in range(SETTLING_STEPS):
            before = self.rates_cores()
            self._step(SETTLING_STEP_S)
            flows = self._flows.items()
            excess = self._load_cores() / self._capacity_cores - 1
            is_content = excess < 0 and all(f.rate >= d.cores * (1 - AT_REST) for d, f in flows)
            is_still = all(abs(f.rate / before[d] - 1) < AT_REST for d, f in flows)
            if is_still and (is_content or abs(excess) < 4 * AT_REST):
                return

    def _load_cores(self) -> float:
        return sum(flow.rate * self._counts[demand] for demand, flow in self._flows.items())
