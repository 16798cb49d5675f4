"""ASGI's `receive` and `send` for one HTTP request or one WebSocket, over its call's pipe."""

from __future__ import annotations

import asyncio
from typing import Any

from roost.wire import streams, web
from roost.worker.streams.pipe import Pipe

Message = dict[str, Any]

_NO_BODY_STATUSES = (204, 304)
_NORMAL_CLOSURE, _ABNORMAL_CLOSURE, _INTERNAL_ERROR = 1000, 1006, 1011


class HttpExchange:
    status: int | None = None
    # The whole reply has been sent.
    is_complete = False
    _has_read_all = False
    # Held back, to go in one piece with a body that follows at once.
    _head = b""
    # Of the length that the reply declares.
    _unsent_bytes: int | None = None

    def __init__(self, pipe: Pipe, request: web.Request) -> None:
        self._pipe = pipe
        self._body = request.body
        self._sends_body = request.method != "HEAD"

    async def receive(self) -> Message:
        pipe = self._pipe
        while not (self.is_complete or pipe.is_closed):
            if self._body is not None:
                body, self._body, self._has_read_all = self._body, None, True
                return {"type": "http.request", "body": body, "more_body": False}
            if not self._has_read_all and (piece := pipe.poll()):
                more = piece[0] == streams.MORE
                self._has_read_all = not more
                return {"type": "http.request", "body": piece[1], "more_body": more}
            await pipe.changed()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        expected = "http.response.start" if self.status is None else "http.response.body"
        if self.is_complete or not message["type"].endswith(expected):
            state = "after the whole reply" if self.is_complete else f"in place of {expected}"
            raise RuntimeError(f"the ASGI message {message['type']} came {state}")
        if self.status is None:
            self._start(message["status"], list(message.get("headers", ())))
            return
        body = bytes(message.get("body", b"")) if self._sends_body else b""
        more = message.get("more_body", False)
        if self._unsent_bytes is not None:
            self._unsent_bytes -= len(body)
            if self._unsent_bytes < 0 or (self._unsent_bytes and not more):
                raise RuntimeError("the reply's body is not as long as its Content-Length says")
        if self._head and not more and len(self._head) + len(body) <= streams.PIECE_BYTES:
            head, self._head = self._head, b""
            self._sending_head.cancel()
            self._pipe.send_now(streams.WHOLE, head + body)
        elif body or not more:
            self._send_head()
            for piece in streams.split(body, streams.MORE if more else streams.LAST):
                await self._pipe.send(*piece)
        if not more:
            self.is_complete = True
            self._pipe.wake()

    def end(self, *, has_raised: bool) -> str | None:
        """The app has returned or raised. Says what it has left undone, if anything."""
        if self.is_complete:
            return None
        return "it sent no reply" if self.status is None else "it did not finish its reply"

    def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        if status == web.SWITCHING_PROTOCOLS:
            raise ValueError("only a WebSocket can switch protocols")
        self._head, self.status = web.pack_reply_head(status, headers), status
        self._sends_body &= status not in _NO_BODY_STATUSES
        for name, value in headers if self._sends_body else ():
            if name.lower() == b"content-length":
                self._unsent_bytes = int(value)
        self._sending_head = asyncio.get_running_loop().call_soon(self._send_head)

    def _send_head(self) -> None:
        if self._head:
            head, self._head = self._head, b""
            self._pipe.send_now(streams.HEAD, head)


class WebSocketExchange:
    _has_connected = _is_accepted = _has_closed = False
    # What the app is told from the moment that either end has closed.
    _disconnect: Message | None = None

    def __init__(self, pipe: Pipe, request: web.Request) -> None:
        self._pipe = pipe
        # For an app that answers with HTTP instead.
        self._denial = HttpExchange(pipe, request._replace(body=b""))
        self._message = bytearray()
        # Several tasks may send, and the pieces of their messages must not mix.
        self._sending = asyncio.Lock()

    @property
    def status(self) -> int | None:
        return self._denial.status

    async def receive(self) -> Message:
        if not self._has_connected:
            self._has_connected = True
            return {"type": "websocket.connect"}
        while self._disconnect is None:
            if not (self._is_accepted and (piece := self._pipe.poll())):
                if self._pipe.is_closed:
                    self._note_closed(_ABNORMAL_CLOSURE, "")
                else:
                    await self._pipe.changed()
                continue
            kind, data = piece
            if kind == streams.CLOSE:
                self._note_closed(int.from_bytes(data[:2]), data[2:].decode())
                continue
            self._message += data
            if kind in (streams.LAST, streams.TEXT_LAST):
                whole, self._message = bytes(self._message), bytearray()
                if kind == streams.LAST:
                    return {"type": "websocket.receive", "bytes": whole}
                return {"type": "websocket.receive", "text": whole.decode()}
        return self._disconnect

    async def send(self, message: Message) -> None:
        kind = message["type"]
        is_undecided = not (self._is_accepted or self._has_closed or self.status)
        if kind == "websocket.send" and self._is_accepted and not self._has_closed:
            await self._send_message(message.get("text"), message.get("bytes"))
        elif kind == "websocket.accept" and is_undecided:
            headers = list(message.get("headers") or ())
            if subprotocol := message.get("subprotocol"):
                headers.append((b"sec-websocket-protocol", subprotocol.encode()))
            self._pipe.send_now(streams.HEAD, web.pack_reply_head(web.SWITCHING_PROTOCOLS, headers))
            self._is_accepted = True
            self._pipe.wake()
        elif kind == "websocket.close":
            async with self._sending:
                self._close(message.get("code") or _NORMAL_CLOSURE, message.get("reason") or "")
        elif kind.startswith("websocket.http.response.") and not self._is_accepted:
            await self._denial.send(message)
        else:
            raise RuntimeError(f"the ASGI message {kind} does not fit the WebSocket's state")

    def end(self, *, has_raised: bool) -> str | None:
        if self._is_accepted:
            self._close(_INTERNAL_ERROR if has_raised else _NORMAL_CLOSURE, "")
        if self._is_accepted or self._has_closed or self._denial.is_complete:
            return None
        return "it neither accepted nor refused the WebSocket"

    async def _send_message(self, text: str | None, data: bytes | None) -> None:
        async with self._sending:
            if self._disconnect is not None or self._pipe.is_closed:
                raise ConnectionResetError("the WebSocket's client has gone")
            pieces = streams.split(bytes(data or b"")) if text is None else streams.split_text(text)
            for piece in pieces:
                await self._pipe.send(*piece)

    def _close(self, code: int, reason: str) -> None:
        if self._is_accepted and not self._has_closed:
            self._pipe.send_now(streams.CLOSE, code.to_bytes(2) + reason[:123].encode())
        elif not (self._has_closed or self.status):
            self._pipe.send_now(
                streams.WHOLE, web.pack_reply_head(403, [(b"content-length", b"0")])
            )
        self._has_closed = True
        self._note_closed(code, reason)

    def _note_closed(self, code: int, reason: str) -> None:
        if self._disconnect is None:
            self._disconnect = {"type": "websocket.disconnect", "code": code, "reason": reason}
            self._pipe.wake()
