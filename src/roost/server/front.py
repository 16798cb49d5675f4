"""What answers on a controller's port in a cluster, whether or not that controller leads.

A standby passes each connection on to the leader, unread and under TLS, so any controller's URL
will do. With no leader to reach that way, it answers 503.
"""

import asyncio
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from roost.api.http import refusal
from roost.host.splice import Half
from roost.sdk.transport import tls_for

CONNECT_S = 2.0
# Two standbys that briefly take each other for the leader would pass a connection round for ever.
MAX_RELAYS = 4096


class Front:
    def __init__(self, ca: str | None, certificate: str) -> None:
        # This controller's, while it leads.
        self.app: ASGIApp | None = None
        self.leader_url: str | None = None
        self.relays: set[_Relay] = set()
        self.ca = ca
        self.certificate = certificate
        # Why the bus carries no messages, while that is so.
        self.bus_outage: str | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.app is not None:
            await self.app(scope, receive, send)
            return
        # A client that is still sending would see a reset, and not know that it may try again.
        while (await receive()).get("more_body"):
            pass
        why = self.bus_outage or "try again"
        response = refusal(503, f"no controller leads at the moment; {why}", "standby")
        response.headers.update({"Retry-After": "1", "Connection": "close"})
        await response(scope, receive, send)

    def follow(self, leader_url: str | None) -> None:
        if leader_url != self.leader_url:
            self.leader_url = leader_url
            for relay in list(self.relays):
                relay.close()

    def protocol(self, own: Callable[[], asyncio.Protocol]) -> asyncio.Protocol:
        url = self.leader_url if self.app is None else None
        # Requests that are passed on unread would lack the prefix of a leader behind a proxy.
        if url is not None and not urlsplit(url).path and len(self.relays) < MAX_RELAYS:
            return _Relay(self, url, own)
        return own()


class _Relay(Half):
    def __init__(self, front: Front, url: str, own: Callable[[], asyncio.Protocol]) -> None:
        self._front = front
        self._url = urlsplit(url)
        self._own = own
        self._early = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._front.relays.add(self)
        self._task = asyncio.create_task(self._connect())

    def data_received(self, data: bytes) -> None:
        if self.other is None:
            self._early += data
            self.transport.pause_reading()
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._front.relays.discard(self)
        super().connection_lost(exc)

    def close(self) -> None:
        if self.other is not None:
            self.transport.close()

    async def _connect(self) -> None:
        secure = self._url.scheme == "https"
        reader: asyncio.Protocol = self
        try:
            async with asyncio.timeout(CONNECT_S):
                _, leader = await asyncio.get_running_loop().create_connection(
                    Half,
                    self._url.hostname or "",
                    self._url.port or (443 if secure else 80),
                    ssl=tls_for(self._url.geturl(), self._front.ca, self._front.certificate),
                )
            self.other, leader.other = leader, self
            if self.transport.is_closing():
                leader.transport.close()
        except OSError:
            self._front.relays.discard(self)
            if not self.transport.is_closing():
                self.transport.set_protocol(reader := self._own())
                reader.connection_made(self.transport)
        if self._early and not self.transport.is_closing():
            self.transport.resume_reading()
            reader.data_received(self._early)
