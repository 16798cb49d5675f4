"""Deletes what has passed the retention: records with their logs, versions, profiles and blobs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from roost.bus.supervision import chore, pause_after
from roost.controller.apps.catalog import Catalog
from roost.controller.apps.named import NamedComponents
from roost.controller.calls.logs import Logs
from roost.controller.records.store_quota import NEARLY_FULL_FRACTION, StoreQuota
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.settings import ControllerSettings
from roost.controller.shell import Shell
from roost.model import events
from roost.model.errors import Unavailable
from roost.policy.store_parts import MAX_MARGIN_BYTES
from roost.records.entities import PlannedMinutes, RecentBegins
from roost.scheduler.events import ForgetFunction
from roost.store.blobs.files import Blobs
from roost.store.blobs.outages import WatchedRemote
from roost.store.pruning import Pruning
from roost.store.sql import Store

# An embedded server may live for a second, and must still get its turn.
FIRST_AFTER_S = 0.5
EVERY_S = 30.0
# Growth asks for sweeps sooner. They take no more than a fifth of the time.
MIN_PAUSE_S = 0.2
PAUSE_PER_SWEEP_S = 4
# A requested sweep is repeated after this, for the records that it had to spare as too fresh.
FOLLOW_UP_S = 1.5
# A thorough sweep reads every record, whether or not anything has changed.
THOROUGH_EVERY_S = 3600.0
# Every sweep counts a store that has no more records than this, which takes milliseconds.
SMALL_STORE_CALLS = 20_000
# The rest of the cap is for what is written until the next sweep, and for SQLite's free pages.
PRUNED_TO_FRACTION = 0.9
# Time for an upload to be submitted, or for a result to reach its record.
BLOB_GRACE_S = 600.0
# The shorter grace for a blob whose records have all been stored and deleted again.
USED_BLOB_GRACE_S = 1.0


class Retention:
    def __init__(
        self,
        settings: ControllerSettings,
        store: Store,
        shell: Shell,
        blobs: Blobs,
        catalog: Catalog,
        transient: TransientPayloads,
        quota: StoreQuota,
        feeding_jobs: Callable[[], set[str]],
        logs: Logs,
        named: NamedComponents,
    ) -> None:
        self._named = named
        self._settings = settings
        self._store = store
        self._shell = shell
        self._blobs = blobs
        self._catalog = catalog
        self._live_calls = shell.view.calls.values
        self._transient = transient
        self._quota = quota
        self._feeding_jobs = feeding_jobs
        self._logs = logs
        self._remote_due_s = time.monotonic() + BLOB_GRACE_S
        self._counting = asyncio.Lock()

    async def run(self) -> None:
        await asyncio.sleep(FIRST_AFTER_S)
        thorough_due_s, retention_s = 0.0, self._settings.retention_s
        wanted = self._quota.wants_sweep
        while True:
            began_s, was_wanted = time.monotonic(), wanted.is_set()
            wanted.clear()
            is_thorough = began_s >= thorough_due_s
            with chore("controller", "retention", "retention_failed"):
                try:
                    await self.sweep(is_thorough=is_thorough, is_wanted=was_wanted)
                except Unavailable as error:
                    events.error("retention_failed", f"old records could not be deleted: {error}")
                if is_thorough:
                    thorough_due_s = time.monotonic() + min(THOROUGH_EVERY_S, retention_s)
            every_s = FOLLOW_UP_S if was_wanted else min(EVERY_S, max(1.0, retention_s / 2))
            least_s = max(MIN_PAUSE_S, PAUSE_PER_SWEEP_S * (time.monotonic() - began_s))
            await asyncio.sleep(least_s := min(least_s, EVERY_S))
            with suppress(TimeoutError):
                await asyncio.wait_for(wanted.wait(), pause_after("retention", every_s) - least_s)

    async def save_reads(self) -> None:
        await self._store.note_read(self._quota.take_reads())

    async def sweep(self, *, is_thorough: bool, is_wanted: bool) -> None:
        try:
            await self._prune(is_thorough=is_thorough, is_wanted=is_wanted)
        except Unavailable:
            # Deleting a record takes room on a full disk, and deleting a blob makes some.
            await self._collect_blobs()
            raise
        await self._collect_blobs()

    async def forget_variables(self) -> None:
        """Delete the environment variables of runs that have no call left to run or to retry."""
        catalog = self._catalog
        runs = catalog.finished_runs(self._abandoned_before()) & catalog.variables.by_version.keys()
        if runs := runs - self._versions_in_use():
            await self._shell.commit()
            runs -= await self._store.versions_that_may_run()
            await catalog.variables.delete(runs - self._versions_in_use())

    def _abandoned_before(self) -> float:
        """The time before which a silent run counts as killed. That is at least a day ago."""
        return time.time() - max(self._settings.retention_s, 86400)

    def _versions_in_use(self) -> set[str]:
        return {call.record.version for call in self._live_calls()} | self._named.versions()

    async def _prune(self, *, is_thorough: bool, is_wanted: bool) -> None:
        settings, catalog = self._settings, self._catalog
        cutoff = time.time() - settings.retention_s
        async with self._counting:
            await self._prune_calls(cutoff, must_count=is_thorough or is_wanted)
        await self.forget_variables()
        if is_thorough and (unused := catalog.expendable(self._abandoned_before())):
            unused -= await self._store.versions_with_calls()
            # A rollback may have revived one meanwhile.
            unused &= catalog.expendable(cutoff)
            await catalog.delete(unused - self._versions_in_use())
        if is_thorough:
            await self._forget_what_has_no_version()

    async def _prune_calls(self, cutoff: float, *, must_count: bool) -> None:
        settings, quota, census = self._settings, self._quota, None
        await self.measure_disk()
        await self.save_reads()
        must_count = must_count or bool(quota.nearly_full) or quota.has_grown
        must_count = must_count or not await self._store.has_more_calls_than(SMALL_STORE_CALLS)
        records = [call.record for call in self._live_calls()]
        jobs = {record.job for record in records if record.job} | self._feeding_jobs()
        jobs |= quota.jobs_being_read(settings.retention_s)
        # What running calls are about to return has to fit too.
        max_bytes = int(
            quota.capacity.cap_bytes
            * (NEARLY_FULL_FRACTION if quota.nearly_full else PRUNED_TO_FRACTION)
        )
        rules = Pruning(
            cutoff, settings.max_records, max_bytes, quota.weights,
            {record.id for record in records}, jobs, quota.just_read(),
            self.awaited_inputs(),
        )  # fmt: skip
        if not must_count:
            await self._store.prune_oldest(rules)
            return
        quota.begin_census()
        try:
            census = await self._store.prune(rules)
        finally:
            quota.end_census(census)

    def awaited_inputs(self) -> set[int]:
        given = filter(None, (call.storable_arguments for call in self._live_calls()))
        return {call_id for arguments in given for call_id in arguments.refs}

    async def measure_disk(self) -> None:
        """Lower the cap of the store if its disk is too small for it."""
        blobs, ample_bytes = self._blobs, 2 * (self._settings.max_store_bytes + MAX_MARGIN_BYTES)
        is_ample = self._quota.capacity.disk_bytes is None and blobs.free_bytes() > ample_bytes
        # With JetStream, this disk has only a cache. With S3, it keeps a copy of each blob.
        if (blobs.remote is None or isinstance(blobs.remote, WatchedRemote)) and not is_ample:
            used_bytes = await self._store.size_bytes() + await asyncio.to_thread(blobs.size_bytes)
            self._quota.note_disk(used_bytes, blobs.free_bytes())

    async def _collect_blobs(self) -> None:
        now = time.time()
        # Taken before the store is asked, since a call leaves memory only once it is stored.
        referenced = self.blobs_in_memory() | self._transient.held_blobs()
        referenced |= await self._store.referenced_blobs()
        await asyncio.to_thread(
            self._blobs.collect, referenced, now - BLOB_GRACE_S, now - USED_BLOB_GRACE_S
        )
        # Not at once: an earlier controller's uploads may be about to be referred to.
        await self._blobs.tidy_remote(referenced, deleting=time.monotonic() > self._remote_due_s)

    def blobs_in_memory(self) -> set[str]:
        payloads = [p for c in self._live_calls() for p in (c.stored.arguments, c.stored.value)]
        payloads += [call.provisional.value for call in self._live_calls() if call.provisional]
        others = {version.code.archive for version in self._catalog.versions.values()}
        others |= self._named.blobs()
        return others | {each.blob for payload in payloads if payload for each in payload.blobs}

    async def _forget_what_has_no_version(self) -> None:
        versions, cursors = self._catalog.versions, self._logs.run_cursors
        # These cursors belong to runs whose command was killed.
        for version_id in cursors.keys() - versions.keys():
            del cursors[version_id]
        kept = {(v.namespace, f"{v.app}.{name}") for v in versions.values() for name in v.functions}
        gone = self._shell.view.profiles.keys() - kept
        for key in gone:
            self._shell.ask(ForgetFunction(key))
        for key in gone:
            await self._store.delete_profile(*key)
            await self._store.delete_entity(RecentBegins(*key, (), 0))
            await self._store.delete_entity(PlannedMinutes(*key, b""))
            # SQLite commits on the loop, and calls must get their turn.
            await asyncio.sleep(0)
