"""Making a mapping fit: from nothing, or by repairing one at little cost."""

import numpy as np

from roost.policy.cores.mapping.effort import Effort, Meter
from roost.policy.cores.mapping.exact import any_fit
from roost.policy.cores.mapping.problem import NO_EXCESS, Floats, Ints, Problem, labels_of

# Breaking a rule outweighs any imbalance.
RULE_WEIGHT = 1e6
# So many vertices are placed one by one, and the smaller rest in as many batches.
PLACED_SINGLY = 256
# The most vertices on each side of the swaps that one step compares.
SWAP_SAMPLE = 48, 256
# A step moves one of this many vertices of a domain, so that large graphs take few steps.
MOVED_ONE_IN = 50
REPAIR_WORK_PER_VERTEX = 400_000
MAX_REPAIR_WORK = 100_000_000
# Python's stack bounds the depth of the search.
MAX_RULED_VERTICES = 400


def pack(problem: Problem, effort: Effort) -> Ints:
    """A mapping that fits, or else comes close. It ignores traffic."""
    part = repair(problem, _greedy(problem), effort, Meter(), priced=False)
    if problem.fits(part):
        return part
    settles = _roomy(problem) and problem.size <= effort.exact_vertices
    if settles and (found := any_fit(problem, effort.visits)) is not None:
        return found
    return part if keeps_rules(problem, part) else _by_rules(problem, part, effort)


def _roomy(problem: Problem) -> bool:
    return bool((problem.loads.sum(axis=1) <= problem.room.sum(axis=1) + NO_EXCESS).all())


def keeps_rules(problem: Problem, part: Ints) -> bool:
    return bool((problem.over(part)[problem.resources :] < NO_EXCESS).all())


def _ruled(problem: Problem) -> Ints:
    return np.flatnonzero((problem.loads[problem.resources :] > 0).any(axis=0))


def _greedy(problem: Problem) -> Ints:
    """Largest first, each to the domain that it leaves least full."""
    resources = problem.resources
    order = np.lexsort((-problem.bulk, labels_of(_ruled(problem), problem.size) < 0))
    singly = max(PLACED_SINGLY, len(_ruled(problem)))
    batches = [order[at : at + 1] for at in range(min(singly, problem.size))]
    if problem.size > singly:
        batches += np.array_split(order[singly:], min(PLACED_SINGLY, problem.size - singly))
    part, used = np.zeros(problem.size, dtype=np.intp), np.zeros_like(problem.room)
    room = np.maximum(problem.room[:resources], NO_EXCESS)
    for batch in batches:
        after = used + problem.loads[:, batch].sum(axis=1, keepdims=True)
        fullness = (after[:resources] / room).max(axis=0)
        if len(used) > resources:
            broken = np.maximum(after - problem.room, 0) - np.maximum(used - problem.room, 0)
            domain = np.lexsort((fullness, broken[resources:].sum(axis=0)))[0]
        else:
            domain = fullness.argmin()
        part[batch], used[:, domain] = domain, after[:, domain]
    return part


def _by_rules(problem: Problem, part: Ints, effort: Effort) -> Ints:
    """Keeping sets apart is graph colouring, which greed can get wrong."""
    ruled = _ruled(problem)
    if not 0 < len(ruled) <= MAX_RULED_VERTICES:
        return part
    rows = problem.resources + np.flatnonzero(problem.loads[problem.resources :].max(axis=1) > 0)
    edges = problem.edges.merged(labels_of(ruled, problem.size))
    loads, bias = problem.loads[np.ix_(rows, ruled)], problem.bias[:, ruled]
    rules = Problem(edges, loads, problem.room[rows], 0, problem.distances, bias)
    if (found := any_fit(rules, effort.visits + len(ruled))) is None:
        return part
    part[ruled] = found
    return repair(problem, part, effort, Meter(), priced=False)


def repair(problem: Problem, part: Ints, effort: Effort, meter: Meter, priced: bool = True) -> Ints:
    """Moves and swaps vertices while that lessens the excess, the cheapest first if `priced`.

    At a dead end, the excess that is left counts for more, which pushes it to other domains. If
    nothing fits, the result is the dead end with the least excess.
    """
    if problem.fits(part):
        return part
    state, ends = _Repair(problem, part.copy(), meter, priced), []
    weights = state.weights.copy()
    last_work = meter.work + min(REPAIR_WORK_PER_VERTEX * problem.size, MAX_REPAIR_WORK)
    for _ in range(1 + effort.escapes * _roomy(problem)):
        while meter.work < last_work and state.step():
            pass
        excess = np.maximum(state.over, 0)
        if excess.sum() < NO_EXCESS:
            return state.part
        ends.append(((weights * excess**2).sum(), state.part.copy()))
        if meter.work >= last_work:
            break
        state.weights[excess > 0] *= 2
    return min(ends, key=lambda end: end[0])[1]


class _Repair:
    def __init__(self, problem: Problem, part: Ints, meter: Meter, priced: bool) -> None:
        self.problem, self.part, self.meter = problem, part, meter
        self.over = problem.over(part)
        self.table = problem.table(part) if priced else None
        self.weights = np.ones_like(self.over)
        self.weights[problem.resources :] = RULE_WEIGHT

    def step(self) -> bool:
        strain = self.strain(np.s_[:, :], 0.0)
        sources = [
            d
            for d in np.argsort(-strain, kind="stable")[:4].tolist()
            if strain[d] > NO_EXCESS / 100
        ]
        return any(self.move_one(d, strain) or self.swap_two(d, strain) for d in sources)

    def strain(
        self, domains: tuple[slice | Ints | int | None, ...], added: Floats | float
    ) -> Floats:
        """Of these domains, with more load. It is convex, so that excess also flows through full
        domains to those with room."""
        excess = np.maximum(self.over[domains] + added, 0)
        self.meter.count(2 * excess.size)
        return np.asarray((self.weights[domains] * excess * (excess + 1)).sum(axis=0))

    def move_one(self, source: int, strain: Floats) -> bool:
        """Out of a domain that is too full, or into one that must not be empty."""
        inside = self.part == source
        vertices = np.flatnonzero(inside if inside.any() else ~inside)
        if not len(vertices):
            return False
        homes, loads = self.part[vertices], self.problem.loads[:, vertices]
        leaving = strain[homes] - self.strain(np.s_[:, homes], -loads)
        entering = strain[:, None] - self.strain(np.s_[:, :, None], loads[:, None, :])
        relief = leaving + entering
        relief[homes, np.arange(len(vertices))] = 0
        price = None
        if self.table is not None:
            price = self.table[:, vertices] - self.table[homes, vertices]
        if (ranks := _ranks(relief, price)) is None:
            return False
        best = np.argsort(ranks.min(axis=0), kind="stable")[: 1 + len(vertices) // MOVED_ONE_IN]
        for at, column in enumerate(best):
            vertex, target = int(vertices[column]), int(ranks[:, column].argmin())
            if not at or self._relieves(vertex, target):
                self._move(vertex, target)
        return True

    def swap_two(self, source: int, strain: Floats) -> bool:
        ones = _sample(np.flatnonzero(self.part == source), SWAP_SAMPLE[0])
        others = _sample(np.flatnonzero(self.part != source), SWAP_SAMPLE[1])
        if not len(ones) or not len(others):
            return False
        homes, loads = self.part[others], self.problem.loads
        change = loads[:, None, others] - loads[:, ones, None]
        relief = strain[source] - self.strain(np.s_[:, source, None, None], change)
        relief += strain[homes] - self.strain(np.s_[:, None, homes], -change)
        price = None
        if (table := self.table) is not None:
            price = table[np.ix_(homes, ones)].T - table[source, ones][:, None]
            price += table[source, others] - table[homes, others]
        if (ranks := _ranks(relief, price)) is None:
            return False
        one, other = divmod(int(ranks.argmin()), len(others))
        self._move(int(ones[one]), int(homes[other]))
        self._move(int(others[other]), source)
        return True

    def _relieves(self, vertex: int, target: int) -> bool:
        ends = np.s_[:, np.array([self.part[vertex], target])]
        after = self.strain(ends, np.outer(self.problem.loads[:, vertex], [-1, 1]))
        return bool(target != self.part[vertex] and after.sum() < self.strain(ends, 0.0).sum())

    def _move(self, vertex: int, target: int) -> None:
        source, self.part[vertex] = int(self.part[vertex]), target
        self.over[:, source] -= self.problem.loads[:, vertex]
        self.over[:, target] += self.problem.loads[:, vertex]
        if self.table is not None:
            self.problem.update(self.table, vertex, source, target)


def _ranks(relief: Floats, price: Floats | None) -> Floats | None:
    """Lowest is best. None if nothing brings relief."""
    most = relief.max()
    if most < NO_EXCESS / 10:
        return None
    if price is None:
        return -relief
    # Tiny steps, however cheap, would use up the work allowed.
    return np.where(relief >= most / 20, price / np.maximum(relief, most / 20), np.inf)


def _sample(vertices: Ints, most: int) -> Ints:
    return vertices[:: len(vertices) // most + 1]
