"""The search: several first mappings, each repaired and refined, and then the best further."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from roost.policy.cores.mapping.distances import hierarchy
from roost.policy.cores.mapping.effort import Effort, Meter
from roost.policy.cores.mapping.exact import cheapest
from roost.policy.cores.mapping.multisection import multisect
from roost.policy.cores.mapping.packing import repair
from roost.policy.cores.mapping.problem import Ints, Problem
from roost.policy.cores.mapping.refine import Refiner, exchanges

# What METIS spends on an end of an edge for each try, in moves.
METIS_WORK = 25


def search(problem: Problem, fitting: Ints, starts: Sequence[Ints], effort: Effort) -> Ints:
    """The cheapest mapping found that fits. `fitting` is one that does; `starts` need not."""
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
    for start in starts:
        if problem.fits(part := repair(problem, start, effort, meter)):
            found.append(improved(part, effort.levels))
    # The least cut is not always the best start, so every other start gets few tries.
    for tries in cycle([most_tries, 1 + most_tries // 10]):
        part = refiner.exchange(problem, multisect(problem, machine, tries, rng), orders)
        meter.count(METIS_WORK * ends * (tries + 8))
        meter.count(0, steps=10 * problem.domains)
        if problem.fits(part := repair(problem, part, effort, meter)):
            found.append(refiner.cycle(problem, part, min(effort.levels, 2)))
        if meter.work > budget / 4:
            break
    if not found:
        found.append(improved(fitting, effort.levels))
    found = sorted([*found, fitting], key=problem.cost)[:4]
    # The best four are refined in turn. Towards the end the dearest drop out, one by one.
    while meter.work < budget and problem.cost(found[0]) > 0:
        racing = 1 + int(8 * (1 - meter.work / budget))
        found = [improved(part, effort.levels) for part in found[:racing]]
        found.sort(key=problem.cost)
    best = found[0]
    if problem.size <= effort.exact_vertices:
        better = cheapest(problem, problem.cost(best), effort.visits)
        best = best if better is None else better
    return best
