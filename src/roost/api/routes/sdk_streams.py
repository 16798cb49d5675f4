"""The routes behind `.stream()`. The reply is frames of `wire.streams`, as they come.

The SDK acknowledges what its caller has taken by requests of its own, since the buffers of TCP and
of proxies would let a generator run far ahead.
"""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.callers import Caller, Routes
from roost.api.http.events import BEAT_S, UNBUFFERED
from roost.api.http.handling import json_response, number, read_body, wait_for_reader, when_gone
from roost.api.routes.sdk import MAX_SUBMIT_BYTES
from roost.api.routes.sdk_messages import pack_outcomes, submission_of, unpack_submission
from roost.api.routes.sdk_values import arguments_of, release
from roost.controller.calls.streams import Stream
from roost.controller.facade import Facade
from roost.model.calls import parse_id
from roost.model.errors import InvalidInput
from roost.wire import frames
from roost.wire.streams import CLOSE, CREDIT, FRAME, HEAD, WINDOW_BYTES

_HEADERS = [(b"content-type", frames.MEDIA_TYPE), *UNBUFFERED]


class StreamRoutes(Routes):
    async def open(self, request: Request) -> Response:
        controller, caller = self.controller, self.caller(request)
        header, parts = unpack_submission(caller, await read_body(request, MAX_SUBMIT_BYTES))
        if header.job or header.once or len(parts) != 1:
            raise InvalidInput("a stream is one call, and has no key")
        if header.released:
            await release(controller, caller, header.released)
        (arguments,) = await arguments_of(controller, caller, header, parts)
        what = submission_of(controller, caller, header, is_streamed=True)
        return _Frames(controller, caller, controller.streams.open(what, arguments))

    async def acknowledge(self, request: Request) -> Response:
        caller = self.caller(request)
        cost_bytes = number(request.query_params.get("taken", ""), "taken", 0, 2 * WINDOW_BYTES)
        stream = self.controller.streams.by_call.get(parse_id(request.path_params["id"]))
        if stream is not None:
            caller.check_call(stream.call.record)
            stream.acknowledge(int(cost_bytes))
        return json_response({})


class _Frames(Response):
    def __init__(self, controller: Facade, caller: Caller, stream: Stream) -> None:
        self._controller = controller
        self._caller = caller
        self._stream = stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stream = self._stream
        parts = [FRAME.pack(HEAD, 16), b"%016x" % stream.call.record.id]
        try:
            when_gone(receive, stream.abandon)
            wait_for_reader(receive)
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while True:
                await stream.wait(BEAT_S)
                if stream.is_over and not stream.pieces:
                    break
                parts += [] if stream.pieces else [FRAME.pack(CREDIT, 0)]
                while stream.pieces:
                    piece = stream.pieces.popleft()
                    parts += (FRAME.pack(piece.kind, len(piece.data)), piece.data)
                body, parts = b"".join(parts), []
                await send({"type": "http.response.body", "body": body, "more_body": True})
            # A reply that ends without an outcome has been cut.
            if stream.is_whole:
                outcome = pack_outcomes(self._controller, self._caller, [stream.call.stored])
                parts += (FRAME.pack(CLOSE, len(outcome)), outcome)
            await send({"type": "http.response.body", "body": b"".join(parts)})
        finally:
            stream.abandon()
