"""Carries one container's connections to the controllers, and to nowhere else."""

import asyncio
import socket
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from roost.invoker.docker.files import listen
from roost.invoker.site import Controllers
from roost.model.limits import KB

# Each takes two of the node's descriptors. The SDK keeps one for each thread.
MAX_CONNECTIONS = 1024
CONNECT_S = 10.0


class Relay:
    def __init__(self, path: Path, controllers: Controllers) -> None:
        self._listener = listen(path, socket.SOCK_STREAM)
        self._controllers = controllers
        self._loop = asyncio.get_running_loop()
        self._connections: set[asyncio.Task[None]] = set()
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        for task in self._connections:
            task.cancel()

    def _accept(self) -> None:
        with suppress(OSError):
            client, _ = self._listener.accept()
            if len(self._connections) >= MAX_CONNECTIONS:
                client.close()
                return
            task = self._loop.create_task(self._serve(client))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)

    async def _serve(self, client: socket.socket) -> None:
        with suppress(OSError, ValueError):
            from_client, to_client = await asyncio.open_unix_connection(sock=client)
            with closing(to_client):
                async with asyncio.timeout(CONNECT_S):
                    host, port = (await from_client.readline()).decode().split()
                    if (host, int(port)) not in self._addresses():
                        return
                    from_server, to_server = await asyncio.open_connection(host, int(port))
                with closing(to_server):
                    to_client.write(b".")
                    await asyncio.gather(
                        _copy(from_client, to_server), _copy(from_server, to_client)
                    )

    def _addresses(self) -> set[tuple[str | None, int]]:
        urls = (urlsplit(url.strip()) for url in self._controllers.url.split(","))
        return {(url.hostname, url.port or (443 if url.scheme == "https" else 80)) for url in urls}


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    # Closing the sink ends the other direction too, as HTTP expects.
    with closing(sink), suppress(OSError):
        while (data := await source.read(256 * KB)) and not sink.is_closing():
            sink.write(data)
            await sink.drain()
