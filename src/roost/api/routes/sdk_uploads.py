"""The large arguments that the SDK uploads, and how a submission takes them up."""

from functools import cached_property

from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes
from roost.api.http.handling import json_response, receive_blob
from roost.api.routes.sdk_messages import SubmitHeader
from roost.model.calls import Encoding, Part, Payload
from roost.model.errors import InvalidInput, NotFound, TooLarge
from roost.model.latest import Latest
from roost.model.limits import MAX_PICKLE_BYTES, MAX_VALUE_BYTES, over_limit
from roost.store.blobs.files import Blobs
from roost.wire.sdk_protocol import NO_BLOB

MAX_REMEMBERED_UPLOADS = 16_384


class UploadRoutes(Routes):
    @cached_property
    def _uploaded(self) -> Latest[tuple[str, str], None]:
        """By namespace and digest, so that a claim tells nothing of other tenants' values."""
        return Latest(MAX_REMEMBERED_UPLOADS)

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


async def arguments_of(blobs: Blobs, header: SubmitHeader, inline: list[bytes]) -> list[Payload]:
    """The arguments of each call of a submission."""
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
