"""The routes behind the SDK. They carry pickles without opening them, and many calls at a time."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http import (
    MAX_SMALL_BODY_BYTES,
    BytesResponse,
    Caller,
    Routes,
    check_declared_size,
    decode_json,
    encode_json,
    json_response,
    read_body,
    to_payload,
)
from roost.api.views import failure_view
from roost.controller.calls import Submission
from roost.model.calls import Payload, format_id, parse_id
from roost.model.errors import InvalidInput, TooLarge, Unavailable
from roost.model.limits import MAX_CALLS_PER_REQUEST, MAX_PICKLE_BYTES, MB, over_limit
from roost.model.options import CALL_OPTIONS, check_option
from roost.store.blobs import BlobWriter
from roost.store.records import StoredCall
from roost.wire import frames

# Larger arguments are uploaded first.
MAX_SUBMIT_BYTES = 16 * MB
# Archives come this way too, and one of incompressible files is a little larger than they are.
MAX_UPLOAD_BYTES = MAX_PICKLE_BYTES + 32 * MB

Key = Annotated[str, Meta(pattern="^[0-9a-f]{16,64}$")]
WaitS = Annotated[float, Meta(ge=0, le=60)]


class _Submit(Struct):
    function: str
    key: Key
    version: str | None = None
    # Whether the key also names a job.
    job: bool = False
    parent: str | None = None
    wait_s: WaitS = 0.0
    # The digests of uploaded arguments, by their place in the batch.
    blobs: dict[int, str] = {}
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int | None = None


class _Outcomes(Struct):
    ids: Annotated[list[str], Meta(min_length=1, max_length=MAX_CALLS_PER_REQUEST)]
    wait_s: WaitS = 0.0


class _Cancel(Struct):
    key: Key


class SdkRoutes(Routes):
    async def submit(self, request: Request) -> Response:
        controller, caller = self.controller, self.caller(request)
        parts = frames.unpack(await read_body(request, MAX_SUBMIT_BYTES), MAX_CALLS_PER_REQUEST + 1)
        if len(parts) < 2:
            raise InvalidInput("a submission needs a header and at least one call's arguments")
        header = decode_json(parts[0], _Submit, "the submission's header")
        caller.check(caller.namespace, header.function)
        for name in CALL_OPTIONS:
            check_option(name, getattr(header, name))
        batch = [
            self._uploaded(header.blobs[index])
            if index in header.blobs
            else await to_payload(controller.blobs, "pickle", data)
            for index, data in enumerate(parts[1:])
        ]
        version, spec = controller.catalog.resolve(
            caller.namespace, header.function, header.version
        )
        submission = Submission(
            version, spec, "pickle", header.memory_mb, header.timeout_s, header.retries,
            header.key, header.key if header.job else None,
            parse_id(header.parent) if header.parent else None,
        )  # fmt: skip
        calls = controller.calls.submit(submission, batch)
        await controller.queries.wait_for_any(calls, header.wait_s)
        try:
            if not all(call.settled for call in calls):
                await controller.journal.commit()
        except Unavailable:
            for call in calls:
                controller.calls.cancel(call)
            raise
        finished = [call.stored for call in calls if call.settled] if header.wait_s else []
        ids = [format_id(call.record.id) for call in calls]
        return self._reply(caller, finished, ids=ids, version=version.id)

    async def outcomes(self, request: Request) -> Response:
        caller = self.caller(request)
        asked = decode_json(await read_body(request, MAX_SMALL_BODY_BYTES), _Outcomes)
        ids = [parse_id(text) for text in asked.ids]
        return self._reply(caller, await self.controller.queries.finished(ids, asked.wait_s))

    async def cancel(self, request: Request) -> Response:
        caller = self.caller(request)
        key = decode_json(await read_body(request, MAX_SMALL_BODY_BYTES), _Cancel).key
        live = self.controller.calls.live.values()
        calls = [call for call in live if key in (call.key, call.record.job)]
        for call in calls:
            caller.check(call.record.namespace, call.record.function)
            self.controller.calls.cancel(call)
        return json_response({"cancelled": len(calls)})

    async def upload(self, request: Request) -> Response:
        self.caller(request)
        check_declared_size(request, "the upload has", MAX_UPLOAD_BYTES)
        size_bytes = 0
        with BlobWriter(self.controller.blobs) as writer:
            async for chunk in request.stream():
                size_bytes += len(chunk)
                if size_bytes > MAX_UPLOAD_BYTES:
                    raise TooLarge(over_limit("the upload has", size_bytes, MAX_UPLOAD_BYTES))
                writer.write(chunk)
            return json_response({"blob": await asyncio.to_thread(writer.finish)})

    def _uploaded(self, digest: str) -> Payload:
        size_bytes = self.controller.blobs.claim(digest)
        if size_bytes > MAX_PICKLE_BYTES:
            raise TooLarge(over_limit("the arguments take", size_bytes))
        return Payload("pickle", size_bytes, b"", digest)

    def _reply(self, caller: Caller, finished: list[StoredCall], **more: object) -> Response:
        outcomes, values = [], []
        for call in finished:
            record, value = call.record, call.value
            caller.check(record.namespace, record.function)
            outcomes.append(
                (
                    format_id(record.id),
                    record.status,
                    failure_view(record.failure),
                    value and value.encoding,
                    bool(value and value.blob),
                )
            )
            values.append(value.data if value else b"")
        cursor = finished and self.controller.logs.run_cursors.get(finished[0].record.version)
        header = {"outcomes": outcomes, "log_cursor": format_id(cursor) if cursor else None, **more}
        return BytesResponse(frames.pack([encode_json(header), *values]), frames.MEDIA_TYPE)
