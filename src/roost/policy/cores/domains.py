"""Which of the machine's domains a plan uses."""

from collections import Counter
from functools import cached_property

import numpy as np

from roost.policy.cores.demand import MEMORY
from roost.policy.cores.layout import Layout
from roost.policy.cores.mapping.problem import Floats, Ints
from roost.policy.cores.plans import FILL
from roost.policy.cores.scoring import cpu_counts
from roost.policy.cores.topology import Topology

# A domain in use is given up only when the rest would be no fuller than this. Without the gap to
# FILL, a load near the line would move at every plan.
SHRINK_FILL = 0.6
MAX_SEEDS = 16


class Chooser:
    def __init__(self, topology: Topology, distances: Floats, layout: Layout) -> None:
        self.topology, self.distances, self.layout = topology, distances, layout
        self.cpus = cpu_counts(topology)
        self.held = layout.present.sum(axis=1) + layout.anchored
        rows = dict(zip(layout.resources, layout.loads.sum(1) + layout.taken.sum(1), strict=True))
        self.needed_bytes = rows.get(MEMORY, 0.0)

    def fewest(self) -> int:
        """The fewest domains that hold the total load, whether or not the services pack."""
        in_use = int(np.count_nonzero(self.layout.present.sum(axis=1)))
        count = self._fewest(FILL)
        return min(in_use, self._fewest(SHRINK_FILL)) if in_use > count else count

    def choose(self, count: int) -> Ints:
        """Choose `count` domains: large enough first, then in use, then close, then large."""

        def rank(chosen: Ints) -> tuple[float, ...]:
            return (
                not self._allows(chosen),
                not self._holds(chosen, FILL),
                -round(self.held[chosen].sum(), 6),
                round(self.distances[np.ix_(chosen, chosen)].sum(), 6),
                -self.cpus[chosen].sum(),
            )

        if count == len(self.cpus):
            return np.arange(count)
        return min((np.sort(order[:count]) for order in self._orders), key=rank)

    def memory_bytes(self, chosen: Ints) -> Floats:
        """Each chosen domain's memory. A NUMA node's is divided among its chosen domains."""
        mems = [self.topology.domains[domain].mems for domain in chosen]
        users = Counter(node for nodes in mems for node in nodes)
        sizes = self.topology.node_memory_bytes
        return np.array(
            [sum((sizes[n] or np.inf) / users[n] for n in nodes) or np.inf for nodes in mems]
        )

    def _fewest(self, fill: float) -> int:
        largest = np.sort(self.cpus)[::-1].cumsum()
        least = int(np.searchsorted(fill * largest, self.layout.cpu_cores * (1 - 1e-9))) + 1
        for count in range(least, len(self.cpus)):
            if any(self._holds(order[:count], fill) for order in self._orders):
                return count
        return len(self.cpus)

    def _holds(self, chosen: Ints, fill: float) -> bool:
        return bool(
            self.layout.cpu_cores * (1 - 1e-9) <= fill * self.cpus[chosen].sum()
            and self.needed_bytes <= fill * self.memory_bytes(chosen).sum()
        )

    def _allows(self, chosen: Ints) -> bool:
        room = self.layout.rule_room[:, chosen].sum(axis=1)
        return bool((self.layout.rules.sum(axis=1) <= room).all())

    @cached_property
    def _orders(self) -> list[Ints]:
        """Several orders in which to take domains, each of which favours another criterion."""
        seeds = np.lexsort((-self.cpus, -self.held))[:MAX_SEEDS]
        nodes = [domain.mems for domain in self.topology.domains]
        rank_in_node = np.array([nodes[:at].count(node) for at, node in enumerate(nodes)], float)
        nothing = np.zeros(len(nodes))
        firsts = [-self.held, -self.cpus, rank_in_node, -self.layout.rule_room.sum(axis=0)]
        return [
            *(self._grown(seed, nothing) for seed in seeds),
            *(self._grown(np.lexsort((-self.held, first))[0], first) for first in firsts),
        ]

    def _grown(self, seed: int, first: Floats) -> Ints:
        """Order the domains from a seed: lowest in `first`, then nearest, in use, and largest."""
        order, spread = [seed], self.distances[seed].copy()
        taken = np.arange(len(spread)) == seed
        for _ in range(len(spread) - 1):
            order.append(domain := np.lexsort((-self.cpus, -self.held, spread, first, taken))[0])
            spread += self.distances[domain]
            taken[domain] = True
        return np.array(order)
