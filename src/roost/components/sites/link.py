"""A stream of messages between two sites. Both dial the controller, which joins them by a name."""

from __future__ import annotations

import select
import socket
import ssl
import struct
import threading
from contextlib import suppress
from urllib.parse import quote

from roost.model.components import LINK_PAIRED, LINK_SILENCE_S
from roost.model.errors import Unavailable
from roost.model.limits import KB, MAX_PICKLE_BYTES, MB
from roost.sdk.connection.tunnel import open_tunnel
from roost.wire.padding import HEARTBEAT_S
from roost.wire.sockets import fail_when_silent

# (what it is, the request's number, the chain of calls, the length of what follows)
_HEADER = struct.Struct("<BQ8sI")
# For the other end of a link, once that has been told its name.
PAIR_WITHIN_S = 10.0
_READ_BYTES = 256 * KB
# Sent between messages, so that a proxy does not close an idle link. No message starts with it.
_HEARTBEAT = b"\xff"

Message = tuple[int, int, bytes, bytes]


class Link:
    """One end of a link.

    Any thread may send, and one receives; TLS lets in one thread at a time.
    """

    def __init__(self, name: str) -> None:
        """Dial the controller, or raise Unavailable. `wait_for_peer` waits for the other end."""
        self.is_closed = False
        self._socket = open_tunnel(f"/v1/data/links/{quote(name)}")
        fail_when_silent(self._socket, LINK_SILENCE_S)
        self._socket.setblocking(False)
        self._in_socket = threading.Lock()
        self._sending = threading.Lock()
        self._buffer = bytearray()

    def wait_for_peer(self, timeout_s: float | None = None) -> None:
        try:
            if timeout_s is not None and not self._wait(select.POLLIN, timeout_s):
                raise TimeoutError
            while not self._buffer:
                self._fill()
        except OSError:
            raise Unavailable("the other end of the link never came") from None
        del self._buffer[: len(LINK_PAIRED)]

    def send(self, kind: int, number: int, chain: bytes, body: bytes) -> None:
        """Send a message, or raise OSError.

        An interruption closes the link, as half may have gone.
        """
        unsent = memoryview(_HEADER.pack(kind, number, chain, len(body)) + body)
        with self._sending:
            try:
                while unsent:
                    try:
                        with self._in_socket:
                            unsent = unsent[self._socket.send(unsent[:_READ_BYTES]) :]
                    except (BlockingIOError, ssl.SSLWantWriteError, ssl.SSLWantReadError):
                        self._wait(select.POLLOUT)
            except BaseException:
                self.close()
                raise

    def receive(self) -> Message:
        """Wait for the next message. Raises OSError once the link has ended."""
        while self._buffer.startswith(_HEARTBEAT) or len(self._buffer) < _HEADER.size:
            if self._buffer.startswith(_HEARTBEAT):
                del self._buffer[: len(_HEARTBEAT)]
            else:
                self._fill()
        kind, number, chain, size_bytes = _HEADER.unpack_from(self._buffer)
        if size_bytes > MAX_PICKLE_BYTES + MB:
            raise ConnectionError("the link is garbled")
        while len(self._buffer) < (end := _HEADER.size + size_bytes):
            self._fill()
        body = bytes(memoryview(self._buffer)[_HEADER.size : end])
        del self._buffer[:end]
        return kind, number, chain, body

    def close(self) -> None:
        """End the link.

        The descriptor goes with the object, so that no other thread finds it reused.
        """
        self.is_closed = True
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()

    def _fill(self) -> None:
        while True:
            try:
                with self._in_socket:
                    data = self._socket.recv(_READ_BYTES)
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                if not self._wait(select.POLLIN, HEARTBEAT_S):
                    self._send_heartbeat()
                continue
            if not data:
                raise ConnectionError("the link has ended")
            self._buffer += data
            return

    def _send_heartbeat(self) -> None:
        """Send a heartbeat without waiting, since the other end may wait for this one to read."""
        if self._sending.acquire(blocking=False):
            try:
                if self._wait(select.POLLOUT, 0):
                    with self._in_socket:
                        self._socket.send(_HEARTBEAT)
            finally:
                self._sending.release()

    def _wait(self, event: int, timeout_s: float | None = None) -> bool:
        poll = select.poll()
        poll.register(self._socket, event)
        return bool(poll.poll(None if timeout_s is None else timeout_s * 1000))
