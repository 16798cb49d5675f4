"""The shortcut for an SDK that keeps making single calls and waiting for them."""

import asyncio
from functools import partial

from starlette.requests import Request

from roost.api.http.callers import Caller, Routes
from roost.api.http.shortcuts import BEGUN, ENDPOINT, WholeRequest, begin_or_serve
from roost.api.routes.sdk_messages import pack_outcomes, submission_of, unpack_submission
from roost.bus.supervision import report
from roost.model.calls import Payload, format_id
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import DONE
from roost.wire import frames
from roost.wire.sdk_protocol import PROTOCOL_HEADER

_FRAMES = b"content-type: %b\r\n" % frames.MEDIA_TYPE
_PROTOCOL = PROTOCOL_HEADER.encode()
# In a request's scope, while it waits: its timer, and its entry among its call's waiters.
_WAIT = "roost.wait"


class RepeatedSubmits:
    def __init__(self, routes: Routes, first: Request, caller: Caller) -> None:
        """`first` has passed the route's checks, and is no repeat of an earlier request."""
        self._routes = routes
        self._controller = routes.controller
        self._caller = caller
        self._endpoint = first.scope[ENDPOINT]
        self._protocol = dict(first.scope["headers"]).get(_PROTOCOL)
        self._loop = asyncio.get_running_loop()

    def begin(self, request: WholeRequest, headers: dict[bytes, bytes], body: bytes) -> None:
        if (begun := begin_or_serve(self._submit, request, headers, body)) is None:
            return
        call, wait_s = begun
        call.stored.awaited = True
        timer = self._loop.call_later(wait_s, self._end, request, call)
        request.scope[_WAIT] = timer, (wake := partial(self._end, request))
        call.waiters.append(wake)

    def _submit(
        self, _: WholeRequest, headers: dict[bytes, bytes], body: bytes
    ) -> tuple[LiveCall, float] | None:
        """The call, and how long to wait for it. None if the submission is not plain."""
        controller, caller = self._controller, self._caller
        if self._routes.identify(headers) != caller or headers.get(_PROTOCOL) != self._protocol:
            return None
        header, parts = unpack_submission(caller, body)
        if header.job or header.once or len(parts) != 1 or not header.wait_s:
            return None
        if header.blobs or header.parts or header.refs or header.released:
            return None
        # Its reply would overtake the offer of a fused worker, which the next call would miss.
        if header.fusable:
            return None
        what = submission_of(controller, caller, header)
        # Its refusals are counted, and the route would make this one a second time.
        if what.function.refuse_late:
            return None
        if header.idempotency_key is not None and not controller.settings.embedded:
            what.idempotency_key = f"{header.idempotency_key} {caller.token or ''}"
            if not controller.idempotency.is_new(what, header.term):
                return None
        arguments = Payload("plain" if header.plain else "pickle", len(parts[0]), parts[0])
        return controller.calls.submit(what, [arguments])[0], header.wait_s

    def _end(self, request: WholeRequest, call: LiveCall) -> None:
        """The call is done, the time is up, or its waiters have been released."""
        timer, wake = request.scope.pop(_WAIT)
        timer.cancel()
        try:
            if call.state is DONE and call.record.status == "succeeded":
                controller, record = self._controller, call.record
                body = pack_outcomes(
                    controller, self._caller, [call.stored], ids=[format_id(record.id)],
                    version=record.version, term=controller.idempotency.term,
                )  # fmt: skip
                if request.reply(_FRAMES, body):
                    return
        except Exception as error:
            report("server", error)
        if call.state is not DONE:
            call.waiters.remove(wake)
        request.scope[BEGUN], call.stored.awaited = (self._caller, call), call.record.is_final
        request.serve(self._endpoint)
