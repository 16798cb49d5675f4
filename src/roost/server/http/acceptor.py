"""Accepts all the connections that are waiting at a port, in one turn of the event loop.

uvloop's own server accepts one a turn. A busy server has few turns, so its new clients would wait
for seconds even to be refused.
"""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

MAX_PER_TURN = 128
# After a failure to accept, as for want of descriptors.
RETRY_S = 0.05


class Acceptor:
    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        accept: Callable[[], asyncio.Protocol],
    ) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._tls = tls
        self._accept = accept
        self._loop = asyncio.get_running_loop()
        self._handshakes: set[asyncio.Task[None]] = set()
        # The limit on connections sees each a few turns later, and must keep its spare until then.
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._per_turn = max(1, min(MAX_PER_TURN, descriptors // 64))
        self._listen()

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        for task in self._handshakes:
            task.cancel()

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._take_new)

    def _take_new(self) -> None:
        for _ in range(self._per_turn):
            try:
                link, _address = self._listener.accept()
            except BlockingIOError:
                return
            except OSError:
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(RETRY_S, self._listen)
                return
            link.setblocking(False)
            self._take(link)

    def _take(self, link: socket.socket) -> None:
        self._hand_over(link, self._tls)

    def _hand_over(self, link: socket.socket, tls: ssl.SSLContext | None) -> None:
        task = self._loop.create_task(self._connect(link, tls))
        self._handshakes.add(task)
        task.add_done_callback(self._handshakes.discard)

    async def _connect(self, link: socket.socket, tls: ssl.SSLContext | None) -> None:
        # A failed handshake is the client's to report.
        with suppress(OSError):
            await self._loop.connect_accepted_socket(self._accept, link, ssl=tls)
