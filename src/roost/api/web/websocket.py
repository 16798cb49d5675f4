"""A WebSocket: a request whose reply is 101, after which both directions carry frames."""

import asyncio
import hashlib
import time
from base64 import b64encode
from contextlib import suppress

from starlette.types import Receive, Scope, Send
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from roost.api.http.handling import when_gone
from roost.api.web.relay import Refusal, Relay
from roost.bus.messages import Piece
from roost.controller.calls.streams import Stream
from roost.controller.facade import Facade
from roost.wire import streams, web

# A client that answers none for as long as any connection may be silent is dropped.
PING_EVERY_S = 20.0
# For the client to answer the frame that closes the WebSocket.
CLOSE_WAIT_S = 2.0
# For the app to end, once it has been told that its client has gone.
END_WAIT_S = 30.0

# From RFC 6455.
_ACCEPT_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def check_handshake(method: str, headers: dict[bytes, bytes]) -> None:
    if method != "GET" or not headers.get(b"sec-websocket-key"):
        raise Refusal(400, "a WebSocket begins with a GET that has a Sec-WebSocket-Key")
    if headers.get(b"sec-websocket-version") != b"13":
        raise Refusal(426, "a WebSocket needs version 13", {"Sec-WebSocket-Version": "13"})


class WebSocketRelay(Relay):
    # None unless the app has accepted.
    _frames: Connection | None = None
    _has_told_app = False

    def __init__(
        self,
        controller: Facade,
        stream: Stream,
        headers: dict[bytes, bytes],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        super().__init__(stream, scope, receive, send)
        self._view = controller.view
        self._key = headers[b"sec-websocket-key"]
        self._pinged_s = time.monotonic()

    async def start(self, status: int, headers: web.Headers) -> None:
        if status == web.SWITCHING_PROTOCOLS:
            digest = hashlib.sha1(self._key + _ACCEPT_SUFFIX, usedforsecurity=False).digest()
            own = [(b"upgrade", b"websocket"), (b"connection", b"Upgrade")]
            headers = [*own, (b"sec-websocket-accept", b64encode(digest)), *headers]
            self._frames = Connection(ConnectionType.SERVER)
            # From here on the app is told that its client has gone, and is not just cancelled.
            when_gone(self.receive, self._on_gone)
            self.stream.wants_input = True
        await super().start(status, headers)

    async def pass_on_reply(self) -> None:
        await super().pass_on_reply()
        if self._frames is not None:
            is_stopping = self._view.is_draining
            code = CloseReason.SERVICE_RESTART if is_stopping else CloseReason.INTERNAL_ERROR
            await self._close(code, "")
            if self._upload is not None:
                await asyncio.wait([self._upload], timeout=CLOSE_WAIT_S)

    def finish(self) -> None:
        if self._frames is None:
            super().finish()
            return
        self._end_abnormally()
        if not self.stream.call.record.is_final:
            asyncio.get_running_loop().call_later(END_WAIT_S, self.stream.abandon)

    async def wait(self) -> None:
        if self._frames is not None and self._view.is_draining:
            self.is_complete = True
        else:
            await self._ping_if_due()
            await self.stream.wait(PING_EVERY_S)

    async def pass_on(self, piece: Piece) -> None:
        if self._frames is None:
            await super().pass_on(piece)
            return
        is_last = piece.kind in (streams.LAST, streams.TEXT_LAST)
        if piece.kind == streams.CLOSE:
            await self._close(int.from_bytes(piece.data[:2]), piece.data[2:].decode())
        elif piece.kind in (streams.TEXT_MORE, streams.TEXT_LAST):
            await self._write(TextMessage(piece.data.decode(), message_finished=is_last))
        else:
            await self._write(BytesMessage(piece.data, message_finished=is_last))
        await self._ping_if_due()

    async def pass_on_input(self) -> None:
        frames, size_bytes = self._frames, 0
        while frames and (received := await self.receive())["type"] == "http.request":
            frames.receive_data(received["body"])
            for event in frames.events():
                if isinstance(event, CloseConnection):
                    await self._close(event.code, event.reason or "")
                    return
                if isinstance(event, Ping):
                    await self._write(event.response())
                elif isinstance(event, Message) and not self.is_complete:
                    is_text = isinstance(event.data, str)
                    data = event.data.encode() if is_text else bytes(event.data)
                    if (size_bytes := size_bytes + len(data)) > web.MAX_MESSAGE_BYTES:
                        await self._close(CloseReason.MESSAGE_TOO_BIG, "the limit is 16 MB")
                        continue
                    kind = streams.TEXT_LAST if is_text else streams.LAST
                    for piece in streams.split(
                        data, kind if event.message_finished else streams.MORE
                    ):
                        await self.stream.feed(*piece)
                    size_bytes *= not event.message_finished

    async def _ping_if_due(self) -> None:
        if time.monotonic() >= self._pinged_s + PING_EVERY_S:
            self._pinged_s = time.monotonic()
            await self._write(Ping())

    async def _write(self, event: Event) -> None:
        if self._frames is not None and self._frames.state is ConnectionState.OPEN:
            await self._send_frame(self._frames, event)

    async def _close(self, code: int, reason: str) -> None:
        """Tell both ends. Only the first code counts."""
        frames = self._frames
        self._tell_app(code, reason)
        if frames and frames.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            with suppress(ValueError):
                await self._send_frame(frames, CloseConnection(code, reason))
        self.is_complete = True
        self.stream.close()

    async def _send_frame(self, frames: Connection, event: Event) -> None:
        body = frames.send(event)
        await self.send({"type": "http.response.body", "body": body, "more_body": True})

    def _on_gone(self) -> None:
        # What the client sent before it left is passed on first.
        if self._upload is None:
            self._end_abnormally()
        else:
            self._upload.add_done_callback(self._end_abnormally)
            asyncio.get_running_loop().call_later(CLOSE_WAIT_S, self._end_abnormally)

    def _end_abnormally(self, _: object = None) -> None:
        self._tell_app(CloseReason.ABNORMAL_CLOSURE, "")
        self.stream.close()

    def _tell_app(self, code: int, reason: str) -> None:
        if not self._has_told_app:
            self._has_told_app = True
            self.stream.feed_now(streams.CLOSE, code.to_bytes(2) + reason.encode())
