"""The store in one SQLite file.

Commits and look-ups by id run on the event loop: in WAL mode they take microseconds, less than
handing them to a thread would. Whatever may scan or sync runs in threads, on other connections.
"""

import asyncio
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from roost.model.apps import Version
from roost.model.calls import LogChunk, Payload
from roost.model.errors import InvalidInput, Unavailable
from roost.model.limits import MB
from roost.policy.nodes.profile import Profile
from roost.store.entities import KINDS, Entity, Identity, Job
from roost.store.records import (
    LISTED_RESULT_BYTES,
    Batch,
    CallFilter,
    E,
    LogFilter,
    Record,
    StoredCall,
)
from roost.store.schema import migrate

CHECKPOINT_EVERY_S = 1.0
# Under constant writes the background checkpoint never quite catches up, so at this size a commit
# finishes the job, which lets the log start over.
MAX_WAL_PAGES = 16_000
PRUNE_CALLS_PER_COMMIT = 500
EMPTY_JOB_KEPT_S = 3600
MAX_LOG_BYTES_PER_READ = 4 * MB

_encode = msgspec.msgpack.Encoder().encode
_decode_record = msgspec.msgpack.Decoder(Record).decode
_decode_payload = msgspec.msgpack.Decoder(Payload).decode

_SAVE_CALL = f"INSERT OR REPLACE INTO calls VALUES ({'?,' * 15}?)"
# Spelled so that SQLite sees that the partial index applies.
_UNFINISHED = "status != 'succeeded' AND status IN ('queued', 'running')"


class SqliteStore:
    def __init__(self, path: Path, *, durable: bool = False) -> None:
        """With `durable`, a commit waits for the disk and so survives a loss of power."""
        self._path = path
        try:
            # It holds secrets, and SQLite gives its other files the same permissions.
            path.touch(0o600)
            self._db = self._connect()
            migrate(self._db, str(path))
            # Finds gross damage now. A full check would read the whole file at every start.
            for table in ("calls", "logs", "versions", "apps", "profiles"):
                self._db.execute(f"SELECT max(rowid) FROM {table}").fetchall()
            self._db.execute("PRAGMA journal_mode = WAL")
        except (sqlite3.Error, OSError) as error:
            raise InvalidInput(f"cannot open the store {path}: {error}") from None
        self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self._db.execute(f"PRAGMA wal_autocheckpoint = {MAX_WAL_PAGES}")
        self._db.execute(f"PRAGMA journal_size_limit = {80 * MB}")
        # Deleted secrets and payloads are overwritten, not just unlinked.
        self._db.execute("PRAGMA secure_delete = ON")
        self._reader = self._connect()
        self._read_thread = ThreadPoolExecutor(1, thread_name_prefix="roost-read")
        self._closing = threading.Event()
        self._written = self._scrub = False
        self._checkpointer = threading.Thread(target=self._checkpoint, daemon=True)
        self._checkpointer.start()

    async def identity(self, new: Identity) -> Identity:
        with self._transaction() as db:
            db.execute("UPDATE cluster SET identity = coalesce(identity, ?)", (_to_json(new),))
            (text,) = db.execute("SELECT identity FROM cluster").fetchone()
        return msgspec.json.decode(text, type=Identity)

    async def take_over(self) -> int:
        # The lock on the home keeps other writers away.
        with self._transaction() as db:
            db.execute("UPDATE cluster SET epoch = epoch + 1")
            return int(db.execute("SELECT epoch FROM cluster").fetchone()[0])

    async def find_calls(self, namespace: str, function: str, key: str) -> list[StoredCall]:
        query = (
            "SELECT record, value, view FROM calls INDEXED BY calls_by_key "
            "WHERE idempotency_key = ? AND namespace = ? AND function = ? ORDER BY id"
        )
        with _reading():
            return [
                _stored_call(*row) for row in self._db.execute(query, (key, namespace, function))
            ]

    async def write(self, batch: Batch) -> None:
        rows = [_call_row(call) for call in batch.calls]
        if len(rows) == 1 and not any(batch[1:]):
            # One statement is a transaction by itself, and a quarter quicker.
            self._written = True
            try:
                self._db.execute(_SAVE_CALL, rows[0])
            except sqlite3.DatabaseError as error:
                raise _unavailable("write to", error) from None
            return
        with self._transaction() as db:
            db.executemany(_SAVE_CALL, rows)
            if batch.logs:
                db.executemany("INSERT INTO logs VALUES (?,?,?,?,?,?,?)", batch.logs)
            for key, profile in batch.profiles:
                row = (*key, _to_json(profile))
                db.execute("INSERT OR REPLACE INTO profiles VALUES (?,?,?)", row)
            for job in batch.jobs:
                values = (job.namespace, job.id, job.created_at, _to_json(job))
                db.execute("INSERT OR REPLACE INTO jobs VALUES (?,?,?,?)", values)
            for entity in batch.entities:
                db.execute(
                    "INSERT OR REPLACE INTO entities VALUES (?,?,?,?)",
                    (*_key(entity), _to_json(entity)),
                )
        self._scrub |= batch.scrub

    async def last_id(self) -> int:
        query = "SELECT max(id) FROM calls UNION ALL SELECT max(id) FROM logs"
        return max(int(highest or 0) for (highest,) in self._db.execute(query))

    async def get_calls(self, ids: Sequence[int], max_bytes: int) -> list[StoredCall]:
        query = (
            "SELECT record, value, view FROM calls "
            "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"
        )
        calls = []
        with (
            _reading(),
            closing(self._db.execute(query, (msgspec.json.encode(ids).decode(),))) as rows,
        ):
            for record, value, view in rows:
                calls.append(_stored_call(record, value, view))
                max_bytes -= len(value or b"")
                if max_bytes < 0:
                    break
        return calls

    async def list_calls(self, which: CallFilter, limit: int) -> list[StoredCall]:
        where = _Where(which.namespace, which.function)
        where.add("status = ?", which.status)
        if which.status not in (None, "succeeded"):
            where.clauses.append("status != 'succeeded'")
        where.add("job = ?", which.job)
        where.add("parent = ?", which.parent)
        where.add("id < ?", which.before)
        small = [f"iif(length({c}) <= {LISTED_RESULT_BYTES}, {c}, NULL)" for c in ("value", "view")]
        query = (
            f"SELECT record, {', '.join(small)} FROM calls WHERE {where} ORDER BY id DESC LIMIT ?"
        )
        return [_stored_call(*row) for row in await self._scan(query, *where.values, limit)]

    async def unfinished_calls(self) -> list[StoredCall]:
        rows = await self._scan(f"SELECT record, arguments FROM calls WHERE {_UNFINISHED}")
        calls = [StoredCall(_decode_record(row[0]), _decode_payload(row[1])) for row in rows]
        return sorted(calls, key=lambda call: call.record.id)

    async def read_logs(self, which: LogFilter, after: int | None, limit: int) -> list[LogChunk]:
        where = _Where(which.namespace, which.function)
        where.add("call = ?", which.call)
        where.add("version = ?", which.version)
        where.add("id > ?", after)
        order = "DESC" if after is None else "ASC"
        query = f"SELECT * FROM logs WHERE {where} ORDER BY id {order} LIMIT ?"

        def read() -> list[LogChunk]:
            chunks, size = [], 0
            with _reading(), closing(self._reader.execute(query, (*where.values, limit))) as rows:
                for row in rows:
                    chunks.append(LogChunk(*row))
                    size += len(chunks[-1].text)
                    if size > MAX_LOG_BYTES_PER_READ:
                        break
            return sorted(chunks)

        return await asyncio.get_running_loop().run_in_executor(self._read_thread, read)

    async def get_job(self, namespace: str, job_id: str) -> Job | None:
        query = "SELECT job FROM jobs WHERE namespace = ? AND id = ?"
        with _reading():
            row = self._db.execute(query, (namespace, job_id)).fetchone()
        return msgspec.json.decode(row[0], type=Job) if row else None

    async def list_jobs(self, namespace: str, limit: int) -> list[Job]:
        query = "SELECT job FROM jobs WHERE namespace = ? ORDER BY created_at DESC LIMIT ?"
        rows = await self._scan(query, namespace, limit)
        return [msgspec.json.decode(text, type=Job) for (text,) in rows]

    async def count_calls(self, job: Job) -> Counter[str]:
        query = "SELECT status, count(*) FROM calls WHERE job = ? AND namespace = ? GROUP BY status"
        return Counter(dict(await self._scan(query, job.id, job.namespace)))

    async def unsuccessful_calls(self, job: Job, limit: int) -> list[StoredCall]:
        rows = await self._scan(
            "SELECT record, arguments FROM calls WHERE job = ? AND namespace = ? "
            "AND status IN ('failed', 'cancelled') ORDER BY id LIMIT ?",
            job.id,
            job.namespace,
            limit,
        )
        return [
            StoredCall(_decode_record(row[0]), row[1] and _decode_payload(row[1])) for row in rows
        ]

    async def load_entities(self, kind: type[E]) -> list[E]:
        rows = await self._scan(
            "SELECT entity FROM entities WHERE kind = ? ORDER BY rowid", KINDS[kind]
        )
        return [msgspec.json.decode(text, type=kind) for (text,) in rows]

    async def delete_entity(self, entity: Entity) -> None:
        with self._transaction() as db:
            db.execute(
                "DELETE FROM entities WHERE kind = ? AND namespace = ? AND name = ?", _key(entity)
            )
        self._scrub = True

    async def delete_app(self, namespace: str, app: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM apps WHERE namespace = ? AND name = ?", (namespace, app))

    async def load_profiles(self) -> dict[tuple[str, str], Profile]:
        return {
            (namespace, function): msgspec.json.decode(text, type=Profile)
            for namespace, function, text in self._db.execute("SELECT * FROM profiles")
        }

    async def add_version(self, version: Version) -> None:
        with self._transaction() as db:
            db.execute(
                "INSERT OR IGNORE INTO versions VALUES (?,?)", (version.id, _to_json(version))
            )
            if not version.ephemeral:
                row = (version.namespace, version.app, version.id)
                db.execute("INSERT OR REPLACE INTO apps VALUES (?,?,?)", row)

    async def load_versions(self) -> tuple[list[Version], set[str]]:
        rows = self._db.execute("SELECT version FROM versions ORDER BY rowid").fetchall()
        current = {version for (version,) in self._db.execute("SELECT version FROM apps")}
        return [msgspec.json.decode(text, type=Version) for (text,) in rows], current

    async def versions_with_calls(self) -> set[str]:
        return {version for (version,) in await self._scan("SELECT DISTINCT version FROM calls")}

    async def delete_versions(self, ids: Sequence[str]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM versions WHERE id = ?", [(each,) for each in ids])

    async def prune(self, finished_before: float, max_records: int, max_bytes: int) -> None:
        beyond = await self._scan(
            "SELECT id FROM calls ORDER BY id DESC LIMIT 1 OFFSET ?", max_records
        )
        last_surplus_id = beyond[0][0] if beyond else 0
        blob_bytes = await self._scan("SELECT total(blob_bytes) FROM calls WHERE blob_bytes > 0")
        blobs_left_bytes = blob_bytes[0][0]
        after = 0
        # An id is the time of creation in nanoseconds, and no call finishes before that.
        last_old_id = int(finished_before * 1e9)
        while True:
            excess_bytes = self._used_bytes() + blobs_left_bytes - max_bytes
            rows = await self._scan(
                "SELECT id, finished_at, blob_bytes, "
                "  length(record) + coalesce(length(value), 0) + coalesce(length(view), 0) "
                "  + coalesce(length(arguments), 0) "
                "  + (SELECT total(length(text)) FROM logs WHERE call = calls.id) "
                "FROM calls WHERE id > ? AND id <= ? AND finished_at IS NOT NULL "
                "ORDER BY id LIMIT ?",
                after,
                2**63 - 1 if excess_bytes > 0 else max(last_surplus_id, last_old_id),
                PRUNE_CALLS_PER_COMMIT,
            )
            if not rows:
                await self._prune_jobs()
                return
            after = rows[-1][0]
            doomed = []
            for call_id, finished_at, call_blob_bytes, row_bytes in rows:
                if excess_bytes > 0 or call_id <= last_surplus_id or finished_at < finished_before:
                    doomed.append((call_id,))
                    blobs_left_bytes -= call_blob_bytes
                    excess_bytes -= call_blob_bytes + row_bytes
            with self._transaction() as db:
                db.executemany("DELETE FROM calls WHERE id = ?", doomed)
                db.executemany("DELETE FROM logs WHERE call = ?", doomed)

    async def referenced_blobs(self) -> set[str]:
        rows = await self._scan("SELECT arguments_blob, value_blob FROM calls WHERE blob_bytes > 0")
        return {digest for row in rows for digest in row if digest}

    async def close(self) -> None:
        self._closing.set()
        self._checkpointer.join()
        self._read_thread.shutdown()
        self._reader.close()
        self._db.close()

    async def _prune_jobs(self) -> None:
        # Not the newest, whose first calls may still be waiting for room in the queue.
        empty = await self._scan(
            "SELECT namespace, id FROM jobs WHERE created_at < ? "
            "AND NOT EXISTS (SELECT 1 FROM calls WHERE calls.job = jobs.id)",
            time.time() - EMPTY_JOB_KEPT_S,
        )
        if empty:
            with self._transaction() as db:
                db.executemany("DELETE FROM jobs WHERE namespace = ? AND id = ?", empty)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=2, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                yield db
        except sqlite3.DatabaseError as error:
            raise _unavailable("write to", error) from None
        finally:
            self._written = True

    async def _scan(self, query: str, *values: object) -> list[Any]:
        with _reading():
            return await asyncio.get_running_loop().run_in_executor(
                self._read_thread, lambda: self._reader.execute(query, values).fetchall()
            )

    def _used_bytes(self) -> int:
        pages, free_pages, page_bytes = (
            self._db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free_pages) * page_bytes)

    def _checkpoint(self) -> None:
        with closing(self._connect()) as db:
            # Emptying the log holds up commits, so it does not wait long for readers.
            db.execute("PRAGMA busy_timeout = 20")
            while not self._closing.wait(CHECKPOINT_EVERY_S):
                if self._written or self._scrub:
                    self._written = False
                    # A full disk also fails the next commit, which reports it.
                    with suppress(sqlite3.OperationalError):
                        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                        if self._scrub:
                            self._scrub = False
                            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                                self._scrub = True


class _Where:
    """Conditions for a query. Values are always bound, never written into it."""

    def __init__(self, namespace: str, function: str | None) -> None:
        self.clauses = ["namespace = ?"]
        self.values: list[object] = [namespace]
        if function is None or "." in function:
            self.add("function = ?", function)
        else:
            # All of an app's functions: "/" follows "." in ASCII.
            self.add("function > ?", function + ".")
            self.add("function < ?", function + "/")

    def add(self, clause: str, value: object) -> None:
        if value is not None:
            self.clauses.append(clause)
            self.values.append(value)

    def __str__(self) -> str:
        return " AND ".join(self.clauses)


def _to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _key(entity: Entity) -> tuple[str, str, str]:
    return KINDS[type(entity)], entity.namespace, entity.name


def _unavailable(verb: str, error: sqlite3.DatabaseError) -> Unavailable:
    return Unavailable(f"the server cannot {verb} its store: {error}")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise _unavailable("read", error) from None


def _stored_call(record: bytes, value: bytes | None, view: bytes | None) -> StoredCall:
    return StoredCall(_decode_record(record), None, _decode_payload(value) if value else None, view)


def _call_row(call: StoredCall) -> tuple[object, ...]:
    record, arguments, value = call.record, call.arguments, call.value
    arguments_blob = arguments.blob if arguments else None
    value_blob = value.blob if value else None
    blob_bytes = arguments.size_bytes if arguments and arguments_blob else 0
    blob_bytes += value.size_bytes if value and value_blob else 0
    return (
        record.id,
        record.namespace,
        record.function,
        record.version,
        record.status,
        record.job,
        record.parent,
        record.finished_at,
        arguments_blob,
        value_blob,
        blob_bytes,
        record.idempotency_key,
        _encode(record),
        value and _encode(value),
        call.view,
        arguments and _encode(arguments),
    )
