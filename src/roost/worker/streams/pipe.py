"""One call's stream, for a worker that serves it in an event loop."""

from __future__ import annotations

import asyncio
from collections import deque

from roost.wire.streams import CLOSE, COUNT, CREDIT, WINDOW_BYTES, cost_of
from roost.worker.channel import Channel


class Pipe:
    """The reader sends nothing until `poll` has first asked it to."""

    is_closed = False
    # What the reader is owed, or None until it has been asked for anything.
    _owed_bytes: int | None = None

    def __init__(self, channel: Channel, call_id: int) -> None:
        self._channel = channel
        self._call_id = call_id
        self._credit_bytes = WINDOW_BYTES
        self._inbound: deque[tuple[int, bytes]] = deque()
        self._waiters: list[asyncio.Future[None]] = []

    def take(self, kind: int, data: bytes) -> None:
        """Take in a piece from the reader."""
        if kind == CREDIT:
            self._credit_bytes += COUNT.unpack(data)[0]
        else:
            self._inbound.append((kind, data))
            self.is_closed |= kind == CLOSE
        self.wake()

    def close(self) -> None:
        """Drop whatever is sent from now on, and wake all who wait."""
        self.is_closed = True
        self.wake()

    def send_now(self, kind: int, data: bytes) -> None:
        """Send a piece whatever credit is left. A stream has only a few such."""
        if not self.is_closed:
            self._credit_bytes -= cost_of(data)
            self._channel.send_piece(self._call_id, kind, data)

    async def send(self, kind: int, data: bytes) -> None:
        while self._credit_bytes <= 0 and not self.is_closed:
            await self.changed()
        self.send_now(kind, data)
        if self.is_closed:
            # A producer that waits for nothing else must still meet its cancellation.
            await asyncio.sleep(0)

    def poll(self) -> tuple[int, bytes] | None:
        """The reader's next piece, if it has come."""
        if self._owed_bytes is None:
            self._owed_bytes = WINDOW_BYTES
        piece = self._inbound.popleft() if self._inbound else None
        self._owed_bytes += cost_of(piece[1]) if piece else 0
        if self._owed_bytes >= WINDOW_BYTES // 2 and not self.is_closed:
            self._channel.send_piece(self._call_id, CREDIT, COUNT.pack(self._owed_bytes))
            self._owed_bytes = 0
        return piece

    async def changed(self) -> None:
        """Return once a piece or credit may have come, or after `wake`."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
