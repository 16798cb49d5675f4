"""A server of a cluster: it stands by, leads when it gets the lease, and stands by again."""

import asyncio
import math
import os
import secrets
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from roost import __version__
from roost.bus.nats.blob_cipher import BlobCipher
from roost.bus.nats.connection import TROUBLE, Connection, cause_of, describe_outage, parse_servers
from roost.bus.nats.frames import Seal
from roost.bus.nats.hub import Hub
from roost.bus.nats.layout import MEMBER_S, make_missing, probe, set_up
from roost.bus.nats.lease import LOOK_EVERY_S, Holder, Lease
from roost.bus.nats.members import Members
from roost.bus.nats.objects import Objects
from roost.bus.releases import mismatch
from roost.bus.tasks import end_tasks, first_of, unless_ended
from roost.controller.controller import DRAIN_POLL_S, Controller
from roost.controller.members.members import derive, servers_ticket
from roost.controller.members.roster import Roster
from roost.controller.settings import ControllerSettings, Meeting
from roost.host.cgroups.manager import Cgroups
from roost.invoker.invoker import BUSY_HEARTBEAT_S
from roost.model import events
from roost.model.errors import InvalidInput, Unavailable
from roost.records.entities import Identity
from roost.server.blobs.place import check_standby, leaders_blobs, open_bucket
from roost.server.certificate import ClusterCertificate
from roost.server.home import Home
from roost.server.http.listener import Listener
from roost.server.http.serving import HttpServer
from roost.server.key import unlock
from roost.server.node.agent import Agent, host_name
from roost.server.node.slicing import slice_machine
from roost.server.parts import open_store
from roost.server.process import settle_memory, stop_events
from roost.server.settings import Settings
from roost.server.standby_proxy import StandbyProxy
from roost.server.web_ports import WebPorts
from roost.server.wiring import start_controller
from roost.store.blobs.files import Blobs
from roost.store.sql import Store
from roost.wire.cluster.tickets import LINK_VERSION, Invitation

if TYPE_CHECKING:
    from roost.store.blobs.s3.bucket import Bucket

ANNOUNCE_EVERY_S = 1.5
REPAIR_EVERY_S = 2.0
# A leader that cannot write for this long lets a standby try, whose path to the store may be whole.
GIVE_WAY_AFTER_S = 20.0
OWN_NODES_WAIT_S = 10.0
REST_S = 2.0


class ClusterServer:
    def __init__(
        self,
        settings: Settings,
        controller_settings: ControllerSettings,
        store: Store,
        bucket: "Bucket | None",
        connection: Connection,
        secret: bytes,
        own: Holder,
        proxy: StandbyProxy,
        token: str,
        web_ports: WebPorts,
    ) -> None:
        # Set once it leads, or knows who does.
        self.settled = asyncio.Event()
        self._settings = settings
        self._controller_settings = controller_settings
        self._store = store
        self._bucket = bucket
        self._connection = connection
        self._secret = secret
        self._own = own
        self._proxy = proxy
        self._token = token
        self._web_ports = web_ports
        self._seal = Seal(derive(secret, "controllers"))
        self._lease = Lease(connection, self._seal, own)
        self._members = Members(connection)
        self._controller: Controller | None = None
        self._urls: tuple[str, ...] = (own.url,)
        # When each controller of another link version is to be logged.
        self._mismatched: dict[Holder, float] | None = None

    async def run(self, stop: asyncio.Event) -> None:
        await first_of(self._take_turns(stop), self._announce(), self._repair(), self._follow())

    async def outlast_leaving_nodes(self) -> None:
        """Return once no node that is stopping has calls whose end this controller should hear."""
        if self._controller is not None and self._controller.view.running:
            # A node that got the same signal says so in its next heartbeat.
            await asyncio.sleep(2 * BUSY_HEARTBEAT_S)
        while self._controller is not None and any(
            node.draining and node.busy for node in self._controller.view.nodes
        ):
            await asyncio.sleep(DRAIN_POLL_S)

    async def _take_turns(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            await first_of(self._lease.acquire(), stop.wait())
            holding = asyncio.create_task(self._lease.hold())
            try:
                if not stop.is_set():
                    await self._lead(holding, stop)
            except Unavailable as error:
                events.error("cannot_lead", str(error))
            finally:
                await end_tasks([holding])
                await self._lease.release()
            await first_of(asyncio.sleep(REST_S), stop.wait())

    async def _lead(self, holding: asyncio.Task[None], stop: asyncio.Event) -> None:
        self._proxy.follow(None)
        epoch = await self._store.take_over()
        cipher = BlobCipher(derive(self._secret, "blob names"), derive(self._secret, "blobs"))
        objects = Objects(self._connection, cipher) if self._settings.store else None
        async with AsyncExitStack() as stack:
            opening = stack.enter_async_context(
                leaders_blobs(self._settings, self._store, self._bucket, objects)
            )
            # Moving the blobs to another place may take long.
            if (blobs := await unless_ended(opening, holding, stop.wait())) is not None:
                await self._control(epoch, blobs, holding, stop)

    async def _control(
        self, epoch: int, blobs: Blobs, holding: asyncio.Task[None], stop: asyncio.Event
    ) -> None:
        remote = blobs.remote if isinstance(blobs.remote, Objects) else None
        hub = Hub(self._connection, epoch, lambda name: roster.members.link_key(name))
        controller: Controller = Controller(
            self._controller_settings, self._store, blobs, hub, self._secret
        )
        roster: Roster = controller.facade.roster
        scratch = controller.facade.blobs.incoming
        encrypting = [asyncio.create_task(remote.encrypt_old(scratch))] if remote else []
        try:
            roster.urls = self._urls
            self._proxy.app = await start_controller(controller, self._token)
            self._controller = controller
            await self._web_ports.start(controller.facade, self._token)
            events.info("leading", epoch=epoch)
            self.settled.set()
            deposed = controller.deposed
            await first_of(holding, stop.wait(), deposed.wait(), self._fails_for_long(controller))
            if not stop.is_set():
                events.warning("leadership_lost", epoch=epoch)
        finally:
            self._controller = self._proxy.app = None
            self._web_ports.stop()
            await end_tasks(encrypting)
            # Running calls go on, and the next controller takes them over.
            await controller.drain(0.0, stop)
            await hub.close()
            await controller.stop()
            controller.close()

    async def _fails_for_long(self, controller: Controller) -> None:
        while True:
            await asyncio.sleep(1.0)
            failing_s = time.monotonic() - (controller.view.store_failing_since_s or math.inf)
            if failing_s > GIVE_WAY_AFTER_S and len(self._urls) > 1:
                return

    async def _announce(self) -> None:
        own, failures = self._own, 0
        while not self._connection.closed.is_set():
            try:
                await self._members.renew_controller(own, self._seal)
                self._note_controllers(await self._members.controllers(self._seal))
                await probe(self._connection)
                failures, self._connection.outage = 0, None
            except TROUBLE as error:
                if (failures := failures + 1) >= 2:
                    self._connection.outage = describe_outage(self._connection, error)
                if failures == 3:
                    events.warning("bus_failed", f"JetStream does not answer: {cause_of(error)}")
            self._proxy.bus_outage = self._connection.outage
            if self._controller is not None:
                self._controller.facade.roster.bus_outage = self._connection.outage
                self._controller.facade.roster.set_urls(self._urls)
            await asyncio.sleep(ANNOUNCE_EVERY_S)
        raise Unavailable(f"NATS has closed the connection: {self._connection.cause}")

    def _note_controllers(self, controllers: list[Holder]) -> None:
        """Keep the URLs of those that can work with this one, and log each of the others once."""
        now_s, known = time.monotonic(), self._mismatched
        # Those listed at the start may have been stopped for an upgrade, and then lapse first.
        due_s = now_s + MEMBER_S + ANNOUNCE_EVERY_S if known is None else now_s
        mismatched = self._mismatched = {
            each: (known or {}).get(each, due_s)
            for each in controllers
            if each.link_version != LINK_VERSION
        }
        for each in [each for each, at_s in mismatched.items() if at_s <= now_s]:
            why = mismatch("this controller", f"the one at {each.url}", each.release)
            events.error("release_mismatch", why, release=each.release)
            mismatched[each] = math.inf
        urls = sorted(each.url for each in controllers if each not in mismatched)
        self._urls = tuple(dict.fromkeys([self._own.url, *urls]))

    async def _repair(self) -> None:
        """Make anew what NATS loses, which may be its whole store or any one stream or bucket."""
        while True:
            await asyncio.sleep(REPAIR_EVERY_S)
            with suppress(*TROUBLE):
                try:
                    await make_missing(self._connection, with_blobs=self._settings.blobs_in_bus)
                except InvalidInput as refusal:
                    self._connection.complain(str(refusal))

    async def _follow(self) -> None:
        while True:
            holder = self._lease.holder
            other = holder.url if holder and holder.home != self._own.home else None
            if holder and holder.link_version != LINK_VERSION:
                # Either its lease lapses, or this controller ends.
                other = None
            if other is not None and other != self._proxy.leader_url:
                events.info("standing_by", leader=other)
            if other is not None:
                self.settled.set()
            # A dead controller's lease may name the address that this one now has.
            self._proxy.follow(None if other == self._own.url else other)
            await asyncio.sleep(LOOK_EVERY_S / 5)


async def run_in_cluster(
    settings: Settings,
    controller_settings: ControllerSettings,
    home: Home,
    listener: Listener,
    cgroups: Cgroups,
    on_ready: Callable[[str], None],
) -> None:
    stop, hurry = stop_events()
    servers = parse_servers(settings.bus or "")
    bucket = await open_bucket(settings)
    async with AsyncExitStack() as stack:
        store = await open_store(settings)
        stack.push_async_callback(store.close)
        await unlock(store, settings)
        identity = await store.identity(
            Identity(os.urandom(6).hex(), secrets.token_hex(32), home.token())
        )
        token, secret = settings.token or home.share_token(identity.token), identity.secret.encode()
        connection = Connection(identity.id)
        stack.push_async_callback(connection.close)
        await connection.open(servers, listener.ca)
        await set_up(connection, with_blobs=settings.blobs_in_bus)

        url = listener.advertised_url(towards=servers[0])
        certificate = ClusterCertificate(secret)
        meeting = Meeting(identity.id, tuple(servers), listener.ca, certificate.pem)
        proxy = StandbyProxy(listener.ca, certificate.pem)
        own = Holder(home.id(), os.urandom(6).hex(), url, LINK_VERSION, __version__)
        http = HttpServer(
            proxy, listener, proxy.protocol, certificate.server_tls, spool_folder=home.path
        )
        server = ClusterServer(
            settings, replace(controller_settings, meeting=meeting), store, bucket, connection,
            secret, own, proxy, token, WebPorts(settings, listener, http, url),
        )  # fmt: skip
        stack.push_async_callback(http.close, asyncio.create_task(http.serve()))
        stack.callback(proxy.follow, None)
        step_down = asyncio.Event()
        leading = asyncio.create_task(server.run(step_down))
        await first_of(leading, server.settled.wait(), stop.wait())
        stack.push_async_callback(end_tasks, [leading])
        if not stop.is_set():
            await check_standby(settings, store)

        invitation = Invitation((url,), servers_ticket(secret), listener.ca, certificate.pem)
        agents = [
            Agent(
                _for_own_node(settings, number), Path(settings.home, "members", f"own-{number}"),
                replace(info, name=host_name()), cgroups, invitation,
            )
            for number, info in enumerate(slice_machine(settings, cgroups), 1)
        ]  # fmt: skip
        running = [asyncio.create_task(agent.run(stop, hurry)) for agent in agents]
        try:
            await first_of(leading, *running, stop.wait(), _all_joined(agents))
            settle_memory()
            home.announce(listener.url, token, ca=listener.ca, embedded=False)
            on_ready(listener.url)
            await first_of(leading, *running, stop.wait())
        finally:
            # Its nodes go first, so that it can still hear how their calls end.
            stop.set()
            await asyncio.gather(
                *running,
                first_of(
                    server.outlast_leaving_nodes(), hurry.wait(), asyncio.sleep(settings.drain_s)
                ),
                return_exceptions=True,
            )
            step_down.set()
            with suppress(Unavailable):
                await leading


def _for_own_node(settings: Settings, number: int) -> Settings:
    """The settings of one of a server's nodes, which get consecutive peer ports if one is fixed."""
    peer_port = settings.peer_port and settings.peer_port + number - 1
    return replace(settings, peer_port=peer_port)


async def _all_joined(agents: list[Agent]) -> None:
    try:
        async with asyncio.timeout(OWN_NODES_WAIT_S):
            for agent in agents:
                await agent.joined.wait()
    except TimeoutError:
        events.warning("join_delayed", "this server's own nodes have not joined yet")
