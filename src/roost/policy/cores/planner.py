"""Which CPUs and memory nodes each service gets.

    graph ── demand ── units ── layout ── limits ── search ── pins
             arrays    constraints        domains   METIS, refinement

A service gets whole domains, so SMT siblings are never parted, and the kernel still balances within
a domain.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from roost.model.errors import InvalidInput, TooLarge
from roost.model.text import counted
from roost.policy.cores.demand import demand_of
from roost.policy.cores.domains import Chooser
from roost.policy.cores.graph import Graph
from roost.policy.cores.groups import propose_groups
from roost.policy.cores.layout import Layout, layout_of
from roost.policy.cores.limits import Setting, settle
from roost.policy.cores.mapping.distances import distance_matrix
from roost.policy.cores.mapping.effort import QUICK, THOROUGH, Meter
from roost.policy.cores.mapping.multisection import flat
from roost.policy.cores.mapping.packing import keeps_rules, repair
from roost.policy.cores.mapping.problem import Ints
from roost.policy.cores.mapping.search import search
from roost.policy.cores.memory import memory_nodes
from roost.policy.cores.notes import notes_on
from roost.policy.cores.plans import Distances, Method, Pin, PinOptions, PinPlan, Score
from roost.policy.cores.scoring import score_of
from roost.policy.cores.topology import Topology
from roost.policy.cores.units import units_of

MAX_DOMAINS = 512
# Services times domains. The search keeps a few tables of this many numbers.
MAX_CELLS = 20_000_000

_DEFAULT_OPTIONS = PinOptions()


def plan(graph: Graph, topology: Topology, options: PinOptions = _DEFAULT_OPTIONS) -> PinPlan:
    """Plan the pins. Impossible constraints raise InvalidInput, but too much load does not."""
    return Planner(graph, topology, options).plan(options.method)


def score(
    graph: Graph,
    topology: Topology,
    cpus: Mapping[str, tuple[int, ...]],
    distances: Distances | None = None,
) -> Score:
    """Any assignment, in a plan's terms. A service that it leaves out may run anywhere."""
    demand = demand_of(graph)
    cpusets = [tuple(cpus.get(name, ())) for name in demand.names]
    return score_of(demand, topology, distance_matrix(topology, distances), cpusets)


class Planner:
    """Plans by any method on the same domains, for comparing them."""

    def __init__(self, graph: Graph, topology: Topology, options: PinOptions) -> None:
        _check(len(graph.services), len(topology.domains), options.domains)
        self.topology, self.options = topology, options
        self.effort = THOROUGH if options.thorough else QUICK
        self.demand = demand = demand_of(graph)
        self.distances = distance_matrix(topology, options.distances)
        self.units = units_of(demand, topology, options)
        self.groups = propose_groups(demand, topology, self.units)
        if options.coalesce:
            self.units = units_of(demand, topology, options, (g.services for g in self.groups))
        self.layout = layout_of(demand, topology, self.distances, self.units, options)
        self.setting = None
        if len(self.layout.owners):
            chooser = Chooser(topology, self.distances, self.layout)
            self.setting = settle(chooser, options.domains, self.effort)

    def plan(self, method: Method) -> PinPlan:
        demand, previous = self.demand, self.options.previous
        cpusets = self._cpusets(method)
        mems, crowded = memory_nodes(self.topology, cpusets, demand.memory_bytes.tolist())
        pins = {n: Pin(cpus, mems[cpus]) for n, cpus in zip(demand.names, cpusets, strict=True)}
        moved = (n for n in pins if previous.get(n) and set(previous[n]) != set(pins[n].cpus))
        scored = score_of(demand, self.topology, self.distances, cpusets)
        made = PinPlan(pins, scored, self.groups, tuple(moved), ())
        aim = self.setting.aim if self.setting else None
        notes = notes_on(made, demand, self.topology, self.options, aim, crowded)
        return replace(made, notes=(*demand.notes, *notes))

    def _cpusets(self, method: Method) -> Sequence[tuple[int, ...]]:
        cpus = dict(self.units.fixed)
        if self.setting is not None:
            domains = self.setting.chosen[self._mapping(self.setting, method)]
            for unit, domain in zip(self.layout.owners.tolist(), domains.tolist(), strict=True):
                own = self.topology.domains[domain].cpus
                cpus[unit] = tuple(sorted({*cpus[unit], *own})) if unit in cpus else own
        return [cpus[unit] for unit in self.units.labels.tolist()]

    def _mapping(self, setting: Setting, method: Method) -> Ints:
        problem = setting.problem
        if method == "hierarchical":
            starts = [] if (now := _previous(self.layout, setting)) is None else [now]
            if self.options.thorough:
                # So that the plan is never dearer than the baseline beside it.
                starts.append(flat(problem))
            return search(problem, setting.fitting, starts, self.effort)
        if method == "round-robin":
            return np.arange(problem.size) % problem.domains
        part = repair(problem, flat(problem), self.effort, Meter())
        return part if keeps_rules(problem, part) else setting.fitting


def _check(services: int, domains: int, wanted: int | None) -> None:
    if not domains:
        raise InvalidInput("the machine has no CPUs to plan on")
    if wanted is not None and not 1 <= wanted <= domains:
        has = counted(domains, "domain")
        raise InvalidInput(f"cannot plan on {wanted} domains: the machine has {has}")
    if domains > MAX_DOMAINS:
        raise TooLarge(f"the machine has {domains:,} domains, over the limit of {MAX_DOMAINS}")
    if services * domains > MAX_CELLS:
        raise TooLarge(
            f"{services:,} services are over the limit of {MAX_CELLS // domains:,} "
            f"for a machine with {domains} domains"
        )


def _previous(layout: Layout, setting: Setting) -> Ints | None:
    """Everything where it is, and each newcomer beside those that it talks to most."""
    present = layout.present[setting.chosen]
    placed = present.sum(axis=0) > 0
    if not placed.any():
        return None
    ranks = np.arange(len(placed)) - np.searchsorted(layout.owners, layout.owners)
    part: Ints = np.argsort(-present, axis=0, kind="stable")[ranks, np.arange(len(placed))]
    problem = setting.problem
    _, heads, weights = problem.edges
    settled = replace(problem, edges=problem.edges._replace(weights=weights * placed[heads]))
    part[~placed] = settled.table(part).argmin(axis=0)[~placed]
    return part
