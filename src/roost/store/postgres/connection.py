"""Connections to PostgreSQL that do one thing at a time, and reconnect by themselves."""

import asyncio
import os
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from itertools import count
from typing import Any, Self, TypeVar

import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import Format

from roost.model.errors import InvalidInput, Unavailable

# Long enough for a restart with recovery, and short enough that callers get an answer.
PATIENCE_S = 10.0
RETRY_EVERY_S = 0.1

# The URL overrides these. A peer that has vanished is noticed in about 4 s.
_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "2",
    "tcp_user_timeout": "4000",
    "target_session_attrs": "read-write",
    "fallback_application_name": "roost",
    "client_encoding": "UTF8",
}
# The server's own keepalives free the locks of a controller whose machine has vanished. It gets no
# `tcp_user_timeout`, which would also cut off one that is merely slow to read a large answer.
_SETTINGS = """
    SET search_path = roost; SET default_transaction_isolation = 'read committed'; SET jit = off;
    SET idle_in_transaction_session_timeout = '10s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5;
    SELECT set_config('synchronous_commit', 'local', false)
        WHERE current_setting('synchronous_commit') = 'off';
"""
# A prepared statement keeps its plan, which must not be the one that suited an empty table.
_QUICK_SETTINGS = "SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan"

T = TypeVar("T")


class Lock(IntEnum):
    """Advisory locks, which PostgreSQL keeps apart by database."""

    MIGRATE = 1
    PRESENT = 2
    WRITE = 3
    PRUNE = 4

    @property
    def key(self) -> str:
        # The first half is "Rost".
        return f"{0x526F7374}, {self.value}"


def parse_url(url: str) -> str:
    """Check a URL and add the defaults. libpq's errors are hidden, as they may quote a password."""
    with suppress(psycopg.Error, UnicodeError):
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        misread = "@" in given.get("host", "") + given.get("dbname", "")
        if not misread and re.fullmatch(r"[\d,]*", given.get("port", "")):
            return make_conninfo("", **(_DEFAULTS | given))
    raise InvalidInput(
        "the store's URL must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE,"
        " with libpq's options, and with any @, / or % in the password percent-encoded"
    )


def cause(error: psycopg.Error) -> str:
    text = error.diag.message_primary or str(error).partition("\n")[0]
    return " ".join(text.removeprefix("connection failed: ").split())


class Encoded(bytes):
    """A parameter in PostgreSQL's binary form, of the type that the statement casts it to."""


class _EncodedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Encoded) -> bytes:
        return obj


class _TextDumper(Dumper):
    format = Format.BINARY
    oid = psycopg.postgres.types["bytea"].oid

    def dump(self, obj: str) -> bytes:
        return obj.encode()


class Session:
    def __init__(self, connection: psycopg.AsyncConnection[Any], prepare: bool) -> None:
        self.connection = connection
        self._prepare = prepare
        connection.adapters.register_dumper(Encoded, _EncodedDumper)
        connection.adapters.register_dumper(str, _TextDumper)
        self._cursor = psycopg.AsyncRawCursor(connection)

    @classmethod
    async def open(cls, conninfo: str, *, quick: bool = False) -> Self:
        connection = await psycopg.AsyncConnection.connect(conninfo, autocommit=True)
        try:
            await connection.execute(_SETTINGS + (_QUICK_SETTINGS if quick else ""))
        except BaseException:
            await connection.close()
            raise
        return cls(connection, prepare=quick)

    async def run(self, query: str, *values: object) -> list[Any]:
        """Run a query in one round trip. Outside a transaction, that also commits it."""
        cursor = self._cursor
        await cursor.execute(_numbered(query), values, prepare=self._prepare, binary=True)
        return [] if cursor.rownumber is None else await cursor.fetchall()

    def cut(self) -> None:
        """Fail the statement that is under way, without waiting for the server."""
        with (
            suppress(OSError, psycopg.Error),
            socket.socket(fileno=os.dup(self.connection.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)


class Connection:
    def __init__(
        self,
        conninfo: str,
        verb: str,
        *,
        quick: bool = False,
        admit: Callable[[Session], Awaitable[None]] | None = None,
    ) -> None:
        """A `quick` connection prepares its statements. `admit` runs after every connect."""
        self._conninfo = conninfo
        self._verb = verb
        self._quick = quick
        self._admit = admit
        self._session: Session | None = None
        self._turn = asyncio.Lock()
        self._task: asyncio.Task[Any] | None = None
        self._down_since_s: float | None = None
        self._cause = ""
        self._closed = False

    async def run(self, query: str, *values: object) -> list[Any]:
        return await self.do(lambda session: session.run(query, *values))

    async def do(self, work: Callable[[Session], Awaitable[T]], *, afresh: bool = False) -> T:
        """Run `work` in turn, and again if the connection is lost. `afresh` reconnects first.

        Once it has begun, cancelling the caller does not stop it: psycopg would hold the caller
        until the server had confirmed the cancellation.
        """
        loop = asyncio.get_running_loop()
        asked_s = loop.time()
        await self._turn.acquire()
        self._task = task = loop.create_task(self._persist(work, asked_s, afresh))
        task.add_done_callback(self._pass_turn)
        return await asyncio.shield(task)

    async def close(self) -> None:
        self._closed = True
        if self._task is not None:
            if self._session is not None:
                self._session.cut()
            await asyncio.wait([self._task])
        await self._disconnect()

    def _pass_turn(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            # Its caller may be gone.
            task.exception()
        self._task = None
        self._turn.release()

    async def _persist(
        self, work: Callable[[Session], Awaitable[T]], asked_s: float, afresh: bool
    ) -> T:
        now = asyncio.get_running_loop().time
        if afresh:
            await self._disconnect()
        while not self._closed:
            # The wait for a turn counts too, or each caller in a queue would wait the full time
            # anew.
            if self._down_since_s and now() - max(self._down_since_s, asked_s) > PATIENCE_S:
                raise self._unavailable(self._cause)
            try:
                result = await work(self._session or await self._connect())
            except psycopg.Error as error:
                if not self._is_lost(error):
                    self._down_since_s = None
                    raise self._unavailable(cause(error)) from None
                self._cause = cause(error)
                await self._disconnect()
                if self._down_since_s:
                    await asyncio.sleep(RETRY_EVERY_S)
                self._down_since_s = self._down_since_s or now()
            else:
                self._down_since_s = None
                return result
        raise self._unavailable("it is closed")

    def _is_lost(self, error: psycopg.Error) -> bool:
        # A server that has turned read-only has been replaced by another of the URL's hosts.
        demoted = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
        return demoted or self._session is None or self._session.connection.closed

    async def _connect(self) -> Session:
        self._session = session = await Session.open(self._conninfo, quick=self._quick)
        try:
            if self._admit is not None:
                await self._admit(session)
        except BaseException:
            await self._disconnect()
            raise
        return session

    async def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.connection.close()

    def _unavailable(self, why: str) -> Unavailable:
        return Unavailable(f"the server cannot {self._verb} its store: {why}")


@lru_cache(maxsize=512)
def _numbered(query: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query)
