"""Adds up edges, and graphs, into one graph."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from roost.formats.tables import MAX_NAME_CHARS
from roost.model.errors import TooLarge
from roost.model.text import some
from roost.policy.cores.graph import Graph, Traffic, Use

MAX_SERVICES = 1_000_000
# Each edge takes about 300 bytes.
MAX_EDGES = 5_000_000

_UNKNOWN_USE = Use()


def listed(names: Collection[str], most: int = 8) -> str:
    return some([name[:80] for name in sorted(names)], most)


def check_size(services: int, edges: int) -> None:
    if services > MAX_SERVICES or edges > MAX_EDGES:
        raise TooLarge(
            f"the graph is over the limit of {MAX_SERVICES:,} services or {MAX_EDGES:,} edges"
        )


def plus(a: float | None, b: float | None) -> float | None:
    return b if a is None else a + (b or 0)


class Tally:
    """Builds a graph edge by edge, adding up the traffic of edges that repeat."""

    def __init__(self) -> None:
        self._services: dict[str, Use] = {}
        self.edges: dict[tuple[str, str], Traffic] = {}
        self._calling_themselves: set[str] = set()

    def add_service(self, name: str) -> None:
        if len(name) > MAX_NAME_CHARS:
            raise TooLarge(f"a service's name is over the limit of {MAX_NAME_CHARS:,} characters")
        self._services[name] = _UNKNOWN_USE

    def add(self, caller: str, callee: str, traffic: Traffic) -> None:
        self.add_service(caller)
        self.add_service(callee)
        if caller == callee:
            self._calling_themselves.add(caller)
            return
        if before := self.edges.get((caller, callee)):
            traffic = Traffic(*map(plus, before, traffic))
        self.edges[caller, callee] = traffic
        check_size(len(self._services), len(self.edges))

    def graph(self, notes: Sequence[str] = ()) -> Graph:
        if self._calling_themselves:
            own = listed(self._calling_themselves)
            notes = [*notes, f"Calls of a service to itself are left out: {own}."]
        return Graph(self._services, self.edges, notes=tuple(dict.fromkeys(notes)))


def add_up(graphs: Sequence[Graph]) -> Graph:
    """Join graphs as periods that follow each other: traffic adds, and use is averaged."""
    if len(graphs) == 1:
        return graphs[0]
    tally = Tally()
    uses: dict[str, list[tuple[Use, float]]] = {}
    periods_s = [graph.period_s for graph in graphs if graph.period_s]
    timed = len(periods_s) == len(graphs)
    for graph in graphs:
        for name, use in graph.services.items():
            uses.setdefault(name, []).append((use, (timed and graph.period_s) or 1.0))
        for (caller, callee), traffic in graph.edges.items():
            tally.add(caller, callee, traffic)
    notes = [note for graph in graphs for note in graph.notes]
    weights = _weights(graphs)
    if weights is None and any(graph.weights for graph in graphs):
        notes.append("Vertex weights are left out, since not every file has the same number.")
    return replace(
        tally.graph(notes),
        services={name: mean_use(seen) for name, seen in uses.items()},
        period_s=sum(periods_s) if timed else None,
        weights=weights,
    )


def mean_use(weighted: Sequence[tuple[Use, float]]) -> Use:
    """Average each resource over the weighted readings that have it."""
    means: list[float | None] = []
    for resource in range(len(Use._fields)):
        known = [(x, weight) for use, weight in weighted if (x := use[resource]) is not None]
        means.append(fmean([x for x, _ in known], [w for _, w in known]) if known else None)
    return Use(*means)


def _weights(graphs: Sequence[Graph]) -> dict[str, tuple[float, ...]] | None:
    counts = {len(next(iter(graph.weights.values()))) if graph.weights else 0 for graph in graphs}
    if len(counts) != 1 or counts == {0}:
        return None
    total: dict[str, tuple[float, ...]] = {}
    for graph in graphs:
        for name, weights in (graph.weights or {}).items():
            before = total.get(name, (0.0,) * len(weights))
            total[name] = tuple(a + b for a, b in zip(before, weights, strict=True))
    return total
