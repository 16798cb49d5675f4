"""The distributed law on a network of fluid flows, with a marker on every link and CPU."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from roost.policy.shares.hops import rebalance
from roost.policy.shares.law import Flow, Marker, path_mark, scale_for
from roost.policy.shares.solver import Demand, Resource


class Network:
    """Hosts keep a rate for each path, unless `routers` says which router splits each demand.

    A router's demands have a path for each of its next hops, in the same order, and the paths
    differ only in the resources beyond it.
    """

    def __init__(
        self,
        capacities: Mapping[Resource, float],
        demands: Sequence[Demand],
        routers: Sequence[Hashable] | None = None,
        *,
        balancing: bool = False,
    ) -> None:
        self._capacities: dict[Hashable, float] = dict(capacities.items())
        self._demands, self._routers, self._balancing = demands, routers, balancing
        self._markers = {resource: Marker() for resource in self._capacities}
        self.flows = [self._flow(demand) for demand in demands]
        self.hop_weights = {
            router: [1 / len(demand.paths)] * len(demand.paths)
            for router, demand in zip(routers or (), demands, strict=False)
        }

    def _loads(self) -> dict[Hashable, float]:
        loads: dict[Hashable, float] = defaultdict(float)
        for n, (flow, demand) in enumerate(zip(self.flows, self._demands, strict=True)):
            rates = flow.rates
            if self._routers:
                rates = [flow.rate * weight for weight in self.hop_weights[self._routers[n]]]
            for rate, path in zip(rates, demand.paths, strict=True):
                for resource in path:
                    loads[resource] += rate
        return loads

    def step(self, dt_s: float) -> list[float]:
        """Advance the rate law by one step, and return each demand's total rate."""
        marks = {
            resource: self._markers[resource].step(load, self._capacities[resource], dt_s)
            for resource, load in self._loads().items()
        }
        hop_marks = {}
        for n, (flow, demand) in enumerate(zip(self.flows, self._demands, strict=True)):
            signals = [path_mark(marks[each] for each in path) for path in demand.paths]
            if self._routers:
                # A router sees neither the link that a flow came by nor the one that it leaves by.
                shared = set(demand.paths[0]).intersection(*demand.paths)
                hop_marks[self._routers[n]] = [
                    path_mark(marks[each] for each in path if each not in shared)
                    for path in demand.paths
                ]
                signals = [_mean_price_mark(signals, self.hop_weights[self._routers[n]])]
            flow.step(signals, dt_s)
        if self._balancing:
            for router, signals in hop_marks.items():
                self.hop_weights[router] = rebalance(self.hop_weights[router], signals, dt_s)
        return [flow.rate for flow in self.flows]

    def _flow(self, demand: Demand) -> Flow:
        # Flows that meet must agree on a scale, and a CPU meets no link.
        kin = self._connected(demand)
        scale = scale_for(max(self._capacities[resource] for resource in kin))
        paths = 1 if self._routers else len(demand.paths)
        return Flow(scale, demand.weight, demand.minimum, paths=paths, maximum=demand.maximum)

    def _connected(self, demand: Demand) -> set[Hashable]:
        found = set[Hashable]().union(*demand.paths)
        others = [set[Hashable]().union(*other.paths) for other in self._demands]
        while joined := [each for each in others if each & found and not each <= found]:
            found.update(*joined)
        return found


def _mean_price_mark(marks: Sequence[float], weights: Sequence[float]) -> float:
    """A split flow pays each path's price for the part that takes it. So it reaches the best rates
    that the split allows, where the mean of the marks would let it overload one slow path."""
    return 1 - math.prod((1 - mark) ** weight for mark, weight in zip(marks, weights, strict=True))
