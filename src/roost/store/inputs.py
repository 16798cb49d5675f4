"""Jobs' inputs in a store: those that wait to become calls, and the call that serves each."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from roost.records.calls import JobInput, Record
from roost.records.entities import Job
from roost.store.rows import to_payload, to_text, with_arguments

Query = Callable[..., Awaitable[list[Any]]]

# The most inputs that one statement handles, so that none holds up commits for long.
STEP = 500

_OF_JOB = "namespace = ? AND job = ?"
_UNSUCCESSFUL = "calls.status IN ('failed', 'cancelled')"
_IN_STEP = "job_index >= ? AND job_index < ?"


class KeyedCall(NamedTuple):
    id: int
    key: str
    status: str
    version: str
    job: str | None


class JobInputs:
    def __init__(self, scan: Query, change: Callable[..., Awaitable[None]]) -> None:
        self._scan = scan
        self._change = change

    async def waiting(self, job: Job, limit: int) -> list[JobInput]:
        """The job's next inputs that are to become calls, in order."""
        rows = await self._scan(
            "SELECT job_index, arguments, idempotency_key FROM job_inputs "
            f"WHERE {_OF_JOB} AND job_index >= ? AND call IS NULL ORDER BY job_index LIMIT ?",
            *(job.namespace, job.id, job.next_index, limit),
        )
        return [
            JobInput(job.namespace, job.id, index, to_payload(arguments), key and to_text(key))
            for index, arguments, key in rows
        ]

    async def delete_waiting(self, job: Job, start: int, stop: int) -> None:
        statement = f"DELETE FROM job_inputs WHERE {_OF_JOB} AND {_IN_STEP} AND call IS NULL"
        await self._change(statement, job.namespace, job.id, start, stop)

    async def _first_index(self, job: Job, start: int) -> int | None:
        """The least index among the job's inputs from `start` on."""
        least = f"SELECT min(job_index) FROM {{}} WHERE {_OF_JOB} AND job_index >= ?"
        rows = await self._scan(
            f"{least.format('calls')} UNION ALL {least.format('job_inputs')}",
            *(job.namespace, job.id, start) * 2,
        )
        return min((index for (index,) in rows if index is not None), default=None)

    async def calls_by_index(self, job: Job, start: int, stop: int) -> dict[int, int | None]:
        """The id of the call that serves each of these inputs, or None for one that waits."""
        rows = await self._scan(
            f"SELECT job_index, call FROM job_inputs WHERE {_OF_JOB} AND {_IN_STEP} "
            f"UNION ALL SELECT job_index, id FROM calls WHERE {_OF_JOB} AND {_IN_STEP}",
            *(job.namespace, job.id, start, stop) * 2,
        )
        # An input is deleted only after its call has been stored.
        return dict(sorted(rows, key=lambda row: row[1] is not None))

    async def keyed_calls(
        self, namespace: str, function: str, keys: Sequence[str]
    ) -> list[KeyedCall]:
        """The calls that have any of these idempotency keys, oldest first."""
        rows = await self._scan(
            "SELECT id, idempotency_key, status, version, job, namespace, function FROM calls "
            f"WHERE idempotency_key IN ({', '.join('?' * len(keys))})",
            *keys,
        )
        # Not in the query, where it could make the database read all of the function's calls.
        own = [row for row in rows if (to_text(row[5]), to_text(row[6])) == (namespace, function)]
        return sorted(KeyedCall(row[0], *(t and to_text(t) for t in row[1:5])) for row in own)

    async def count_succeeded_before(self, job: Job) -> int:
        """How many of a keyed job's waiting inputs have succeeded under its key."""
        query = f"SELECT idempotency_key FROM job_inputs WHERE {_OF_JOB} AND {_IN_STEP}"
        count = stop = 0
        while (start := await self._first_index(job, stop)) is not None:
            stop = start + STEP
            rows = await self._scan(query, job.namespace, job.id, start, stop)
            if keys := [to_text(key) for (key,) in rows if key]:
                calls = await self.keyed_calls(job.namespace, job.function, keys)
                count += len({call.key for call in calls if call.status == "succeeded"})
        return count

    async def borrowers(self, job: Job) -> list[str]:
        """The ids of the other jobs that reuse this job's calls under its key."""
        query = (
            "SELECT DISTINCT own.job FROM job_inputs AS own JOIN calls ON calls.id = own.call "
            "WHERE own.namespace = ? AND calls.job = ?"
        )
        return [to_text(each) for (each,) in await self._scan(query, job.namespace, job.id)]

    async def first_unsuccessful(self, job: Job) -> Record | None:
        query = f"SELECT record FROM calls WHERE {_OF_JOB} AND {_UNSUCCESSFUL} LIMIT 1"
        rows = await self._scan(query, job.namespace, job.id)
        return with_arguments(rows[0][0], None).record if rows else None

    async def copy_unsuccessful(self, old: Job, new: Job) -> int:
        """Give `new` the inputs of `old` that failed, were cancelled or never became calls.

        They stay in the database meanwhile, however large they are. Returns how many there are.
        """
        copy = (
            "INSERT INTO job_inputs "
            "(namespace, job, job_index, idempotency_key, arguments_blob, argument_parts, "
            "  blob_bytes, arguments) "
            f"SELECT namespace, ?, job_index, {'idempotency_key' if old.key else 'NULL'}, "
            "  arguments_blob, argument_parts, "
            "  CASE WHEN arguments_blob IS NULL AND argument_parts IS NULL THEN 0 "
            "  ELSE blob_bytes END, "
            f"  arguments FROM {{}} WHERE {_OF_JOB} AND {_IN_STEP} AND arguments IS NOT NULL "
            "AND {} ON CONFLICT DO NOTHING"
        )
        statements = [
            copy.format("calls", _UNSUCCESSFUL),
            copy.format("job_inputs", f"job_index >= {old.next_index:d}"),
        ]
        stop = 0
        while (start := await self._first_index(old, stop)) is not None:
            stop = start + STEP
            for statement in statements:
                await self._change(statement, new.id, old.namespace, old.id, start, stop)
        query = f"SELECT count(*) FROM job_inputs WHERE {_OF_JOB}"
        return int((await self._scan(query, new.namespace, new.id))[0][0])
