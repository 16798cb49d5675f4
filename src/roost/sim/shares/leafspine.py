"""Flows of three classes across a leaf-spine fabric with one slow spine, beside the optimum."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import NamedTuple

from roost.model.settings.slo import CLASSES, REAL_TIME
from roost.policy.shares.solver import Demand, solve
from roost.policy.shares.utility import weight_of
from roost.sim.shares.network import Network

HOSTS_PER_LEAF = 4
LINK_GBIT_PER_S = 10.0
SLOW_LINK_GBIT_PER_S = 2.5
# Real-time flows ask for this, and are admitted until a host's or a leaf's links would be too full.
MINIMUM_GBIT_PER_S = 4.0
ADMITTED_SHARE = 0.8
STEP_S = 0.05
DURATION_S = 60.0

BALANCED, MULTIPATH = "in-network", "multipath"
ROUTINGS = ("equal-weights", BALANCED, MULTIPATH)


class Transfer(NamedTuple):
    source: int
    target: int
    utility: str


@dataclass(frozen=True)
class Run:
    routing: str
    # Each flow's mean over the second half.
    rates: list[float]
    # The total at every step, and its part in each class.
    totals: list[float]
    by_class: dict[str, list[float]]


class Fabric:
    def __init__(self, leaves: int, spines: int, flows: int, seed: int) -> None:
        self._spines = spines
        self.capacities: dict[Hashable, float] = {}
        for way in ("up", "down"):
            for host in range(leaves * HOSTS_PER_LEAF):
                self.capacities[way, host] = LINK_GBIT_PER_S
            for leaf in range(leaves):
                for spine in range(spines):
                    speed = LINK_GBIT_PER_S if spine else SLOW_LINK_GBIT_PER_S
                    self.capacities[way, leaf, spine] = speed
        self.transfers: list[Transfer] = []
        self.demands: list[Demand] = []
        self._reserved = dict.fromkeys(self.capacities, 0.0)
        rng = Random(seed)
        for n in range(flows):
            ends = rng.sample(range(leaves), 2)
            source, target = (
                leaf * HOSTS_PER_LEAF + rng.randrange(HOSTS_PER_LEAF) for leaf in ends
            )
            self._add(source, target, CLASSES[n % len(CLASSES)])
        self.optimum = [sum(rates) for rates in solve(self.capacities, self.demands)]

    def run(self, routing: str) -> Run:
        # A leaf keeps weights for each other leaf.
        routes = [(t.source // HOSTS_PER_LEAF, t.target // HOSTS_PER_LEAF) for t in self.transfers]
        routers = None if routing == MULTIPATH else routes
        network = Network(self.capacities, self.demands, routers, balancing=routing == BALANCED)
        history = [network.step(STEP_S) for _ in range(round(DURATION_S / STEP_S))]
        by_step = [self.by_class(rates) for rates in history]
        return Run(
            routing,
            [fmean(rates) for rates in zip(*history[len(history) // 2 :], strict=True)],
            [sum(rates) for rates in history],
            {name: [each[name] for each in by_step] for name in CLASSES},
        )

    def by_class(self, rates: list[float]) -> dict[str, float]:
        totals = dict.fromkeys(CLASSES, 0.0)
        for transfer, rate in zip(self.transfers, rates, strict=True):
            totals[transfer.utility] += rate
        return totals

    def figures(self, name: str, rates: list[float]) -> dict[str, object]:
        ratios = [rate / best for rate, best in zip(rates, self.optimum, strict=True)]
        weights = [demand.weight for demand in self.demands]
        kept = [r / d.minimum for r, d in zip(rates, self.demands, strict=True) if d.minimum]
        return {
            "name": name,
            "total_gbit_per_s": sum(rates),
            "gbit_per_s_by_class": self.by_class(rates),
            # The weighted geometric mean, which is what the optimum maximises.
            "of_optimum": math.exp(fmean(map(math.log, ratios), weights)),
            "worst_error": max(abs(ratio - 1) for ratio in ratios),
            "least_of_minimum": min(kept, default=None),
            "flows_gbit_per_s": rates,
        }

    def _add(self, source: int, target: int, utility: str) -> None:
        out, back = source // HOSTS_PER_LEAF, target // HOSTS_PER_LEAF
        paths = [
            (("up", source), ("up", out, spine), ("down", back, spine), ("down", target))
            for spine in range(self._spines)
        ]
        minimum = MINIMUM_GBIT_PER_S if utility == REAL_TIME else 0.0
        # Counted as split equally, so that the minimums fit under every routing.
        reserved = self._reserved.copy()
        for path in paths:
            for link in path:
                reserved[link] += minimum / len(paths)
        if all(reserved[link] <= ADMITTED_SHARE * speed for link, speed in self.capacities.items()):
            self._reserved = reserved
        else:
            minimum = 0.0
        self.transfers.append(Transfer(source, target, utility))
        self.demands.append(Demand(paths, weight_of(utility), minimum))
