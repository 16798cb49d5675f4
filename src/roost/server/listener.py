"""The listening socket, and uvicorn on it."""

import asyncio
import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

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


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http="httptools",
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
