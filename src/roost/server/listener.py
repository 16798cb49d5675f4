"""The listening socket, and uvicorn on it."""

import asyncio
import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from roost.model.errors import InvalidInput
from roost.server.settings import DEFAULT_PORT

BACKLOG = 4096
KEEP_ALIVE_S = 75
# By then every call has been answered, and only slow readers of large results are left.
CLOSE_TIMEOUT_S = 5


def listen(host: str, port: int | None) -> tuple[socket.socket, str]:
    """Returns the socket, and the URL by which this machine reaches it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    wanted = DEFAULT_PORT if port is None else port
    try:
        listener = socket.create_server((host, wanted), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        if taken and port is None:
            return listen(host, 0)
        cause = "it is in use; choose another with --port" if taken else error
        raise InvalidInput(f"cannot listen on {host!r:.80} port {wanted}: {cause}") from None
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return listener, f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


class _JoiningTransport:
    """Sends a reply's head together with its body.

    uvicorn writes them apart, which for a small reply doubles the packets and the client's
    wake-ups. So the head waits for the next write, or for the reply to be complete.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self._in_reply = False
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        # Not "100 Continue", for which the client is waiting.
        if not self._in_reply and data.startswith(b"HTTP/1.1 2"):
            self._head, self._in_reply = data, True
        elif self._head:
            head, self._head = self._head, b""
            self._transport.write(head + data)
        else:
            self._transport.write(data)

    def end_reply(self) -> None:
        self._in_reply = False
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.end_reply()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._joining = _JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))

    def on_response_complete(self) -> None:
        self._joining.end_reply()
        super().on_response_complete()


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_S,
        )
        super().__init__(config)

    async def close(self, serving: asyncio.Task[None]) -> None:
        """Let the replies under way finish. uvicorn's own way sleeps for 0.2 s, on every run."""
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving
        for server in getattr(self, "servers", ()):
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT_S):
                while self.server_state.connections or self.server_state.tasks:
                    await asyncio.sleep(0.002)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Roost drains first, and must go on answering while it does.
        yield
