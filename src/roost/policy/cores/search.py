"""The search: several first mappings, each repaired and refined, and then the best further."""

from typing import NamedTuple

import numpy as np

from roost.policy.cores.distances import hierarchy
from roost.policy.cores.exact import cheapest
from roost.policy.cores.multisection import multisect
from roost.policy.cores.packing import repair
from roost.policy.cores.problem import Ints, Meter, Problem
from roost.policy.cores.refine import Refiner, exchanges


class Effort(NamedTuple):
    work: int
    work_per_vertex: int
    # The most of METIS, for the dearest cut of each first mapping.
    tries: int
    patience: int
    levels: int
    # Of the exact search, and the most vertices that it is tried on.
    visits: int
    exact_vertices: int


QUICK = Effort(2_000_000, 150_000, 2, 20, 2, 400, 10)
THOROUGH = Effort(450_000_000, 1_000_000, 40, 60, 8, 30_000, 16)
# What METIS spends on an end of an edge for each try, in moves.
METIS_WORK = 25


def search(problem: Problem, fitting: Ints, previous: Ints | None, effort: Effort) -> Ints:
    """The cheapest mapping found that fits. `fitting` is one that does."""
    if problem.domains == 1:
        return fitting
    rng = np.random.default_rng(0)
    machine = hierarchy(problem.distances)
    orders, meter = exchanges(machine, rng), Meter()
    refiner = Refiner(rng, effort.patience, meter)
    budget = min(effort.work, effort.work_per_vertex * problem.size)
    ends = len(problem.edges.tails) + problem.size
    most_tries = max(1, min(effort.tries, budget // (8 * METIS_WORK * ends)))

    def improved(part: Ints, levels: int) -> Ints:
        return refiner.cycle(problem, refiner.exchange(problem, part, orders), levels)

    found = []
    if previous is not None and problem.fits(part := repair(problem, previous, meter)):
        found.append(improved(part, effort.levels))
    while True:
        # The least cut is not always the best start, so some starts get few tries.
        tries = round(most_tries ** rng.uniform(0.2, 1))
        part = refiner.exchange(problem, multisect(problem, machine, tries, rng), orders)
        meter.count(METIS_WORK * ends * (tries + 8))
        meter.count(0, steps=10 * problem.domains)
        if problem.fits(part := repair(problem, part, meter)):
            found.append(refiner.cycle(problem, part, min(effort.levels, 2)))
        if meter.work > budget / 2:
            break
    found = sorted([*found, fitting], key=problem.cost)[:4]
    # The best few race, and the last of them drops out at each quarter of the remaining work.
    while meter.work < budget and problem.cost(found[0]) > 0:
        racing = 1 + int(8 * (1 - meter.work / budget))
        found = [improved(part, effort.levels) for part in found[:racing]]
        found.sort(key=problem.cost)
    best = found[0]
    if problem.size <= effort.exact_vertices:
        better = cheapest(problem, problem.cost(best), effort.visits)
        best = best if better is None else better
    return best
