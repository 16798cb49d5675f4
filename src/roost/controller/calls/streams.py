"""The controller's end of the streams between running calls and their readers."""

import asyncio
from collections import deque
from collections.abc import Callable

from roost.bus.messages import Feed, Piece
from roost.bus.transport import Bus
from roost.controller.calls.calls import Calls
from roost.controller.shell import Shell
from roost.model.calls import Payload
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Deliver
from roost.scheduler.events import CancelCalls
from roost.wire.streams import COUNT, CREDIT, CUT, WINDOW_BYTES, cost_of


class Stream:
    """One call's stream. Its reader takes the pieces, acknowledges them, and closes it."""

    # No further piece will come. If the call is not done, the stream was cut short.
    is_over = False
    # The call has asked for what its reader has to send.
    wants_input = False
    # Callbacks for a reader that has no task to `wait` in, and for whoever counts open streams.
    on_change: Callable[[], None] | None = None
    on_close: Callable[[], None] | None = None
    _unacknowledged_bytes = _owed_bytes = _credit_bytes = 0
    _reader: asyncio.Future[None] | None = None
    _feeder: asyncio.Future[None] | None = None

    def __init__(self, call: LiveCall, streams: "Streams") -> None:
        self.call = call
        self.pieces: deque[Piece] = deque()
        self._streams = streams

    async def wait(self, timeout_s: float | None = None) -> None:
        """Return once there are pieces, or anything else about the stream has changed."""
        if self.pieces or self.is_over:
            return
        loop = self._streams.loop
        self._reader = loop.create_future()
        timer = None if timeout_s is None else loop.call_later(timeout_s, self.wake)
        try:
            await self._reader
        finally:
            if timer is not None:
                timer.cancel()

    def wake(self) -> None:
        if self.on_change is not None:
            self.on_change()
        for waiter in (self._reader, self._feeder):
            if waiter is not None and not waiter.done():
                waiter.set_result(None)

    def acknowledge(self, cost_bytes: int) -> None:
        """Note that the reader has taken this much, so the call may send as much more."""
        cost_bytes = min(cost_bytes, self._unacknowledged_bytes)
        self._unacknowledged_bytes -= cost_bytes
        self._owed_bytes += cost_bytes
        if self._owed_bytes >= WINDOW_BYTES // 2:
            self.feed_now(CREDIT, COUNT.pack(self._owed_bytes))
            self._owed_bytes = 0

    async def feed(self, kind: int, data: bytes) -> None:
        """Send the call a piece, as soon as it has asked for more."""
        while self._credit_bytes <= 0 and not self.is_over:
            self._feeder = self._streams.loop.create_future()
            await self._feeder
        self._credit_bytes -= cost_of(data)
        self.feed_now(kind, data)

    def feed_now(self, kind: int, data: bytes) -> None:
        if (node := (call := self.call).node) is not None:
            message = Feed(call.worker, Piece(call.record.id, kind, data))
            self._streams.bus.to_node(node.info.name, message)

    def abandon(self) -> None:
        """Close the stream and cancel its call, because the reader has left or cannot keep up."""
        self.close()
        if not self.call.record.is_final:
            self._streams.shell.post(CancelCalls([self.call]))

    def close(self) -> None:
        """Drop all further pieces, and let the call run to its end."""
        if self._streams.by_call.pop(self.call.record.id, None) and self.on_close is not None:
            self.on_close()
        self.pieces.clear()
        self.end()

    def end(self, _: object = None) -> None:
        self.is_over = True
        self.wake()

    def take(self, piece: Piece) -> None:
        if piece.kind == CREDIT:
            self._credit_bytes += COUNT.unpack(piece.data)[0]
            self.wants_input = True
        elif piece.kind == CUT or self._unacknowledged_bytes > 2 * WINDOW_BYTES:
            # Only a worker whose app writes to its link would pass its window.
            self.abandon()
        elif not self.is_over:
            self._unacknowledged_bytes += cost_of(piece.data)
            self.pieces.append(piece)
        self.wake()

    @property
    def is_whole(self) -> bool:
        """Whether the call has ended, and none of its pieces was lost or dropped."""
        return self.call.is_done and self.call.record.id in self._streams.by_call


class Streams:
    def __init__(self, shell: Shell, bus: Bus, calls: Calls) -> None:
        self.by_call: dict[int, Stream] = {}
        self.shell = shell
        self.bus = bus
        self.loop = asyncio.get_running_loop()
        self._calls = calls
        shell.effect_handlers[Deliver] = self._deliver

    def open(self, what: Submission, arguments: Payload) -> Stream:
        """Make a call, and return the stream from which its pieces are read."""
        what.is_streamed = what.held_open = True
        (call,) = self._calls.submit(what, [arguments])
        stream = self.by_call[call.record.id] = Stream(call, self)
        call.stored.awaited = True
        call.waiters.append(stream.end)
        return stream

    def wake_all(self) -> None:
        """Let readers see that the server has begun to drain."""
        for stream in list(self.by_call.values()):
            stream.wake()

    def _deliver(self, effect: Deliver) -> None:
        if (stream := self.by_call.get(effect.piece.call)) is not None:
            stream.take(effect.piece)
