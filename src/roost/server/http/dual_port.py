"""Accepts TLS and plain text on one port, telling them apart by a connection's first byte."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

# A TLS handshake begins with this, and no HTTP request does.
TLS_HANDSHAKE = b"\x16"
# A TLS client speaks at once. One that is silent for longer goes to HTTP, which has the limits on
# idle connections. So does the oldest when more than this many are silent.
FIRST_BYTE_S = 5.0
MAX_WAITING = 128
# After a failure to accept, as for want of descriptors.
RETRY_S = 0.05


class DualPort:
    def __init__(
        self, listener: socket.socket, tls: ssl.SSLContext, accept: Callable[[], asyncio.Protocol]
    ) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._tls = tls
        self._accept = accept
        self._loop = asyncio.get_running_loop()
        # Oldest first.
        self._waiting: dict[socket.socket, asyncio.TimerHandle] = {}
        self._handshakes: set[asyncio.Task[None]] = set()
        self._listen()

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        for link in list(self._waiting):
            self._stop_waiting(link)
            link.close()
        for task in self._handshakes:
            task.cancel()

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._take_new)

    def _take_new(self) -> None:
        # No more than can wait, so that each has a turn of the loop in which to speak.
        for _ in range(MAX_WAITING):
            try:
                link, _address = self._listener.accept()
            except BlockingIOError:
                return
            except OSError:
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(RETRY_S, self._listen)
                return
            link.setblocking(False)
            if len(self._waiting) >= MAX_WAITING:
                self._decide(next(iter(self._waiting)))
            self._waiting[link] = self._loop.call_later(FIRST_BYTE_S, self._decide, link)
            self._loop.add_reader(link.fileno(), self._decide, link)

    def _stop_waiting(self, link: socket.socket) -> None:
        self._waiting.pop(link).cancel()
        self._loop.remove_reader(link.fileno())

    def _decide(self, link: socket.socket) -> None:
        self._stop_waiting(link)
        is_tls = False
        with suppress(OSError):
            is_tls = link.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE
        task = self._loop.create_task(self._hand_over(link, self._tls if is_tls else None))
        self._handshakes.add(task)
        task.add_done_callback(self._handshakes.discard)

    async def _hand_over(self, link: socket.socket, tls: ssl.SSLContext | None) -> None:
        # A failed handshake is the client's to report.
        with suppress(OSError):
            await self._loop.connect_accepted_socket(self._accept, link, ssl=tls)
