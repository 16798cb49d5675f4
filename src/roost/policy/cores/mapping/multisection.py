"""First mappings, from METIS. It takes one weight a vertex and may miss its own limits, so
whatever comes from here has to be checked and repaired."""

import numpy as np
import pymetis

from roost.policy.cores.mapping.distances import Cluster
from roost.policy.cores.mapping.problem import Edges, Floats, Ints, Problem, labels_of
from roost.policy.cores.plans import TOLERANCE

# Sums of weights stay within the 32 bits that some builds of METIS have.
MAX_TOTAL_WEIGHT = 2**29
# In thousandths over the target. Much more lets METIS leave one half empty.
MAX_IMBALANCE = 800


def flat(problem: Problem) -> Ints:
    """The baseline: least edge cut by k-way METIS with its defaults, part i on domain i."""
    if problem.size <= problem.domains:
        return np.arange(problem.size)
    options = pymetis.Options(ufactor=round(TOLERANCE * 1000))
    return _metis(problem.edges, problem.bulk, problem.bulk_room, options, recursive=False)


def multisect(problem: Problem, machine: Cluster, tries: int, rng: np.random.Generator) -> Ints:
    """Halves the graph as the machine is halved. The dearest cut is the best of `tries`."""
    part = np.zeros(problem.size, dtype=np.intp)
    # Slack spent on an early, dear cut is missing for the later ones; restarts try both ways.
    boldness = rng.uniform(0.5, 1.0)
    pending = [(machine, np.arange(problem.size), problem.edges)]
    while pending:
        cluster, vertices, edges = pending.pop()
        if not cluster.halves or len(vertices) < 2:
            part[vertices] = cluster.domains[0]
            continue
        bulk = problem.bulk[vertices]
        room = np.array([problem.bulk_room[half.domains].sum() for half in cluster.halves])
        if bulk.sum() <= room.max():
            sides = np.full(len(vertices), room.argmax())
        else:
            slack = (room.sum() / bulk.sum() - 1) * (boldness if len(cluster.domains) > 2 else 1)
            dearness = cluster.distance / machine.distance if machine.distance else 1
            options = pymetis.Options(
                ufactor=int(min(max(slack * 1000, 1), MAX_IMBALANCE)),
                ncuts=max(1, round(tries * min(dearness, 1) ** 0.5)),
                seed=int(rng.integers(2**31)),
            )
            sides = _metis(edges, bulk, room, options, recursive=True)
        for side, half in enumerate(cluster.halves):
            kept = np.flatnonzero(sides == side)
            inner = edges.merged(labels_of(kept, len(vertices))) if half.halves else edges
            pending.append((half, vertices[kept], inner))
    return part


def _metis(
    edges: Edges, bulk: Floats, room: Floats, options: pymetis.Options, recursive: bool
) -> Ints:
    # METIS refuses a target that rounds to nothing.
    targets = np.maximum(room / room.sum(), 1e-4)
    found = pymetis.part_graph(
        len(room),
        pymetis.CSRAdjacency(_indices(edges.starts(len(bulk))), _indices(edges.heads)),
        vweights=_whole(bulk),
        eweights=_whole(edges.weights) if len(edges.weights) else None,
        tpwgts=None if np.ptp(targets) == 0 else (targets / targets.sum()).tolist(),
        recursive=recursive,
        options=options,
    )
    return np.array(found.vertex_part, dtype=np.intp)


def _whole(weights: Floats) -> Ints:
    """Positive integers in the same proportions, and the very same ones where that can be."""
    if np.ptp(weights) == 0:
        return _indices(np.ones(len(weights)))
    if weights.sum() > MAX_TOTAL_WEIGHT or (weights % 1).any():
        weights = weights / weights.sum() * MAX_TOTAL_WEIGHT
    return _indices(np.maximum(weights.round(), 1))


def _indices(values: Floats | Ints) -> Ints:
    return np.asarray(values, dtype=pymetis.zero_copy_dtype())
