"""The mapping problem as arrays: put n vertices on k domains, within each domain's room.

    cost(part) = Σ over edges {u, v} of weight × distances[part[u], part[v]] + Σ bias[part[v], v]

Every constraint is a row of `loads` and `room`. A resource is the obvious case. Vertices that
must stay apart each load a row by 1 where the room is 1, and a domain that must not stay empty has
room -1 in a row that every vertex loads by -1. So one measure, the excess, covers them all.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# Less excess than this is rounding. Loads are scaled so that a vertex weighs about 1.
NO_EXCESS = 1e-7


def sums(index: Ints, values: Floats, size: int) -> Floats:
    """The total of `values` at each index."""
    return np.bincount(index, values, size).astype(np.float64, copy=False)


def row_sums(index: Ints, rows: Floats, size: int) -> Floats:
    return np.array([sums(index, row, size) for row in rows]).reshape(len(rows), size)


class Edges(NamedTuple):
    """Each edge in both directions, sorted by tail and head."""

    tails: Ints
    heads: Ints
    weights: Floats

    @classmethod
    def between(cls, ones: Ints, others: Ints, weights: Floats, size: int) -> "Edges":
        """From edges in any one direction."""
        both = cls(np.append(ones, others), np.append(others, ones), np.append(weights, weights))
        return both.merged(np.arange(size))

    def merged(self, labels: Ints) -> "Edges":
        """Between the vertices' labels. Those labelled -1 are left out."""
        tails, heads = labels[self.tails], labels[self.heads]
        kept = (tails != heads) & (tails >= 0) & (heads >= 0)
        size = int(labels.max(initial=0)) + 1
        pairs, index = np.unique(tails[kept] * size + heads[kept], return_inverse=True)
        return Edges(pairs // size, pairs % size, sums(index, self.weights[kept], len(pairs)))

    def starts(self, size: int) -> Ints:
        return np.searchsorted(self.tails, np.arange(size + 1))


@dataclass(frozen=True)
class Problem:
    edges: Edges
    loads: Floats  # row, vertex
    room: Floats  # row, domain
    # How many of the first rows are resources. The others are rules, which may never be broken.
    resources: int
    distances: Floats  # domain, domain
    bias: Floats  # domain, vertex

    @property
    def size(self) -> int:
        return int(self.bias.shape[1])

    @property
    def domains(self) -> int:
        return len(self.distances)

    @cached_property
    def starts(self) -> list[int]:
        return list(self.edges.starts(self.size).tolist())

    @cached_property
    def bulk(self) -> Floats:
        """Each vertex's resources as one number, for methods that take only one."""
        return np.asarray(self.loads[: self.resources].sum(axis=0))

    @cached_property
    def bulk_room(self) -> Floats:
        """Scaled so that it is as tight as the tightest resource."""
        totals = self.loads[: self.resources].sum(axis=1, keepdims=True)
        if not totals.any():
            return np.ones(self.domains)
        relative = self.room[: self.resources][totals[:, 0] > 0] / totals[totals[:, 0] > 0]
        return np.asarray(np.maximum(relative.min(axis=0), 1e-9) * totals.sum())

    def cost(self, part: Ints) -> float:
        tails, heads, weights = self.edges
        traffic = (weights * self.distances[part[tails], part[heads]]).sum() / 2
        return float(traffic + self.bias[part, np.arange(self.size)].sum())

    def over(self, part: Ints) -> Floats:
        """By row and domain; negative where there is room left."""
        return row_sums(part, self.loads, self.domains) - self.room

    def fits(self, part: Ints) -> bool:
        return bool(np.maximum(self.over(part), 0).sum() < NO_EXCESS)

    def table(self, part: Ints) -> Floats:
        """What each vertex would cost on each domain, if the others stayed."""
        return self.bias + self._pull(part, self.edges)

    def update(self, table: Floats, vertex: int, source: int, target: int) -> None:
        """Keep a table true when a vertex moves."""
        span = slice(self.starts[vertex], self.starts[vertex + 1])
        change = self.distances[target] - self.distances[source]
        table[:, self.edges.heads[span]] += change[:, None] * self.edges.weights[span]

    def merged(self, labels: Ints, part: Ints) -> "Problem":
        """With one vertex for each label. Vertices labelled -1 stay where `part` has them."""
        free, size = labels >= 0, int(labels.max()) + 1
        bias, room = self.bias, self.room
        if not free.all():
            outward = free[self.edges.tails] & ~free[self.edges.heads]
            tails, heads, weights = self.edges
            bias = bias + self._pull(part, Edges(tails[outward], heads[outward], weights[outward]))
            room = room - row_sums(part[~free], self.loads[:, ~free], self.domains)
        loads = row_sums(labels[free], self.loads[:, free], size)
        bias = row_sums(labels[free], bias[:, free], size)
        return Problem(self.edges.merged(labels), loads, room, self.resources, self.distances, bias)

    def _pull(self, part: Ints, edges: Edges) -> Floats:
        cells = part[edges.heads] * self.size + edges.tails
        traffic = sums(cells, edges.weights, self.domains * self.size).reshape(self.domains, -1)
        return product(self.distances, traffic)


def product(left: Floats, right: Floats) -> Floats:
    """Not by BLAS, whose rounding depends on the processor and could change a plan."""
    return np.asarray(np.einsum("ij,jk->ik", left, right))


def labels_of(vertices: Ints, size: int) -> Ints:
    """Numbers these vertices from 0, and labels the others -1."""
    labels = np.full(size, -1)
    labels[vertices] = np.arange(len(vertices))
    return labels
