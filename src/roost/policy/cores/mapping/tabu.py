"""Tabu search: always make the best move, even a bad one, then leave its vertex alone for a time.

Domains may overflow at a price, which rises until they fit again. That finds chains of moves where
every domain is full.
"""

import numpy as np
from numpy.typing import NDArray

from roost.policy.cores.mapping.effort import Meter
from roost.policy.cores.mapping.problem import NO_EXCESS, Floats, Ints, Problem

# Few vertices are each large for their domain, and then seldom move unless another makes room.
MAX_SWAPPED_VERTICES = 64


def tabu(
    problem: Problem, part: Ints, patience: int, rng: np.random.Generator, meter: Meter
) -> Ints:
    """The cheapest mapping seen that fits, starting from one that does."""
    walk = _Walk(problem, part.copy())
    best, lowest = part, walk.cost
    price = start_price = walk.cost / problem.size * rng.uniform(0.3, 3)
    free_at = np.zeros(problem.size)
    rests = rng.integers(2, 4 + min(problem.size // 3, 30), 64).tolist()
    patience = min(patience, 3 * problem.size)
    step, last_step = 0, patience
    while step < min(last_step, 10 * patience) and lowest > 0:
        step += 1
        for vertex, target in walk.best_moves(price, free_at > step):
            walk.move(vertex, target)
            free_at[vertex] = step + rests[(step + vertex) % len(rests)]
        if walk.over.max() * walk.over.size >= NO_EXCESS:
            price = min(price * 1.4, start_price * 1e9)
            continue
        price /= 1.6
        if walk.cost < lowest - 1e-9 * start_price:
            best, lowest, last_step = walk.part.copy(), walk.cost, step + patience
    meter.count(walk.table.size + 4 * problem.loads.size, step)
    if walk.swaps:
        meter.count(problem.size * (problem.loads.size + 2 * problem.size), step)
    return best


class _Walk:
    def __init__(self, problem: Problem, part: Ints) -> None:
        self.problem, self.part, self.cost = problem, part, problem.cost(part)
        self.table, self.over = problem.table(part), problem.over(part)
        self.everyone = np.arange(problem.size)
        # The excess that each vertex would add to each domain.
        self.entering = np.array([_added(over[:, None], problem.loads) for over in self.over.T])
        self.swaps = problem.size <= MAX_SWAPPED_VERTICES
        if self.swaps:
            self.traffic = np.zeros((problem.size, problem.size))
            self.traffic[problem.edges.tails, problem.edges.heads] = problem.edges.weights
            self.traded = problem.loads[:, None, :] - problem.loads[:, :, None]

    def best_moves(self, price: float, resting: NDArray[np.bool_]) -> list[tuple[int, int]]:
        """Vertices and their new domains: one, two for a swap, or none if all are resting."""
        part, size = self.part, self.problem.size
        at_home = self.over[:, part]
        # Infinite for those that must rest.
        leaving = np.where(resting, np.inf, -self.table[part, self.everyone])
        scores = self.table + price * self.entering
        scores += leaving + price * _added(at_home, -self.problem.loads)
        scores[part, self.everyone] = np.inf
        target, vertex = divmod(int(scores.argmin()), size)
        if self.swaps:
            halves = self.table[part].T + leaving[:, None]
            halves += self.traffic * self.problem.distances[part][:, part]
            halves += price * _added(at_home[:, :, None], self.traded)
            pairs = np.where(part[:, None] == part, np.inf, halves + halves.T)
            one, other = divmod(int(pairs.argmin()), size)
            if pairs[one, other] < scores[target, vertex]:
                return [(one, int(part[other])), (other, int(part[one]))]
        return [(vertex, target)] if scores[target, vertex] < np.inf else []

    def move(self, vertex: int, target: int) -> None:
        source, self.part[vertex] = int(self.part[vertex]), target
        loads = self.problem.loads
        self.cost += self.table[target, vertex] - self.table[source, vertex]
        self.problem.update(self.table, vertex, source, target)
        self.over[:, source] -= loads[:, vertex]
        self.over[:, target] += loads[:, vertex]
        self.entering[source] = _added(self.over[:, source, None], loads)
        self.entering[target] = _added(self.over[:, target, None], loads)


def _added(over: Floats, loads: Floats) -> Floats:
    """The change in excess, summed over rows, if these loads were added to `over`."""
    change: Floats = (np.maximum(over + loads, 0) - np.maximum(over, 0)).sum(axis=0)
    return change
