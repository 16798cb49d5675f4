"""A node's data port without the rest of the node, for benchmarks/network.py.

It joins a real controller, then answers each line of JSON with one: a method of `Peer` by its name
in `do`, with the other keys as arguments.
"""

import asyncio
import json
import os
import random
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

from roost.invoker.context import Controllers
from roost.invoker.values.dataport import DataPort
from roost.invoker.values.paths import read_paths
from roost.model.shares import Claim
from roost.store.blobs.files import Blobs
from roost.wire.cluster.tickets import LINK_VERSION, read_ticket

# bytes_acked and bytes_received of struct tcp_info.
_DELIVERED = struct.Struct("=120xQQ")


class Peer:
    def __init__(self, folder: Path, controllers: Controllers, credential: str) -> None:
        self._folder, self._controllers, self._credential = folder, controllers, credential
        self._running: list[asyncio.Task] = []
        self._done_bytes = 0

    async def port(self, paced: bool = True, addresses: tuple[str, ...] = ()) -> None:
        """Begin again with a data port that has learned nothing."""
        self._port = DataPort(
            self._controllers, self._credential, read_paths(addresses), paced=paced
        )
        self._blobs = Blobs(self._folder, remote=self._port)

    async def make(self, size_bytes: int) -> str:
        return self._blobs.put(random.Random(0).randbytes(size_bytes))

    async def move(self, up: bool, digest: str, **claim: float) -> float:
        """Seconds. What is downloaded is checked against its digest, and not kept."""
        began_s = time.monotonic()
        if up:
            await self._blobs.share(digest, Claim(**claim))
            return time.monotonic() - began_s
        cache = self._folder / f"cache-{id(asyncio.current_task())}"
        path = await Blobs(cache, remote=self._port).fetch(digest, Claim(**claim))
        took_s = time.monotonic() - began_s
        self._done_bytes += path.stat().st_size
        path.unlink()
        return took_s

    async def start(self, up: bool, digest: str, **claim: float) -> None:
        """Move it again and again, until `stop`."""

        async def repeat() -> None:
            while True:
                await self.move(up, digest, **claim)

        self._running.append(asyncio.create_task(repeat()))

    async def stop(self) -> None:
        """Fetches too, which outlive those who wait for them."""
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        while self._running:
            with suppress(asyncio.CancelledError):
                self._running.pop().result()

    async def downloaded(self) -> tuple[float, int]:
        """The time, and the bytes of all finished downloads."""
        return time.monotonic(), self._done_bytes

    async def delivered(self) -> tuple[float, int]:
        """The time, and the bytes that its open connections have delivered, either way."""
        total_bytes = 0
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                    with socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as link:
                        info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _DELIVERED.size)
                        total_bytes += sum(_DELIVERED.unpack(info))
        return time.monotonic(), total_bytes

    async def ping(self, for_s: float) -> list[float]:
        """The round trips of a small request, as a control message would have them."""
        url = urlsplit(self._controllers.url)
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        trips_s, ends_s = [], time.monotonic() + for_s
        while (began_s := time.monotonic()) < ends_s:
            writer.write(b"GET /healthz HTTP/1.1\r\nHost: head\r\n\r\n")
            await reader.readuntil(b"}")
            trips_s.append(time.monotonic() - began_s)
            await asyncio.sleep(0.02)
        writer.close()
        return trips_s


async def main(ticket: str, folder: str) -> None:
    invitation = read_ticket(ticket)
    controllers = Controllers(",".join(invitation.urls), invitation.ca, invitation.certificate)
    body = {"name": "peer", "link_version": LINK_VERSION}
    seat = await DataPort(controllers, invitation.secret).join(body, 30)
    peer = Peer(Path(folder), controllers, seat["credential"])
    await peer.port()
    while line := await asyncio.to_thread(sys.stdin.readline):
        asked = json.loads(line)
        print(json.dumps(await getattr(peer, asked.pop("do"))(**asked)), flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
