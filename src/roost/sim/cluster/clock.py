"""Simulated time, and devices that share themselves among jobs as it passes."""

import itertools
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, TypeVar

T = TypeVar("T")
# The number keeps ties in the order in which they were made.
Entry = tuple[float, int, Callable[[Any], None], Any]


class Clock:
    def __init__(self, now_s: float = 0.0) -> None:
        self.now_s = now_s
        self._events: list[Entry] = []
        self._numbers = itertools.count()

    def at(self, at_s: float, action: Callable[[T], None], subject: T) -> None:
        heappush(self._events, (at_s, next(self._numbers), action, subject))

    def run(self) -> None:
        while self._events:
            self.now_s, _, action, subject = heappop(self._events)
            action(subject)


class Device:
    """Processor sharing: each job gets an equal part of the capacity, up to the most it can use.

    All jobs can use the same, so this is max-min fair, and one counter of the service that each
    has had tells when any of them ends.
    """

    def __init__(self, clock: Clock, capacity_per_s: float, most_each_per_s: float) -> None:
        self._clock = clock
        self._capacity_per_s = capacity_per_s
        self._most_each_per_s = most_each_per_s
        self._jobs: list[Entry] = []
        self._served = self._rate_per_s = self._since_s = 0.0
        # Rises with every change, which makes the event of the earlier forecast stale.
        self._changes = 0

    def served(self) -> float:
        """The work done for each job so far. A job's own is the growth since it was added."""
        return self._served + self._rate_per_s * (self._clock.now_s - self._since_s)

    def is_crowded(self) -> bool:
        return len(self._jobs) > 1 and self._rate_per_s < self._most_each_per_s

    def add(self, work: float, on_done: Callable[[T], None], subject: T) -> float:
        """Add a job, and return the present value of `served`."""
        served = self.served()
        heappush(self._jobs, (served + work, self._changes, on_done, subject))
        self._share(served)
        return served

    def _share(self, served: float) -> None:
        self._served, self._since_s = served, self._clock.now_s
        self._changes += 1
        if not self._jobs:
            self._rate_per_s = 0.0
            return
        self._rate_per_s = min(self._most_each_per_s, self._capacity_per_s / len(self._jobs))
        left_s = max(0.0, self._jobs[0][0] - served) / self._rate_per_s
        self._clock.at(self._since_s + left_s, self._end_first, self._changes)

    def _end_first(self, changes: int) -> None:
        if changes == self._changes:
            served, _, on_done, subject = heappop(self._jobs)
            self._share(served)
            on_done(subject)
