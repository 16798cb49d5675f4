"""Sites for a graph's classifications, with the least communication time.

For two sites one minimum cut is exact. For more the problem is NP-hard, and the heuristic is swap
moves: take two sites, divide all that they hold between them by an exact cut, and repeat over
the pairs until none gains. That is tried with all that is free beginning at each site in turn.
"""

from collections.abc import Mapping
from itertools import combinations

from roost.model.components import CLIENT
from roost.policy.split.coign.constraints import Group
from roost.policy.split.coign.graph import Graph
from roost.policy.split.coign.mincut import minimum_cut
from roost.policy.split.coign.network import Load, Network

_NS_PER_S = 1e9
# Swaps settle in two or three.
MAX_ROUNDS = 10


def communication_s(graph: Graph, sites: Mapping[str, str], network: Network) -> float:
    return sum(
        network.between(sites[one], sites[other]).time_s(load)
        for (one, other), load in graph.edges.items()
        if sites[one] != sites[other]
    )


def at_the_client(groups: list[Group]) -> dict[str, str]:
    """The baseline: all that can move is at the client."""
    return {key: group.site or CLIENT for group in groups for key in group.members}


def cut(graph: Graph, groups: list[Group], network: Network) -> dict[str, str]:
    """Of placements that are as good, one with more at the client."""
    problem = _Problem(graph, groups, network)
    starts = problem.sites if len(problem.sites) > 2 else [CLIENT]
    best = min((problem.settle(start) for start in starts), key=problem.cost_ns)
    return {key: site for group, site in zip(groups, best, strict=True) for key in group.members}


class _Problem:
    def __init__(self, graph: Graph, groups: list[Group], network: Network) -> None:
        self._pins = [group.site for group in groups]
        self.sites = [CLIENT, *sorted({site for site in self._pins if site} - {CLIENT})]
        self._links = {(a, b): network.between(a, b) for a in self.sites for b in self.sites}
        index = {key: number for number, group in enumerate(groups) for key in group.members}
        self._edges = [(index[a], index[b], load) for (a, b), load in graph.edges.items()]

    def settle(self, start: str) -> list[str]:
        placed = [pin or start for pin in self._pins]
        for _ in range(MAX_ROUNDS if len(self.sites) > 2 else 1):
            before = placed
            for near, far in combinations(self.sites, 2):
                placed = min(placed, self._swap(placed, near, far), key=self.cost_ns)
            if placed is before:
                break
        return placed

    def cost_ns(self, placed: list[str]) -> int:
        return sum(self._time_ns(placed[a], placed[b], load) for a, b, load in self._edges)

    def _time_ns(self, one: str, other: str, load: Load) -> int:
        return 0 if one == other else round(self._links[one, other].time_s(load) * _NS_PER_S)

    def _swap(self, placed: list[str], near: str, far: str) -> list[str]:
        free = [n for n, pin in enumerate(self._pins) if pin is None and placed[n] in (near, far)]
        vertex = {number: at for at, number in enumerate(free)}
        source, sink = len(free), len(free) + 1
        edges = []
        for a, b, load in self._edges:
            if a in vertex and b in vertex:
                edges.append((vertex[a], vertex[b], self._time_ns(near, far, load)))
            elif a in vertex or b in vertex:
                own, site = (vertex[a], placed[b]) if a in vertex else (vertex[b], placed[a])
                # To be on one side is to cut the edge to the other.
                edges.append((own, sink, self._time_ns(far, site, load)))
                edges.append((own, source, self._time_ns(near, site, load)))
        moved = minimum_cut(len(free) + 2, edges, source, sink).source_side
        return [
            site if number not in vertex else far if vertex[number] in moved else near
            for number, site in enumerate(placed)
        ]
