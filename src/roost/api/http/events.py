"""A generator's items as server-sent events."""

import socket

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.handling import encode_json, transport_of, when_gone
from roost.api.views.records import failure_view
from roost.controller.calls.streams import Stream
from roost.model.calls import format_id
from roost.model.limits import KB
from roost.wire.streams import LAST, cost_of

MEDIA_TYPE = b"text/event-stream"
# So often a silent stream shows its proxies that it is alive.
BEAT_S = 15.0
# Linux would buffer megabytes, and the generator would run that far ahead of its reader.
SEND_BUFFER_BYTES = 32 * KB

UNBUFFERED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class EventsResponse(Response):
    """Each item is an event's JSON. An event named `end` or `error` comes last."""

    def __init__(self, stream: Stream, *, with_traceback: bool) -> None:
        self._stream = stream
        self._with_traceback = with_traceback
        self._is_in_item = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stream = self._stream
        call_id = format_id(stream.call.record.id).encode()
        headers = [(b"content-type", MEDIA_TYPE), (b"roost-call-id", call_id), *UNBUFFERED]
        try:
            when_gone(receive, stream.abandon)
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            is_first = True
            while stream.pieces or not stream.is_over:
                body, cost_bytes = self._take_pieces()
                await send({"type": "http.response.body", "body": body, "more_body": True})
                if is_first and not transport_of(receive).is_closing():
                    link, is_first = transport_of(receive).get_extra_info("socket"), False
                    link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
                stream.acknowledge(cost_bytes)
                await stream.wait(BEAT_S)
            # In the middle of an item, only a reply that breaks off can tell the client.
            if not self._is_in_item:
                await send({"type": "http.response.body", "body": self._last_event()})
        finally:
            stream.abandon()

    def _take_pieces(self) -> tuple[bytes, int]:
        pieces, parts, cost_bytes = self._stream.pieces, [], 0
        if not (pieces or self._is_in_item):
            return b":\n\n", 0
        while pieces and cost_bytes < SEND_BUFFER_BYTES:
            piece = pieces.popleft()
            parts += [b"" if self._is_in_item else b"data: ", piece.data]
            self._is_in_item = piece.kind != LAST
            parts.append(b"" if self._is_in_item else b"\n\n")
            cost_bytes += cost_of(piece.data)
        return b"".join(parts), cost_bytes

    def _last_event(self) -> bytes:
        record = self._stream.call.record
        ending: dict[str, object] = {"id": format_id(record.id)}
        if not self._stream.is_whole:
            message = "the stream was cut: the server is stopping, or has lost its link to the node"
            ending["error"] = {"kind": "node_lost", "message": message}
        elif record.failure is not None:
            ending["error"] = failure_view(record.failure, self._with_traceback)
        elif record.status != "succeeded":
            ending["error"] = {"kind": "cancelled", "message": f"call {ending['id']} was cancelled"}
        name = b"error" if "error" in ending else b"end"
        return b"event: %b\ndata: %b\n\n" % (name, encode_json(ending))
