"""Accepts TLS and plain text on one port, telling them apart by a connection's first byte."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from roost.server.http.acceptor import MAX_PER_TURN, Acceptor

# A TLS handshake begins with this, and no HTTP request does.
TLS_HANDSHAKE = b"\x16"
# A TLS client speaks at once. One that is silent for longer goes to HTTP, which has the limits on
# idle connections.
FIRST_BYTE_S = 5.0
# So does the oldest when more than this many are silent. Each has had a turn in which to speak.
MAX_WAITING = MAX_PER_TURN


class DualPort(Acceptor):
    def __init__(
        self, listener: socket.socket, tls: ssl.SSLContext, accept: Callable[[], asyncio.Protocol]
    ) -> None:
        super().__init__(listener, tls, accept)
        # Oldest first.
        self._waiting: dict[socket.socket, asyncio.TimerHandle] = {}

    def close(self) -> None:
        super().close()
        for link in list(self._waiting):
            self._stop_waiting(link)
            link.close()

    def _take(self, link: socket.socket) -> None:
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
        self._hand_over(link, self._tls if is_tls else None)
