"""Turns jobs' stored inputs into calls, a window at a time, so that memory stays flat.

A window's calls and the job's position are one commit, so a restart neither repeats nor skips an
input.
"""

import asyncio
from contextlib import suppress
from typing import Any

from roost.bus.supervision import chore
from roost.controller.apps.catalog import Catalog
from roost.controller.calls.queries import Queries
from roost.controller.jobs.keyed import KeyedInputs
from roost.controller.shell import Shell
from roost.model.errors import RoostError
from roost.records.entities import Job
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission
from roost.scheduler.events import InputsLost
from roost.store.sql import Store

# A job has up to this many unfinished calls, as a map does.
WINDOW_CALLS = 1024
BATCH_CALLS = 256
# The pause after a refusal, and the longest wait for a call that is slower than those behind it.
RECHECK_S = 0.2


class Feeder:
    def __init__(
        self, keyed: KeyedInputs, catalog: Catalog, queries: Queries, shell: Shell, store: Store
    ) -> None:
        # The jobs that are being fed, by namespace and id.
        self.jobs: dict[tuple[str, str], Job] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self._keyed = keyed
        self._catalog = catalog
        self._queries = queries
        self._shell = shell
        self._store = store

    def feed(self, job: Job) -> None:
        """Start turning a job's stored inputs into calls, unless that is already under way."""
        if job.is_feeding and (job.namespace, job.id) not in self.jobs:
            self.jobs[job.namespace, job.id] = job
            self.tasks.add(task := asyncio.create_task(self._feed(job)))
            task.add_done_callback(self.tasks.discard)

    async def _feed(self, job: Job) -> None:
        unfinished, deleted_below = self._shell.view.calls_of(job), 0
        while job.is_feeding:
            unfinished = [call for call in unfinished if not call.is_done]
            if (excess := len(unfinished) + BATCH_CALLS - WINDOW_CALLS) > 0:
                # Calls start in order, so when this one has ended there is usually room.
                await self._queries.wait_for_any([unfinished[excess - 1]], RECHECK_S)
                continue
            # A full queue or store, or a server that is stopping, is only a pause.
            with chore("controller", "feeding jobs"), suppress(RoostError):
                unfinished += await self._feed_batch(job)
                await self._shell.commit()
                await self._store.inputs.delete_waiting(job, deleted_below, job.next_index)
                deleted_below = job.next_index
                continue
            await asyncio.sleep(RECHECK_S)
        del self.jobs[job.namespace, job.id]

    async def _feed_batch(self, job: Job) -> list[LiveCall]:
        expected = job.waiting
        await self._shell.commit()
        inputs = await self._store.inputs.waiting(job, BATCH_CALLS)
        if not inputs:
            self._shell.ask(InputsLost(job, expected))
            return []
        version, spec = self._catalog.resolve(job.namespace, job.function, job.version)
        options: dict[str, Any] = job.options
        what = Submission(
            version, spec, "pickle", **options, job=job.id, max_concurrency=job.max_concurrency,
            caller=job.caller, fanout=job.total, may_refuse=False, from_store=True,
        )  # fmt: skip
        return (await self._keyed.submit(job, what, inputs)).new
