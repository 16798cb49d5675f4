"""Jobs' counts of calls. A large job takes long to count, so a page does not wait for it."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from roost.model.errors import Unavailable
from roost.model.latest import Latest
from roost.records.entities import Job
from roost.store.interface import StoreReader

WAIT_S = 0.05
MAX_KEPT = 2000
# Counting that is under way or waiting for the store.
MAX_COUNTING = 50
# After each count it rests this many times as long: less for a job that may still change.
OPEN_REST, CLOSED_REST = 10, 1000


@dataclass(slots=True)
class _Tally:
    counts: Counter[str] | None = None
    due_s: float = 0.0
    task: asyncio.Task[None] | None = None


class Tallies:
    def __init__(self, store: StoreReader) -> None:
        self._store = store
        self._kept: Latest[tuple[str, str], _Tally] = Latest(MAX_KEPT)
        self._counting: set[asyncio.Task[None]] = set()

    async def counts(self, jobs: Sequence[Job]) -> list[Counter[str] | None]:
        """The latest that are known of each."""
        tallies = [self._tally(job) for job in jobs]
        if tasks := [tally.task for tally in tallies if tally.task]:
            await asyncio.wait(tasks, timeout=WAIT_S)
        return [tally.counts for tally in tallies]

    def _tally(self, job: Job) -> _Tally:
        tally = self._kept.renew((job.namespace, job.id), _Tally)
        due = tally.task is None and time.monotonic() >= tally.due_s
        if due and len(self._counting) < MAX_COUNTING:
            tally.task = asyncio.create_task(self._count(job, tally))
            self._counting.add(tally.task)
            tally.task.add_done_callback(self._counting.discard)
        return tally

    async def _count(self, job: Job, tally: _Tally) -> None:
        began_s = time.monotonic()
        try:
            tally.counts = counts = await self._store.count_calls(job)
            ended = counts.total() - counts["queued"] - counts["running"]
            rest = CLOSED_REST if ended == job.total else OPEN_REST
            tally.due_s = began_s + (time.monotonic() - began_s) * (1 + rest)
        except Unavailable:
            pass
        finally:
            tally.task = None
