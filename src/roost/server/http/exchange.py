"""One HTTP request and its reply, as ASGI's `receive` and `send`."""

import asyncio
import math
import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Protocol

from starlette.types import ASGIApp, Message, Scope

from roost.model.limits import KB
from roost.server.http.slow_readers import Reader, Readers, Unsent
from roost.server.http.spool import PIECE_BYTES

# Past this much of a body that the app has yet to take, the connection is no longer read.
MAX_UNREAD_BYTES = 64 * KB
# Copying a larger body to send it with the head would cost more than a second packet.
JOINED_BYTES = 64 * KB

_PHRASES = {each.value: each.phrase.encode() for each in HTTPStatus}


class Wire(Protocol):
    """What an exchange needs of its connection."""

    transport: asyncio.Transport
    # Unset while the transport's buffer is full.
    writable: asyncio.Event
    reader: Reader
    readers: Readers

    def read(self, *, on: bool) -> None: ...

    def on_replied(self, exchange: "Exchange") -> None: ...

    def serve(self, exchange: "Exchange", app: ASGIApp | None = None) -> None: ...


class Exchange:
    # The client waits to be told to send its body.
    awaits_continue = False
    # Since when the app has been waiting for more of the body.
    starved_since_s = math.inf
    received = started = replied = gone = False
    # It asks for a WebSocket. If it gets one, both bodies are the connection's own bytes.
    is_upgrade = _has_switched = False
    on_gone: Callable[[], None] | None = None
    _delivered = _chunked = _is_whole = False
    # What the client has yet to take of a large body, which the app no longer holds.
    unsent: Unsent | None = None
    _unread_bytes = 0
    _head = b""
    # Of the length that the reply declares.
    _unsent_bytes: int | None = None
    _waiter: asyncio.Future[None] | None = None

    def __init__(self, wire: Wire, scope: Scope, *, keep_alive: bool) -> None:
        self.scope = scope
        self.keep_alive = keep_alive
        self.transport = wire.transport
        self._wire = wire
        self.unread: list[bytes] = []

    def feed(self, data: bytes) -> None:
        self.awaits_continue = False
        if not self.replied:
            self.unread.append(data)
            self._unread_bytes += len(data)
            if self._unread_bytes > MAX_UNREAD_BYTES:
                self._wire.read(on=False)
            self.wake()

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def leave(self) -> None:
        """Note that the client has gone before the reply was complete."""
        self.gone = True
        self.wake()
        if self.on_gone is not None:
            self.on_gone()

    def keep_stalled_reader(self) -> None:
        self._wire.reader.may_stall = True

    def serve(self, app: ASGIApp | None = None) -> None:
        self._wire.serve(self, app)

    def reply(self, headers: bytes, body: bytes, status: int = 200) -> bool:
        """Send a whole reply, or return False if it is large, must wait or is the last."""
        wire = self._wire
        if len(body) > JOINED_BYTES or not (self.keep_alive and wire.writable.is_set()):
            return False
        self.started = self.replied = True
        if not (self.gone or self.transport.is_closing()):
            wire.reader.writes += 1
            parts = (_opening(status, int(time.time())), len(body), headers, body)
            self.transport.write(b"%b\r\ncontent-length: %d\r\n%b\r\n%b" % parts)
            wire.on_replied(self)
        return True

    async def receive(self) -> Message:
        # A WebSocket's last frames count, though its client has not waited for an answer.
        while not (self.gone or self.replied) or (self._has_switched and self.unread):
            if self.unread or (self.received and not self._delivered):
                body, self.unread, self._unread_bytes = b"".join(self.unread), [], 0
                self._delivered = self.received
                return {"type": "http.request", "body": body, "more_body": not self.received}
            if self.awaits_continue and not (self.started or self.transport.is_closing()):
                self.awaits_continue = False
                self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._wire.read(on=True)
            self._waiter = asyncio.get_running_loop().create_future()
            self.starved_since_s = math.inf if self.received else time.monotonic()
            await self._waiter
            self.starved_since_s = math.inf
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if not self.started:
            self._start(message["status"], message["headers"])
            return
        if self.unsent is not None:
            await self.flush()
        body, more = message.get("body", b""), message.get("more_body", False)
        # An app that sends a declared length in parts, such as a file, bounds those itself.
        is_large = len(body) > PIECE_BYTES and (not more or self._unsent_bytes is None)
        if not (is_large or self._wire.writable.is_set()):
            await self._wire.writable.wait()
        if self.gone or self.transport.is_closing():
            self.gone = True
            return
        if self._unsent_bytes is not None:
            self._unsent_bytes -= len(body)
            if self._unsent_bytes < 0 or (self._unsent_bytes and not more):
                raise RuntimeError("the reply's body is not of the length that it declares")
        elif self._chunked:
            body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            body += b"" if more else b"0\r\n\r\n"
        elif self._has_switched:
            pass
        elif self.scope["http_version"] != "1.0" or self.scope["method"] == "HEAD":
            body = b""
        if is_large and body:
            self._is_whole = not more
            self._write_what_fits(memoryview(body))
        else:
            self._write(body)
        if not more and self.unsent is None:
            self._finish()

    async def flush(self) -> None:
        """Send the rest of a large body as the client takes it."""
        wire, unsent = self._wire, self.unsent
        assert unsent is not None
        try:
            while unsent.pieces and not self.transport.is_closing():
                if wire.writable.is_set():
                    self._write(unsent.take())
                else:
                    await wire.writable.wait()
        finally:
            self.discard_unsent()
        if self.gone or self.transport.is_closing():
            self.gone = True
        elif self._is_whole:
            self._finish()

    def discard_unsent(self) -> None:
        if self.unsent is not None:
            self.unsent = None
            self._wire.readers.release(self._wire.reader)

    def _write_what_fits(self, rest: memoryview) -> None:
        wire = self._wire
        # The transport then holds one piece at most. Pieces are copies, or it would keep the whole.
        self.transport.set_write_buffer_limits(high=1, low=0)
        while rest and wire.writable.is_set() and not self.transport.is_closing():
            self._write(bytes(rest[:PIECE_BYTES]))
            rest = rest[PIECE_BYTES:]
        if rest:
            self.unsent = wire.readers.keep(wire.reader, rest)

    def _finish(self) -> None:
        self.replied = True
        self.unread = []
        self.wake()
        if not self.gone:
            self._wire.on_replied(self)

    def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        """Prepare the reply's head. It goes with the body, so that a client wakes only once."""
        named, lines = dict(headers), [_opening(status, int(time.time()))]
        lines += map(b": ".join, headers)
        # A client that was never told to go on may or may not send its body.
        if named.get(b"connection", b"").lower() == b"close" or (
            self.awaits_continue and not self.received
        ):
            self.keep_alive = False
        self._has_switched = status == 101
        if self.scope["method"] == "HEAD" or status in (101, 204, 304):
            pass
        elif (length := named.get(b"content-length")) is not None:
            self._unsent_bytes = int(length)
        elif self.scope["http_version"] != "1.0":
            self._chunked = True
            lines.append(b"transfer-encoding: chunked")
        if not self.keep_alive and b"connection" not in named:
            lines.append(b"connection: close")
        head = b"\r\n".join(lines)
        if not head.count(b"\n") == head.count(b"\r") == len(lines):
            raise RuntimeError("a header of the reply has a line end")
        self._head, self.started = head + b"\r\n\r\n", True

    def _write(self, body: bytes) -> None:
        head, self._head = self._head, b""
        self._wire.reader.writes += 1
        if head and len(body) <= JOINED_BYTES:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))


@lru_cache(maxsize=64)
def _opening(status: int, second: int) -> bytes:
    date = formatdate(second, usegmt=True).encode()
    return b"HTTP/1.1 %d %b\r\ndate: %b" % (status, _PHRASES.get(status, b""), date)
