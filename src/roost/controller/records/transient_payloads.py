"""Holds the results of functions with `keep_payloads=False` until they are read or expire.

Only results that nobody needs make room. When unread ones fill a tenant's part, its calls pause.
"""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from roost.controller.records.store_quota import JUST_READ_S
from roost.model.calls import Payload
from roost.model.errors import Busy, StoreFull
from roost.model.limits import MB
from roost.policy.result_parts import ResultParts
from roost.records.calls import Record, StoredCall
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.holds import hold_for, is_delivered
from roost.store.blobs.files import Blobs
from roost.store.sql import Store

# A caller that did not wait has this long to fetch the result, and any caller to fetch it again.
HELD_S = 60.0
# A map that has not been heard from for this long is taken to have been killed.
MAP_SILENCE_S = 3600.0
MAX_HELD_BYTES = 256 * MB
MAX_HELD_FILE_BYTES = 1024 * MB
MAX_HELD_RESULTS = 100_000
# Calls are refused for good once no result has been read for this long. It is well within HELD_S,
# so that a caller that only spawns hears of it while its results are still there.
PATIENCE_S = 10.0

# Who is to read a result: a map, by its job's id, a parent, by its call's, or anyone.
ReaderId = str | int | None


class _Result(NamedTuple):
    value: Payload
    stored_at: float
    # Since when it has been unread, or read.
    since_s: float


@dataclass(slots=True)
class _Reader:
    # The id of the invoke-only token that made the calls.
    caller: str | None
    heard_s: float = 0.0
    # By call, oldest first.
    unread: OrderedDict[int, _Result] = field(default_factory=OrderedDict)


@dataclass(slots=True)
class _Tenant:
    readers: dict[ReaderId, _Reader] = field(default_factory=dict)
    # The results that nobody needs, by call, oldest first.
    spare: OrderedDict[int, _Result] = field(default_factory=OrderedDict)
    refused_since_s: float | None = None


class TransientPayloads:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        # The tenants whose unread results fill their part.
        self.full: set[str] = set()
        # Called when a tenant has become full.
        self.on_full: Callable[[], None] = lambda: None
        self._store = store
        self._blobs = blobs
        self._tenants: defaultdict[str, _Tenant] = defaultdict(_Tenant)
        limits = (MAX_HELD_BYTES, MAX_HELD_FILE_BYTES, MAX_HELD_RESULTS)
        self._all, self._unread = ResultParts(*limits), ResultParts(*limits)
        # Blobs to delete, unless someone has stored the same bytes since the time given.
        self._doomed: dict[str, float] = {}

    def hold(self, call: LiveCall) -> None:
        self.drop_arguments(call)
        if (value := call.stored.value) is None:
            return
        record, result = call.record, _Result(value, time.time(), time.monotonic())
        tenant = self._tenants[name := record.namespace]
        self._all.add(name, _sizes(value), 1)
        is_abandoned = record.cancelling and record.job is not None
        if is_delivered(call.stored) or is_abandoned or hold_for(call) is None:
            tenant.spare[record.id] = result
        else:
            reader = tenant.readers.setdefault(_reader_id(record), _Reader(record.caller))
            reader.unread[record.id] = result
            self._count_unread(name, value, 1)
        self._drop_spare(name, tenant)

    def drop_arguments(self, call: LiveCall) -> None:
        for each in call.stored.arguments.blobs if call.stored.arguments else ():
            self._doom(each.blob, call.record.created_at)

    def with_result(self, call: StoredCall) -> StoredCall:
        record = call.record
        if not record.keep_payloads and (tenant := self._tenants.get(record.namespace)):
            reader = self._reader(record)
            if result := tenant.spare.get(record.id) or (reader and reader.unread.get(record.id)):
                call.value = result.value
        return call

    def held_blobs(self) -> set[str]:
        results = (each for table in self._tables() for each in table.values())
        return {each.value.blob for each in results if each.value.blob}

    def _tables(self) -> list[OrderedDict[int, _Result]]:
        return [
            table
            for tenant in self._tenants.values()
            for table in (tenant.spare, *(reader.unread for reader in tenant.readers.values()))
        ]

    # Readers.

    def note_waiting(self, record: Record) -> None:
        """Note that this call's reader is alive, and will fetch its other results too."""
        reader = self._reader(record)
        # Single calls' results get longer only while back-pressure is what delays their readers.
        if reader is not None and (record.job or record.namespace in self.full):
            reader.heard_s = time.monotonic()

    def note_read(self, record: Record) -> None:
        self.note_waiting(record)
        if (reader := self._reader(record)) is not None and record.id in reader.unread:
            self._spare(record.namespace, reader, record.id)
            self._tenants[record.namespace].refused_since_s = None

    def note_abandoned(self, namespace: str, job: str, caller: str | None) -> None:
        """Release a job's results if `caller`, who has left, is the job's own caller."""
        reader = self._tenants[namespace].readers.get(job)
        if reader is not None and reader.caller == caller:
            for call_id in list(reader.unread):
                self._spare(namespace, reader, call_id)

    # Back-pressure.

    def is_held_up(self, namespace: str, job: str | None) -> bool:
        """Whether calls should wait for results to be read. A map waits only for its own."""
        if namespace not in self.full:
            return False
        reader = self._tenants[namespace].readers.get(job)
        return job is None or bool(reader and reader.unread)

    def check(self, namespace: str, job: str | None, *, can_pause: bool) -> None:
        """Raise Busy, and at last StoreFull, unless pausing a full tenant's new calls is enough."""
        if can_pause and not self._unread.is_twice_full(namespace):
            return
        cause = (
            f"the namespace {namespace} has as many unread results of functions with "
            "keep_payloads=False as the server can hold; read them before making more calls"
        )
        tenant, now_s = self._tenants[namespace], time.monotonic()
        tenant.refused_since_s = tenant.refused_since_s or now_s
        # A map makes room itself, however slowly it is read.
        if now_s < tenant.refused_since_s + PATIENCE_S or (job and self.is_held_up(namespace, job)):
            raise Busy(cause)
        raise StoreFull(cause)

    # Deleting.

    def renew(self, awaited: Callable[[], set[int]]) -> None:
        """Restart the expiry of the results that waiting calls have yet to read."""
        if tables := [table for table in self._tables() if table]:
            ids = awaited()
            for table in tables:
                for call_id in ids & table.keys():
                    table[call_id] = table.pop(call_id)._replace(since_s=time.monotonic())

    async def sweep(
        self, live_blobs: Callable[[], set[str]], live: Container[int], *, everything: bool = False
    ) -> None:
        """Drop expired results and their blobs. `live` has the ids of the unfinished calls."""
        now_s = float("inf") if everything else time.monotonic()
        for name, tenant in self._tenants.items():
            self._expire(name, tenant, () if everything else live, now_s)
        refusal = None
        # Blobs that another call still needs are deleted only once it has ended.
        if self._doomed and (unused := self._doomed.keys() - live_blobs() - self.held_blobs()):
            doomed = {digest: self._doomed.pop(digest) for digest in unused}
            for digest in unused - await self._store.referenced_blobs():
                try:
                    await asyncio.to_thread(self._blobs.delete, digest, doomed[digest])
                    await self._blobs.delete_remote(digest)
                except Exception as error:
                    # The others go all the same, and this one is tried again.
                    self._doom(digest, doomed[digest])
                    refusal = error
        if refusal is not None:
            raise refusal
        await self._release_deleted_jobs()

    async def _release_deleted_jobs(self) -> None:
        """Release the results of deleted jobs, which is how a user clears up a killed map."""
        for name in list(self.full):
            for job, reader in list(self._tenants[name].readers.items()):
                if isinstance(job, str) and await self._store.get_job(name, job) is None:
                    self.note_abandoned(name, job, reader.caller)

    def _expire(self, name: str, tenant: _Tenant, live: Container[int], now_s: float) -> None:
        for reader_id, reader in list(tenant.readers.items()):
            if isinstance(reader_id, int) and reader_id in live:
                reader.heard_s = now_s
            while reader.unread and _expires_s(reader_id, reader) <= now_s:
                _, result = reader.unread.popitem(last=False)
                self._count_unread(name, result.value, -1)
                self._drop(name, result)
            if not reader.unread:
                del tenant.readers[reader_id]
        while tenant.spare and _oldest(tenant.spare).since_s + HELD_S <= now_s:
            self._drop(name, tenant.spare.popitem(last=False)[1])
        self._drop_spare(name, tenant)
        # A tenant's part depends on what the others hold, so it may have changed.
        self._review(name)

    def _drop_spare(self, name: str, tenant: _Tenant) -> None:
        before_s = time.monotonic() - JUST_READ_S
        while tenant.spare and _oldest(tenant.spare).since_s < before_s and self._all.is_full(name):
            self._drop(name, tenant.spare.popitem(last=False)[1])

    def _reader(self, record: Record) -> _Reader | None:
        tenant = self._tenants.get(record.namespace)
        return tenant.readers.get(_reader_id(record)) if tenant else None

    def _spare(self, name: str, reader: _Reader, call_id: int) -> None:
        result = reader.unread.pop(call_id)
        self._tenants[name].spare[call_id] = result._replace(since_s=time.monotonic())
        self._count_unread(name, result.value, -1)

    def _count_unread(self, name: str, value: Payload, count: int) -> None:
        self._unread.add(name, _sizes(value), count)
        self._review(name)

    def _review(self, name: str) -> None:
        if not self._unread.is_full(name):
            self.full.discard(name)
            self._tenants[name].refused_since_s = None
        elif name not in self.full:
            self.full.add(name)
            self.on_full()

    def _drop(self, name: str, result: _Result) -> None:
        self._all.add(name, _sizes(result.value), -1)
        if result.value.blob:
            self._doom(result.value.blob, result.stored_at)

    def _doom(self, digest: str, stored_by: float) -> None:
        self._doomed[digest] = max(stored_by, self._doomed.get(digest, 0.0))


def _reader_id(record: Record) -> ReaderId:
    return record.job or record.parent


def _sizes(value: Payload) -> tuple[int, int, int]:
    return len(value.data), value.size_bytes if value.blob else 0, 1


def _oldest(results: OrderedDict[int, _Result]) -> _Result:
    return next(iter(results.values()))


def _expires_s(reader_id: ReaderId, reader: _Reader) -> float:
    """When the reader's oldest unread result expires."""
    ended_s = _oldest(reader.unread).since_s
    patience_s = MAP_SILENCE_S if isinstance(reader_id, str) else HELD_S
    expires_s = max(ended_s, reader.heard_s) + patience_s
    # The reader that was heard from may not be this result's.
    return min(expires_s, ended_s + MAP_SILENCE_S) if reader_id is None else expires_s
