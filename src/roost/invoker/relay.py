"""Carries workers' connections to the controllers, and to nowhere else."""

import asyncio
import socket
from contextlib import closing, suppress

from roost.invoker.context import Controllers
from roost.model.limits import KB
from roost.sdk.connection.tls import tls_for
from roost.wire.sockets import address_of

# Each takes two of the node's descriptors. The SDK keeps one for each thread.
MAX_CONNECTIONS = 1024
CONNECT_S = 10.0


class Relay:
    """Passes each connection to `listener` on to the one of `controllers` that it names."""

    def __init__(self, listener: socket.socket, controllers: Controllers) -> None:
        listener.setblocking(False)
        self.listener = listener
        self.controllers = controllers
        self._loop = asyncio.get_running_loop()
        self._connections: set[asyncio.Task[None]] = set()
        self._loop.add_reader(self.listener.fileno(), self._accept)

    def close(self) -> None:
        self._loop.remove_reader(self.listener.fileno())
        self.listener.close()
        for task in self._connections:
            task.cancel()

    def _accept(self) -> None:
        with suppress(OSError):
            client, _ = self.listener.accept()
            if not self._admits(client):
                client.close()
                return
            task = self._loop.create_task(self._serve(client))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)

    def _admits(self, client: socket.socket) -> bool:
        return len(self._connections) < MAX_CONNECTIONS

    async def _serve(self, client: socket.socket) -> None:
        with suppress(OSError, ValueError):
            from_client, to_client = await asyncio.open_connection(sock=client)
            with closing(to_client):
                async with asyncio.timeout(CONNECT_S):
                    from_server, to_server = await self._connect(from_client, to_client)
                with closing(to_server):
                    await asyncio.gather(
                        _copy(from_client, to_server), _copy(from_server, to_client)
                    )

    async def _connect(
        self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        host, port = (await from_client.readline()).decode().split()
        if (host, int(port)) not in map(address_of, self.controllers.url.split(",")):
            raise ConnectionRefusedError
        connection = await asyncio.open_connection(host, int(port))
        if not to_client.is_closing():
            to_client.write(b".")
        return connection


class ApiRelay(Relay):
    """A port of the node at which OpenWhisk actions reach the server.

    They call it with any HTTP client, which knows neither the SDK's Unix socket nor the cluster's
    certificate. So the relay adds the TLS, unless the server's URL already has them use it.
    """

    def __init__(self, host: str, controllers: Controllers, peer: str = "") -> None:
        super().__init__(socket.create_server((host, 0)), controllers)
        # The only address that is let through.
        self.peer = peer
        self._is_https = first_url(controllers).startswith("https:")

    @property
    def url(self) -> str:
        host, port = self.listener.getsockname()
        return f"{'https' if self._is_https else 'http'}://{host}:{port}"

    def _admits(self, client: socket.socket) -> bool:
        with suppress(OSError):
            return client.getpeername()[0] == self.peer and super()._admits(client)
        return False

    async def _connect(
        self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        known, url = self.controllers, first_url(self.controllers)
        tls = None if self._is_https else tls_for(url, known.ca, known.certificate)
        return await asyncio.open_connection(*address_of(url), ssl=tls)


def first_url(controllers: Controllers) -> str:
    return controllers.url.partition(",")[0]


def needs_encrypting(controllers: Controllers) -> bool:
    """Whether an ordinary HTTP client would send plain text from a cluster's node."""
    return controllers.certificate is not None and first_url(controllers).startswith("http:")


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    # Closing the sink ends the other direction too, as HTTP expects.
    with closing(sink), suppress(OSError):
        while (data := await source.read(256 * KB)) and not sink.is_closing():
            sink.write(data)
            await sink.drain()
