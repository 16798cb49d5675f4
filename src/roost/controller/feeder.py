"""Turns jobs' stored inputs into calls, a window at a time, so that memory stays flat."""

import asyncio
from contextlib import suppress
from typing import Any

from roost.bus.supervision import chore
from roost.controller.catalog import Catalog
from roost.controller.journal import Journal
from roost.controller.keyed import KeyedInputs
from roost.controller.live import LiveCall
from roost.controller.queries import Queries
from roost.controller.submission import Submission
from roost.model.errors import RoostError
from roost.store.entities import Job
from roost.store.records import Store

# A job has up to this many unfinished calls, as a map does.
WINDOW_CALLS = 1024
BATCH_CALLS = 256
# After a refusal, and while the call that is waited for is slower than those behind it.
RECHECK_S = 0.2


class Feeder:
    def __init__(
        self, keyed: KeyedInputs, catalog: Catalog, queries: Queries, journal: Journal, store: Store
    ) -> None:
        # Those that are being fed, by namespace and id.
        self.jobs: dict[tuple[str, str], Job] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self._keyed = keyed
        self._catalog = catalog
        self._queries = queries
        self._journal = journal
        self._store = store

    def feed(self, job: Job, unfinished: list[LiveCall]) -> None:
        """Begin, unless it is being fed already. `unfinished` are the calls that it has."""
        if job.is_feeding and (job.namespace, job.id) not in self.jobs:
            self.jobs[job.namespace, job.id] = job
            self.tasks.add(task := asyncio.create_task(self._feed(job, unfinished)))
            task.add_done_callback(self.tasks.discard)

    async def _feed(self, job: Job, unfinished: list[LiveCall]) -> None:
        deleted_below = 0
        while job.is_feeding:
            unfinished = [call for call in unfinished if not call.settled]
            if (excess := len(unfinished) + BATCH_CALLS - WINDOW_CALLS) > 0:
                # Calls start in order, so when this one has ended there is usually room.
                await self._queries.wait_for_any([unfinished[excess - 1]], RECHECK_S)
                continue
            # A full queue or store, or a server that is stopping, is only a pause.
            with chore("controller", "feeding jobs"), suppress(RoostError):
                unfinished += await self._feed_batch(job)
                await self._journal.commit()
                await self._store.inputs.delete_waiting(job, deleted_below, job.next_index)
                deleted_below = job.next_index
                continue
            await asyncio.sleep(RECHECK_S)
        del self.jobs[job.namespace, job.id]

    async def _feed_batch(self, job: Job) -> list[LiveCall]:
        expected = job.waiting
        await self._journal.commit()
        inputs = await self._store.inputs.waiting(job, BATCH_CALLS)
        if not inputs:
            # The store has lost them, so the job ends as incomplete.
            job.waiting -= expected
            self._journal.save_job(job)
            return []
        version, spec = self._catalog.resolve(job.namespace, job.function, job.version)
        options: dict[str, Any] = job.options
        what = Submission(
            version, spec, "pickle", **options, job=job.id, max_concurrency=job.max_concurrency,
            caller=job.caller, fanout=job.total, may_refuse=False, from_store=True,
        )  # fmt: skip
        served = await self._keyed.submit(job, what, inputs)
        # In the same commit as the calls, so that a restart neither repeats nor skips an input.
        job.waiting -= len(served.ids)
        job.next_index = inputs[len(served.ids) - 1].place + 1
        job.from_older_code += served.from_older_code
        self._journal.save_job(job)
        return served.new
