"""Counts of the calls of a job, a parent or a namespace. No page waits long for one."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from roost.model.errors import Unavailable
from roost.model.latest import Latest

WAIT_S = 0.05
MAX_KEPT = 2000
# Counting that is under way or waiting for the store.
MAX_COUNTING = 50
# After each count it rests this many times as long: less for a job that may still change.
OPEN_REST, CLOSED_REST = 50, 1000

# A namespace, and a job's id, a parent's, or nothing.
Key = tuple[str, str | int]


class Count(NamedTuple):
    by_status: Callable[[], Awaitable[Counter[str]]]
    # Once so many calls have ended, the counts no longer change.
    total: int | None


@dataclass(slots=True)
class _Tally:
    counts: Counter[str] | None = None
    due_s: float = 0.0
    task: asyncio.Task[None] | None = None


class Tallies:
    def __init__(self) -> None:
        self._kept: Latest[Key, _Tally] = Latest(MAX_KEPT)
        self._counting: set[asyncio.Task[None]] = set()

    async def counts(self, wanted: Mapping[Key, Count]) -> list[Counter[str] | None]:
        """The latest that are known of each."""
        tallies = [self._tally(*each) for each in wanted.items()]
        if tasks := [tally.task for tally in tallies if tally.task]:
            await asyncio.wait(tasks, timeout=WAIT_S)
        return [tally.counts for tally in tallies]

    def _tally(self, key: Key, count: Count) -> _Tally:
        tally = self._kept.renew(key, _Tally)
        due = tally.task is None and time.monotonic() >= tally.due_s
        if due and len(self._counting) < MAX_COUNTING:
            tally.task = asyncio.create_task(self._count(count, tally))
            self._counting.add(tally.task)
            tally.task.add_done_callback(self._counting.discard)
        return tally

    async def _count(self, count: Count, tally: _Tally) -> None:
        began_s = time.monotonic()
        try:
            tally.counts = counts = await count.by_status()
            ended = counts.total() - counts["queued"] - counts["running"]
            rest = CLOSED_REST if ended == count.total else OPEN_REST
            tally.due_s = began_s + (time.monotonic() - began_s) * (1 + rest)
        except Unavailable:
            pass
        finally:
            tally.task = None
