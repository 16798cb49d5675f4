"""Serving an ASGI app on a listening socket.

uvicorn would do, but it slows a warm call, and keeps private what Roost needs: a connection's
transport, a bound on its headers, and a prompt stop.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from starlette.types import ASGIApp

from roost.server.http.acceptor import Acceptor
from roost.server.http.connection import Connection
from roost.server.http.connection_limit import ConnectionLimit, party_of
from roost.server.http.dual_port import DualPort
from roost.server.http.slow_readers import Readers
from roost.wire import web

KEEP_ALIVE_S = 75
LOOK_EVERY_S = 5
# By then every call has been answered, and only slow readers of large results are left.
CLOSE_TIMEOUT_S = 5

Accept = Callable[[], asyncio.Protocol]


class Listening(Protocol):
    @property
    def socket(self) -> socket.socket: ...

    @property
    def tls(self) -> ssl.SSLContext | None: ...


class _Counted(Connection):
    connection_limit: ConnectionLimit

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.connection_limit.enter(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection_limit.leave(self)
        super().connection_lost(exc)

    def on_tenant(self, tenant: str, is_worker: bool) -> None:
        self.reader.tenant = tenant
        self.connection_limit.admit(self, party_of(tenant, is_worker))


class _Web(_Counted):
    max_head_bytes, large_head_status = web.MAX_HEAD_BYTES, 431
    is_web = True


class HttpServer:
    def __init__(
        self,
        app: ASGIApp,
        listener: Listening,
        choose: Callable[[Accept], asyncio.Protocol] | None = None,
        cluster_tls: ssl.SSLContext | None = None,
        *,
        spool_folder: Path | None = None,
    ) -> None:
        """`choose` can give a new connection to something other than HTTP.

        A listener without a certificate of its own offers `cluster_tls` beside plain text.
        """
        self._cluster_tls = cluster_tls
        self._listener = listener
        self._connections: set[Connection] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._readers = Readers(spool_folder)
        self._connection_limit = ConnectionLimit()
        own = partial(self._connect, _Counted, app)
        self._accept: Accept = own if choose is None else partial(choose, own)

    async def serve(self) -> None:
        """Accept connections until this task is passed to `close`."""
        server: Acceptor
        if self._cluster_tls is not None and self._listener.tls is None:
            server = DualPort(self._listener.socket, self._cluster_tls, self._accept)
        else:
            server = Acceptor(self._listener.socket, self._listener.tls, self._accept)
        try:
            while True:
                await asyncio.sleep(LOOK_EVERY_S)
                self._readers.look([each.reader for each in self._connections])
                for connection in list(self._connections):
                    connection.end_if_silent(KEEP_ALIVE_S)
        finally:
            server.close()

    async def serve_web(self, app: ASGIApp, listening: socket.socket) -> None:
        """Also serve a web app's port, within the same limits, until this is cancelled."""
        with closing(Acceptor(listening, self._listener.tls, partial(self._connect, _Web, app))):
            await asyncio.Event().wait()

    def _connect(self, kind: type[_Counted], app: ASGIApp) -> asyncio.Protocol:
        connection = kind(app, self._connections, self._tasks, self._readers)
        connection.connection_limit = self._connection_limit
        return connection

    async def close(self, serving: asyncio.Task[None]) -> None:
        """Let the replies under way finish."""
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving
        for connection in list(self._connections):
            connection.shut()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT_S):
                while self._connections or self._tasks:
                    await asyncio.sleep(0.002)
