"""The shortcut for a client that keeps calling one function over one connection."""

from functools import partial

from starlette.requests import Request

from roost.api.http.arguments import check_keywords
from roost.api.http.callers import Caller, Routes
from roost.api.http.handling import encode_json
from roost.api.http.shortcuts import BEGUN, ENDPOINT, WholeRequest, begin_or_serve
from roost.api.views.records import call_view
from roost.bus.supervision import report
from roost.model.calls import Encoding, Payload
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import DONE
from roost.scheduler.calls.submission import Submission

_JSON = b"content-type: application/json\r\n"


class RepeatedCalls:
    def __init__(self, routes: Routes, first: Request, caller: Caller, reply: Encoding) -> None:
        """`first` has passed the route's checks, and has JSON arguments and no options."""
        self._routes = routes
        self._controller = routes.controller
        self._caller = caller
        self._reply = reply
        self._name = first.path_params["name"]
        self._endpoint = first.scope[ENDPOINT]

    def begin(self, request: WholeRequest, headers: dict[bytes, bytes], body: bytes) -> None:
        if (call := begin_or_serve(self._submit, request, headers, body)) is not None:
            call.stored.awaited = True
            call.waiters.append(partial(self._end, request))

    def _submit(self, _: WholeRequest, headers: dict[bytes, bytes], body: bytes) -> LiveCall | None:
        """None if the request is not plain."""
        caller, controller = self._caller, self._controller
        version, spec = controller.catalog.resolve(caller.namespace, self._name)
        if (
            headers.get(b"content-type") != b"application/json"
            or self._routes.identify(headers) != caller
            # Its refusals are counted, and the route would make this one a second time.
            or spec.refuse_late
        ):
            return None
        what = Submission(version, spec, self._reply, caller=caller.token, held_open=True)
        data = check_keywords(body)
        return controller.calls.submit(what, [Payload("json", len(data), data)])[0]

    def _end(self, request: WholeRequest, call: LiveCall) -> None:
        """The call is done, or its waiters have been released."""
        if BEGUN in request.scope:
            return
        value = call.stored.value
        has_succeeded = call.state is DONE and call.record.status == "succeeded"
        try:
            if has_succeeded and value is not None and value.encoding == "json" and not value.blob:
                headers, body = _JSON, value.data
                if self._reply == "json":
                    body = encode_json(call_view(call.stored, "", to_caller=True))
                else:
                    headers += b"roost-call-id: %016x\r\n" % call.record.id
                if request.reply(headers, body):
                    return
        except Exception as error:
            report("server", error)
        request.scope[BEGUN], call.stored.awaited = (self._caller, call), call.record.is_final
        request.serve(self._endpoint)
