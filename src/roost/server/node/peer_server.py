"""Serves a node's values to the peers that a controller has sent to it.

It answers the data port's request for a blob. A reply may hold less than was asked for, as of a
value that is still arriving, and the peer then asks for the rest.
"""

import asyncio
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.callers import bearer
from roost.api.http.downloads import Downloads, Pace, Piece, take_as_node, wanted_span
from roost.api.http.handling import error_response
from roost.invoker.values.dataport import DataPort
from roost.invoker.values.peers import PeerFetch
from roost.model.errors import Busy, InvalidInput, NotFound, RoostError, Unauthorized
from roost.model.latest import Latest
from roost.model.limits import KB, MB
from roost.store.blobs.files import Blobs
from roost.wire.cluster.flows import FLOW_HEADER, read_flow
from roost.wire.cluster.peers import granted_to

ROUTE = "/v1/data/blobs/"
# A request waits this long for bytes to arrive here, and is then told to ask again.
HOLD_S = 2.0
# It waits for this many, so that a slow value is not passed on packet by packet.
LEAST_REPLY_BYTES = 256 * KB
# Each request shows its grant, so this is the most that a node still gets after its removal.
MOST_REPLY_BYTES = 64 * MB
MAX_ASKERS = 1024


class PeerServer:
    """The ASGI app that sends this node's blobs to its peers."""

    def __init__(self, blobs: Blobs, port: DataPort) -> None:
        # None until a controller has sent one.
        self.grant_key: bytes | None = None
        self._blobs = blobs
        self._port = port
        self._downloads: Latest[str, Downloads] = Latest(MAX_ASKERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except RoostError as error:
            response = error_response(error)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        digest = request.scope["path"].removeprefix(ROUTE)
        asker = self.grant_key and granted_to(self.grant_key, bearer(request), digest)
        if not asker:
            raise Unauthorized("this port is for the nodes that a controller sends here")
        take_as_node(request)
        if request.method != "GET" or not (wanted := wanted_span(request)):
            raise InvalidInput("a node answers only GET with a Range")
        pace = self._downloads.renew(asker, Downloads).pace(request)
        wanted = wanted[:MOST_REPLY_BYTES]
        if (fetch := self._port.peer_fetches.get(digest)) is not None:
            if (flow := request.headers.get(FLOW_HEADER)) is not None:
                # Or an urgent call there would wait behind a best-effort fetch here.
                claim = read_flow(flow)[1]
                fetch.hold(claim, self._port.claiming(digest, claim))
            if (piece := await _arriving(fetch, wanted, pace)) is not None:
                return piece
        with suppress(FileNotFoundError):
            file = self._blobs.path(digest).open("rb")
            # As a use, this puts it last in line for eviction. The open file outlasts one anyway.
            with self._blobs.using(digest):
                return Piece(file, wanted, pace)
        raise NotFound(f"this node has no blob {digest}")


async def _arriving(fetch: PeerFetch, wanted: range, pace: Pace) -> Piece | None:
    """Wait for part of a span of a value that is being fetched. None once the fetch has ended."""
    least_bytes = wanted[:LEAST_REPLY_BYTES].stop
    with suppress(TimeoutError):
        async with asyncio.timeout(HOLD_S):
            while not fetch.has_ended:
                if piece := _piece(fetch, wanted, least_bytes, pace):
                    return piece
                fetch.changed.clear()
                await fetch.changed.wait()
            return None
    if piece := _piece(fetch, wanted, wanted.start + 1, pace):
        return piece
    raise Busy("the value has yet to reach this node")


def _piece(fetch: PeerFetch, wanted: range, least_bytes: int, pace: Pace) -> Piece | None:
    """The part of a span that has arrived, or None if the file has fewer than `least_bytes`."""
    if fetch.file is None or fetch.arrived is None:
        return None
    unbroken_bytes, size_bytes = fetch.arrived
    if unbroken_bytes < min(least_bytes, size_bytes):
        return None
    try:
        file = fetch.file.open("rb")
    except FileNotFoundError:
        # It has just been checked, and the fetch is about to end or to begin again.
        return None
    return Piece(file, range(wanted.start, min(wanted.stop, unbroken_bytes)), pace, size_bytes)
