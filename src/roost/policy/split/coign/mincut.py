"""The minimum cut of an undirected graph, by lift-to-front (relabel-to-front) push-relabel.

The inner vertices stand in a list. Each in turn pushes its excess to neighbours one level lower,
and is lifted when it has none. One that was lifted goes to the front, and the walk resumes there.
Capacities are integers, so the answer is exact. It takes O(V³) at worst.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import NamedTuple


class Cut(NamedTuple):
    capacity: int
    # The smallest such side.
    source_side: frozenset[int]


def minimum_cut(count: int, edges: Iterable[tuple[int, int, int]], source: int, sink: int) -> Cut:
    """Vertices are 0 to count - 1. An edge is (one, other, capacity), and may be given twice."""
    flow = _Preflow(count, edges, source, sink)
    # Without new levels, what cannot reach the sink climbs back to the source one at a time.
    while not _walk(flow, flow.level(), most_lifts=count):
        pass
    return Cut(flow.excess[sink], flow.reachable_from_source())


def _walk(flow: _Preflow, order: list[int], most_lifts: int) -> bool:
    """Whether it came to the end of the list.

    The walk only ever stops at the first vertex that has excess, so a heap of those takes it there.
    """
    place, front = {vertex: at for at, vertex in enumerate(order)}, 0
    waiting = [(at, vertex) for at, vertex in enumerate(order) if flow.excess[vertex]]
    while waiting and most_lifts > 0:
        _, vertex = heappop(waiting)
        lifts, filled = flow.discharge(vertex)
        if lifts:
            place[vertex] = front = front - 1
            most_lifts -= lifts
        for each in filled:
            if each in place:
                heappush(waiting, (place[each], each))
    return not waiting


class _Preflow:
    def __init__(
        self, count: int, edges: Iterable[tuple[int, int, int]], source: int, sink: int
    ) -> None:
        self._source, self._sink = source, sink
        self._residual: list[dict[int, int]] = [{} for _ in range(count)]
        for one, other, capacity in edges:
            if one != other and capacity:
                both = self._residual[one].get(other, 0) + capacity
                self._residual[one][other] = self._residual[other][one] = both
        self._height = [0] * count
        self.excess = [0] * count
        for neighbour, capacity in self._residual[source].items():
            self._push(source, neighbour, capacity)

    def discharge(self, vertex: int) -> tuple[int, list[int]]:
        """Push until it has no excess. Returns its lifts, and the neighbours that had none."""
        filled = []
        residual, height, lifts = self._residual[vertex], self._height, 0
        while True:
            for neighbour, room in residual.items():
                if room and height[vertex] == height[neighbour] + 1:
                    if not self.excess[neighbour]:
                        filled.append(neighbour)
                    self._push(vertex, neighbour, min(room, self.excess[vertex]))
                    if not self.excess[vertex]:
                        return lifts, filled
            height[vertex] = 1 + min(height[each] for each, room in residual.items() if room)
            lifts += 1

    def level(self) -> list[int]:
        """Lift all as far as is valid. In the list returned, every push goes to a later vertex."""
        count = len(self._height)
        heights = {self._sink: 0, self._source: count}
        for root in (self._sink, self._source):
            waiting = deque([root])
            while waiting:
                vertex = waiting.popleft()
                for neighbour in self._residual[vertex]:
                    if neighbour not in heights and self._residual[neighbour][vertex]:
                        heights[neighbour] = heights[vertex] + 1
                        waiting.append(neighbour)
        self._height = [heights.get(vertex, 2 * count) for vertex in range(count)]
        return sorted(heights.keys() - {self._source, self._sink}, key=lambda v: (-heights[v], v))

    def reachable_from_source(self) -> frozenset[int]:
        found, waiting = {self._source}, [self._source]
        while waiting:
            for neighbour, room in self._residual[waiting.pop()].items():
                if room and neighbour not in found:
                    found.add(neighbour)
                    waiting.append(neighbour)
        return frozenset(found)

    def _push(self, one: int, other: int, amount: int) -> None:
        self._residual[one][other] -= amount
        self._residual[other][one] += amount
        self.excess[one] -= amount
        self.excess[other] += amount
