"""What answers on a controller's port in a cluster, whether or not that controller leads.

A standby passes each connection on to the leader, unread and under TLS, so any controller's URL
will do. With no leader to reach that way, it answers 503. It sees no tenants, so clients' addresses
each have a part of the limit on those connections.
"""

import asyncio
import resource
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from roost.api.http.handling import refusal
from roost.host.network.splice import Half
from roost.policy.allotment import Allotment
from roost.sdk.connection.tls import tls_for
from roost.wire.sockets import address_of

CONNECT_S = 2.0
# Two standbys that briefly take each other for the leader would pass a connection round for ever.
MAX_RELAYS = 4096


class StandbyProxy:
    def __init__(self, ca: str | None, certificate: str) -> None:
        # This controller's, while it leads.
        self.app: ASGIApp | None = None
        self.leader_url: str | None = None
        # Each with its client's address.
        self.relays: dict[_Relay, str] = {}
        # A relay takes two descriptors, so with the spare they take half at most.
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._allotment = Allotment(min(MAX_RELAYS, descriptors // 8))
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
        why = f"no controller leads at the moment; {self.bus_outage or 'try again'}"
        if self.leader_url and not self._allotment.room(address := _address(scope["client"])):
            limit = f"this standby's limit of {self._allotment.limit:,} connections"
            why = f"{address} has used its part of {limit}; the leader is at {self.leader_url}"
        response = refusal(503, why, "standby")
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
        if url is not None and not urlsplit(url).path:
            return _Relay(self, url, own)
        return own()

    def admit(self, relay: "_Relay", address: str) -> bool:
        if has_room := self._allotment.room(address) > 0:
            self.relays[relay] = address
            self._allotment.add(address, 1)
        return has_room

    def leave(self, relay: "_Relay") -> None:
        if (address := self.relays.pop(relay, None)) is not None:
            self._allotment.add(address, -1)


class _Relay(Half):
    def __init__(self, proxy: StandbyProxy, url: str, own: Callable[[], asyncio.Protocol]) -> None:
        self._proxy = proxy
        self._url = url
        self._own = own
        self._early = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._proxy.admit(self, _address(transport.get_extra_info("peername"))):
            self._task = asyncio.create_task(self._connect())
        else:
            self._task = asyncio.create_task(self._refuse())

    def data_received(self, data: bytes) -> None:
        if self.other is None:
            self._early += data
            self.transport.pause_reading()
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._proxy.leave(self)
        super().connection_lost(exc)

    def close(self) -> None:
        if self.other is not None:
            self.transport.close()

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(CONNECT_S):
                tls = tls_for(self._url, self._proxy.ca, self._proxy.certificate)
                _, leader = await asyncio.get_running_loop().create_connection(
                    Half, *address_of(self._url), ssl=tls
                )
            self.other, leader.other = leader, self
            if self.transport.is_closing():
                leader.transport.close()
        except OSError:
            await self._refuse()
        else:
            self._resume(self)

    async def _refuse(self) -> None:
        """Leave the connection to this server's own HTTP, which says why."""
        self._proxy.leave(self)
        if not self.transport.is_closing():
            self.transport.set_protocol(reader := self._own())
            reader.connection_made(self.transport)
            self._resume(reader)

    def _resume(self, reader: asyncio.Protocol) -> None:
        if self._early and not self.transport.is_closing():
            self.transport.resume_reading()
            reader.data_received(self._early)


def _address(peer: tuple[str, int] | None) -> str:
    return peer[0] if peer else ""
