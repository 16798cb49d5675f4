"""Lowering the cost of a mapping that fits, by moving vertices, clusters and whole parts."""

from itertools import combinations

import numpy as np

from roost.policy.cores.mapping.distances import Cluster
from roost.policy.cores.mapping.effort import Meter
from roost.policy.cores.mapping.problem import (
    NO_EXCESS,
    Ints,
    Problem,
    labels_of,
    row_sums,
    sums,
)
from roost.policy.cores.mapping.tabu import tabu

# A step of the tabu search looks at every vertex on every domain, so it gets no more than these.
MAX_MOVES = 8192
# Likewise for a step that exchanges parts, by exchange and pair of domains.
MAX_EXCHANGE_CELLS = 500_000


class Refiner:
    def __init__(self, rng: np.random.Generator, patience: int, meter: Meter) -> None:
        self.rng, self.meter = rng, meter
        self.patience = patience

    def cycle(self, problem: Problem, part: Ints, levels: int) -> Ints:
        """Merges neighbours that share a domain, so that they move as one, and refines on the way
        back down. Never returns a dearer mapping."""
        self.meter.count(5 * len(problem.edges.tails) + problem.bias.size // 2, steps=4)
        if levels and problem.size > 2 * problem.domains:
            labels = self._clusters(problem, part)
            if labels.max() < 0.95 * problem.size:
                coarse = np.zeros(labels.max() + 1, dtype=np.intp)
                coarse[labels] = part
                part = self.cycle(problem.merged(labels, part), coarse, levels - 1)[labels]
        most = max(MAX_MOVES // problem.domains, 64)
        if problem.size <= most:
            return self._tabu(problem, part)
        band, part = self._band(problem, part, most), part.copy()
        part[band] = self._tabu(problem.merged(labels_of(band, problem.size), part), part[band])
        return part

    def exchange(self, problem: Problem, part: Ints, orders: Ints) -> Ints:
        """Exchanges what whole domains or clusters hold, while one of `orders` lowers the cost."""
        count, (tails, heads, weights) = problem.domains, problem.edges
        traffic = sums(part[tails] * count + part[heads], weights, count**2).reshape(count, count)
        bias, used = row_sums(part, problem.bias, count), row_sums(part, problem.loads, count)
        parts = place = np.arange(count)
        for _ in range(2 * count):
            places = orders[:, place]
            spans = problem.distances[places[:, :, None], places[:, None, :]]
            costs = (spans * traffic).sum(axis=(1, 2)) / 2 + bias[places, parts].sum(axis=1)
            excess = np.maximum(used[:, None, :] - problem.room[:, places], 0).sum(axis=(0, 2))
            best = np.where(excess <= excess[0] + NO_EXCESS / count / 4, costs, np.inf).argmin()
            self.meter.count(3 * spans.size)
            if costs[best] >= costs[0] * (1 - 1e-9):
                break
            place = places[best]
        return place[part]

    def _tabu(self, problem: Problem, part: Ints) -> Ints:
        return tabu(problem, part, self.patience, self.rng, self.meter)

    def _clusters(self, problem: Problem, part: Ints) -> Ints:
        """Half of the vertices, by lot, each join their closest neighbour in the other half."""
        tails, heads, weights = problem.edges
        bulk = problem.bulk + problem.bulk.mean() / 10 + NO_EXCESS
        joins = self.rng.random(problem.size) < 0.6
        small = bulk[tails] + bulk[heads] <= problem.bulk_room.max() / 2
        able = joins[tails] & ~joins[heads] & (part[tails] == part[heads]) & small
        closeness = weights / np.sqrt(bulk[heads]) * self.rng.uniform(1, 1.5, len(weights))
        closest = np.zeros(problem.size)
        np.maximum.at(closest, tails, closeness)
        close = np.flatnonzero(able & (closeness >= closest[tails] / 2))
        close = close[np.lexsort((-closeness[close], tails[close]))]
        chosen = close[np.unique(tails[close], return_index=True)[1]]
        leaders = np.arange(problem.size)
        leaders[tails[chosen]] = heads[chosen]
        return np.unique(leaders, return_inverse=True)[1]

    def _band(self, problem: Problem, part: Ints, count: int) -> Ints:
        """Mostly vertices that cost much where they are, and their neighbours."""
        tails, heads, weights = problem.edges
        costs = sums(tails, weights * problem.distances[part[tails], part[heads]], problem.size)
        costs += problem.bias[part, np.arange(problem.size)] - problem.bias.min(axis=0)
        traffic = sums(tails, weights, problem.size)
        costs += sums(tails, weights * costs[heads] / traffic[heads], problem.size) / 4
        lots = np.sqrt(costs + costs.mean() / 1000) / self.rng.exponential(size=problem.size)
        return np.sort(np.argsort(-lots, kind="stable")[:count])


def exchanges(machine: Cluster, rng: np.random.Generator) -> Ints:
    """Orders of the domains: as they are, and with two clusters of one size exchanged."""
    count = len(machine.domains)
    clusters = [cluster.domains for cluster in machine.walk()]
    pairs = [pair for pair in combinations(clusters, 2) if len(pair[0]) == len(pair[1])]
    kept = np.sort(rng.permutation(len(pairs))[: MAX_EXCHANGE_CELLS // count**2])
    orders = np.tile(np.arange(count), (len(kept) + 1, 1))
    for order, index in zip(orders[1:], kept, strict=True):
        one, other = pairs[index]
        order[one], order[other] = other, one
    return orders
