"""The routes that make calls and read them."""

import hashlib
import time
from collections.abc import Iterator, Sequence

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http import events
from roost.api.http.arguments import (
    DELAY_HEADER,
    apply_option_headers,
    checked_keywords,
    idempotency_key,
    is_json,
    is_plain,
)
from roost.api.http.bodies import release_body
from roost.api.http.callers import Caller, Routes
from roost.api.http.handling import (
    MAX_WAIT_S,
    BytesResponse,
    failure_status,
    has_replied,
    json_response,
    optional_choice,
    optional_id,
    query_count,
    raw_headers,
    read_body,
    wait_s,
    when_gone,
)
from roost.api.http.prefix import location, stated_prefix
from roost.api.http.shortcuts import BEGUN, OFFER_SHORTCUT
from roost.api.http.streaming import BlobResponse, paged_json
from roost.api.routes.repeated_calls import RepeatedCalls
from roost.api.schemas.calls import Logs
from roost.api.views.explain import explain_view
from roost.api.views.records import call_view, chunk_view, failure_view
from roost.model.calls import Encoding, Payload, Status, format_id, parse_id
from roost.model.errors import InvalidInput, NotFound, Unavailable
from roost.model.limits import INLINE_ARGUMENT_BYTES, MAX_PAYLOAD_BYTES
from roost.records.calls import NOT_KEPT, Record, StoredCall
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission
from roost.store.filters import CallFilter, LogFilter
from roost.wire.sdk_protocol import PICKLE_MEDIA_TYPE

MAX_LISTED = 10_000
CANCEL_WAIT_S = 5.0
# For one that is due, and has yet to be taken up.
DELAYED_LOG_POLL_S = 0.25

_MEDIA_TYPES: dict[Encoding, str] = {
    "json": "application/json",
    "bytes": "application/octet-stream",
    "pickle": PICKLE_MEDIA_TYPE,
}


class CallRoutes(Routes):
    async def create(self, request: Request) -> Response:
        caller, call = await self._call(request, "json")
        if not call.record.is_final or wait_s(request, None) == 0:
            response = _record_response(request, caller, call, 202)
            response.headers["Location"] = location(
                request, f"/v1/calls/{format_id(call.record.id)}"
            )
            return response
        failure = call.record.failure
        status = 422 if failure and failure.kind == "bad_arguments" else 200
        return _record_response(request, caller, call, status, to_caller=True)

    async def invoke(self, request: Request) -> Response:
        if BEGUN not in request.scope and self._wants_events(
            request, caller := self.caller(request)
        ):
            return await self._stream(request, caller)
        return await self._bare_response(request, *await self._call(request, "bytes"))

    async def _bare_response(self, request: Request, caller: Caller, call: StoredCall) -> Response:
        record, call_id = call.record, format_id(call.record.id)
        if record.status == "succeeded" and call.value is not None:
            response = await self._value_response(request, call, call.value)
        elif record.failure is not None:
            status = failure_status(record.failure)
            response = json_response(
                {"id": call_id, "error": failure_view(record.failure, caller.sees_code)}, status
            )
        else:
            why = "was cancelled" if record.is_final else "will run when the server is back"
            error = {"kind": record.status, "message": f"call {call_id} {why}"}
            response = json_response({"id": call_id, "error": error}, 503)
        response.headers.append("roost-call-id", call_id)
        return response

    async def get(self, request: Request) -> Response:
        call, timeout_s = await self._find(request), wait_s(request, 0.0)
        if not call.record.is_final and timeout_s != 0:
            call = await self.controller.queries.get(call.record.id, timeout_s)
        # A pickle's caller is an SDK, which asks here only for the status.
        record, value = call.record, call.value
        is_shown = not (value and (value.blob or not record.keep_payloads))
        if record.is_final and record.reply != "pickle" and is_shown:
            self.controller.calls.note_read(record)
        return _record_response(request, self.caller(request), call)

    async def result(self, request: Request) -> Response:
        call = await self._find(request)
        call_id = format_id(call.record.id)
        if call.record.is_intermediate:
            raise NotFound(f"call {call_id} succeeded, but {NOT_KEPT}")
        if call.record.status == "succeeded" and call.value is None:
            raise NotFound(
                f"call {call_id} succeeded, but its result is gone: with keep_payloads=False a "
                "result is held for a limited time, and not through a restart of the server"
            )
        if call.record.status != "succeeded" or call.value is None:
            raise NotFound(f"call {call_id} has no result: its status is {call.record.status}")
        return await self._value_response(request, call, call.value)

    async def cancel(self, request: Request) -> Response:
        record = (await self._find(request)).record
        call_id, timeout_s = record.id, wait_s(request, CANCEL_WAIT_S)
        if record.is_delayed:
            await self.controller.delays.cancel(call_id)
        elif (live := self.controller.view.calls.get(call_id)) is not None:
            self.controller.calls.cancel(live)
        call = await self.controller.queries.get(call_id, timeout_s)
        return _record_response(request, self.caller(request), call)

    async def withdraw(self, request: Request) -> Response:
        """Cancel a call unless it has begun, as a future's `cancel` promises."""
        record = (await self._find(request)).record
        if record.is_delayed:
            await self.controller.delays.cancel(record.id)
        elif (live := self.controller.view.calls.get(record.id)) is not None:
            if live.record.status != "queued" or live.record.attempts:
                return json_response({"status": "running"})
            self.controller.calls.cancel(live)
        call = await self.controller.queries.get(record.id, CANCEL_WAIT_S)
        return json_response({"status": call.record.status})

    async def explain(self, request: Request) -> Response:
        self.owner(request)
        call = await self._find(request)
        return json_response(explain_view(self.controller, call, stated_prefix(request)))

    async def list(self, request: Request) -> Response:
        caller, query = self.owner(request), request.query_params
        which = CallFilter(
            caller.namespace,
            query.get("function"),
            optional_choice("status", query.get("status"), Status),
            query.get("job"),
            optional_id("parent", query.get("parent")),
            optional_id("before", query.get("before")),
        )
        limit = query_count(request, "limit", 50, MAX_LISTED)
        queries, prefix = self.controller.queries, stated_prefix(request)

        async def views(page: Sequence[int]) -> Iterator[object]:
            return (call_view(call, prefix) for call in await queries.listed(which, page))

        return await paged_json(await queries.pages(which, limit), views, b'{"calls":', b"}")

    async def logs(self, request: Request) -> Response:
        """One call's output by its path, or that of a function, an app or a version by query."""
        self.owner_or_worker(request)
        query = request.query_params
        after = optional_id("after", query.get("after"))
        if (timeout_s := wait_s(request, 0.0)) is None:
            timeout_s = MAX_WAIT_S
        finished = live = None
        if "id" in request.path_params:
            record = (await self._find(request)).record
            writer = record.batch.first_call if record.batch else record.id
            which, after = LogFilter(record.namespace, call=writer), after or 0
            # Asked first: all that a finished call wrote is in the store.
            finished = record.is_final
            if record.is_delayed and timeout_s:
                until_due_s = max(record.ready_at - time.time(), DELAYED_LOG_POLL_S)
                await self.controller.queries.get(record.id, min(timeout_s, until_due_s))
            live = self.controller.view.calls.get(record.id)
            timeout_s = timeout_s if live else 0.0
        else:
            namespace = self.owner(request).namespace
            which = LogFilter(namespace, None, query.get("function"), query.get("version"))
        limit = query_count(request, "limit", 1000, MAX_LISTED)
        chunks = await self.controller.logs.read(which, after, limit, timeout_s, live)
        view: Logs = {
            "logs": [chunk_view(chunk) for chunk in chunks],
            "cursor": format_id(chunks[-1].id if chunks else after or 0),
            "finished": finished,
        }
        return json_response(view)

    async def _call(self, request: Request, reply: Encoding) -> tuple[Caller, StoredCall]:
        """Make the call that a request asks for, and wait for it as long as it says."""
        controller = self.controller
        if BEGUN in request.scope:
            (caller, call), timeout_s = request.scope[BEGUN], None
        else:
            caller, has_delay = self.caller(request), DELAY_HEADER in raw_headers(request)
            if has_delay and reply != "json":
                raise InvalidInput("a delayed call has no result yet, so make it with /calls")
            timeout_s = wait_s(request, 0.0 if has_delay else None)
            call = await self._submit(request, caller, reply, timeout_s)
            await controller.queries.wait_to_reply(call, 0 if call.record.is_delayed else timeout_s)
        try:
            stored = await controller.queries.acknowledge(call)
        except Unavailable:
            if call.record.idempotency_key is None or not controller.settings.meeting:
                controller.calls.cancel(call)
            raise
        if stored.record.is_delayed and timeout_s != 0:
            stored = await controller.queries.get(stored.record.id, timeout_s)
        return caller, stored

    def _wants_events(self, request: Request, caller: Caller) -> bool:
        name = request.path_params["name"]
        # A bare result has no form for "not yet".
        if request.scope["query_string"]:
            raise InvalidInput("this route takes no query: arguments go in the body")
        caller.check_function(name)
        _, spec = self.controller.catalog.resolve(caller.namespace, name)
        if spec.generator or not spec.streams:
            return spec.generator
        return events.MEDIA_TYPE in raw_headers(request).get(b"accept", b"")

    async def _stream(self, request: Request, caller: Caller) -> Response:
        if b"idempotency-key" in raw_headers(request):
            raise InvalidInput("a stream's items are not stored, so it cannot have a key")
        stream = self.controller.streams.open(*await self._read(request, caller, "bytes", None))
        when_gone(request.receive, stream.abandon)
        await stream.wait(events.BEAT_S)
        # Before the first item, a failure can still have its own status.
        if stream.is_whole and not stream.pieces and stream.call.record.status != "succeeded":
            stream.close()
            return await self._bare_response(request, caller, stream.call.stored)
        return events.EventsResponse(stream, with_traceback=caller.sees_code)

    async def _read(
        self, request: Request, caller: Caller, reply: Encoding, timeout_s: float | None
    ) -> tuple[Submission, Payload]:
        controller, name = self.controller, request.path_params["name"]
        caller.check_function(name)
        body = await read_body(request, MAX_PAYLOAD_BYTES)
        if len(body) > INLINE_ARGUMENT_BYTES and "idempotency-key" not in request.headers:
            # Or each refusal would leave a blob on the disk.
            found = controller.catalog.resolve(caller.namespace, name)
            controller.calls.check_room(Submission(*found, reply, held_open=timeout_s is None))
        if is_json(headers := raw_headers(request), body, unless_binary=reply == "json"):
            arguments = await controller.blobs.payload("json", await checked_keywords(body))
        else:
            arguments = await controller.blobs.payload("bytes", body)
        if arguments.blob:
            del body
            release_body()
        submission = Submission(
            *controller.catalog.resolve(caller.namespace, name), reply, caller=caller.token
        )
        submission.held_open = timeout_s is None
        apply_option_headers(headers, submission)
        caller.check_options(submission)
        return submission, arguments

    async def _submit(
        self, request: Request, caller: Caller, reply: Encoding, timeout_s: float | None
    ) -> LiveCall:
        controller, headers = self.controller, raw_headers(request)
        submission, arguments = await self._read(request, caller, reply, timeout_s)
        if (
            is_plain(headers)
            and not submission.function.streams
            and not request.scope["query_string"]
        ):
            request.scope[OFFER_SHORTCUT](RepeatedCalls(self, request, caller, reply))
        if (key := idempotency_key(headers)) is None:
            return controller.calls.submit(submission, [arguments])[0]
        # One caller's keys never find another's calls, nor one route's the other's replies.
        submission.idempotency_key = f"{key} {caller.token or ''} {reply}"
        submission.fingerprint = (arguments.blob or hashlib.sha256(arguments.data).hexdigest())[:16]
        return (await controller.idempotency.submit(submission, [arguments]))[0]

    async def _find(self, request: Request) -> StoredCall:
        caller = self.caller(request)
        call = await self.controller.queries.get(parse_id(request.path_params["id"]))
        caller.check_call(call.record)
        return call

    async def _value_response(self, request: Request, call: StoredCall, value: Payload) -> Response:
        media_type = _MEDIA_TYPES[value.encoding]
        if value.blob is None:
            if not call.awaited and request.method != "HEAD":
                self.controller.calls.note_read(call.record)
            return BytesResponse(value.data, media_type.encode())
        response = BlobResponse(
            await self.controller.blobs.fetch(value.blob), media_type=media_type
        )
        response.background = BackgroundTask(self._note_sent, request, call.record)
        return response

    async def _note_sent(self, request: Request, record: Record) -> None:
        if has_replied(request) and request.method != "HEAD" and "range" not in request.headers:
            self.controller.calls.note_read(record)


def _record_response(
    request: Request,
    caller: Caller,
    call: StoredCall,
    status: int = 200,
    *,
    to_caller: bool = False,
) -> Response:
    prefix = stated_prefix(request)
    view = call_view(call, prefix, to_caller=to_caller, with_traceback=caller.sees_code)
    return json_response(view, status)
