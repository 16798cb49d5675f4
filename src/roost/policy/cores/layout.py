"""From units to vertices, on all of the machine's domains.

A unit that is larger than a domain becomes several vertices, which are kept apart and pull on each
other. A fixed unit becomes none: it takes room, and pulls its neighbours towards it.
"""

from dataclasses import dataclass, replace

import numpy as np

from roost.policy.cores.demand import CPU, Demand
from roost.policy.cores.mapping.problem import Edges, Floats, Ints, product, row_sums, sums
from roost.policy.cores.plans import FILL, PinOptions
from roost.policy.cores.scoring import cpu_counts, score_of, shares_of
from roost.policy.cores.topology import Topology
from roost.policy.cores.units import Units

# A service that uses more of the largest domain than this may be held back by it already.
WIDE = 0.9
# Moving every service has to save this fraction of the cost, and moving fewer in proportion.
MOVING_ALL = 0.25


@dataclass(frozen=True)
class Layout:
    # Each vertex's unit.
    owners: Ints
    edges: Edges
    resources: tuple[str, ...]
    loads: Floats  # resource, vertex
    # What fixed units use.
    taken: Floats  # resource, domain
    # The CPUs that all services are taken to need, also where their use is unknown.
    cpu_cores: float
    rules: Floats  # rule, vertex
    rule_room: Floats  # rule, domain
    bias: Floats  # domain, vertex
    # The services of each vertex that are on each domain now, and the same of fixed units.
    present: Floats  # domain, vertex
    anchored: Floats  # domain


def layout_of(
    demand: Demand, topology: Topology, distances: Floats, units: Units, options: PinOptions
) -> Layout:
    unit_loads = row_sums(units.labels, np.array(list(demand.loads.values())), units.count)
    cores = unit_loads[0] if CPU in demand.loads else np.zeros(units.count)
    owners, fractions = _vertices(cores, cpu_counts(topology), units, options.domains)
    fixed = np.zeros((units.count, len(distances)))
    fixed[list(units.fixed)] = shares_of(list(units.fixed.values()), topology)

    edges = demand.edges.merged(units.labels)
    held = np.isin(edges.heads, list(units.fixed))
    towards = fixed[edges.heads[held]].T * edges.weights[held]
    pull = row_sums(edges.tails[held], towards, units.count)
    present, move_cost = _present(demand, topology, distances, units, options)
    bias = product(distances, pull) + move_cost * (present.max(axis=0) - present)

    wide = np.flatnonzero(np.bincount(owners) > 1).tolist()
    sets = [*units.apart, *([unit] for unit in wide)]
    rules = np.array([np.isin(owners, members) for members in sets], dtype=np.float64)
    rule_room = np.array([~fixed[members].any(axis=0) for members in sets], dtype=np.float64)
    return Layout(
        owners,
        _vertex_edges(edges, owners, fractions, units.count),
        tuple(demand.loads),
        unit_loads[:, owners] * fractions,
        product(unit_loads, fixed),
        float(demand.cpu_cores.sum()),
        rules.reshape(len(sets), len(owners)),
        rule_room.reshape(len(sets), len(distances)),
        bias[:, owners] * fractions,
        present[:, owners] * fractions,
        fixed.sum(axis=0),
    )


def _vertices(cores: Floats, cpus: Floats, units: Units, most: int | None) -> tuple[Ints, Floats]:
    """Each vertex's unit, and the fraction of it that the vertex is."""
    largest = np.sort(cpus)[::-1][:most]
    needed = np.searchsorted(FILL * largest.cumsum(), cores) + 1
    counts = np.where(cores > WIDE * largest[0], np.minimum(needed, len(largest)), 1)
    # Headroom gives way to a constraint.
    for members in units.apart:
        while counts[members].sum() > len(largest) and counts[members].max() > 1:
            counts[members[counts[members].argmax()]] -= 1
    counts[list(units.fixed)] = 0
    owners = np.repeat(np.arange(units.count), counts)
    ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
    return owners, largest[ranks] / largest.cumsum()[counts[owners] - 1]


def _vertex_edges(edges: Edges, owners: Ints, fractions: Floats, units: int) -> Edges:
    counts = np.bincount(owners, minlength=units)
    firsts = counts.cumsum() - counts
    # A wide unit's threads share memory, which no graph shows. It counts as all of its traffic.
    wide = np.flatnonzero(counts > 1)
    own = np.maximum(sums(edges.tails, edges.weights, units)[wide], 1)
    once = edges.tails < edges.heads
    tails, heads = np.append(edges.tails[once], wide), np.append(edges.heads[once], wide)
    weights = np.append(edges.weights[once], own)

    pairs = counts[tails] * counts[heads]
    edge = np.repeat(np.arange(len(pairs)), pairs)
    rank = np.arange(len(edge)) - (pairs.cumsum() - pairs)[edge]
    ones = firsts[tails[edge]] + rank // counts[heads[edge]]
    others = firsts[heads[edge]] + rank % counts[heads[edge]]
    shared = weights[edge] * fractions[ones] * fractions[others]
    return Edges.between(ones, others, shared, len(owners))


def _present(
    demand: Demand, topology: Topology, distances: Floats, units: Units, options: PinOptions
) -> tuple[Floats, float]:
    """Each unit's pinned services by domain, and what moving one service costs."""
    if not options.previous:
        return np.zeros((len(distances), units.count)), 0.0
    cpusets = [tuple(options.previous.get(name, ())) for name in demand.names]
    there = shares_of(cpusets, topology) > 0
    pinned = there.sum(axis=1) < len(distances)
    there[~pinned] = False
    # Between services that have a place, so that a newcomer's traffic does not hold the rest.
    tails, heads, weights = demand.edges
    settled = replace(demand, edges=Edges(tails, heads, weights * (pinned[tails] & pinned[heads])))
    cost = score_of(settled, topology, distances, cpusets).cost
    # Even where nothing costs anything, staying beats moving.
    least = 1e-6 * (float(weights.mean()) if len(weights) else 1)
    move_cost = max(MOVING_ALL * cost / max(pinned.sum(), 1), least)
    return row_sums(units.labels, there.T.astype(np.float64), units.count), move_cost
