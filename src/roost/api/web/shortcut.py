"""The shortcut for a web app's small requests with small replies, on a kept connection."""

from collections.abc import Callable
from functools import partial

from starlette.types import Scope

from roost.api.http.shortcuts import BEGUN, WholeRequest, begin_or_serve
from roost.api.web.relay import Refusal
from roost.controller.calls.streams import Stream
from roost.wire import streams, web

# Makes the call for a request with these headers and this body.
Open = Callable[[Scope, dict[bytes, bytes], bytes], Stream]


class WebShortcut:
    def __init__(self, open_stream: Open, host: bytes | None) -> None:
        """It is for one web app, and so for the requests with the same Host."""
        self._open = open_stream
        self._host = host

    def begin(self, request: WholeRequest, headers: dict[bytes, bytes], body: bytes) -> None:
        if (stream := begin_or_serve(self._submit, request, headers, body, Refusal)) is not None:
            request.on_gone, stream.on_change = stream.abandon, partial(_answer, request, stream)

    def _submit(
        self, request: WholeRequest, headers: dict[bytes, bytes], body: bytes
    ) -> Stream | None:
        if headers.get(b"host") != self._host or len(body) > web.INLINE_BODY_BYTES:
            return None
        return self._open(request.scope, headers, body)


def _answer(request: WholeRequest, stream: Stream) -> None:
    """Send the reply if it is whole and plain. Otherwise leave it to a relay."""
    stream.on_change = None
    piece = stream.pieces[0] if stream.pieces else None
    if piece and piece.kind == streams.WHOLE and (reply := web.plain_reply(piece.data)):
        status, lines, body = reply
        if request.reply(lines + b"roost-call-id: %016x\r\n" % piece.call, body, status):
            stream.close()
            return
    request.scope[BEGUN] = stream
    request.serve()
