"""A graph as arrays, in an order that does not depend on the order of its rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roost.model.limits import MB
from roost.policy.cores.graph import MESSAGE_BYTES, Graph
from roost.policy.cores.mapping.problem import Edges, Floats, Ints

CPU, MEMORY, DISK = "CPU", "memory", "disk"
# Stands in for CPU use where that is unknown.
COUNT = "number of services"
# Evening out a few logs' writes is no reason to part services that talk.
NEGLIGIBLE_DISK_BYTES_PER_S = MB


@dataclass(frozen=True)
class Demand:
    names: tuple[str, ...]
    edges: Edges
    # The same traffic by caller and callee.
    callers: Ints
    callees: Ints
    # What is to be balanced: the name of each resource, and its use by each service.
    loads: dict[str, Floats]
    notes: tuple[str, ...]

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names)}

    @cached_property
    def cpu_cores(self) -> Floats:
        """Where use is unknown, each service is given the room of one busy CPU."""
        return self.loads.get(CPU, np.ones(len(self.names)))

    @cached_property
    def memory_bytes(self) -> Floats:
        return self.loads.get(MEMORY, np.zeros(len(self.names)))


def demand_of(graph: Graph) -> Demand:
    # METIS's vertices stay in their file's order.
    names = tuple(sorted(graph.services, key=lambda name: (name.isdigit() * len(name), name)))
    index = {name: at for at, name in enumerate(names)}
    callers = np.array([index[caller] for caller, _ in graph.edges], dtype=np.intp)
    callees = np.array([index[callee] for _, callee in graph.edges], dtype=np.intp)
    weights = np.array([traffic.weight for traffic in graph.edges.values()], dtype=np.float64)
    loads, notes = _loads(graph, names)
    unsized = sum(traffic.bytes is None for traffic in graph.edges.values())
    if not weights.any():
        notes.append("The graph has no traffic, so the plan only balances the load.")
    elif unsized == len(weights):
        weights /= MESSAGE_BYTES
        notes.append("The graph has no bytes, so calls count as the traffic.")
    elif unsized:
        notes.append(
            f"{unsized:,} of {len(weights):,} edges have no bytes, so only their calls count, "
            f"at {MESSAGE_BYTES:,} bytes each."
        )
    order = np.lexsort((callees, callers))
    order = order[weights[order] > 0]
    callers, callees = callers[order], callees[order]
    edges = Edges.between(callers, callees, weights[order], len(names))
    return Demand(names, edges, callers, callees, loads, tuple(notes))


def _loads(graph: Graph, names: tuple[str, ...]) -> tuple[dict[str, Floats], list[str]]:
    loads: dict[str, Floats] = {}
    notes = []
    uses = np.array([graph.services[name] for name in names], dtype=np.float64).reshape(-1, 3)
    for resource, use in zip((CPU, MEMORY, DISK), uses.T, strict=True):
        unknown = np.isnan(use)
        if unknown.all():
            continue
        if resource == DISK and (total := use[~unknown].sum()) < NEGLIGIBLE_DISK_BYTES_PER_S:
            notes += ["Disk use is under 1 MB/s in all, and is not balanced."] * bool(total)
            continue
        loads[resource] = np.where(unknown, np.median(use[~unknown]), use)
        if unknown.any():
            notes.append(
                f"The {resource} use of {unknown.sum():,} of {len(names):,} services is unknown, "
                "and is taken to be the median of the others'."
            )
    if CPU in loads:
        return loads, notes
    if graph.weights:
        known = np.array([graph.weights[name] for name in names if name in graph.weights])
        usual = np.median(known, axis=0)
        rows = np.array([graph.weights.get(name, usual) for name in names], dtype=np.float64).T
        notes.append("There is no CPU use, so the graph's own weights are balanced.")
        return loads | {f"weight {at}": row for at, row in enumerate(rows, 1)}, notes
    what = "no CPU use, so in CPU" if loads else "no usage, so"
    notes.append(f"There is {what} all services weigh the same.")
    return loads | {COUNT: np.ones(len(names))}, notes
