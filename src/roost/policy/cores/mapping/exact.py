"""Branch and bound, which settles small problems."""

import math
from dataclasses import replace

import numpy as np

from roost.policy.cores.mapping.problem import NO_EXCESS, Floats, Ints, Problem, sums


def cheapest(problem: Problem, below: float, visits: int) -> Ints | None:
    """The cheapest mapping that fits and costs less than `below`, if one is found in so many
    visits."""
    search = _Search(problem, below, visits)
    search.visit(0, 0.0, problem.bias[:, search.order], problem.room.copy())
    return search.best


def any_fit(problem: Problem, visits: int) -> Ints | None:
    """Without distances every mapping is free, so the first that fits ends the search."""
    distances, bias = np.zeros_like(problem.distances), np.zeros_like(problem.bias)
    free = replace(problem, distances=distances, bias=bias)
    return cheapest(free, math.inf, visits)


class _Search:
    def __init__(self, problem: Problem, below: float, visits: int) -> None:
        self.problem, self.below, self.visits = problem, below, visits
        traffic = np.zeros((problem.size, problem.size))
        traffic[problem.edges.tails, problem.edges.heads] = problem.edges.weights
        self.order = _order(problem, traffic)
        self.traffic = traffic[np.ix_(self.order, self.order)]
        self.loads = problem.loads[:, self.order]
        # A row of negative loads is only met at the end, so count on all that may still come.
        self.unmet = np.minimum(self.loads, 0)[:, ::-1].cumsum(axis=1)[:, ::-1]
        self.claims = np.where(self.loads < 0, -np.inf, self.loads - NO_EXCESS / problem.size)
        self.kinds = _kinds(problem)
        self.path: list[int] = []
        self.best: Ints | None = None

    def visit(self, depth: int, cost: float, table: Floats, room: Floats) -> None:
        """`table` has what each vertex from `depth` on would add to `cost`, by domain."""
        self.visits -= 1
        if depth == self.problem.size:
            if np.maximum(-room, 0).sum() < NO_EXCESS:
                self.below, self.best = cost, np.array(self.path)[np.argsort(self.order)]
            return
        if (np.minimum(room, 0).sum(axis=1) < self.unmet[:, depth] - NO_EXCESS).any():
            return
        fitting = (self.claims[:, None, depth:] <= room[:, :, None]).all(axis=0)
        prices = np.where(fitting, table, np.inf)
        rest = cost + prices[:, 1:].min(axis=0).sum()
        used, tried = sorted(set(self.path)), set()
        for price, domain in sorted(zip(prices[:, 0].tolist(), range(len(table)), strict=True)):
            if self.visits <= 0 or rest + price >= self.below * (1 - 1e-12):
                return
            if domain not in used:
                likeness = self.kinds[domain], self.problem.distances[domain, used].tobytes()
                if likeness in tried:
                    continue
                tried.add(likeness)
            left = room.copy()
            left[:, domain] -= self.loads[:, depth]
            added = self.problem.distances[domain][:, None] * self.traffic[depth, depth + 1 :]
            self.path.append(domain)
            self.visit(depth + 1, cost + price, table[:, 1:] + added, left)
            self.path.pop()


def _order(problem: Problem, traffic: Floats) -> Ints:
    """Vertices that decide the most come first, so that bad branches end early."""
    if not problem.distances.any():
        return np.argsort(-problem.loads.sum(axis=0), kind="stable")
    ties = sums(problem.edges.tails, problem.edges.weights, problem.size) / 4
    order = []
    for _ in range(problem.size):
        order.append(vertex := int(ties.argmax()))
        ties += traffic[vertex]
        ties[vertex] = -np.inf
    return np.array(order)


def _kinds(problem: Problem) -> list[int]:
    """Empty domains of one kind are interchangeable if they are equally far from each used one."""
    distances, domains = problem.distances, range(problem.domains)
    # That holds in a tree, where no detour has only shorter steps.
    if any((np.maximum.outer(row, row) < distances).any() for row in distances):
        return list(domains)
    looks: list[object] = [
        (problem.room[:, d].tobytes(), problem.bias[d].tobytes()) for d in domains
    ]
    count = 0
    while len(set(looks)) > count:
        count, kinds = len(set(looks)), [looks.index(look) for look in looks]
        looks = [
            (kinds[d], *sorted(zip(distances[d].tolist(), kinds, strict=True))) for d in domains
        ]
    return kinds
