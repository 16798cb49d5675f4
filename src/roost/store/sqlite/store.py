"""The store in one SQLite file.

Commits and look-ups by id run on the event loop: in WAL mode they take microseconds, less than
handing them to a thread would. Whatever may scan or sync runs in threads, on other connections.

SQLite's own syncing would hold up the loop, so a commit is made durable as `synchronous = FULL`
does it, by syncing the write-ahead log, but afterwards, and in a thread unless the disk is quick.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from roost.model.apps import Version
from roost.model.calls import LogChunk
from roost.model.errors import InvalidInput, Unavailable
from roost.records.calls import Batch, StoredCall
from roost.records.entities import Entity
from roost.store.blobs.files import sync_path
from roost.store.census import Census
from roost.store.pruning import Pruning
from roost.store.rows import Where, batch_rows, call_row, to_json, with_result
from roost.store.sealing import Sealing
from roost.store.sql import MAX_LOG_BYTES_PER_READ, Store
from roost.store.sqlite.schema import migrate

CHECKPOINT_EVERY_S = 1.0
SYNC_EVERY_S = 0.5
# Up to this, a sync takes no longer than handing it to a thread and back.
QUICK_SYNC_S = 0.0005
# The file gives back its free pages past this part of the store's limit, so many to a commit.
MAX_FREE_FRACTION = 0.05
FREED_PAGES_PER_COMMIT = 500
# Under constant writes the background checkpoint never quite catches up, so at this size a commit
# finishes the job, which lets the log start over.
MAX_WAL_PAGES = 16_000
# A small store has a log of this part of its limit, down to SQLite's own default.
WAL_FRACTION = 0.1
MIN_WAL_PAGES = 1000
# The second is a failure to grow the log's index, which SQLite calls an I/O error.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")

_SAVE = {
    table: f"INSERT OR REPLACE INTO {table} VALUES ({','.join('?' * columns)})"
    for table, columns in {
        "logs": 7,
        "profiles": 3,
        "jobs": 4,
        "entities": 4,
        "job_inputs": 9,
        "holds": 3,
    }.items()
}
# Replacing a call would take it out of every index and put it back.
_CHANGING = (
    "status finished_at arguments_blob value_blob blob_bytes record value view arguments "
    "argument_parts"
)
_SAVE["calls"] = (
    f"INSERT INTO calls VALUES ({','.join('?' * 18)}) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in _CHANGING.split())
)
# Nothing of a delayed call changes that matters before it is due.
_SAVE["delayed_calls"] = f"INSERT OR IGNORE INTO delayed_calls VALUES ({','.join('?' * 12)})"
_SAVE |= {f"-{table}": f"DELETE FROM {table} WHERE id = ?" for table in ("calls", "delayed_calls")}

# For a type with no adapter, `sqlite3` raises and drops two AttributeErrors with each value.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), {None: None}.get)


class SqliteStore(Store):
    _CONTAINS = "instr({}, ?) > 0"
    _SIZE_IS_EXACT = True

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sealing = Sealing()
        try:
            # It holds secrets, and SQLite gives its other files the same permissions.
            path.touch(0o600)
            self._db = self._connect()
            if not path.stat().st_size:
                self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            migrate(self._db, str(path))
            # Finds gross damage now. A full check would read the whole file at every start.
            for table in ("calls", "logs", "versions", "apps", "profiles"):
                self._db.execute(f"SELECT max(rowid) FROM {table}").fetchall()
            self._db.execute("PRAGMA journal_mode = WAL")
            # The first read makes the log, which then stays for as long as a connection is open.
            self._db.execute("SELECT * FROM cluster").fetchall()
            self._wal = open(f"{path.resolve()}-wal", "rb")  # noqa: SIM115 - closed by close
            sync_path(path.resolve().parent)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", None) in _NO_ROOM:
                raise Unavailable(f"cannot open the store {path}: the disk is full") from None
            raise InvalidInput(f"cannot open the store {path}: {error}") from None
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._limit_wal(MAX_WAL_PAGES)
        # Deleted secrets and payloads are overwritten, not just unlinked.
        self._db.execute("PRAGMA secure_delete = ON")
        self._reader = self._connect()
        self._read_thread = ThreadPoolExecutor(1, thread_name_prefix="roost-read")
        self._browser = self._connect()
        self._browse_thread = ThreadPoolExecutor(1, thread_name_prefix="roost-browse")
        self._sync_thread = ThreadPoolExecutor(1, thread_name_prefix="roost-sync")
        self._sync_timer: asyncio.TimerHandle | None = None
        self._slowest_sync_s = 0.0
        self._closing = threading.Event()
        self._written = self._scrub = False
        self._checkpointer = threading.Thread(target=self._checkpoint, daemon=True)
        self._checkpointer.start()

    async def take_over(self) -> int:
        # The lock on the home keeps other writers away.
        with self._transaction() as db:
            db.execute("UPDATE cluster SET epoch = epoch + 1")
            epoch = int(db.execute("SELECT epoch FROM cluster").fetchone()[0])
        await self._sync()
        return epoch

    def start_write(self, batch: Batch, sync: bool) -> Awaitable[None] | None:
        if len(batch.calls) == 1 and not (any(batch[1:]) or batch.calls[0].record.due_at):
            # One statement is a transaction by itself, and a quarter quicker.
            self._written = True
            try:
                self._db.execute(_SAVE["calls"], call_row(batch.calls[0], self._sealing))
            except sqlite3.DatabaseError as error:
                raise _unavailable("write to", error) from None
        else:
            self._write_tables(batch)
        if sync and self._slowest_sync_s >= QUICK_SYNC_S:
            return self._sync()
        if sync:
            self._sync_wal()
        elif self._sync_timer is None:
            self._sync_timer = asyncio.get_running_loop().call_later(SYNC_EVERY_S, self._sync_late)
        return None

    def _write_tables(self, batch: Batch) -> None:
        tables = batch_rows(batch, self._sealing)
        with self._transaction() as db:
            for table, rows in tables.items():
                db.executemany(_SAVE[table], rows)
        self._scrub |= batch.scrub

    async def find_calls(self, namespace: str, function: str, key: str) -> list[StoredCall]:
        keyed = "WHERE idempotency_key = :key AND namespace = :namespace AND function = :function"
        query = (
            f"SELECT id, record, value, view FROM calls INDEXED BY calls_by_key {keyed} UNION ALL "
            f"SELECT id, record, NULL, NULL FROM delayed_calls INDEXED BY delayed_by_key {keyed} "
            "ORDER BY id"
        )
        with _reading():
            rows = self._db.execute(
                query, {"key": key, "namespace": namespace, "function": function}
            )
            return [with_result(*row[1:]) for row in rows]

    async def get_calls(self, ids: Sequence[int], max_bytes: int) -> list[StoredCall]:
        among, listed = self._among(ids)
        query = (
            f"SELECT id, record, value, view FROM calls WHERE {among} UNION ALL "
            f"SELECT id, record, NULL, NULL FROM delayed_calls WHERE {among} ORDER BY id"
        )
        calls = []
        with _reading(), closing(self._db.execute(query, (listed, listed))) as rows:
            for _, record, value, view in rows:
                calls.append(with_result(record, value, view))
                max_bytes -= len(record) + len(value or b"")
                if max_bytes < 0:
                    break
        return calls

    async def delete_entity(self, entity: Entity) -> None:
        await super().delete_entity(entity)
        self._scrub = True

    async def add_version(self, version: Version) -> None:
        with self._transaction() as db:
            text = self._sealing.version_row(version)
            db.execute("INSERT OR IGNORE INTO versions VALUES (?,?)", (version.id, text))
            if not version.ephemeral:
                row = (version.namespace, version.app, version.id)
                db.execute("INSERT OR REPLACE INTO apps VALUES (?,?,?)", row)
        await self._sync()

    async def delete_versions(self, ids: Sequence[str]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM versions WHERE id = ?", [(each,) for each in ids])

    async def prune(self, rules: Pruning) -> Census:
        max_pages = rules.max_bytes / self._pragma("page_size")
        self._limit_wal(min(max(MIN_WAL_PAGES, int(WAL_FRACTION * max_pages)), MAX_WAL_PAGES))
        census = await super().prune(rules)
        # Shrink the file, or large values could fill the store again beside a file that is mostly
        # empty.
        spare_pages = MAX_FREE_FRACTION * max_pages
        while self._pragma("auto_vacuum") and self._pragma("freelist_count") > spare_pages:
            self._written = True
            try:
                self._db.executescript(f"PRAGMA incremental_vacuum({FREED_PAGES_PER_COMMIT})")
            except sqlite3.DatabaseError as error:
                raise _unavailable("write to", error) from None
            await self._sync()
        return census

    async def close(self) -> None:
        if self._sync_timer is not None:
            self._sync_timer.cancel()
        self._sync_thread.shutdown()
        self._wal.close()
        self._closing.set()
        self._checkpointer.join()
        self._read_thread.shutdown()
        self._browse_thread.shutdown()
        self._reader.close()
        self._browser.close()
        self._db.close()

    async def _look_up(self, query: str, *values: object) -> list[Any]:
        with _reading():
            return self._db.execute(query, values).fetchall()

    async def _scan(self, query: str, *values: object) -> list[Any]:
        with _reading():
            return await asyncio.get_running_loop().run_in_executor(
                self._read_thread, lambda: self._reader.execute(query, values).fetchall()
            )

    async def _browse(self, query: str, *values: object) -> list[Any]:
        with _reading():
            return await asyncio.get_running_loop().run_in_executor(
                self._browse_thread, lambda: self._browser.execute(query, values).fetchall()
            )

    def _walk(self, key: dict[str, object], before: int) -> tuple[str, list[object]]:
        index = f"INDEXED BY calls_by_{next(iter(key))}" if key else ""
        clauses = [*(f"{column} = ?" for column in key), "id < ?"]
        if [*key] == ["status"]:
            clauses.append("status != 'succeeded'")
        walk = f"FROM calls {index} WHERE {' AND '.join(clauses)} ORDER BY id DESC"
        return walk, [*key.values(), before]

    def _among(self, ids: Sequence[int], column: str = "id") -> tuple[str, object]:
        return f"{column} IN (SELECT value FROM json_each(?))", to_json(list(ids))

    async def _change(self, statement: str, *values: object) -> None:
        with self._transaction() as db:
            db.execute(statement, values)
        await self._sync()

    async def _sync(self) -> None:
        """Return once all that has been committed is on the disk."""
        await asyncio.get_running_loop().run_in_executor(self._sync_thread, self._sync_wal)

    def _sync_wal(self) -> None:
        began_s = time.monotonic()
        try:
            os.fdatasync(self._wal)
        except OSError as error:
            raise Unavailable(f"the server cannot sync its store: {error.strerror}") from None
        # A slow one is forgotten gradually, since a busy disk has more of them.
        self._slowest_sync_s = max(time.monotonic() - began_s, self._slowest_sync_s / 2)

    def _sync_late(self) -> None:
        self._sync_timer = None
        self._sync_thread.submit(self._sync_wal)

    async def _prepare(self, statement: str, *values: object) -> None:
        await self._change(statement, *values)

    async def _erase_replaced_rows(self) -> None:
        # Rows that moved between pages leave copies, but an emptied table's pages are overwritten.
        with self._transaction() as db:
            for table in ("entities", "versions", "cluster"):
                rows = db.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
                db.execute(f"DELETE FROM {table}")
                for row in rows:
                    db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)
        # If a reader is in the way, the checkpointer tries again.
        ((self._scrub, *_),) = await self._look_up("PRAGMA wal_checkpoint(TRUNCATE)")

    async def _scan_logs(self, where: Where, order: str, limit: int) -> list[LogChunk]:
        query = f"SELECT * FROM logs WHERE {where} ORDER BY id {order} LIMIT ?"

        def read() -> list[LogChunk]:
            chunks, size = [], 0
            with _reading(), closing(self._reader.execute(query, (*where.values, limit))) as rows:
                for row in rows:
                    chunks.append(LogChunk(*row))
                    size += len(chunks[-1].text)
                    if size > MAX_LOG_BYTES_PER_READ:
                        break
            return chunks

        return await asyncio.get_running_loop().run_in_executor(self._read_thread, read)

    async def _tidy(self, statement: str, *values: object) -> None:
        await self._change(statement, *values)

    async def size_bytes(self) -> int:
        pages = self._pragma("page_count") - self._pragma("freelist_count")
        return pages * self._pragma("page_size")

    async def _delete_calls(self, ids: Sequence[int]) -> None:
        doomed = [(each,) for each in ids]
        with self._transaction() as db:
            db.execute(
                "INSERT INTO expired_calls SELECT namespace, job, status, count(*) FROM calls "
                "WHERE id IN (SELECT value FROM json_each(?)) AND +job IS NOT NULL "
                "GROUP BY 1, 2, 3 "
                "ON CONFLICT (namespace, job, status) DO UPDATE SET calls = calls + excluded.calls",
                (to_json(ids),),
            )
            db.executemany("DELETE FROM calls WHERE id = ?", doomed)
            db.executemany("DELETE FROM logs WHERE call = ?", doomed)
            db.executemany("DELETE FROM holds WHERE call = ?", doomed)
        # Synced before the calls' blobs are deleted. Other calls get their turn meanwhile.
        await self._sync()

    async def _delete_jobs(self, keys: Sequence[tuple[str, str]]) -> None:
        if keys:
            with self._transaction() as db:
                db.executemany("DELETE FROM jobs WHERE namespace = ? AND id = ?", keys)
                for table in ("job_inputs", "expired_calls"):
                    db.executemany(f"DELETE FROM {table} WHERE namespace = ? AND job = ?", keys)

    def _limit_wal(self, pages: int) -> None:
        self._pragma(f"wal_autocheckpoint = {pages}")
        # With some to spare, or the file would be cut and extended on every round.
        self._pragma(f"journal_size_limit = {pages * self._pragma('page_size') * 5 // 4}")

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

    def _pragma(self, name: str) -> int:
        with _reading():
            return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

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


def _unavailable(verb: str, error: sqlite3.DatabaseError) -> Unavailable:
    is_full = getattr(error, "sqlite_errorname", None) in _NO_ROOM
    cause = "the disk is full" if is_full else error
    return Unavailable(f"the server cannot {verb} its store: {cause}")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise _unavailable("read", error) from None
