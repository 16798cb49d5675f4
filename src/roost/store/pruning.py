"""Deleting records by age, by count and by size. Only age deletes one that has a hold.

A job's deleted calls are counted in `expired_calls`, so its status stays true as they expire.
"""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from roost.policy.store_parts import fair_parts
from roost.records.entities import Job
from roost.store import census as counting
from roost.store.census import BLOB_COLUMNS, CALL_BYTES, ROW_BYTES, WITH_HOLDS, Census, Tenant
from roost.store.encryption import EncryptedStore
from roost.store.rows import DROP_ARGUMENTS, to_text

MAX_ID = 2**63 - 1
CALLS_PER_COMMIT = 500
CALLS_PER_SCAN = 20_000
EMPTY_JOB_KEPT_S = 3600
# A reply may still be on its way for this long after a call has ended.
REPLY_S = 1.0
# And for this long the SDK may send a call again, whose record keeps that from running twice.
RESEND_S = 30.0
# While the store is emptier than this, no tenant is near its limit.
COUNTED_FROM_FRACTION = 0.4

HAS_INPUTS = (
    "EXISTS (SELECT 1 FROM job_inputs AS own WHERE own.namespace = jobs.namespace "
    "AND own.job = jobs.id)"
)
_FREE = "NOT EXISTS (SELECT 1 FROM holds WHERE holds.call = calls.id)"


@dataclass(frozen=True, slots=True)
class Pruning:
    """The limits to which a store is pruned, and what must stay because it is in use."""

    finished_before: float
    max_records: int
    max_bytes: int
    # The tenants' weights, by which they share the limits.
    weights: Mapping[str, float] = field(default_factory=dict)
    # The ids of calls and jobs that are in use.
    unfinished: Container[int | None] = ()
    jobs_in_use: Container[str] = ()
    just_read: Container[int] = ()
    # The calls whose results a waiting call has yet to take.
    inputs: Container[int] = ()

    def spares(self, call_id: int) -> bool:
        """Whether a call without a hold must stay for now."""
        return call_id in self.just_read or call_id in self.inputs


class PrunedStore(EncryptedStore):
    # Whether a column has the parameter's bytes within it.
    _CONTAINS: str
    # Whether `size_bytes` falls when rows are deleted.
    _SIZE_IS_EXACT: bool

    @abstractmethod
    def _among(self, ids: Sequence[int], column: str = "id") -> tuple[str, object]:
        """The SQL condition that the column is one of these ids, and its one parameter."""

    @abstractmethod
    async def _tidy(self, statement: str, *values: object) -> None:
        """Run one of pruning's writes."""

    @abstractmethod
    async def size_bytes(self) -> int:
        """At least the space that calls, logs and inputs take in the database."""

    @abstractmethod
    async def _delete_calls(self, ids: Sequence[int]) -> None:
        """Delete calls with their logs and holds, and count jobs' calls in `expired_calls`."""

    @abstractmethod
    async def _delete_jobs(self, keys: Sequence[tuple[str, str]]) -> None:
        """Delete jobs with their inputs and counts."""

    async def note_read(self, ids: Sequence[int]) -> None:
        """End these calls' holds, where they last until the result has been read."""
        await self._tidy_each("DELETE FROM holds WHERE until_read = 1 AND", "call", ids)

    async def release_results(self, job: Job) -> None:
        """Count all of a job's results as read."""
        await self.note_read(await self._calls_of(job))

    async def delete_jobs(self, jobs: Sequence[Job]) -> None:
        """Delete jobs with their inputs and finished calls, whatever holds those have."""
        # The jobs go last, so that a deletion that is cut short can be repeated.
        for job in jobs:
            await self._delete(await self._calls_of(job))
        await self._delete_jobs([(job.namespace, job.id) for job in jobs])

    async def _calls_of(self, job: Job) -> list[int]:
        query = "SELECT id FROM calls WHERE job = ? AND namespace = ? AND finished_at IS NOT NULL"
        return [each for (each,) in await self._scan(query, job.id, job.namespace)]

    async def prune(self, rules: Pruning) -> Census:
        """Delete finished calls and their logs, earliest end first, as far as holds allow.

        Returns what is left, which is left uncounted while the store is far from full.
        """
        await self._end_holds(rules)
        # An id says nothing sure of age: after a clock has run ahead, ids stay ahead.
        await self._prune_by_age(rules, MAX_ID)
        await self._prune_by_count(rules)
        census = await self._prune_by_size(rules)
        await self._prune_jobs(rules)
        return census

    async def prune_oldest(self, rules: Pruning) -> None:
        """Delete calls by age alone, without reading the younger records.

        It goes by ids, and so misses calls that were given theirs after a clock had run ahead.
        """
        await self._prune_by_age(rules, max(0, int(rules.finished_before * 1e9)))

    async def has_more_calls_than(self, count: int) -> bool:
        return bool(await self._scan("SELECT id FROM calls LIMIT 1 OFFSET ?", count))

    async def _end_holds(self, rules: Pruning) -> None:
        now, after = time.time(), 0
        while rows := await self._scan(
            "SELECT id, job, parent FROM holds CROSS JOIN calls WHERE calls.id = holds.call "
            "AND holds.call > ? AND until < ? ORDER BY holds.call LIMIT ?",
            *(after, now, CALLS_PER_SCAN),
        ):
            after = rows[-1][0]
            ended = [call_id for call_id, job, parent in rows if not _in_use(rules, job, parent)]
            await self._tidy_each("DELETE FROM holds WHERE", "call", ended)

    async def _prune_by_age(self, rules: Pruning, last_id: int) -> None:
        after = 0
        while rows := await self._scan(
            f"SELECT id, holds.call, job, parent FROM {WITH_HOLDS} "
            "WHERE id > ? AND id <= ? AND finished_at < ? ORDER BY id LIMIT ?",
            *(after, last_id, rules.finished_before, CALLS_PER_SCAN),
        ):
            after = rows[-1][0]
            old = [row[0] for row in rows if not (row[1] and _in_use(rules, *row[2:]))]
            await self._delete([each for each in old if each not in rules.inputs])

    async def _prune_by_count(self, rules: Pruning) -> None:
        if not await self.has_more_calls_than(rules.max_records):
            return
        rows = await self._scan("SELECT namespace, count(finished_at) FROM calls GROUP BY 1")
        counts = {to_text(name): count for name, count in rows}
        for name, part in fair_parts(counts, rules.weights, rules.max_records).items():
            if part == counts[name]:
                continue
            # Held records are among the oldest, so that they push no newer ones out.
            ((last_at, last_id),) = await self._scan(
                "SELECT finished_at, id FROM calls WHERE namespace = ? AND finished_at IS NOT NULL "
                "ORDER BY finished_at, id LIMIT 1 OFFSET ?",
                *(name, counts[name] - part - 1),
            )
            now, after = time.time(), 0
            while rows := await self._scan(
                "SELECT id FROM calls WHERE id > ? AND namespace = ? "
                "AND (finished_at, id) <= (?, ?) AND finished_at < ? "
                f"AND (idempotency_key IS NULL OR finished_at < ?) AND {_FREE} ORDER BY id LIMIT ?",
                *(after, name, last_at, last_id),
                *(now - REPLY_S, now - RESEND_S, CALLS_PER_SCAN),
            ):
                after = rows[-1][0]
                await self._delete([each for (each,) in rows if not rules.spares(each)])

    async def count(self, max_bytes: int) -> Census:
        """Count what each tenant has stored. The result is empty in a store far from full."""
        file_bytes = await self.size_bytes()
        blob_sums = await self._scan(
            "SELECT sum(blob_bytes) FROM calls WHERE blob_bytes > 0 "
            "UNION ALL SELECT sum(blob_bytes) FROM job_inputs WHERE blob_bytes > 0 "
            "UNION ALL SELECT sum(blob_bytes) FROM delayed_calls WHERE blob_bytes > 0"
        )
        at_most_bytes = file_bytes + sum(int(each or 0) for (each,) in blob_sums)
        if at_most_bytes < COUNTED_FROM_FRACTION * max_bytes:
            return Census()
        query = f"SELECT job FROM jobs WHERE {self._CONTAINS.format('job')}"
        jobs = [msgspec.json.decode(row[0], type=Job) for row in await self._scan(query, '"key":"')]
        return await asyncio.to_thread(
            counting.add_up,
            await self._scan(counting.ROWS_QUERY),
            await self._scan(counting.BLOBS_QUERY),
            {(job.namespace, job.id): job.key for job in jobs if job.key},
            file_bytes if self._SIZE_IS_EXACT else 0,
        )

    async def _prune_by_size(self, rules: Pruning) -> Census:
        census = await self.count(rules.max_bytes)
        sizes = {name: tenant.total_bytes for name, tenant in census.tenants.items()}
        parts = fair_parts(sizes, rules.weights, rules.max_bytes + census.shared_bytes)
        for name, tenant in census.tenants.items():
            await self._shrink(name, tenant, parts[name], census.row_scale, rules)
        return census

    async def _shrink(
        self, name: str, tenant: Tenant, part_bytes: int, row_scale: float, rules: Pruning
    ) -> None:
        """Delete a tenant's free records, and then the spare arguments of its held ones."""

        async def oldest(size: str, which: str) -> list[Any]:
            if tenant.total_bytes <= part_bytes:
                return []
            return await self._scan(
                f"SELECT id, {size}, {BLOB_COLUMNS} FROM calls WHERE id IN ("
                f"  SELECT id FROM calls WHERE namespace = ? AND finished_at < ? AND {which} "
                "  ORDER BY finished_at, id LIMIT ?"
                ") ORDER BY finished_at, id",
                *(name, time.time() - REPLY_S, CALLS_PER_SCAN),
            )

        def enough(rows: list[Any], *, only_arguments: bool) -> list[int]:
            ids = []
            for call_id, row_bytes, *columns in rows:
                if tenant.total_bytes > part_bytes and not rules.spares(call_id):
                    ids.append(call_id)
                    tenant.total_bytes -= int(row_scale * int(row_bytes))
                    for digest, size_bytes, is_arguments in counting.blobs_of(*columns):
                        if is_arguments or not only_arguments:
                            tenant.references[digest] -= 1
                            tenant.total_bytes -= 0 if tenant.references[digest] else size_bytes
            return ids

        logs = (
            f"SELECT coalesce(sum({ROW_BYTES} + length(text)), 0) FROM logs WHERE call = calls.id"
        )
        while ids := enough(await oldest(f"{CALL_BYTES} + ({logs})", _FREE), only_arguments=False):
            await self._delete(ids)
        spare = (
            "status = 'succeeded' AND "
            "(arguments_blob IS NOT NULL OR argument_parts IS NOT NULL "
            f"OR length(arguments) > {counting.SPARE_ABOVE_BYTES})"
        )
        while ids := enough(await oldest("length(arguments)", spare), only_arguments=True):
            await self._tidy_each(DROP_ARGUMENTS, "id", ids)

    async def _prune_jobs(self, rules: Pruning) -> None:
        # Not the newest, whose first calls may still be waiting for room in the queue.
        rows = await self._scan(
            f"SELECT job FROM jobs WHERE created_at < ? AND (created_at < ? OR NOT {HAS_INPUTS}) "
            "AND NOT EXISTS (SELECT 1 FROM calls WHERE calls.job = jobs.id)",
            *(time.time() - EMPTY_JOB_KEPT_S, rules.finished_before),
        )
        empty = (msgspec.json.decode(text, type=Job) for (text,) in rows)
        doomed = [
            (job.namespace, job.id)
            for job in empty
            if not (job.is_feeding or job.id in rules.jobs_in_use)
            and not (job.open and job.created_at >= rules.finished_before)
        ]
        await self._delete_jobs(doomed)

    async def _tidy_each(self, statement: str, column: str, ids: Sequence[int]) -> None:
        """Run a statement that lacks its last condition, for the rows with these ids."""
        for step in _steps(ids):
            among, listed = self._among(step, column)
            await self._tidy(f"{statement} {among}", listed)

    async def _delete(self, ids: Sequence[int]) -> None:
        for step in _steps(ids):
            await self._delete_calls(step)


def _in_use(rules: Pruning, job: str | bytes | None, parent: int | None) -> bool:
    return parent in rules.unfinished or (job is not None and to_text(job) in rules.jobs_in_use)


def _steps(ids: Sequence[int]) -> list[Sequence[int]]:
    return [ids[at : at + CALLS_PER_COMMIT] for at in range(0, len(ids), CALLS_PER_COMMIT)]
