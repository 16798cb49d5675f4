"""Carries a web request's body to its call, and the call's stream back as the reply."""

import asyncio
from http import HTTPStatus

from starlette.types import Receive, Scope, Send

from roost.api.http.handling import BytesResponse, failure_status, when_gone
from roost.bus.messages import Piece
from roost.controller.calls.streams import Stream
from roost.model.calls import format_id
from roost.model.limits import GB, over_limit
from roost.wire import streams, web

MAX_BODY_BYTES = GB

# The server frames the reply itself.
_OWN_HEADERS = (b"transfer-encoding",)


class Refusal(Exception):
    """A request that Roost itself answers."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}
        if status in (413, 503):
            # The rest of the body is not read, and another connection may find another server.
            self.headers["Connection"] = "close"
        if status == 503:
            self.headers["Retry-After"] = "1"


class Relay:
    has_started = is_complete = False
    _upload: asyncio.Task[None] | None = None
    _refusal: Refusal | None = None

    def __init__(self, stream: Stream, scope: Scope, receive: Receive, send: Send) -> None:
        self.stream = stream
        self.scope = scope
        self.receive = receive
        self.send = send

    async def run(self) -> None:
        """Raises Refusal. A reply that it leaves unfinished breaks off, which the client sees."""
        stream = self.stream
        when_gone(self.receive, stream.abandon)
        try:
            await self.pass_on_reply()
            if not self.has_started:
                await self._say_why_not()
        finally:
            if self._upload is not None:
                self._upload.cancel()
            when_gone(self.receive, None)
            self.finish()

    def finish(self) -> None:
        # After a whole reply the call goes on, for the app's background tasks.
        (self.stream.close if self.is_complete else self.stream.abandon)()

    async def pass_on_reply(self) -> None:
        stream = self.stream
        while not self.is_complete:
            if stream.wants_input and self._upload is None:
                self._upload = asyncio.create_task(self.pass_on_input())
            if stream.pieces:
                piece = stream.pieces.popleft()
                try:
                    await self.pass_on(piece)
                except (ValueError, RuntimeError):
                    # Its worker has checked all that, so the app has written to the worker's link.
                    return
                stream.acknowledge(streams.cost_of(piece.data))
            elif stream.is_over:
                return
            else:
                await self.wait()

    async def wait(self) -> None:
        await self.stream.wait()

    async def pass_on(self, piece: Piece) -> None:
        body = piece.data
        if not self.has_started:
            status, headers, body = web.unpack_reply_head(body)
            await self.start(status, headers)
        is_last = piece.kind in (streams.LAST, streams.WHOLE)
        await self.send({"type": "http.response.body", "body": body, "more_body": not is_last})
        self.is_complete = is_last

    async def start(self, status: int, headers: web.Headers) -> None:
        headers = [pair for pair in headers if pair[0] not in _OWN_HEADERS]
        headers.append((b"roost-call-id", b"%016x" % self.stream.call.record.id))
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        self.has_started = True

    async def pass_on_input(self) -> None:
        size_bytes, has_more = 0, True
        while has_more and (message := await self.receive())["type"] == "http.request":
            size_bytes, has_more = size_bytes + len(message["body"]), message["more_body"]
            if size_bytes > MAX_BODY_BYTES:
                self._refusal = Refusal(413, over_limit("the body has", size_bytes, MAX_BODY_BYTES))
                self.stream.abandon()
                return
            for piece in streams.split(message["body"], streams.MORE if has_more else streams.LAST):
                await self.stream.feed(*piece)

    async def _say_why_not(self) -> None:
        """Only the status, since the client may be anyone. The record has the cause."""
        if self._refusal is not None:
            raise self._refusal
        record, status = self.stream.call.record, 503
        if self.stream.is_whole and record.failure is not None:
            status = failure_status(record.failure)
        phrase = HTTPStatus(status).phrase.encode()
        response = BytesResponse(phrase, b"text/plain; charset=utf-8", status)
        response.headers["roost-call-id"] = format_id(record.id)
        await response(self.scope, self.receive, self.send)
