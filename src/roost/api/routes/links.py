"""Links between a program's sites. None of them listens, so both ends dial and are joined here.

A link is an HTTP upgrade on the controller's port, so it passes NAT and a reverse proxy. The price
is a hop for each message, and that links end when the controller stops.
"""

import asyncio
import re

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.callers import Routes
from roost.api.http.handling import json_response, transport_of
from roost.controller.facade import Facade
from roost.host.network.splice import Half
from roost.model.calls import Key
from roost.model.components import LINK_PAIRED, LINK_PROBE, LINK_SILENCE_S, LINK_UPGRADE
from roost.model.errors import Busy, InvalidInput
from roost.wire.sockets import fail_when_silent

MAX_ENDS_PER_NAMESPACE = 2048

_NAME = re.compile("[0-9a-f]{32}")
# Also for a request that has lost its Upgrade header on the way: a bare nginx drops that, and yet
# carries the connection once it sees this reply.
_SWITCHING = (
    f"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: {LINK_UPGRADE}\r\n\r\n"
).encode()


class _End(Half):
    def __init__(self, routes: "LinkRoutes", key: Key) -> None:
        self._routes = routes
        self._key = key
        self._is_probed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.write(_SWITCHING)
        self._routes.ends.setdefault(self._key[0], set()).add(self)

    def data_received(self, data: bytes) -> None:
        if self._is_probed:
            super().data_received(data)
            return
        self._is_probed = True
        self.transport.write(LINK_PROBE)
        if (other := self._routes.unpaired.pop(self._key, None)) is None:
            self._routes.unpaired[self._key] = self
            return
        self.other, other.other = other, self
        for end in (self, other):
            end.transport.write(LINK_PAIRED)

    def cut(self) -> None:
        self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._routes.ends[self._key[0]].discard(self)
        if self._routes.unpaired.get(self._key) is self:
            del self._routes.unpaired[self._key]
        super().connection_lost(exc)


class _TakenOver(Response):
    """The connection leaves HTTP."""

    def __init__(self, end: _End) -> None:
        self._end = end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        transport: asyncio.Transport = transport_of(receive)
        if not transport.is_closing():
            transport.get_protocol().connection_lost(None)
            transport.set_protocol(self._end)
            fail_when_silent(transport.get_extra_info("socket"), LINK_SILENCE_S)
            self._end.connection_made(transport)


class LinkRoutes(Routes):
    def __init__(self, controller: Facade, token: str) -> None:
        super().__init__(controller, token)
        self.unpaired: dict[Key, _End] = {}
        self.ends: dict[str, set[_End]] = {}

    async def join(self, request: Request) -> Response:
        namespace, name = self.owner_or_worker(request).namespace, request.path_params["name"]
        if not _NAME.fullmatch(name):
            raise InvalidInput("a link's name is 32 hexadecimal digits")
        if len(self.ends.get(namespace, ())) >= MAX_ENDS_PER_NAMESPACE:
            raise Busy(f"{namespace} has its limit of {MAX_ENDS_PER_NAMESPACE // 2:,} links")
        return _TakenOver(_End(self, (namespace, name)))

    async def nodes(self, request: Request) -> Response:
        self.owner_or_worker(request)
        ready = (node.info for node in self.controller.view.nodes if not node.draining)
        views = [{"name": each.name, "labels": each.labels, "cores": each.cores} for each in ready]
        return json_response({"nodes": views})
