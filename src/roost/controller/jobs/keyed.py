"""Resumes a job that has a key, by reusing the calls that already succeeded under that key.

Each input's digest is its call's idempotency key, so one index finds both earlier results and a
batch that is sent twice.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from weakref import WeakValueDictionary

from roost.controller.apps.catalog import Catalog
from roost.controller.calls.calls import Calls
from roost.controller.records.back_pressure import BackPressure
from roost.controller.shell import Shell
from roost.model.apps import Version
from roost.model.errors import Busy, StoreFull
from roost.records.calls import JobInput
from roost.records.entities import Job
from roost.scheduler.calls.jobs import Served
from roost.scheduler.calls.submission import Submission
from roost.scheduler.events import ResumeJob, SubmitInputs
from roost.store.inputs import KeyedCall
from roost.store.sql import Store

UNFINISHED = ("queued", "running")


def input_key(job: Job, digest: str) -> str:
    """The idempotency key of one input's call. Its line breaks set it apart from users' keys."""
    return f"{job.key}\n{digest}\n{job.caller or ''}"


class KeyedInputs:
    def __init__(
        self, shell: Shell, calls: Calls, pressure: BackPressure, catalog: Catalog, store: Store
    ) -> None:
        self._pressure = pressure
        self._calls = calls
        self._catalog = catalog
        self._shell = shell
        self._store = store
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def submit(self, job: Job, what: Submission, inputs: Sequence[JobInput]) -> Served:
        """Make a call for each input that has none yet. Sending the inputs again makes no more."""
        if job.key is None:
            return self._submit(job, what, inputs, {})
        async with self._locks.setdefault((job.namespace, job.function, job.key), asyncio.Lock()):
            await self._shell.commit()
            keys = [each.key or "" for each in inputs]
            found = await self._store.inputs.keyed_calls(job.namespace, job.function, keys)
            ranked = sorted(found, key=lambda call: call.job == job.id)
            serving = {c.key: c for c in ranked if c.job == job.id or c.status == "succeeded"}
            rivals = [c for c in found if c.key not in serving and c.status in UNFINISHED]
            self._cancel_older(rivals, what.version)
            # An input waits while another job's call for it is unfinished, since that may yet
            # succeed.
            undecided = {call.key for call in rivals if self._may_yet_succeed(call)}
            if not (ready := list(takewhile(lambda each: each.key not in undecided, inputs))):
                if not what.from_store:
                    queued = [c.id for c in rivals if c.key == keys[0] and c.status == "queued"]
                    self._calls.refuse_if_paused(queued, stored_too=True)
                raise Busy("another job with this key is still running this input")
            return self._submit(job, what, ready, serving)

    def _cancel_older(self, rivals: list[KeyedCall], version: Version) -> None:
        """Cancel other maps' queued calls under this key if they would run older code."""
        jobs = {call.job for call in rivals if call.job and self._is_older(call, version)}
        for call in list(self._shell.view.calls.values()) if jobs else ():
            record = call.record
            is_rival = record.namespace == version.namespace and record.job in jobs
            if is_rival and record.status == "queued" and not record.detached:
                self._calls.cancel(call)

    def _may_yet_succeed(self, call: KeyedCall) -> bool:
        live = self._shell.view.calls.get(call.id)
        if live is None or call.job is None:
            return True
        self._shell.ask(ResumeJob(call.job))
        return live.record.status not in ("failed", "cancelled")

    def _is_older(self, call: KeyedCall, version: Version) -> bool:
        ran = self._catalog.versions.get(call.version)
        return ran is None or ran.code.archive != version.code.archive

    def _submit(
        self, job: Job, what: Submission, inputs: Sequence[JobInput], serving: dict[str, KeyedCall]
    ) -> Served:
        try:
            return self._serve(job, what, inputs, serving)
        except (Busy, StoreFull):
            # The inputs before the first new one need no room.
            if not (known := list(takewhile(lambda each: each.key in serving, inputs))):
                raise
            return self._serve(job, what, known, serving)

    def _serve(
        self, job: Job, what: Submission, inputs: Sequence[JobInput], serving: dict[str, KeyedCall]
    ) -> Served:
        fresh = [each for each in inputs if each.key not in serving]
        what = replace(
            what,
            indexes=[each.place for each in fresh],
            job_key=job.key,
            input_keys=[each.key for each in fresh] if job.key else (),
        )
        batch = [each.arguments for each in fresh if each.arguments is not None]
        paused = bool(batch) and not job.cancelled and self._pressure.admit(what, batch)
        found = {
            key: (call.id, call.job != job.id, self._is_older(call, what.version))
            for key, call in serving.items()
        }
        served: Served = self._shell.ask(SubmitInputs(job, what, inputs, found, paused))
        return served
