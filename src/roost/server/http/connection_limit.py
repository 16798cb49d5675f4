"""Keeps connections from taking the descriptors that workers and the store need.

Past half of the process's descriptors, a new connection is a surplus one. It is kept if its request
is from a tenant that has not used its part, and is otherwise refused with a reply. Past three
quarters, the surplus connection that has waited longest is closed without one.
"""

import asyncio
import resource

from starlette.types import Receive, Scope, Send

from roost.api.http.handling import refusal
from roost.api.http.tenancy import ANONYMOUS, NODES, ON_TENANT
from roost.policy.allotment import Allotment
from roost.server.http.connection import Connection

# For a surplus connection to send its request.
PATIENCE_S = 2.0


class ConnectionLimit:
    """The connections of one server, by tenant."""

    def __init__(self) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The last sixteenth below three quarters is for those that have yet to say whose they are.
        self.allotment = Allotment(descriptors // 2, descriptors * 3 // 16)
        self._most = descriptors * 3 // 4
        self._parties: dict[Connection, str] = {}
        # Oldest first, each with the timer that ends it.
        self._surplus: dict[Connection, asyncio.TimerHandle] = {}

    def enter(self, connection: Connection) -> None:
        if self.allotment.total < self.allotment.limit:
            self.admit(connection, ANONYMOUS)
        else:
            connection.app = _Surplus(self, connection)
            loop = asyncio.get_running_loop()
            self._surplus[connection] = loop.call_later(PATIENCE_S, connection.transport.abort)
        if self.allotment.total + len(self._surplus) > self._most:
            self.leave(oldest := next(iter(self._surplus)))
            oldest.transport.abort()

    def admit(self, connection: Connection, party: str) -> None:
        """Count the connection for that party, and for no other."""
        if self._parties.get(connection) != party and connection in connection.connections:
            self.leave(connection)
            self._parties[connection] = party
            self.allotment.add(party, 1)

    def leave(self, connection: Connection) -> None:
        if (timer := self._surplus.pop(connection, None)) is not None:
            timer.cancel()
        if (party := self._parties.pop(connection, None)) is not None:
            self.allotment.add(party, -1)


def party_of(tenant: str, is_worker: bool) -> str:
    """The name under which a connection is counted.

    A tenant's workers are counted apart, since its clients may be waiting for them.
    """
    return f"{tenant}'s workers" if is_worker else tenant


class _NoRoom(Exception):
    """A tenant has no room for a connection. Routes let this pass, as they would not close it."""


class _Surplus:
    """Stands in for the app on one connection, until a request has shown whose it is."""

    def __init__(self, connection_limit: ConnectionLimit, connection: Connection) -> None:
        self._limit = connection_limit
        self._connection = connection
        self._app = connection.app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection_limit, connection = self._limit, self._connection
        exchange = connection.exchanges[0]
        # A request that shows no credential, such as for /healthz, gets one reply.
        keep_alive, exchange.keep_alive = exchange.keep_alive, False

        def on_tenant(tenant: str, is_worker: bool) -> None:
            party = party_of(tenant, is_worker)
            if (
                connection.app is self
                and tenant != NODES
                and not connection_limit.allotment.room(party)
            ):
                raise _NoRoom(party)
            connection.app, exchange.keep_alive = self._app, keep_alive
            connection.on_tenant(tenant, is_worker)

        scope[ON_TENANT] = on_tenant
        try:
            await self._app(scope, receive, send)
        except _NoRoom as full:
            # A client that is still sending would see a reset, and not the reason.
            while (await receive()).get("more_body"):
                pass
            limit = f"the server's limit of {connection_limit.allotment.limit:,} connections"
            response = refusal(503, f"there is no room for {full} in {limit}")
            response.headers["Retry-After"] = "1"
            await response(scope, receive, send)
