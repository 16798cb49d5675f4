"""The data port: the routes by which nodes fetch and store blobs, whole or in pieces."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import BinaryIO, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.callers import Routes, bearer
from roost.api.http.handling import (
    json_response,
    number,
    plain_body,
    receive_file,
    transport_of,
)
from roost.api.http.tenancy import NODES, charge_to
from roost.controller.facade import Facade
from roost.host.network.pacing import Outlet, Pacer
from roost.model.errors import Busy, InvalidInput, NotFound, TooLarge, Unauthorized
from roost.model.latest import Latest
from roost.model.limits import MAX_VALUE_BYTES, over_limit
from roost.policy.shares.flows.sending import Transfer
from roost.store.blobs.outages import BlobOutage, WatchedRemote, through_outages
from roost.store.blobs.uploads import Uploads
from roost.wire.cluster.flows import FLOW_HEADER, read_flow
from roost.wire.sockets import fail_when_silent

T = TypeVar("T")

# A node whose path has died cannot say so. One that was only slow asks for the rest.
SILENCE_S = 20.0
# How many of a node's downloads keep their rates from one piece to the next.
MAX_TRANSFERS = 64
# A node is told to ask again after waiting this long for S3: while that fails, and while it is only
# slow. The second is less than the silence after which a node gives a controller up.
OUTAGE_HOLD_S, HOLD_S = 15.0, 120.0

_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")


class _Downloads:
    """One node's. The sender is the end that sees the queue, so their controllers run here."""

    def __init__(self) -> None:
        self.pacer = Pacer()
        self._transfers: Latest[str, Transfer] = Latest(MAX_TRANSFERS)

    def transfer(self, header: str) -> Transfer:
        flow_id, claim = read_flow(header)
        transfer = self._transfers.renew(flow_id, lambda: Transfer(claim))
        transfer.claim = claim
        return transfer


class _Piece(Response):
    """A span of a file, which it closes. It is empty if it was asked for beyond the end."""

    def __init__(
        self,
        file: BinaryIO,
        wanted: range | None,
        transport: asyncio.WriteTransport,
        pace: Callable[[Outlet, int, range], Awaitable[None]],
    ) -> None:
        self._file, self._transport, self._pace = file, transport, pace
        size_bytes = os.fstat(file.fileno()).st_size
        self._span, status, headers = range(size_bytes), 200, {}
        if wanted is not None:
            self._span = span = self._span[wanted.start : wanted.stop]
            status, part = (206, f"{span[0]}-{span[-1]}") if span else (416, "*")
            headers["content-range"] = f"bytes {part}/{size_bytes}"
        headers["content-length"] = str(len(self._span))
        super().__init__(None, status, headers, "application/octet-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: memoryview) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        with self._file:
            headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
            start = {"status": self.status_code, "headers": headers}
            await send({"type": "http.response.start", **start})
            try:
                if scope["method"] != "HEAD":
                    await self._pace(
                        Outlet(self._transport, write), self._file.fileno(), self._span
                    )
            except OSError:
                self._transport.abort()
                # Ending the reply before the server has seen that would be logged as an error.
                while (await receive())["type"] != "http.disconnect":
                    pass
            await send({"type": "http.response.body"})


class DataRoutes(Routes):
    def __init__(self, controller: Facade, token: str) -> None:
        super().__init__(controller, token)
        self._downloads: dict[str, _Downloads] = defaultdict(_Downloads)

    @cached_property
    def _uploads(self) -> Uploads:
        return Uploads(self.controller.blobs)

    async def get_blob(self, request: Request) -> Response:
        downloads = self._downloads[self._node(request)]
        header, wanted = request.headers.get(FLOW_HEADER), _wanted(request)
        transfer = None if header is None else downloads.transfer(header)
        path = await self._held(self.controller.blobs.fetch, request.path_params["digest"])
        self.controller.blobs.claim(path.name)
        try:
            file = path.open("rb")
        except FileNotFoundError:
            raise NotFound(f"there is no blob {path.name}") from None
        return _Piece(
            file, wanted, transport_of(request.receive), partial(downloads.pacer.send, transfer)
        )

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
        charge_to(request, NODES)
        if not (transport := transport_of(request.receive)).is_closing():
            fail_when_silent(transport.get_extra_info("socket"), SILENCE_S)
        return member.name


def _wanted(request: Request) -> range | None:
    if (text := request.headers.get("range")) is None:
        return None
    if (match := _RANGE.fullmatch(text)) is None:
        raise InvalidInput(f"Range must be like bytes=0-99 or bytes=100-, not {text!r:.60}")
    return range(int(match[1]), int(match[2]) + 1 if match[2] else 2**62)
