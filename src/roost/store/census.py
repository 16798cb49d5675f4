"""What each tenant has in a store, and how much of that may not be deleted to make room."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from roost.model.limits import KB
from roost.store.rows import to_parts, to_payload, to_text

# A row's other columns, and its entries in indexes.
ROW_BYTES = 150
# A call that has succeeded needs no arguments. Smaller ones are not worth rewriting its row.
SPARE_ABOVE_BYTES = KB

# A job's call is in two more indexes, and has a hold. A key is in its column and in an index.
CALL_BYTES = (
    f"{ROW_BYTES} + length(record) + coalesce(length(value), 0) + coalesce(length(view), 0) "
    "+ coalesce(length(arguments), 0) + 2 * coalesce(length(idempotency_key), 0) "
    f"+ CASE WHEN job IS NULL THEN 0 ELSE {ROW_BYTES} END"
)
# The columns that `blobs_of` reads.
BLOB_COLUMNS = (
    "arguments_blob, argument_parts, blob_bytes, CASE WHEN value_blob IS NOT NULL THEN value END"
)
WITH_HOLDS = "calls LEFT JOIN holds ON holds.call = calls.id"


class State(IntEnum):
    FREE = 0
    HELD = 1
    UNREAD = 2
    UNFINISHED = 3
    # Waiting for a delayed call makes no room, so it counts as a held one does.
    DELAYED = 4


_STATE = (
    "CASE WHEN finished_at IS NULL THEN 3 WHEN holds.call IS NULL THEN 0 "
    "ELSE 1 + holds.until_read END"
)
_JOB = "CASE WHEN finished_at IS NULL OR holds.call IS NOT NULL THEN job END"
_GROUP = f"calls.namespace, {_JOB}, {_STATE}"
# Each row: tenant, job, state, calls, bytes, and how many of those are spare arguments.
ROWS_QUERY = (
    f"SELECT {_GROUP}, count(*), sum({CALL_BYTES}), sum(CASE WHEN status = 'succeeded' "
    f"  AND length(arguments) > {SPARE_ABOVE_BYTES} THEN length(arguments) ELSE 0 END) "
    f"FROM {WITH_HOLDS} GROUP BY 1, 2, 3 "
    f"UNION ALL SELECT {_GROUP}, 0, sum({ROW_BYTES} + length(text)), 0 "
    f"FROM {WITH_HOLDS} JOIN logs ON logs.call = calls.id GROUP BY 1, 2, 3 "
    "UNION ALL SELECT namespace, job, CASE WHEN call IS NULL THEN 3 ELSE 1 END, count(*), "
    f"  sum({ROW_BYTES} + coalesce(length(arguments), 0) + coalesce(length(idempotency_key), 0)), "
    "  0 FROM job_inputs GROUP BY 1, 2, 3 "
    f"UNION ALL SELECT namespace, NULL, 4, calls, size_bytes + {2 * ROW_BYTES} * calls, 0 "
    "  FROM delayed_counts"
)
# Grouped, since all the calls of a large map may share one argument.
BLOBS_QUERY = (
    f"SELECT count(*), {_GROUP}, status, {BLOB_COLUMNS} FROM {WITH_HOLDS} WHERE blob_bytes > 0 "
    "GROUP BY 2, 3, 4, 5, 6, 7, 8, 9 "
    "UNION ALL SELECT count(*), namespace, job, 3, NULL, arguments_blob, argument_parts, "
    "  blob_bytes, NULL FROM job_inputs WHERE blob_bytes > 0 GROUP BY 2, 3, 6, 7, 8 "
    "UNION ALL SELECT count(*), namespace, NULL, 4, NULL, arguments_blob, argument_parts, "
    # With the namespace first, SQLite would read all delayed calls by its index.
    "  blob_bytes, NULL FROM delayed_calls WHERE blob_bytes > 0 GROUP BY 6, 8, 7, 2"
)


@dataclass(slots=True)
class Load:
    """The calls and bytes of one tenant or job that may not be deleted."""

    calls: int = 0
    size_bytes: int = 0
    # The parts that go when results are read, and when calls have run.
    unread_bytes: int = 0
    unfinished_bytes: int = 0
    finished_calls: int = 0
    delayed_bytes: int = 0

    @property
    def finished_bytes(self) -> int:
        return self.size_bytes - self.unfinished_bytes

    @property
    def grows(self) -> bool:
        """Whether a job's finished calls keep more, on average, than its unfinished ones take."""
        kept_bytes, unfinished_calls = (
            self.finished_bytes - self.unread_bytes,
            self.calls - self.finished_calls,
        )
        return kept_bytes * unfinished_calls > self.unfinished_bytes * self.finished_calls

    def add(self, state: int, calls: int, size_bytes: int) -> None:
        self.calls += calls
        self.finished_calls += 0 if state == State.UNFINISHED else calls
        self.size_bytes += size_bytes
        if state == State.UNREAD:
            self.unread_bytes += size_bytes
        elif state == State.UNFINISHED:
            self.unfinished_bytes += size_bytes
        elif state == State.DELAYED:
            self.delayed_bytes += size_bytes


def passing_load(maps: Iterable[Load], overdraft_bytes: int) -> Load:
    """The room that reading these maps will free: the largest's, and an overdraft of the rest.

    Each map can overshoot by its running calls' results, so any number of them would have no bound.
    """
    unread = [each for each in maps if each.unread_bytes]
    sizes = [each.unread_bytes + each.unfinished_bytes for each in unread]
    size_bytes = min(sum(sizes), max(sizes, default=0) + overdraft_bytes)
    unread_bytes = min(size_bytes, sum(each.unread_bytes for each in unread))
    return Load(0, size_bytes, unread_bytes, size_bytes - unread_bytes)


@dataclass(slots=True)
class Tenant:
    total_bytes: int = 0
    # How many rows refer to each of its blobs.
    references: Counter[str] = field(default_factory=Counter)
    needed: Load = field(default_factory=Load)
    needed_blobs: set[str] = field(default_factory=set)
    by_job: defaultdict[str, Load] = field(default_factory=lambda: defaultdict(Load))
    # The ids of its jobs that have each key.
    keyed_jobs: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def load_of(self, job: str | None, key: str | None) -> Load:
        """The load of a job, together with that of the other jobs that have its key."""
        total = Load()
        for name in {job or "", *self.keyed_jobs.get(key or "", ())}:
            if load := self.by_job.get(name):
                total.calls += load.calls
                total.size_bytes += load.size_bytes
                total.unread_bytes += load.unread_bytes
                total.unfinished_bytes += load.unfinished_bytes
                total.finished_calls += load.finished_calls
        return total

    def need(self, job: str | None, state: int, calls: int, size_bytes: int) -> None:
        self.needed.add(state, calls, size_bytes)
        if job is not None:
            self.by_job[job].add(state, calls, size_bytes)

    def need_blob(self, job: str | None, state: int, digest: str, size_bytes: int) -> None:
        if digest not in self.needed_blobs:
            self.needed_blobs.add(digest)
            self.need(job, state, 0, size_bytes)


@dataclass(slots=True)
class Census:
    tenants: defaultdict[str, Tenant] = field(default_factory=lambda: defaultdict(Tenant))
    # What counts towards more than one tenant, and is stored once.
    shared_bytes: int = 0
    # The room that rows take on the disk for each of their bytes.
    row_scale: float = 1.0


def blobs_of(
    arguments: Any, parts: bytes | None, blob_bytes: int, value: bytes | None
) -> Iterator[tuple[str, int, bool]]:
    """Each blob of a row: its digest, its size, and whether it holds the arguments."""
    if value is not None and (result := to_payload(value)).blob:
        yield result.blob, result.size_bytes, False
        blob_bytes -= result.size_bytes
    for part in to_parts(parts):
        yield *part, True
        blob_bytes -= part.size_bytes
    if arguments is not None:
        yield to_text(arguments), blob_bytes, True


def add_up(
    rows: list[Any], blobs: Iterable[Any], keys: Mapping[tuple[str, str], str], file_bytes: int
) -> Census:
    """Build a census from the rows of the two queries. `file_bytes` is 0 if it is unknown."""
    census = Census()
    # Pages are seldom less than half full, so a larger difference is other tables'.
    scale = min(2.0, max(1.0, file_bytes / (sum(int(row[4]) for row in rows) or 1)))
    census.row_scale = scale
    for name, job, state, calls, size_bytes, spare_bytes in rows:
        tenant = census.tenants[name := to_text(name)]
        tenant.total_bytes += int(scale * int(size_bytes))
        if state != State.FREE:
            needed_bytes = int(scale * int(size_bytes - spare_bytes))
            tenant.need(job and to_text(job), state, calls, needed_bytes)
    seen = set()
    for count, name, job, state, status, *columns in blobs:
        tenant = census.tenants[name := to_text(name)]
        for digest, size_bytes, is_arguments in blobs_of(*columns):
            if not tenant.references[digest]:
                tenant.total_bytes += size_bytes
                census.shared_bytes += size_bytes if digest in seen else 0
                seen.add(digest)
            tenant.references[digest] += count
            is_spare = is_arguments and status and to_text(status) == "succeeded"
            if state != State.FREE and not is_spare:
                tenant.need_blob(job and to_text(job), state, digest, size_bytes)
    for (name, job), key in keys.items():
        if name in census.tenants and job in census.tenants[name].by_job:
            census.tenants[name].keyed_jobs[key].append(job)
    return census
