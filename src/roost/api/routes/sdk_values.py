"""The values that the SDK uploads, puts and refers to, and how a submission takes them up."""

from functools import cached_property

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Caller, Routes
from roost.api.http.handling import decode_json, json_response, read_body, read_json, receive_blob
from roost.api.routes.sdk_messages import Released, SubmitHeader
from roost.controller.facade import Facade
from roost.model.calls import Encoding, Part, Payload, format_id, parse_id
from roost.model.errors import Forbidden, InvalidInput, NotFound, TooLarge
from roost.model.latest import Latest
from roost.model.limits import MAX_PICKLE_BYTES, MAX_VALUE_BYTES, MB, over_limit
from roost.store.blobs.files import Blobs
from roost.wire import frames
from roost.wire.sdk_protocol import NO_BLOB

MAX_REMEMBERED_UPLOADS = 16_384
DIGEST_CHARACTERS = 64


class _Release(Struct):
    released: Released = []


class _News(_Release):
    kept: Released = []


class _Put(_Release):
    # The digest of an uploaded value.
    blob: str | None = None
    parent: str | None = None


class ValueRoutes(Routes):
    @cached_property
    def _uploaded(self) -> Latest[tuple[str, str], None]:
        """By namespace and digest, so that a claim tells nothing of other tenants' values."""
        return Latest(MAX_REMEMBERED_UPLOADS)

    @cached_property
    def _samples(self) -> Latest[tuple[str, str], None]:
        """By namespace and the digest of a few of a value's bytes."""
        return Latest(MAX_REMEMBERED_UPLOADS)

    async def sample(self, request: Request) -> Response:
        """Remember a sample, and say whether it was known. If not, its value is new here."""
        caller = self.caller(request)
        key = (caller.namespace, request.path_params["digest"][:DIGEST_CHARACTERS])
        if caller.role == "invoke":
            return json_response({"is_known": False})
        is_known = key in self._samples
        self._samples.keep(key, None)
        return json_response({"is_known": is_known})

    async def upload(self, request: Request) -> Response:
        caller = self.caller(request)
        limit_bytes = MAX_PICKLE_BYTES if caller.role == "invoke" else MAX_VALUE_BYTES
        digest = await receive_blob(request, self.controller.blobs, limit_bytes)
        if caller.role != "invoke":
            self._uploaded.keep((caller.namespace, digest), None)
        return json_response({"blob": digest})

    async def claim(self, request: Request) -> Response:
        """Say whether these bytes need not be uploaded again, and keep them for a submission."""
        caller, digest = self.caller(request), request.path_params["digest"]
        is_there = caller.role != "invoke" and (caller.namespace, digest) in self._uploaded
        try:
            if is_there:
                self.controller.blobs.claim(digest)
                self._uploaded.keep((caller.namespace, digest), None)
        except InvalidInput:
            is_there = False
        return json_response({"is_there": is_there})

    async def put(self, request: Request) -> Response:
        caller, controller = self.caller(request), self.controller
        if caller.role == "invoke":
            raise Forbidden("this token can only invoke functions, and cannot put values")
        parts = frames.unpack(await read_body(request, 2 * MB), 2)
        header = decode_json(parts[0] if len(parts) == 2 else b"", _Put, "the value's header")
        await release(controller, caller, header.released)
        if header.blob is None:
            value = await controller.blobs.payload("pickle", parts[1])
        else:
            size_bytes = (await _claim(controller.blobs, header.blob)).size_bytes
            value = Payload("pickle", size_bytes, b"", header.blob)
        parent = parse_id(header.parent) if header.parent and caller.role == "worker" else None
        call_id = await controller.references.put(caller.namespace, value, parent)
        return json_response({"id": format_id(call_id)})

    async def release(self, request: Request) -> Response:
        caller = self.caller(request)
        news = await read_json(request, _News)
        await self.controller.references.keep([*map(parse_id, news.kept)], caller.check_call)
        await release(self.controller, caller, news.released)
        return json_response({})


async def release(controller: Facade, caller: Caller, ids: list[str]) -> None:
    await controller.references.release([*map(parse_id, ids)], caller.check_call)


async def arguments_of(
    controller: Facade, caller: Caller, header: SubmitHeader, inline: list[bytes]
) -> list[Payload]:
    """The arguments of each call of a submission."""
    batch = await _payloads(controller.blobs, header, inline)
    if not header.refs:
        return batch
    batch = [
        each._replace(refs=tuple(dict.fromkeys(map(parse_id, header.refs.get(index, ())))))
        for index, each in enumerate(batch)
    ]
    to_store = header.job is not None and header.job.stored
    return await controller.references.take(batch, caller.check_call, to_store=to_store)


async def _payloads(blobs: Blobs, header: SubmitHeader, inline: list[bytes]) -> list[Payload]:
    encoding: Encoding = "plain" if header.plain else "pickle"
    if not (header.blobs or header.parts):
        return [await blobs.payload(encoding, data) for data in inline]
    digests = {*header.blobs.values(), *(each for some in header.parts.values() for each in some)}
    uploaded = {digest: await _claim(blobs, digest) for digest in digests}
    batch = []
    for index, data in enumerate(inline):
        if (digest := header.blobs.get(index)) is None:
            payload = await blobs.payload(encoding, data)
        else:
            payload = Payload(encoding, uploaded[digest].size_bytes, b"", digest)
        if header.plain and payload.size_bytes > MAX_PICKLE_BYTES:
            raise TooLarge(over_limit("the arguments take", payload.size_bytes))
        parts = tuple(uploaded[each] for each in header.parts.get(index, ()))
        batch.append(payload._replace(parts=parts))
    return batch


async def _claim(blobs: Blobs, digest: str) -> Part:
    try:
        await blobs.fetch(digest)
    except NotFound:
        raise InvalidInput(f"{NO_BLOB} {digest}; upload it again") from None
    return Part(digest, blobs.claim(digest))
