"""Jobs: taking their inputs, following them, cancelling them, and running again what failed."""

import asyncio
import math
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from roost.controller.apps.catalog import Catalog
from roost.controller.calls.queries import Queries
from roost.controller.jobs.feeder import Feeder
from roost.controller.jobs.keyed import KeyedInputs
from roost.controller.jobs.presence import Presence
from roost.controller.jobs.status import JobSummary, summarise
from roost.controller.records.store_quota import Requester, StoreQuota
from roost.controller.shell import Shell
from roost.model.errors import Cancelled, InvalidInput, NotFound, Unavailable
from roost.model.latest import Latest
from roost.model.text import counted
from roost.records.calls import JobInput
from roost.records.entities import Job
from roost.scheduler import events
from roost.scheduler.calls.jobs import unreceived
from roost.store.sql import Store

# A job's caller sends its inputs bit by bit, so the latest jobs are kept at hand.
MAX_RECENT = 10_000
POLL_S = 0.05
RESULTS_A_PAGE = 512


class Jobs:
    def __init__(
        self,
        shell: Shell,
        keyed: KeyedInputs,
        catalog: Catalog,
        queries: Queries,
        store: Store,
        quota: StoreQuota,
    ) -> None:
        self.keyed = keyed
        self.feeder = Feeder(keyed, catalog, queries, shell, store)
        self._view = shell.view
        self._catalog = catalog
        self._queries = queries
        self._shell = shell
        self._store = store
        self._quota = quota
        self._recent: Latest[tuple[str, str], Job] = Latest(MAX_RECENT)
        self._presence = Presence()
        quota.maps_with_readers = self._presence.connected_jobs
        self._retrying: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def restore(self) -> None:
        self._presence.expect_returns()
        for job in await self._store.feeding_jobs():
            self.feeder.feed(job)

    def versions_in_use(self) -> set[str]:
        """The versions that have stored inputs yet to run."""
        return {job.version for job in self.feeder.jobs.values()}

    # Taking inputs.

    async def sending_to(self, new: Job) -> Job:
        """The job to which inputs are added: the known one with this id, or else `new`."""
        known = await self._find(new.namespace, new.id)
        if known is None:
            return new
        if known.cancelled:
            raise Cancelled(f"job {new.id} was cancelled")
        if any(
            getattr(known, n) != getattr(new, n) for n in ("function", "caller", "key", "stored")
        ):
            raise InvalidInput(f"job {new.id} is another map's")
        return known

    def note_sent(self, job: Job, total: int | None) -> None:
        """Record that inputs were accepted. With `total`, they were the job's last."""
        key = (job.namespace, job.id)
        self._presence.expect(job)
        # A new job is saved only now, so that a refusal leaves nothing behind.
        if (total is not None and job.open) or key not in self._recent:
            self._change(events.InputsSent(job, total), job)

    @asynccontextmanager
    async def with_caller(self, job: Job) -> AsyncIterator[None]:
        """Count the job's caller as alive, while its connection is open."""
        connection = self._presence.connect(job)
        try:
            self._note_caller(job)
            self._quota.on_change()
            yield
        finally:
            self._presence.disconnect(job, connection)
        with suppress(Unavailable):
            # Looked up again, since it may have been deleted meanwhile.
            if known := await self._find(job.namespace, job.id):
                self._note_caller(known)

    async def note_abandoned(self, namespace: str, job_id: str, caller: str | None) -> None:
        """Release a job's unread results if `caller`, who has left, is the job's own caller."""
        with suppress(Unavailable):
            if (job := await self._find(namespace, job_id)) and job.caller == caller:
                self._presence.forget(job)
                self._note_caller(job)
                await self._shell.commit()
                await self._store.release_results(job)
                if namespace in self._quota.nearly_full:
                    self._quota.wants_sweep.set()

    def store_inputs(self, job: Job, inputs: Sequence[JobInput]) -> None:
        """Store a job's next inputs, skipping those that it has. Commit before acknowledging."""
        # A repeat of this request may have made the job meanwhile.
        if self._recent.get((job.namespace, job.id), job) is not job:
            raise Unavailable("these inputs were overtaken by their own repeat")
        if new := unreceived(job, inputs):
            self._view.check_open()
            requester = Requester(job.id, job.key, new[0].place > 0, job.parent is not None)
            self._quota.check(job.namespace, [i.arguments for i in new if i.arguments], requester)
        self._change(events.StoreInputs(job, new), job)
        self.feeder.feed(job)

    # Following.

    async def job(self, namespace: str, job_id: str) -> Job:
        if (job := await self._find(namespace, job_id)) is None:
            raise NotFound(f"no job {job_id!r:.80}; `roost jobs` lists them")
        return job

    async def get(self, namespace: str, job_id: str) -> JobSummary:
        # A copy, so that the calls are counted no earlier than the job's waiting inputs were.
        job = replace(await self.job(namespace, job_id))
        with suppress(Unavailable):
            await self._shell.commit()
        return self.summary(job, await self._store.count_calls(job))

    async def latest(self, namespace: str, limit: int) -> list[JobSummary]:
        with suppress(Unavailable):
            await self._shell.commit()
        jobs = await self._store.job_window(namespace, math.inf, limit)
        return [self.summary(job, await self._store.count_calls(job)) for job in jobs]

    def summary(self, job: Job, counts: Counter[str]) -> JobSummary:
        summary = summarise(job, counts, is_being_sent=self._is_being_sent(job))
        return summary._replace(paused=self.why_paused(job) if summary.counts["queued"] else None)

    def why_paused(self, job: Job) -> str | None:
        is_kept = job.stored or (job.key is not None and job.parent is None)
        return self._quota.why_paused(job.namespace, job.id, job.key) if is_kept else None

    async def wait(self, namespace: str, job_id: str, timeout_s: float | None) -> JobSummary:
        """Wait until the job is no longer running or the time is up, and return its summary."""
        job = await self.job(namespace, job_id)
        deadline_s = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        if timeout_s != 0:
            self._resume(job)
        while (left_s := deadline_s - time.monotonic()) > 0 and not self._view.is_draining:
            # Counting reads all of its records, so that waits until none is known to be unfinished.
            if live := self._view.calls_of(job):
                await self._queries.wait_for_any(live[-1:], min(left_s, 1.0))
            elif job.is_feeding or self._is_being_sent(job):
                await asyncio.sleep(POLL_S)
            elif (summary := await self.get(namespace, job_id)).status != "running":
                return summary
            else:
                await asyncio.sleep(10 * POLL_S)
        if timeout_s and self._view.is_draining:
            # Without a pause, the caller would ask again at once for as long as the server takes to
            # stop.
            await asyncio.sleep(10 * POLL_S)
        return await self.get(namespace, job_id)

    async def attempts(self, namespace: str, job_id: str) -> list[Job]:
        """The whole chain of retries to which a job belongs, oldest first."""
        jobs = [await self.job(namespace, job_id)]
        while jobs[0].retry_of and (earlier := await self._find(namespace, jobs[0].retry_of)):
            jobs.insert(0, earlier)
        while jobs[-1].retried_as and (later := await self._find(namespace, jobs[-1].retried_as)):
            jobs.append(later)
        return jobs

    async def serving_calls(self, jobs: list[Job], start: int) -> list[int | None] | None:
        """For inputs from `start` on, the latest call of each among a job's `attempts`.

        An input that was cancelled before it had a call has None. The list ends before the first
        that has none yet. It is None if the job has no more inputs.
        """
        first, last = jobs[0], jobs[-1]
        self._resume(last)
        if not first.open and first.total is not None and start >= first.total:
            return None
        is_growing = self._is_being_sent(first)
        await self._shell.commit()
        found: dict[int, int | None] = {}
        for job in jobs:
            found |= await self._store.inputs.calls_by_index(job, start, start + RESULTS_A_PAGE)
        ids: list[int | None] = []
        while (index := start + len(ids)) in found and (found[index] or last.cancelled):
            ids.append(found[index])
        if ids or start in found or is_growing:
            return ids
        if not first.open and first.total is None:
            return None
        raise NotFound(
            f"job {first.id} lacks input {start:,}: its caller never sent it, or its record expired"
        )

    # Changing.

    async def cancel(self, namespace: str, job_id: str) -> None:
        """Cancel a job's calls and their children, its waiting inputs, and any inputs to come."""
        status = (await self.get(namespace, job_id)).status
        job = await self.job(namespace, job_id)
        self._change(events.CancelJob(job, status in ("running", "incomplete")), job)

    async def retry(
        self, namespace: str, job_id: str, *, same_version: bool, version_id: str | None = None
    ) -> tuple[Job, int]:
        """Make a new job of the inputs that did not succeed when they were last tried.

        Also returns how many of them have since succeeded under the job's key, and will not run.
        """
        first = (await self.attempts(namespace, job_id))[0]
        async with self._retrying.setdefault((namespace, first.id), asyncio.Lock()):
            job = (await self.attempts(namespace, job_id))[-1]
            summary = await self.get(namespace, job.id)
            _check_retriable(summary)
            self._view.check_open()
            again = await self._successor(summary, same_version=same_version, version_id=version_id)
            # The job is stored first, so that the inputs of an interrupted retry expire with it.
            self._change(events.Save(again), again)
            await self._shell.commit()
            if not (count := await self._store.inputs.copy_unsuccessful(job, again)):
                raise InvalidInput(f"the inputs of job {job.id} have expired; run the map again")
            skipped = await self._store.inputs.count_succeeded_before(again) if job.key else 0
            self._change(events.RetryJob(job, again, count), job, again)
            self.feeder.feed(again)
            if again.version not in {each.id for each in self._catalog.current.values()}:
                self._catalog.supersede(again.version)
            await self._shell.commit()
        return again, skipped

    async def delete(self, namespace: str, job_id: str) -> list[Job]:
        """Delete and return the job's `attempts`, with their inputs, calls and results."""
        first = (await self.attempts(namespace, job_id))[0]
        async with self._retrying.setdefault((namespace, first.id), asyncio.Lock()):
            jobs = await self.attempts(namespace, job_id)
            await self._shell.commit()
            for job in jobs:
                borrowers = await self._store.inputs.borrowers(job) if job.key else []
                for each in (job.id, *borrowers):
                    if (await self.get(namespace, each)).status == "running":
                        uses = "" if each == job.id else f" with results of job {job.id}"
                        raise InvalidInput(
                            f"job {each} is still running{uses}; wait for it, or cancel it"
                        )
            await self._store.delete_jobs(jobs)
            for job in jobs:
                self._recent.pop((namespace, job.id), None)
        return jobs

    async def _successor(
        self, summary: JobSummary, *, same_version: bool, version_id: str | None
    ) -> Job:
        job, counts = summary.job, summary.counts
        # The usual reason to retry is a mended function, so a deployed app's latest code is used.
        ran = self._catalog.versions.get(job.version)
        old_spec = ran.functions[job.function.partition(".")[2]] if ran else None
        if old_spec is not None and not old_spec.keep_payloads:
            raise InvalidInput(f"{job.function} has keep_payloads=False, so its arguments are gone")
        pinned = same_version or (ran is not None and ran.ephemeral)
        version, _ = self._catalog.resolve(
            job.namespace, job.function, version_id or (job.version if pinned else None)
        )
        # Settings that were given for the map are given again; the function's own follow its code.
        options = dict(job.options)
        record = await self._store.inputs.first_unsuccessful(job)
        for name in ("memory_mb", "timeout_s", "retries", "retry_backoff_s") if record else ():
            if (given := getattr(record, name)) not in (None, getattr(old_spec, name, None)):
                options[name] = given
        # The total includes the missing inputs, so that the retry cannot succeed without them.
        total = counts["failed"] + counts["cancelled"] + (summary.missing or 0)
        return Job(
            job.namespace, os.urandom(8).hex(), job.function, version.id, time.time(), None, total,
            job.max_concurrency, open=summary.missing is None, key=job.key, caller=job.caller,
            stored=True, options=options,
        )  # fmt: skip

    def _resume(self, job: Job) -> None:
        """Run a job that an earlier server left. An embedded server waits until it is asked for."""
        self._shell.ask(events.ResumeJob(job.id))
        self.feeder.feed(job)

    def _is_being_sent(self, job: Job) -> bool:
        return job.open and not job.cancelled and self._presence.has_caller(job)

    def _note_caller(self, job: Job) -> None:
        """Store whether an open job's caller has left, unless the server itself is hanging up."""
        has_left = not self._presence.is_connected(job)
        is_news = job.open and not job.cancelled and has_left != job.caller_left
        if is_news and not self._view.is_draining:
            self._change(events.CallerSeen(job, has_left), job)

    async def _find(self, namespace: str, job_id: str) -> Job | None:
        key = (namespace, job_id)
        if key in self.feeder.jobs:
            return self._recent.keep(key, self.feeder.jobs[key])
        if key not in self._recent and (stored := await self._store.get_job(*key)) is not None:
            self._recent.keep(key, self._recent.get(key, stored))
        return self._recent.get(key)

    def _change(self, event: events.Event, *jobs: Job) -> None:
        self._shell.ask(event)
        for job in jobs:
            self._recent.keep((job.namespace, job.id), job)


def _check_retriable(summary: JobSummary) -> None:
    job, status, counts, missing, paused = summary
    if status == "running":
        why = f". It is paused, since {paused}" if paused else ""
        raise InvalidInput(f"job {job.id} is still running; wait for it, or cancel it{why}")
    if counts["failed"] or counts["cancelled"]:
        return
    lacks = "some of its inputs" if missing is None else counted(missing, "input")
    more = "" if missing == 0 else f", but lacks {lacks}; run the map again"
    raise InvalidInput(f"job {job.id} has no failed or cancelled call{more}")
