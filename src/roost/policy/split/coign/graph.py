"""The inter-component graph: profiled runs, with their instances gathered into classifications."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from roost.model.components import CLIENT, MAIN
from roost.model.split.classifiers import Classifier, Frame, classification_of, describe
from roost.model.split.orders import FILES, short_name
from roost.policy.split.coign.network import Load
from roost.policy.split.coign.profiles import Run, Traffic

# Two classifications, in order.
Pair = tuple[str, str]


@dataclass
class Vertex:
    kind: str
    # The function that made its first instance.
    made_in: str
    anchor: str | None = None
    instances: int = 0
    # Where its instances would be with no plan: at their anchors, or else with their creators.
    homes: set[str] = field(default_factory=set)
    # What they use, and the evidence.
    ties: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return MAIN if self.kind == MAIN else f"{short_name(self.kind)} (made in {self.made_in})"


@dataclass
class Graph:
    vertices: dict[str, Vertex]
    edges: dict[Pair, Load] = field(default_factory=dict)
    # Why two have to stay together; or the instances of one, which Abacus could else part.
    bonds: dict[Pair, str] = field(default_factory=dict)


def classify(run: Run, classifier: Classifier, depth: int) -> list[str]:
    """Each instance's classification, by its number."""
    found, kinds = [MAIN], [MAIN, *(instance.kind for instance in run.instances)]
    for order, (kind, stack, anchor, _) in enumerate(run.instances, 1):
        frames = [Frame(str(n), kinds[n], found[n], function) for n, function in run.stacks[stack]]
        found.append(classification_of(describe(classifier, depth, kind, order, frames), anchor))
    return found


def load_of(traffic: Traffic) -> Load:
    counts = traffic.buckets.values()
    return Load(sum(count for count, _ in counts), sum(size_bytes for _, size_bytes in counts))


def build_graph(runs: Iterable[tuple[Run, float]], classifier: Classifier, depth: int) -> Graph:
    """Each run comes with the weight of its traffic."""
    graph = Graph({MAIN: Vertex(MAIN, "", CLIENT, 1, {CLIENT})})
    weighted = list(runs)
    latest_ties = {kind: ties for run, _ in weighted for kind, ties in run.ties.items()}
    for run, weight in weighted:
        found = classify(run, classifier, depth)
        # Code that has changed may no longer use what it did.
        is_current = run.source == weighted[-1][0].source
        _add_vertices(graph, run, found, run.ties if is_current else latest_ties)
        for traffic in run.traffic:
            pair = _pair(found[traffic.caller], found[traffic.callee])
            if pair[0] != pair[1]:
                graph.edges[pair] = graph.edges.get(pair, Load()).plus(load_of(traffic), weight)
        for one, other, why in run.bonds:
            graph.bonds.setdefault(_pair(found[one], found[other]), why)
    return graph


def _add_vertices(
    graph: Graph, run: Run, found: list[str], ties: dict[str, dict[str, str]]
) -> None:
    homes = [CLIENT]
    for number, (kind, stack, anchor, opened) in enumerate(run.instances, 1):
        creator, function = next(iter(run.stacks[stack]), (0, "a thread"))
        homes.append(anchor or homes[creator])
        vertex = graph.vertices.setdefault(found[number], Vertex(kind, function, anchor))
        vertex.instances += 1
        vertex.homes.add(homes[-1])
        vertex.ties = ties.get(kind, {}) | vertex.ties
        if opened is not None:
            vertex.ties.setdefault(FILES, f"it opened {opened}")


def _pair(one: str, other: str) -> Pair:
    return min(one, other), max(one, other)
