"""The sites' samples joined into one data-flow graph, of the latest stretch that says enough."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from heapq import nlargest
from itertools import combinations

from roost.components.abacus.links import Ends, ends_of
from roost.components.abacus.load import others_cores
from roost.components.abacus.sampling import Resident, Sample, rest_of
from roost.components.calls import generators, streams
from roost.components.objects.monitor import Edge
from roost.components.objects.sizes import Sizes
from roost.model.components import CLIENT, MAIN
from roost.model.split.abacus import MAX_FLOWS, MAX_LINKS, MAX_PARTS, Flow, Pace, Part, SiteLoad

# A sample of each site, taken together.
Round = Mapping[str, Sample]

MIN_WINDOW_S = 0.5
MAX_ROUNDS = 100
# A call's CPU time is known only when it ends, and the calls that it makes are seen before.
LEAST_CALLS = 3
# Of the window. One that keeps the program busy for less is not waited for.
SIGNIFICANT = 0.1
# Components that reach more nodes than this are not worth a link between each two of those.
MAX_MESHED_SITES = 8


class History:
    def __init__(self) -> None:
        self._rounds: deque[Round] = deque(maxlen=MAX_ROUNDS)

    def clear(self) -> None:
        self._rounds.clear()

    def add(self, samples: Round) -> Graph | None:
        """Add a round of samples, and return the window's graph once there is a window."""
        if self._rounds and self._rounds[0].keys() != samples.keys():
            self.clear()
        self._rounds.appendleft(samples)
        rounds, count = list(self._rounds), 0
        graphs: list[Graph] = []
        while count < len(rounds) and (not graphs or graphs[-1].unfinished):
            count = min(len(rounds), max(1, 2 * count))
            if sum(each[CLIENT].duration_s for each in rounds[:count]) >= MIN_WINDOW_S:
                graphs.append(Graph(rounds[:count]))
        # A call that never ends must not make everything else slow to adapt.
        return min(graphs, key=lambda graph: len(graph.unfinished), default=None)


class Graph:
    """The components and their calls over a window of samples, which come newest first.

    CPU times and edges are per second.
    """

    def __init__(self, rounds: Sequence[Round]) -> None:
        self._rounds = rounds
        self._spans_s = {name: sum(each[name].duration_s for each in rounds) for name in rounds[0]}
        self.window_s = self._spans_s[CLIENT]
        self.residents: dict[str, Resident] = {}
        self.site_of = {rest_of(name): name for name in rounds[0]}
        self.cpu_cores: dict[str, float] = defaultdict(float)
        self.edges: dict[tuple[str, str], Edge] = defaultdict(Edge)
        samples = [pair for each in reversed(rounds) for pair in each.items()]
        for name, sample in samples:
            self.residents |= sample.residents
            self.site_of |= dict.fromkeys(sample.residents, name)
            for part_id, resident in sample.residents.items():
                self.cpu_cores[part_id] += resident.cpu_s / self._spans_s[name]
        self._keep_busiest(samples)
        for name, sample in samples:
            self._add_edges(name, sample)
        self.unfinished = self._find_unfinished()

    @property
    def mobile(self) -> dict[str, Sizes]:
        return {
            part_id: resident.sizes
            for part_id, resident in self.residents.items()
            if resident.sizes is not None and part_id not in self.unfinished
        }

    def parts(self, mobile: Mapping[str, Sizes]) -> list[Part]:
        parts = []
        for part_id, site in self.site_of.items():
            resident = self.residents.get(part_id)
            sizes = mobile.get(part_id) or (resident.sizes if resident else None)
            memory_bytes, state_bytes = sizes or (None, None)
            name, cpu_cores = resident.name if resident else MAIN, self.cpu_cores[part_id]
            parts.append(
                Part(
                    part_id,
                    name,
                    site,
                    max(0.0, cpu_cores),
                    memory_bytes,
                    state_bytes,
                    part_id in mobile,
                )
            )
        return parts

    def flows(self) -> list[Flow]:
        flows = (
            Flow(*ends, self._round_trips(ends, edge), edge.size_bytes)
            for ends, edge in self.edges.items()
        )
        return nlargest(MAX_FLOWS, flows, key=lambda flow: flow.bytes_per_s)

    def loads(self) -> list[SiteLoad]:
        loads = []
        for name, sample in self._rounds[0].items():
            seen = [
                others_cores(each[name].reading, [other.reading for other in each.values()])
                for each in self._rounds
            ]
            known = [cores for cores in seen if cores is not None]
            speed, cpus, cores = sample.reading.speed, sample.reading.cpus, sample.reading.cores
            others = sum(known) / len(known) if known else None
            loads.append(SiteLoad(name, speed, len(cpus), cores, others))
        return loads

    def traffic(self) -> dict[Ends, Edge]:
        """The calls that crossed each link in the whole window."""
        found: dict[Ends, Edge] = defaultdict(Edge)
        for (caller, callee), edge in self.edges.items():
            if edge.stall_s > 0 and self.site_of[caller] != self.site_of[callee]:
                found[ends_of(self.site_of[caller], self.site_of[callee])].add(edge, self.window_s)
        return found

    def links_for(self, mobile: Collection[str]) -> list[Ends]:
        """The links that these components use, or would use after a move."""
        groups = {part_id: {part_id} for part_id in mobile}
        reach = {part_id: {CLIENT, self.site_of[part_id]} for part_id in mobile}
        links = set()
        for ends in self.edges:
            inside, places = [end for end in ends if end in groups], {self.site_of[e] for e in ends}
            for end in inside:
                reach[end] |= places
            if inside and len(places) == 2:
                links.add(ends_of(*places))
            if len(inside) == 2 and groups[inside[0]] is not groups[inside[1]]:
                joined = groups[inside[0]] | groups[inside[1]]
                groups |= dict.fromkeys(joined, joined)
        for group in {id(group): group for group in groups.values()}.values():
            places = set().union(*(reach[part_id] for part_id in group))
            for pair in combinations(sorted(places), 2):
                if CLIENT in pair or len(places) <= MAX_MESHED_SITES:
                    links.add(pair)
        return sorted(links, key=lambda ends: (CLIENT not in ends, ends))[:MAX_LINKS]

    def pace(self, ids: Collection[str]) -> Pace:
        across = [
            (ends, e) for ends, e in self.edges.items() if (ends[0] in ids) != (ends[1] in ids)
        ]
        return Pace(
            sum(max(0.0, edge.calls - edge.steps) for ends, edge in across if ends[1] in ids),
            sum(edge.size_bytes for _, edge in across),
            sum(max(0.0, self.cpu_cores.get(part_id, 0.0)) for part_id in ids),
            sum(e.stall_s for ends, e in self.edges.items() if ends[0] in ids or ends[1] in ids),
        )

    def _keep_busiest(self, samples: list[tuple[str, Sample]]) -> None:
        room = MAX_PARTS - len(self._spans_s)
        if len(self.residents) > room:
            weights: Counter[str] = Counter()
            for _, sample in samples:
                for ends, edge in sample.edges.items():
                    weights.update(dict.fromkeys(ends, round(edge.size_bytes)))
            for part_id in sorted(self.residents, key=weights.__getitem__)[:-room]:
                del self.residents[part_id]
                self.cpu_cores[rest_of(self.site_of.pop(part_id))] += self.cpu_cores.pop(part_id)

    def _add_edges(self, name: str, sample: Sample) -> None:
        for ends, edge in sample.edges.items():
            caller, callee = (e if e in self.residents else rest_of(sample.places[e]) for e in ends)
            # An end may have been freed, or lost with its node.
            if caller != callee and caller in self.site_of and callee in self.site_of:
                self.edges[caller, callee].add(edge, 1 / self._spans_s[name])

    def _find_unfinished(self) -> set[str]:
        """The busy components of whose calls too few have ended to know their cost."""
        calls: dict[str, float] = defaultdict(float)
        busy = defaultdict(float, {part_id: abs(c) for part_id, c in self.cpu_cores.items()})
        for (caller, callee), edge in self.edges.items():
            calls[callee] += edge.calls * self.window_s
            busy[caller] += edge.stall_s
        return {
            part_id
            for part_id, resident in self.residents.items()
            if resident.sizes
            and busy[part_id] > SIGNIFICANT
            and round(calls[part_id]) < LEAST_CALLS
        }

    def _round_trips(self, ends: tuple[str, str], edge: Edge) -> float:
        """The round trips that an edge would take between two sites.

        Within a site a stream gives one item a step, and between two it gives batches.
        """
        if self.site_of[ends[0]] != self.site_of[ends[1]]:
            return edge.calls
        batches = max(
            edge.steps / streams.MAX_AHEAD_ITEMS,
            edge.size_bytes / generators.MAX_AHEAD_BYTES,
            self.cpu_cores[ends[1]] / generators.MAX_AHEAD_S,
        )
        return max(0.0, edge.calls - edge.steps) + min(edge.steps, batches)
