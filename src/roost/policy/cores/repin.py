"""When a node's own functions are pinned, moved and released. Only `propose` loads NumPy.

Pinning is slow to begin and quick to end. A plan has to be clearly better several times running,
while a pin that keeps its workers from CPUs that they could use goes within two heartbeats.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from roost.model.errors import InvalidInput
from roost.policy.cores.graph import MESSAGE_BYTES, Graph, Traffic, Use
from roost.policy.cores.plans import Pin, PinOptions, Score
from roost.policy.cores.topology import Topology

PLAN_EVERY_S = 2.0
HALF_LIFE_S = 5.0
# In `Traffic.weight` a second. Two functions talk from five small calls a second, and once pinned
# go on doing so down to one, or until they have been silent for this long.
START_RATE, STOP_RATE = 5.0 * MESSAGE_BYTES, 1.0 * MESSAGE_BYTES
SILENT_S = 15.0
# A plan is clearly better if it cuts the cost, or the load of a crowded domain, to this fraction.
BETTER = 0.75
CONFIRMATIONS = 2
# Above the planner's own fill, so that a load near that line is not moved to and fro.
CROWDED = 0.9
# A move costs warm caches and the copying of pages, so what has been placed stays this long.
DWELL_S = 30.0
# Wake-ups cause some waiting on any CPU. A pin must cost this many cores, or this much of its own.
LOST_CORES, LOST_FRACTION = 0.3, 0.05
STARVED_BEATS = 2
# Past this their memory spills to other nodes, and the pin keeps them far from it.
FULL_MEMORY = 0.8
# Doubled with each release, so that a function with regular bursts is soon left alone.
HOLD_OFF_S, MAX_HOLD_OFF_S = 30.0, 960.0

Edge = tuple[str, str]


class Load(NamedTuple):
    """The load of all of one function's workers, since the last heartbeat."""

    cpu_cores: float = 0.0
    cpu_wait_cores: float = 0.0
    memory_bytes: float = 0.0
    io_bytes_per_s: float = 0.0


class Proposal(NamedTuple):
    pins: Mapping[str, Pin]
    score: Score
    # The score of the pins that it would replace, on the same graph.
    present: Score


@dataclass
class _Talk:
    bytes_per_s: float = 0.0
    messages_per_s: float = 0.0
    heard_s: float = 0.0


class _Hold(NamedTuple):
    until_s: float
    length_s: float


class Repinner:
    def __init__(self, topology: Topology, now_s: float) -> None:
        self.pins: dict[str, Pin] = {}
        self._topology = topology
        self._now_s = now_s
        self._talk: dict[Edge, _Talk] = {}
        self._uses: dict[str, Use] = {}
        # How much of a full decayed average each use rests on, from 0 to 1.
        self._evidence: dict[str, float] = {}
        self._holds: dict[str, _Hold] = {}
        self._placed_s: dict[str, float] = {}
        self._starved_beats: dict[tuple[int, ...], int] = {}
        self._better_plans = 0

    def of_interest(self) -> set[str]:
        """The functions whose load `observe` needs."""
        return {name for edge in self._talk for name in edge}

    def observe(
        self,
        now_s: float,
        calls: Mapping[Edge, Traffic],
        loads: Mapping[str, Load],
        idle_cores: Mapping[int, float],
    ) -> None:
        """Take in a heartbeat. `loads` lacks functions without workers; `idle_cores` is by CPU."""
        if now_s <= self._now_s:
            return
        interval_s, self._now_s = now_s - self._now_s, now_s
        kept = 0.5 ** (interval_s / HALF_LIFE_S)
        self._hear(calls, interval_s, kept)
        self._weigh_in(loads, kept)
        self._holds = {
            name: hold
            for name, hold in self._holds.items()
            if now_s < hold.until_s + MAX_HOLD_OFF_S
        }
        for name in self._starved(loads, idle_cores) | self._cramped(loads):
            before = self._holds.get(name)
            length_s = min(MAX_HOLD_OFF_S, 2 * before.length_s) if before else HOLD_OFF_S
            self._holds[name] = _Hold(now_s + length_s, length_s)
        talking = self.graph().services
        self.pins = {name: pin for name, pin in self.pins.items() if name in talking}
        if not talking:
            self._better_plans = 0

    def graph(self) -> Graph:
        """The graph of one second's traffic among the functions that talk and may be pinned."""
        edges = {
            edge: Traffic(talk.bytes_per_s, talk.messages_per_s)
            for edge, talk in self._talk.items()
            if all(map(self._is_free, edge)) and self._talks(edge, talk)
        }
        return Graph({name: self._uses[name] for edge in edges for name in edge}, edges, 1.0)

    def consider(self, proposal: Proposal | None) -> None:
        """Adopt a proposal, if it and the ones before it were clearly better."""
        if proposal is None or not _is_better(proposal) or not self._may_take(proposal.pins):
            self._better_plans = 0
            return
        self._better_plans += 1
        if self._better_plans < CONFIRMATIONS:
            return
        self._better_plans = 0
        self._placed_s = {
            name: self._placed_s[name] if self.pins.get(name) == pin else self._now_s
            for name, pin in proposal.pins.items()
        }
        self.pins = dict(proposal.pins)

    def _hear(self, calls: Mapping[Edge, Traffic], interval_s: float, kept: float) -> None:
        for talk in self._talk.values():
            talk.bytes_per_s *= kept
            talk.messages_per_s *= kept
        for edge, traffic in calls.items():
            if edge[0] != edge[1]:
                talk = self._talk.setdefault(edge, _Talk())
                talk.bytes_per_s += (1 - kept) * (traffic.bytes or 0) / interval_s
                talk.messages_per_s += (1 - kept) * (traffic.messages or 0) / interval_s
                talk.heard_s = self._now_s
        self._talk = {e: t for e, t in self._talk.items() if self._now_s - t.heard_s < SILENT_S}

    def _weigh_in(self, loads: Mapping[str, Load], kept: float) -> None:
        """Update each function's average use. A new one's covers only the time since it came."""
        self._evidence = {name: kept * self._evidence.get(name, 0) + 1 - kept for name in loads}
        self._uses = {
            name: _blend(self._uses.get(name, Use()), load, 1 - (1 - kept) / self._evidence[name])
            for name, load in loads.items()
        }

    def _talks(self, edge: Edge, talk: _Talk) -> bool:
        rate = Traffic(talk.bytes_per_s, talk.messages_per_s).weight
        if edge[0] in self.pins and edge[1] in self.pins:
            return rate >= STOP_RATE
        # What is left of one short burst is no reason to begin.
        return rate >= START_RATE and self._now_s - talk.heard_s < PLAN_EVERY_S

    def _is_free(self, name: str) -> bool:
        hold = self._holds.get(name)
        return name in self._uses and (hold is None or self._now_s >= hold.until_s)

    def _may_take(self, pins: Mapping[str, Pin]) -> bool:
        # The planner worked on an earlier graph, and some may have been released since.
        return all(map(self._is_free, pins)) and all(
            pins.get(name) == pin or self._now_s - self._placed_s[name] >= DWELL_S
            for name, pin in self.pins.items()
        )

    def _starved(self, loads: Mapping[str, Load], idle_cores: Mapping[int, float]) -> set[str]:
        """lost = max(min(wait, idle elsewhere), use + wait − own CPUs), for each set of CPUs."""
        before, self._starved_beats = self._starved_beats, {}
        starved: set[str] = set()
        for cpus in {pin.cpus for pin in self.pins.values()}:
            own = set(cpus)
            inside = [name for name, pin in self.pins.items() if own.issuperset(pin.cpus)]
            used = sum(loads[name].cpu_cores for name in inside if name in loads)
            waited = sum(loads[name].cpu_wait_cores for name in inside if name in loads)
            elsewhere = sum(cores for cpu, cores in idle_cores.items() if cpu not in own)
            # The second term is for a busy node, where they would get a share of the other CPUs.
            lost = max(min(waited, elsewhere), used + waited - len(cpus))
            if lost >= max(LOST_CORES, LOST_FRACTION * len(cpus)):
                self._starved_beats[cpus] = before.get(cpus, 0) + 1
                if self._starved_beats[cpus] >= STARVED_BEATS:
                    starved.update(inside)
        return starved

    def _cramped(self, loads: Mapping[str, Load]) -> set[str]:
        sizes = self._topology.node_memory_bytes
        usable = {node for node, size_bytes in sizes.items() if size_bytes != 0}
        cramped: set[str] = set()
        for mems in {frozenset(pin.mems) for pin in self.pins.values()}:
            if mems and mems < usable and all(sizes[node] for node in mems):
                inside = [name for name, pin in self.pins.items() if mems.issuperset(pin.mems)]
                held_bytes = sum(loads[name].memory_bytes for name in inside if name in loads)
                if held_bytes > FULL_MEMORY * sum(sizes[node] or 0 for node in mems):
                    cramped.update(inside)
        return cramped


def propose(
    graph: Graph, topology: Topology, pins: Mapping[str, Pin], fused: Collection[Edge]
) -> Proposal | None:
    """Plan new pins, or return None if no plan could be better. It may run in a thread."""
    from roost.policy.cores.planner import plan, score

    previous = {name: pin.cpus for name, pin in pins.items()}
    present = score(graph, topology, previous)
    if not present.cost and (present.fullest_cpu or 0) <= CROWDED:
        return None
    together = tuple(pair for pair in fused if len({*pair} & graph.services.keys()) == 2)
    # Functions that never talk to each other gain nothing from one cache, and on one domain a
    # burst of either would release both.
    unrelated = _busiest_components(graph, [*graph.edges, *together])[: len(topology.domains)]
    try:
        apart = (unrelated,) if len(unrelated) > 1 else ()
        made = plan(graph, topology, PinOptions(previous=previous, together=together, apart=apart))
    except InvalidInput:
        made = plan(graph, topology, PinOptions(previous=previous, together=together))
    narrow = {n: pin for n, pin in made.services.items() if len(pin.cpus) < len(topology.cpus)}
    return Proposal(narrow, made.score, present)


def _busiest_components(graph: Graph, links: Iterable[Edge]) -> tuple[str, ...]:
    """One function of each connected part, from the part with the most CPU demand down."""
    parts = {name: {name} for name in graph.services}
    for one, other in links:
        if parts[one] is not parts[other]:
            small, large = sorted((parts[one], parts[other]), key=len)
            large |= small
            parts.update(dict.fromkeys(small, large))
    distinct = {id(part): part for part in parts.values()}.values()
    cores = {
        min(c): sum(graph.services[name].cpu_cores or 0 for name in sorted(c)) for c in distinct
    }
    return tuple(sorted(cores, key=lambda name: (-cores[name], name)))


def _is_better(proposal: Proposal) -> bool:
    new, old = proposal.score, proposal.present
    new_fill, old_fill = new.fullest_cpu or 0.0, old.fullest_cpu or 0.0
    if new_fill > CROWDED:
        return False
    return new.cost < BETTER * old.cost or (old_fill > CROWDED and new_fill < BETTER * old_fill)


def _blend(old: Use, load: Load, kept: float) -> Use:
    demand_cores = load.cpu_cores + load.cpu_wait_cores
    return Use(
        kept * (old.cpu_cores or 0) + (1 - kept) * demand_cores,
        load.memory_bytes,
        kept * (old.io_bytes_per_s or 0) + (1 - kept) * load.io_bytes_per_s,
    )
