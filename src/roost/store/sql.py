"""The store: its interface, and the reads that are the same SQL in SQLite and in PostgreSQL."""

from abc import abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from heapq import nlargest
from typing import Any, TypeVar

import msgspec

from roost.model.apps import Version
from roost.model.calls import LogChunk, Payload
from roost.model.limits import MB
from roost.policy.nodes.profile import Profile
from roost.records.calls import Batch, Record, StoredCall
from roost.records.entities import KINDS, Entity, Job
from roost.store.delayed import DelayedCalls
from roost.store.filters import ActivationFilter, CallFilter, LogFilter
from roost.store.inputs import JobInputs
from roost.store.pages import SMALL_RECORD_BYTES, paged, shortened
from roost.store.pruning import HAS_INPUTS, MAX_ID, PrunedStore
from roost.store.rows import (
    Where,
    activations_where,
    entity_key,
    to_parts,
    to_payload,
    to_text,
    with_arguments,
    with_result,
)
from roost.store.sealing import has_sealed_arguments
from roost.store.windows import Window, WindowFilter, admits, conditions, decode_summary, index_key

E = TypeVar("E", bound=Entity)

LISTED_RESULT_BYTES = 4096
MAX_LOG_BYTES_PER_READ = 4 * MB

# For `_records`.
_SIZED_RECORD = (
    f"id, length(record), CASE WHEN length(record) <= {SMALL_RECORD_BYTES} THEN record END"
)
_LISTED_RESULTS = [
    f"CASE WHEN length({column}) <= {LISTED_RESULT_BYTES} THEN {column} END"
    for column in ("value", "view")
]
_LISTED_BYTES = "length(record)" + "".join(
    f" + CASE WHEN length({column}) <= {LISTED_RESULT_BYTES} THEN length({column}) ELSE 0 END"
    for column in ("value", "view")
)
# Spelled so that SQLite sees that the partial index applies.
_UNFINISHED = "status != 'succeeded' AND status IN ('queued', 'running')"


class Store(PrunedStore):
    """The database. A write is atomic and can be repeated, and a failure raises Unavailable.

    A write that failed because the database stopped answering may have happened, but never lands
    after a later one.
    """

    @abstractmethod
    async def _look_up(self, query: str, *values: object) -> list[Any]:
        """Run a quick read, which never waits for a scan."""

    @abstractmethod
    async def _browse(self, query: str, *values: object) -> list[Any]:
        """Run a bounded read along an index. It neither waits for a scan nor delays calls."""

    @abstractmethod
    def _walk(self, key: dict[str, object], before: int) -> tuple[str, list[object]]:
        """The SQL, FROM to ORDER BY, that reads calls with this key and a lower id by its index."""

    @abstractmethod
    async def _change(self, statement: str, *values: object) -> None:
        """Run a small write, as the controller that has taken over."""

    @abstractmethod
    async def _scan_logs(self, where: Where, order: str, limit: int) -> list[LogChunk]:
        """Read output in this order of ids, until the texts pass MAX_LOG_BYTES_PER_READ."""

    @abstractmethod
    async def take_over(self) -> int:
        """Become the only writer: any other's writes raise Deposed from now on.

        Call it before writing. Returns an epoch that is higher than every earlier one.
        """

    @abstractmethod
    def start_write(self, batch: Batch, sync: bool) -> Awaitable[object] | None:
        """Begin `write`. Returns the rest to await, if any, during which the records may change."""

    @abstractmethod
    async def find_calls(self, namespace: str, function: str, key: str) -> list[StoredCall]:
        """The calls with this idempotency key, oldest first, with their results."""

    @abstractmethod
    async def get_calls(self, ids: Sequence[int], max_bytes: int) -> list[StoredCall]:
        """The calls with these ids that exist, in order of id, until they pass `max_bytes`."""

    @abstractmethod
    async def add_version(self, version: Version) -> None:
        """Store a version and, unless it is a run's, make it its app's current one."""

    @abstractmethod
    async def delete_versions(self, ids: Sequence[str]) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def write(self, batch: Batch, sync: bool = True) -> None:
        """Write a batch in one transaction. Without `sync`, a loss of power may undo it."""
        if (rest := self.start_write(batch, sync)) is not None:
            await rest

    @property
    def inputs(self) -> JobInputs:
        return JobInputs(self._scan, self._change)

    @property
    def delayed(self) -> DelayedCalls:
        return DelayedCalls(self._browse, self._sealing)

    async def last_id(self) -> int:
        """The highest id of any call or log chunk."""
        queries = (f"SELECT max(id) FROM {each}" for each in ("calls", "logs", "delayed_calls"))
        rows = await self._look_up(" UNION ALL ".join(queries))
        return max(int(highest or 0) for (highest,) in rows)

    async def call_pages(self, which: CallFilter, limit: int) -> list[Sequence[int]]:
        """Ids for `list_calls`, newest first, in pages of about PAGE_BYTES."""
        where = Where(which.namespace, which.function)
        where.add("status = ?", which.status)
        if which.status not in (None, "succeeded"):
            where.clauses.append("status != 'succeeded'")
        where.add("job = ?", which.job)
        where.add("parent = ?", which.parent)
        where.add("id < ?", which.before)
        query = f"SELECT id, {_LISTED_BYTES} FROM calls WHERE {where} ORDER BY id DESC LIMIT ?"
        # The delayed ones first, so that one which falls due meanwhile is not missed.
        sizes = await self._newest_delayed(which, limit)
        sizes.update(await self._scan(query, *where.values, limit))
        return paged(nlargest(limit, sizes.items()))

    async def _newest_delayed(self, which: CallFilter, limit: int) -> dict[int, int]:
        """The record sizes, by id, of the newest `limit` delayed calls that pass the filter."""
        if which.status not in (None, "queued") or which.job or which.parent:
            return {}
        newest: list[tuple[int, int]] = []
        for key in {each[:2] for each in await self.delayed.counts()}:
            is_named = which.function in (None, key[1], key[1].partition(".")[0])
            if key[0] == which.namespace and is_named:
                below_id = MAX_ID if which.before is None else which.before
                newest = nlargest(limit, newest + await self.delayed.newest(key, below_id, limit))
        return dict(newest)

    async def list_calls(self, page: Sequence[int]) -> list[StoredCall]:
        """One page of calls, newest first, with only results of at most LISTED_RESULT_BYTES."""
        among, ids = self._among(page)
        columns = ", ".join(_LISTED_RESULTS)
        query = (
            f"SELECT id, record, {columns} FROM calls WHERE {among} UNION ALL "
            f"SELECT id, record, NULL, NULL FROM delayed_calls WHERE {among} ORDER BY id DESC"
        )
        return [with_result(*row[1:]) for row in await self._scan(query, ids, ids)]

    async def _records(
        self, rows: list[Any], read: Callable[..., Awaitable[list[Any]]]
    ) -> AsyncIterator[bytes]:
        """The records of rows of _SIZED_RECORD, in no order. Large ones are read by pages."""
        for _, _, record in rows:
            if record is not None:
                yield record
        for page in paged((call_id, size) for call_id, size, record in rows if record is None):
            among, ids = self._among(page)
            for (record,) in await read(f"SELECT record FROM calls WHERE {among}", ids):
                yield record

    async def call_window(
        self, which: WindowFilter, before: int | None, rows: int, limit: int
    ) -> Window:
        walk, key = self._walk(index_key(which), 2**63 - 1 if before is None else before)
        clauses, values = zip(*conditions(which, self._CONTAINS.format("record")), strict=True)
        # Both databases keep the inner order, and SQLite would read all of it to sort it again.
        found = await self._browse(
            f"SELECT {_SIZED_RECORD} FROM ("
            f"  SELECT id, namespace, function, status, parent, finished_at, record {walk} LIMIT ?"
            f") AS run WHERE {' AND '.join(clauses)} LIMIT ?",
            *(*key, rows, *values, limit),
        )
        calls = []
        async for record in self._records(found, self._browse):
            if admits(which, call := decode_summary(record)):
                call.failure = shortened(call.failure)
                calls.append(call)
        edge = found[-1][0] if len(found) == limit else None
        if edge is None:
            last = await self._browse(f"SELECT id {walk} LIMIT 1 OFFSET ?", *key, rows - 1)
            edge = last[0][0] if last else None
        return Window(sorted(calls, key=lambda call: -call.id), edge)

    async def called_functions(self, limit: int) -> list[str]:
        rows = await self._browse(
            "WITH RECURSIVE names (name) AS ("
            "  SELECT (SELECT function FROM calls ORDER BY function LIMIT 1) UNION ALL"
            "  SELECT (SELECT function FROM calls WHERE function > name ORDER BY function LIMIT 1)"
            "  FROM names WHERE name IS NOT NULL"
            ") SELECT name FROM names WHERE name IS NOT NULL LIMIT ?",
            limit,
        )
        return [to_text(name) for (name,) in rows]

    async def job_window(self, namespace: str, before_at: float, limit: int) -> list[Job]:
        rows = await self._browse(
            "SELECT job FROM jobs WHERE namespace = ? AND created_at < ? "
            "ORDER BY created_at DESC LIMIT ?",
            *(namespace, before_at, limit),
        )
        return [msgspec.json.decode(text, type=Job) for (text,) in rows]

    async def list_activations(
        self, which: ActivationFilter, skip: int, limit: int
    ) -> list[Record]:
        where = activations_where(which)
        query = f"SELECT {_SIZED_RECORD} FROM calls WHERE {where} ORDER BY id DESC LIMIT ? OFFSET ?"
        rows, records = await self._scan(query, *where.values, limit, skip), []
        async for encoded in self._records(rows, self._scan):
            records.append(record := with_arguments(encoded, None).record)
            record.failure = shortened(record.failure)
        return sorted(records, key=lambda record: -record.id)

    async def count_activations(self, which: ActivationFilter) -> int:
        where = activations_where(which)
        ((count,),) = await self._scan(f"SELECT count(*) FROM calls WHERE {where}", *where.values)
        return int(count)

    async def unfinished_calls(self) -> list[StoredCall]:
        """The unfinished calls with their arguments, oldest first, without the delayed ones."""
        rows = await self._scan(f"SELECT id, record, arguments FROM calls WHERE {_UNFINISHED}")
        return [
            with_arguments(record, arguments and self._sealing.arguments(call_id, arguments))
            for call_id, record, arguments in sorted(rows)
        ]

    async def read_logs(self, which: LogFilter, after: int | None, limit: int) -> list[LogChunk]:
        """Output, oldest first: `limit` chunks after the cursor, or else the last `limit`."""
        where = Where(which.namespace, which.function)
        where.add("call = ?", which.call)
        where.add("version = ?", which.version)
        where.add("id > ?", after)
        return sorted(await self._scan_logs(where, "DESC" if after is None else "ASC", limit))

    async def get_arguments(self, call_id: int) -> Payload | None:
        rows = await self._look_up("SELECT arguments FROM calls WHERE id = ?", call_id)
        column = rows[0][0] if rows else None
        return to_payload(column) if column and not has_sealed_arguments(column) else None

    async def get_job(self, namespace: str, job_id: str) -> Job | None:
        query = "SELECT job FROM jobs WHERE namespace = ? AND id = ?"
        rows = await self._look_up(query, namespace, job_id)
        return msgspec.json.decode(rows[0][0], type=Job) if rows else None

    async def count_namespace(self, namespace: str) -> Counter[str]:
        query = "SELECT status, count(*) FROM calls WHERE namespace = ? GROUP BY status"
        counts = Counter({to_text(status): n for status, n in await self._scan(query, namespace)})
        delayed = await self.delayed.counts()
        counts["delayed"] = sum(each.calls for each in delayed if each.namespace == namespace)
        return counts

    async def count_children(self, namespace: str, parent: int) -> Counter[str]:
        query = "SELECT status, count(*) FROM calls WHERE parent = ? AND namespace = ? GROUP BY 1"
        return Counter({to_text(s): n for s, n in await self._scan(query, parent, namespace)})

    async def count_calls(self, job: Job) -> Counter[str]:
        rows = await self._scan(
            "SELECT status, count(*) FROM calls WHERE job = ? AND namespace = ? GROUP BY status "
            "UNION ALL SELECT status, calls FROM expired_calls WHERE job = ? AND namespace = ? "
            "UNION ALL SELECT 'succeeded', count(*) FROM job_inputs "
            "  WHERE job = ? AND namespace = ? AND call IS NOT NULL",
            *(job.id, job.namespace) * 3,
        )
        counts: Counter[str] = Counter()
        for status, count in rows:
            counts[to_text(status)] += count
        return +counts

    async def feeding_jobs(self) -> list[Job]:
        """The jobs with stored inputs that are yet to become calls."""
        rows = await self._scan(f"SELECT job FROM jobs WHERE {HAS_INPUTS} ORDER BY created_at")
        jobs = (msgspec.json.decode(text, type=Job) for (text,) in rows)
        return [job for job in jobs if job.is_feeding]

    async def load_entities(self, kind: type[E]) -> list[E]:
        query = "SELECT kind, namespace, name, entity FROM entities WHERE kind = ? ORDER BY rowid"
        rows = await self._texts(query, KINDS[kind])
        return [msgspec.json.decode(self._sealing.entity_text(*row), type=kind) for row in rows]

    async def delete_entity(self, entity: Entity) -> None:
        statement = "DELETE FROM entities WHERE kind = ? AND namespace = ? AND name = ?"
        await self._change(statement, *entity_key(entity))

    async def delete_app(self, namespace: str, app: str) -> None:
        """Leave an app without a current version."""
        await self._change("DELETE FROM apps WHERE namespace = ? AND name = ?", namespace, app)

    async def load_profiles(self) -> dict[tuple[str, str], Profile]:
        return {
            (to_text(namespace), to_text(function)): msgspec.json.decode(text, type=Profile)
            for namespace, function, text in await self._look_up("SELECT * FROM profiles")
        }

    async def delete_profile(self, namespace: str, function: str) -> None:
        statement = "DELETE FROM profiles WHERE namespace = ? AND function = ?"
        await self._change(statement, namespace, function)

    async def update_version(self, version: Version) -> None:
        """Replace a stored version, which has gained a function."""
        row = self._sealing.version_row(version)
        await self._change("UPDATE versions SET version = ? WHERE id = ?", row, version.id)

    async def load_versions(self) -> tuple[list[Version], set[str]]:
        """All versions, and the ids of the current ones."""
        rows = await self._texts("SELECT id, version FROM versions ORDER BY rowid")
        current = {to_text(each) for (each,) in await self._look_up("SELECT version FROM apps")}
        return [self._sealing.version(*row) for row in rows], current

    async def versions_with_calls(self) -> set[str]:
        """The versions that any record refers to. It reads every record, so use it rarely."""
        rows = await self._scan("SELECT DISTINCT version FROM calls")
        return {to_text(each) for (each,) in rows} | await self._versions_with_stored_work()

    async def _versions_with_stored_work(self) -> set[str]:
        """The versions with jobs' inputs or delayed calls that wait in the store."""
        rows = await self._scan(f"SELECT job FROM jobs WHERE {HAS_INPUTS}")
        jobs = (msgspec.json.decode(text, type=Job) for (text,) in rows)
        found = {job.version for job in jobs if job.waiting and not job.retried_as}
        return found | {each.version for each in await self.delayed.counts()}

    async def versions_that_may_run(self) -> set[str]:
        """The versions with an unfinished call, or with one that a job's retry would run again."""
        rows = await self._scan(
            "SELECT DISTINCT version, namespace, job FROM calls WHERE status != 'succeeded' "
            "AND (job IS NOT NULL OR status IN ('queued', 'running'))"
        )
        found = await self._versions_with_stored_work()
        for version, namespace, job_id in rows:
            job = job_id and await self.get_job(to_text(namespace), to_text(job_id))
            if not (job and job.retried_as):
                found.add(to_text(version))
        return found

    async def referenced_blobs(self) -> set[str]:
        rows = await self._scan(
            "SELECT arguments_blob, value_blob, argument_parts FROM calls WHERE blob_bytes > 0 "
            "UNION SELECT arguments_blob, NULL, argument_parts FROM job_inputs WHERE blob_bytes > 0"
            " UNION SELECT arguments_blob, NULL, argument_parts FROM delayed_calls "
            "WHERE blob_bytes > 0"
        )
        own = {to_text(digest) for row in rows for digest in row[:2] if digest}
        return own | {part.blob for row in rows for part in to_parts(row[2])}
