"""The data port: the routes by which nodes fetch and store blobs, whole or in pieces.

They share the controller's port, which leaves one port to secure and lets nodes be behind NAT.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes, bearer
from roost.api.http.downloads import Downloads, Piece, take_as_node, wanted_span
from roost.api.http.handling import json_response, number, plain_body, read_json, receive_file
from roost.controller.facade import Facade
from roost.model.calls import Part
from roost.model.errors import Busy, NotFound, TooLarge, Unauthorized
from roost.model.limits import MAX_VALUE_BYTES, over_limit
from roost.store.blobs.outages import BlobOutage, WatchedRemote, through_outages
from roost.store.blobs.uploads import Uploads
from roost.wire.cluster.peers import MAX_SHUNNED_PEERS

T = TypeVar("T")

# A node is told to ask again after waiting this long for S3: while that fails, and while it is only
# slow. The second is less than the silence after which a node gives a controller up.
OUTAGE_HOLD_S, HOLD_S = 15.0, 120.0


class _SourceWanted(Struct):
    size_bytes: Annotated[int, Meta(ge=0, le=2 * MAX_VALUE_BYTES)]
    shunned: Annotated[frozenset[str], Meta(max_length=MAX_SHUNNED_PEERS)]


class DataRoutes(Routes):
    def __init__(self, controller: Facade, token: str) -> None:
        super().__init__(controller, token)
        self._downloads: dict[str, Downloads] = defaultdict(Downloads)

    @cached_property
    def _uploads(self) -> Uploads:
        return Uploads(self.controller.blobs)

    async def get_blob(self, request: Request) -> Response:
        pace, wanted = self._downloads[self._node(request)].pace(request), wanted_span(request)
        path = await self._held(self.controller.blobs.fetch, request.path_params["digest"])
        self.controller.blobs.touch(path.name)
        try:
            file = path.open("rb")
        except FileNotFoundError:
            raise NotFound(f"there is no blob {path.name}") from None
        return Piece(file, wanted, pace)

    async def find_source(self, request: Request) -> Response:
        """Name the node from which the asker is to fetch a blob, or null for this controller."""
        asker, digest = self._node(request), request.path_params["digest"]
        # It refuses what is no digest.
        self.controller.blobs.path(digest)
        asked = await read_json(request, _SourceWanted)
        value = Part(digest, asked.size_bytes)
        return json_response(self.controller.roster.find_source(asker, value, asked.shunned))

    async def put_blob(self, request: Request) -> Response:
        self._node(request)
        digest = await receive_file(request, self.controller.blobs)
        await self._held(self.controller.blobs.share, digest)
        return json_response({"blob": digest})

    async def put_piece(self, request: Request) -> Response:
        key = self._node(request), request.path_params["id"]
        at = int(number(request.query_params.get("offset", ""), "offset", 0, MAX_VALUE_BYTES))
        request = plain_body(request, "the upload has", MAX_VALUE_BYTES)
        self._uploads.begin(key)
        async for chunk in request.stream():
            if at + len(chunk) > MAX_VALUE_BYTES:
                raise TooLarge(over_limit("the upload has", at + len(chunk), MAX_VALUE_BYTES))
            self._uploads.write(key, at, chunk)
            at += len(chunk)
        return json_response({})

    async def finish_upload(self, request: Request) -> Response:
        key = self._node(request), request.path_params["id"]
        await self._uploads.finish(key, digest := request.query_params.get("digest", ""))
        await self._held(self.controller.blobs.share, digest)
        return json_response({"blob": digest})

    async def _held(self, move: Callable[[str], Awaitable[T]], digest: str) -> T:
        """Move a blob to or from the remote. Raises Busy, after which a node always asks again."""
        if not isinstance(self.controller.blobs.remote, WatchedRemote):
            return await move(digest)
        try:
            async with asyncio.timeout(HOLD_S):
                return await through_outages(partial(move, digest), OUTAGE_HOLD_S)
        except (BlobOutage, TimeoutError):
            raise Busy("the controller is waiting for S3") from None

    def _node(self, request: Request) -> str:
        """Its name. From here on the connection is watched for the death of its path."""
        if (member := self.controller.roster.members.member_of(bearer(request))) is None:
            raise Unauthorized("the data port is for the cluster's nodes alone")
        take_as_node(request)
        return member.name
