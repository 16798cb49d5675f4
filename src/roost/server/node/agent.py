"""A node of a cluster, from joining to leaving: `roost node`, and a server's own nodes."""

import asyncio
import itertools
import os
import socket
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import uvloop

from roost import __version__
from roost.bus.messages import GrantKey, Sync, ToNode
from roost.bus.nats.connection import Connection
from roost.bus.nats.spoke import Spoke
from roost.bus.releases import FIRST_RELEASE, mismatch
from roost.bus.supervision import repeat
from roost.bus.tasks import first_of
from roost.host.cgroups.manager import Cgroups
from roost.host.locks import try_lock
from roost.invoker.context import Controllers, NodeContext
from roost.invoker.invoker import BUSY_HEARTBEAT_S, Invoker
from roost.invoker.relay import ApiRelay, needs_encrypting
from roost.invoker.values.dataport import DataPort
from roost.invoker.values.paths import read_paths
from roost.model import events
from roost.model.errors import InvalidInput, NotFound, Unauthorized, Unavailable
from roost.model.limits import GB
from roost.model.nodes import NodeInfo
from roost.server.home import make_home, open_lock
from roost.server.http.serving import HttpServer
from roost.server.node.cached_values import CachedValues
from roost.server.node.handover import HandoverFile
from roost.server.node.invokers import make_context, start_invoker
from roost.server.node.peer_cache import PeerCache
from roost.server.node.peer_listener import PeerListener
from roost.server.node.peer_server import PeerServer
from roost.server.node.slicing import slice_machine
from roost.server.process import prepare_for_workers, stop_events
from roost.server.settings import Settings
from roost.server.versioned_json import read_versioned, write_versioned
from roost.store.blobs.cache import BlobCache
from roost.wire.cluster.peers import PeerPort
from roost.wire.cluster.tickets import LINK_VERSION, Invitation

MEMBERSHIP_FORMAT = 1
FIRST_JOIN_S = 20.0
FLUSH_S = 5.0
# A controller speaks more often than this, so it is time to ask whether the node was removed.
UNHEARD_S = 20.0
TIDY_EVERY_S = 60.0
CACHED_S = 900.0


class Membership(msgspec.Struct):
    """A node's name and credentials in its cluster. They are kept, so a restart needs no ticket."""

    name: str
    credential: str
    link_key: bytes
    cluster: str
    bus: list[str]
    urls: list[str]
    ca: str | None
    # The first release kept none.
    certificate: str | None = None
    format: int = MEMBERSHIP_FORMAT


class Agent:
    def __init__(
        self,
        settings: Settings,
        folder: Path,
        info: NodeInfo,
        cgroups: Cgroups,
        invitation: Invitation | None,
    ) -> None:
        """`info` has the name that it would like."""
        # Set once a controller has spoken to it.
        self.joined = asyncio.Event()
        self.info = info
        self._settings = settings
        self._folder = folder
        self._member_file = folder / "seat.json"
        self._cgroups = cgroups
        self._invitation = invitation
        self._paths = read_paths(settings.addresses)
        self._cache_bytes = int(settings.cache_gb * GB)

    async def run(self, stop: asyncio.Event, hurry: asyncio.Event) -> None:
        joining = asyncio.create_task(self._join())
        await first_of(joining, stop.wait())
        if not joining.done():
            joining.cancel()
            return
        member = joining.result()
        self.info = replace(self.info, name=member.name)
        async with AsyncExitStack() as stack:
            connection = Connection(member.cluster)
            stack.push_async_callback(connection.close)
            await connection.open(member.bus, member.ca)
            spoke = Spoke(connection, self.info, member.link_key)
            controllers = Controllers(",".join(member.urls), member.ca, member.certificate)
            if needs_encrypting(controllers):
                relay = ApiRelay("127.0.0.1", controllers, peer="127.0.0.1")
                stack.callback(relay.close)
                controllers.relay_url = relay.url
            paced = self._settings.shares_network
            port = DataPort(controllers, member.credential, self._paths, paced=paced)
            fetches = None if self._settings.no_peers else port.peer_fetches
            blobs = PeerCache(self._folder / "blobs", port, self._cache_bytes, fetches)
            cached = CachedValues(blobs, spoke.to_controller)
            handover = HandoverFile(self._folder / "handover", member.link_key)
            await first_of(handover.deliver(connection, self.info, blobs), stop.wait())
            if stop.is_set():
                return
            # After the handover, whose results must not be evicted.
            await asyncio.to_thread(blobs.take_stock)
            peers = PeerServer(blobs, port)
            if not self._settings.no_peers:
                spoke.peer_port = await self._serve_peers(peers, member, stack)
            context = make_context(
                self._settings, self.info, cached.send, blobs, self._cgroups,
                self._folder / "scratch", controllers,
            )  # fmt: skip
            invoker = await start_invoker(self._settings, context)
            spoke.attach_node(member.name, partial(self._receive, invoker, cached, peers))
            try:
                await first_of(
                    self._drain(invoker, stop, hurry),
                    self._tidy(context, blobs, invoker),
                    self._check_membership(member, spoke, controllers),
                    _fail_when_closed(connection),
                    _fail_on_other_release(spoke),
                )
            finally:
                port.give_up(partial(_keep_for_handover, spoke, blobs))
                await invoker.stop(hurry)
                await spoke.flush(0.0 if hurry.is_set() else FLUSH_S)
                handover.save(spoke.handover())
                await spoke.close(spoke.farewell())

    async def _serve_peers(
        self, peers: PeerServer, member: Membership, stack: AsyncExitStack
    ) -> PeerPort:
        # In a thread, since it may look up names.
        listener = await asyncio.to_thread(
            PeerListener, self._settings, self._paths, [*member.urls, *member.bus], member.link_key
        )
        stack.callback(listener.socket.close)
        http = HttpServer(peers, listener)
        stack.push_async_callback(http.close, asyncio.create_task(http.serve()))
        events.info("serving_peers", node=member.name, urls=" ".join(listener.port.urls))
        return listener.port

    def _receive(
        self, invoker: Invoker, cached: CachedValues, peers: PeerServer, message: ToNode
    ) -> None:
        if isinstance(message, GrantKey):
            peers.grant_key = message.key
            return
        cached.note_received(message)
        invoker.receive(message)
        if isinstance(message, Sync):
            invoker.beat()
            self.joined.set()

    async def _join(self) -> Membership:
        kept = read_versioned(
            self._member_file, Membership, MEMBERSHIP_FORMAT, "delete it and join again"
        )
        invitation = self._invitation
        if kept is not None:
            # A ticket names the controllers of today, and may be for another cluster.
            known = invitation or kept
            where = Controllers(",".join(known.urls), known.ca, known.certificate)
            try:
                return await self._ask(where, kept.credential, forever=True)
            except Unauthorized:
                if invitation is None:
                    raise
        if invitation is None:
            raise InvalidInput(
                "this machine has not joined a cluster; give --join TICKET, or the ROOST_HOME and "
                "--name with which it joined"
            )
        where = Controllers(",".join(invitation.urls), invitation.ca, invitation.certificate)
        return await self._ask(where, invitation.secret, forever=self._settings.bus is not None)

    async def _ask(self, where: Controllers, credential: str, *, forever: bool) -> Membership:
        while True:
            try:
                reply = await _ask_to_join(where, credential, self.info.name, FIRST_JOIN_S)
                break
            except Unavailable as error:
                if not forever:
                    raise
                events.warning("join_delayed", f"still trying to join: {error}")
        member = msgspec.convert(reply, Membership)
        # The way by which it got here works, whatever the controllers call themselves.
        member.urls = list(dict.fromkeys([*member.urls, *where.url.split(",")]))
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_versioned(self._member_file, member)
        except OSError as error:
            # On a full disk the one that it has will do.
            if not (credential == member.credential and self._member_file.exists()):
                raise Unavailable(f"cannot write {self._member_file}: {error.strerror}") from None
        return member

    async def _drain(self, invoker: Invoker, stop: asyncio.Event, hurry: asyncio.Event) -> None:
        await stop.wait()
        invoker.leaving = True
        if invoker.is_busy and not hurry.is_set():
            events.info("draining", "signal again to stop now", up_to_s=self._settings.drain_s)

        async def finish_calls() -> None:
            # Calls may be on their way until a heartbeat has said that it is leaving.
            await asyncio.sleep(2 * BUSY_HEARTBEAT_S)
            while invoker.is_busy:
                await asyncio.sleep(0.02)

        await first_of(finish_calls(), hurry.wait(), asyncio.sleep(self._settings.drain_s))

    async def _tidy(self, context: NodeContext, blobs: BlobCache, invoker: Invoker) -> None:
        async def tidy() -> None:
            now = time.time()
            await asyncio.to_thread(blobs.collect, blobs.in_use(), now - CACHED_S)
            cache_bytes = 0 if blobs.is_short_of_room() else self._cache_bytes
            await asyncio.to_thread(blobs.trim, cache_bytes, now - TIDY_EVERY_S)
            await asyncio.to_thread(context.environments.collect, invoker.requirements_in_use())

        await repeat("invoker", f"tidying {context.info.name}", tidy, TIDY_EVERY_S)

    async def _check_membership(
        self, member: Membership, spoke: Spoke, controllers: Controllers
    ) -> None:
        """Watch for this node's removal, and save the controllers' URLs as they change.

        Raises Unauthorized once it is removed, and InvalidInput if its release is refused.
        """
        while True:
            await asyncio.sleep(UNHEARD_S / 4)
            if not set(urls := controllers.url.split(",")) <= set(member.urls):
                # On a full disk it is tried again at the next look.
                with suppress(OSError):
                    write_versioned(
                        self._member_file, newer := msgspec.structs.replace(member, urls=urls)
                    )
                    member = newer
            if time.monotonic() - spoke.heard_s > UNHEARD_S:
                with suppress(Unavailable):
                    await _ask_to_join(controllers, member.credential, member.name, 0.0)


async def _ask_to_join(where: Controllers, credential: str, name: str, patience_s: float) -> object:
    body = {"name": name, "link_version": LINK_VERSION, "release": __version__}
    port = DataPort(where, credential)
    try:
        where.certificate = where.certificate or await port.learn_certificate(patience_s)
        return await port.join(body, patience_s)
    except NotFound as error:
        # Only the first release has none for its certificate.
        if str(error).startswith("no route"):
            raise InvalidInput(mismatch("this node", "the controller", FIRST_RELEASE)) from None
        raise


def _keep_for_handover(spoke: Spoke, blobs: BlobCache, digest: str) -> None:
    """Keep a result that could not be uploaded, and hold back the news of its call's end."""
    blobs.use(digest)
    spoke.hang_up()


async def _fail_on_other_release(spoke: Spoke) -> None:
    release = await asyncio.shield(spoke.other_release)
    raise InvalidInput(mismatch("this node", "the controller", release))


async def _fail_when_closed(connection: Connection) -> None:
    await connection.closed.wait()
    raise Unavailable(f"NATS has closed the connection: {connection.cause}")


def run_node(
    settings: Settings,
    invitation: Invitation | None,
    name: str | None,
    on_ready: Callable[[str], None],
) -> None:
    """Run until SIGTERM or SIGINT. `on_ready` is given the node's name."""

    async def run() -> None:
        stop, hurry = stop_events()
        (info,) = slice_machine(settings, cgroups)
        agent = Agent(
            settings, folder, replace(info, name=name or host_name()), cgroups, invitation
        )
        running = asyncio.create_task(agent.run(stop, hurry))
        await first_of(running, agent.joined.wait())
        if agent.joined.is_set():
            on_ready(agent.info.name)
        await running

    folder = _free_folder(Path(settings.home), name)
    cgroups = prepare_for_workers(settings, folder)
    try:
        uvloop.run(run())
    finally:
        cgroups.close()


def host_name() -> str:
    return socket.gethostname().partition(".")[0]


def _free_folder(home: Path, name: str | None) -> Path:
    """Lock a free folder for this node until the process ends. Nodes can share a home."""
    make_home(home)
    for number in itertools.count(1):
        folder = home / "members" / (f"named-{name}" if name else f"node-{number}")
        lock = open_lock(folder, "lock")
        if try_lock(lock):
            break
        os.close(lock)
        if name:
            raise InvalidInput(f"a node named {name} is already running on {home}")
    return folder
