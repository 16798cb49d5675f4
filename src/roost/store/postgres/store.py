"""The store in PostgreSQL, which several controllers can share while one of them writes.

Fencing belongs to connections, so a commit pays nothing for it. A connection may write only once it
holds its own advisory lock and has then seen that the epoch is its controller's. It gets the
lock by ending the session that has it, and a session keeps its locks until its last transaction is
over. So when `take_over` has raised the epoch and got both locks, all that the old leader sent has
landed or never will, however frozen that leader is, and its next connection finds the new epoch.
In the same way, a commit that is stuck on a lost connection cannot overtake its own repeat.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg

from roost.bus.supervision import supervise
from roost.model.apps import Version
from roost.model.calls import LogChunk
from roost.model.errors import Deposed, InvalidInput, Unavailable
from roost.records.calls import Batch, StoredCall
from roost.store.postgres.batch import array, encode_batch
from roost.store.postgres.connection import Connection, Lock, Session, cause, parse_url
from roost.store.postgres.schema import migrate
from roost.store.rows import Where, to_text, with_result
from roost.store.sealing import Sealing
from roost.store.sql import MAX_LOG_BYTES_PER_READ, Store

# The session of a server that has just been killed takes a moment to end.
PRESENCE_WAIT_S = 0.5
PRESENCE_EVERY_S = 1.0
LOCK_EVERY_S = 0.01
# Ending a session takes milliseconds, unless the disk holds up its last commit.
EVICTION_WAIT_S = 10.0

_HOLDERS = (
    "FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2 "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
    "AND (classid::int8, objid::int8) = ({})"
)
_ALL_CALLS = (
    "(SELECT id, namespace, function, idempotency_key, record, value, view FROM calls UNION ALL "
    "SELECT id, namespace, function, idempotency_key, record, NULL, NULL FROM delayed_calls) AS own"
)
_DEPOSED = "another controller has taken the store over"


async def open_postgres(url: str, *, alone: bool) -> Store:
    """Open the store. A server that is `alone` has no bus, and shares its database with none."""
    store = PostgresStore(parse_url(url), alone)
    try:
        await store.open()
    except (psycopg.Error, InvalidInput, Unavailable) as error:
        await store.close()
        why = cause(error) if isinstance(error, psycopg.Error) else error
        raise InvalidInput(f"cannot open the PostgreSQL store: {why}") from None
    return store


class PostgresStore(Store):
    _CONTAINS = "position(?::bytea IN {}) > 0"
    _SIZE_IS_EXACT = False

    def __init__(self, conninfo: str, alone: bool) -> None:
        self._conninfo = conninfo
        self._alone = alone
        self._sealing = Sealing()
        self._epoch: int | None = None
        connection = partial(Connection, conninfo)
        self._writes = connection("write to", quick=True, admit=partial(self._fence, Lock.WRITE))
        self._prunes = connection("prune", quick=True, admit=partial(self._fence, Lock.PRUNE))
        self._look_ups = connection("read", quick=True)
        self._scans = connection("read")
        self._browses = connection("read", admit=_keep_to_indexes)
        self._presence = connection("reach", admit=self._be_present)
        self._staying: asyncio.Task[None] | None = None

    async def open(self) -> None:
        # A bare session, since a `Connection` would retry and delay the news of a wrong password.
        session = await Session.open(self._conninfo)
        async with session.connection:
            await self._presence.run("SELECT")
            await migrate(session)
        self._staying = supervise("server", "holding the store's lock", self._stay_present)

    async def take_over(self) -> int:
        # Work left from this controller's last term must not connect as part of the new one.
        self._epoch = None
        ((epoch,),) = await self._look_ups.run(
            "UPDATE cluster SET epoch = epoch + 1 RETURNING epoch"
        )
        self._epoch = int(epoch)
        for connection in (self._writes, self._prunes):
            await connection.do(lambda session: session.run("SELECT"), afresh=True)
        return int(epoch)

    def start_write(self, batch: Batch, sync: bool) -> Awaitable[object]:
        statement, arrays = encode_batch(batch, self._sealing)
        return self._fenced(self._writes, statement, *arrays)

    async def find_calls(self, namespace: str, function: str, key: str) -> list[StoredCall]:
        # The subquery keeps a plan made without statistics from reading all the function's calls.
        query = (
            f"SELECT record, value, view FROM (SELECT * FROM {_ALL_CALLS} "
            "WHERE idempotency_key = ? OFFSET 0) AS keyed WHERE namespace = ? AND function = ? "
            "ORDER BY id"
        )
        return [with_result(*row) for row in await self._look_up(query, key, namespace, function)]

    async def get_calls(self, ids: Sequence[int], max_bytes: int) -> list[StoredCall]:
        size = "length(record) + coalesce(length(value), 0)"
        query = (
            "SELECT record, value, view FROM ("
            f"  SELECT *, {_bytes_before(size, 'ASC')} FROM {_ALL_CALLS} WHERE id = ANY (?::int8[])"
            ") AS found WHERE bytes_before <= ?::int8 ORDER BY id"
        )
        rows = await self._look_up(query, array("int8", ids), max(max_bytes, 0))
        return [with_result(*row) for row in rows]

    async def add_version(self, version: Version) -> None:
        add = "INSERT INTO versions VALUES (?, ?) ON CONFLICT DO NOTHING"
        values = [version.id, self._sealing.version_row(version)]
        if not version.ephemeral:
            add = (
                f"WITH added AS ({add}) INSERT INTO apps VALUES (?, ?, ?) "
                "ON CONFLICT (namespace, name) DO UPDATE SET version = excluded.version"
            )
            values += [version.namespace, version.app, version.id]
        await self._change(add, *values)

    async def delete_versions(self, ids: Sequence[str]) -> None:
        await self._change("DELETE FROM versions WHERE id = ANY (?::bytea[])", array("bytea", ids))

    async def close(self) -> None:
        if self._staying is not None:
            self._staying.cancel()
        reads = (self._look_ups, self._scans, self._browses)
        connections = (self._writes, self._prunes, *reads, self._presence)
        await asyncio.gather(*(connection.close() for connection in connections))

    async def _look_up(self, query: str, *values: object) -> list[Any]:
        return await self._look_ups.run(query, *values)

    async def _scan(self, query: str, *values: object) -> list[Any]:
        return await self._scans.run(query, *values)

    async def _browse(self, query: str, *values: object) -> list[Any]:
        return await self._browses.run(query, *values)

    def _among(self, ids: Sequence[int], column: str = "id") -> tuple[str, object]:
        return f"{column} = ANY (?::int8[])", array("int8", ids)

    def _walk(self, key: dict[str, object], before: int) -> tuple[str, list[object]]:
        if not key:
            return "FROM calls WHERE id < ? ORDER BY id DESC", [before]
        # Were the last column simply equal, the primary key would give the order too. The planner
        # takes that for a common value, and then reads every newer call before it finds one.
        *leading, last = key
        clauses = [
            *(f"{column} = ?" for column in leading),
            f"{last} >= ?",
            f"({last}, id) < (?, ?)",
        ]
        if [*key] == ["status"]:
            clauses.append("status != 'succeeded'")
        walk = f"FROM calls WHERE {' AND '.join(clauses)} ORDER BY {last} DESC, id DESC"
        return walk, [*key.values(), key[last], before]

    async def _change(self, statement: str, *values: object) -> None:
        await self._fenced(self._writes, statement, *values)

    async def _prepare(self, statement: str, *values: object) -> None:
        await self._scans.run(statement, *values)

    async def _erase_replaced_rows(self) -> None:
        """Do nothing: old rows would stay in the write-ahead log and in replicas anyway."""

    async def _scan_logs(self, where: Where, order: str, limit: int) -> list[LogChunk]:
        query = (
            "SELECT id, call, namespace, function, version, stream, text FROM ("
            f"  SELECT *, {_bytes_before('length(text)', order)} FROM logs WHERE {where}"
            f"  ORDER BY id {order} LIMIT ?"
            f") AS found WHERE bytes_before <= {MAX_LOG_BYTES_PER_READ}"
        )
        rows = await self._scan(query, *where.values, limit)
        return [LogChunk._make((*row[:2], *map(to_text, row[2:]))) for row in rows]

    async def _tidy(self, statement: str, *values: object) -> None:
        await self._fenced(self._prunes, statement, *values)

    async def size_bytes(self) -> int:
        tables = ("calls", "logs", "job_inputs", "delayed_calls")
        sizes = (f"pg_total_relation_size('{each}')" for each in tables)
        return int((await self._scan(f"SELECT {' + '.join(sizes)}"))[0][0])

    async def _delete_calls(self, ids: Sequence[int]) -> None:
        statement = (
            "WITH gone AS (DELETE FROM calls WHERE id = ANY (?::int8[]) "
            "  RETURNING namespace, job, status), "
            "counted AS (INSERT INTO expired_calls SELECT namespace, job, status, count(*) "
            "  FROM gone WHERE job IS NOT NULL GROUP BY 1, 2, 3 "
            "  ON CONFLICT (namespace, job, status) "
            "  DO UPDATE SET calls = expired_calls.calls + excluded.calls), "
            "unheld AS (DELETE FROM holds WHERE call = ANY ($1)) "
            "DELETE FROM logs WHERE call = ANY ($1)"
        )
        await self._fenced(self._prunes, statement, array("int8", ids))

    async def _delete_jobs(self, keys: Sequence[tuple[str, str]]) -> None:
        statement = (
            "WITH keys AS (SELECT * FROM unnest(?::bytea[], ?::bytea[])), "
            "inputs AS (DELETE FROM job_inputs WHERE (namespace, job) IN (TABLE keys)), "
            "counts AS (DELETE FROM expired_calls WHERE (namespace, job) IN (TABLE keys)) "
            "DELETE FROM jobs WHERE (namespace, id) IN (TABLE keys)"
        )
        columns = (array("bytea", [key[n] for key in keys]) for n in (0, 1))
        await self._fenced(self._prunes, statement, *columns)

    async def _fenced(self, connection: Connection, statement: str, *values: object) -> None:
        epoch = self._epoch

        async def commit(session: Session) -> None:
            if epoch is None or epoch != self._epoch:
                raise Deposed(_DEPOSED)
            await session.run(statement, *values)

        await connection.do(commit)

    async def _fence(self, lock: Lock, session: Session) -> None:
        epoch, now = self._epoch, asyncio.get_running_loop().time
        deadline_s = now() + EVICTION_WAIT_S
        while True:
            ((locked,),) = await session.run(f"SELECT pg_try_advisory_lock({lock.key})")
            # A statement of its own, so that it sees all that was committed before it had the lock.
            if await session.run("SELECT epoch FROM cluster") != [(epoch,)]:
                raise Deposed(_DEPOSED)
            if locked:
                return
            if now() > deadline_s:
                raise Unavailable("the store's last writer has a session that does not end")
            try:
                await session.run(
                    f"SELECT pg_terminate_backend(pid) {_HOLDERS.format(lock.key)} "
                    "AND (SELECT epoch FROM cluster) = ?",
                    epoch,
                )
            except psycopg.errors.InsufficientPrivilege:
                raise Unavailable("all controllers must use the same PostgreSQL user") from None
            await asyncio.sleep(LOCK_EVERY_S)

    async def _be_present(self, session: Session) -> None:
        take = f"SELECT pg_try_advisory_lock{'' if self._alone else '_shared'}({Lock.PRESENT.key})"
        for _ in range(round(PRESENCE_WAIT_S / LOCK_EVERY_S)):
            if await session.run(take) == [(True,)]:
                return
            await asyncio.sleep(LOCK_EVERY_S)
        raise InvalidInput(
            "another server is using this database; to share it, start every server with --bus"
        )

    async def _stay_present(self) -> None:
        """Keep checking the lock, which an idle server would otherwise lose in a restart."""
        while True:
            await asyncio.sleep(PRESENCE_EVERY_S)
            with suppress(Unavailable, InvalidInput):
                await self._presence.run("SELECT")


async def _keep_to_indexes(session: Session) -> None:
    """Force index scans, since statistics are missing at first and stale after a burst."""
    for way in ("sort", "incremental_sort", "seqscan", "bitmapscan"):
        await session.run(f"SET enable_{way} = off")


def _bytes_before(size: str, order: str) -> str:
    return (
        f"coalesce(sum({size}) OVER (ORDER BY id {order} "
        "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS bytes_before"
    )
