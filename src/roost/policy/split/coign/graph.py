"""The inter-component graph: profiled runs, with their instances gathered into classifications."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from roost.model.components import CLIENT, MAIN
from roost.model.split.classifiers import Classifier, Frame, classification_of, describe
from roost.model.split.orders import is_function, short_name
from roost.model.split.paths import EVERYTHING, STREAMS, site_of
from roost.policy.split.coign.network import Load
from roost.policy.split.coign.profiles import Run, Traffic
from roost.policy.split.coign.setup import Setup, setup_of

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
    # By what they did: the site that it holds them at.
    needs: dict[str, str] = field(default_factory=dict)
    # The evidence that they use files, and the site of those.
    file_use: tuple[str, str] | None = None

    @property
    def name(self) -> str:
        if self.kind == MAIN or is_function(self.kind):
            return short_name(self.kind)
        return f"{short_name(self.kind)} (made in {self.made_in})"


@dataclass
class Graph:
    vertices: dict[str, Vertex]
    edges: dict[Pair, Load] = field(default_factory=dict)
    # Why two have to stay together; or the instances of one, which Abacus could else part.
    bonds: dict[Pair, str] = field(default_factory=dict)
    # The ends of edges that stand for the files of a site, with that site.
    places: dict[str, str] = field(default_factory=dict)
    is_script: bool = False
    # By what the program did: the site that it holds the whole program at.
    program_needs: dict[str, str] = field(default_factory=dict)
    setup: Setup = field(default_factory=Setup)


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


def file_loads(run: Run, paths: Mapping[str, str]) -> Iterator[tuple[int, str, Load]]:
    """Each use of a file or a standard stream: the instance, the site that has it, and the load."""
    sites = {**dict.fromkeys(run.common), **paths}
    for number, path, requests, size_bytes in run.files:
        # With no paths, each site uses its own files.
        if (site := site_of(path, sites)) is not None and (paths or path == STREAMS):
            yield number, site, Load(2 * requests, size_bytes)


def build_graph(
    runs: Iterable[tuple[Run, float]], classifier: Classifier, depth: int, paths: Mapping[str, str]
) -> Graph:
    """Each run comes with the weight of its traffic."""
    graph = Graph({MAIN: Vertex(MAIN, "", CLIENT, 1, {CLIENT})})
    for run, weight in runs:
        found, graph.is_script = classify(run, classifier, depth), run.is_script
        _add_vertices(graph, run, found, paths)
        graph.setup = graph.setup.plus(setup_of(run, paths), weight)
        loads = [
            (_pair(found[each.caller], found[each.callee]), load_of(each)) for each in run.traffic
        ]
        for number, site, load in file_loads(run, paths):
            graph.places[f"@{site}"] = site
            loads.append((_pair(found[number], f"@{site}"), load))
        for pair, load in loads:
            if pair[0] != pair[1]:
                graph.edges[pair] = graph.edges.get(pair, Load()).plus(load, weight)
        for one, other, why in run.bonds:
            graph.bonds.setdefault(_pair(found[one], found[other]), why)
        for number, why, path, holds_program in run.needs:
            if needed := site_of(path or STREAMS, {**dict.fromkeys(run.common), **paths}):
                graph.vertices[found[number]].needs[why] = needed
                graph.program_needs |= {why: needed} if holds_program else {}
    return graph


def _add_vertices(graph: Graph, run: Run, found: list[str], paths: Mapping[str, str]) -> None:
    homes = [CLIENT]
    for number, (kind, stack, anchor, opened) in enumerate(run.instances, 1):
        origin = kind.partition(":")[0] if is_function(kind) else "the top level"
        creator, function = next(iter(run.stacks[stack]), (0, origin))
        homes.append(anchor or homes[creator])
        vertex = graph.vertices.setdefault(found[number], Vertex(kind, function, anchor))
        vertex.instances += 1
        vertex.homes.add(homes[-1])
        ties = dict(run.ties.get(kind, {}))
        if evidence := ties.pop("files", opened and f"it opened {opened}"):
            site = site_of(opened or EVERYTHING, paths) or CLIENT
            vertex.file_use = vertex.file_use or (evidence, site)
        vertex.needs |= {f"it uses {tie} ({why})": CLIENT for tie, why in ties.items()}


def _pair(one: str, other: str) -> Pair:
    return min(one, other), max(one, other)
