"""Nodes fetch from each other, on real sockets in one process. The test names the sources."""

import asyncio
import hashlib
import socket
from contextlib import AsyncExitStack

import pytest
import uvloop

from flows.test_dataport import CERTIFICATE, CREDENTIAL, URGENT, content, serving, until
from roost.invoker.context import Controllers
from roost.invoker.values import dataport, peers
from roost.invoker.values.connection import Connection
from roost.invoker.values.dataport import DataPort
from roost.invoker.values.paths import read_paths
from roost.model.errors import InvalidInput, NotFound, Unauthorized
from roost.model.shares import BEST_EFFORT
from roost.sdk.connection.tls import trusting_only
from roost.server.http.serving import HttpServer
from roost.server.node import peer_server
from roost.server.node.peer_cache import PeerCache
from roost.server.node.peer_listener import PeerListener
from roost.server.node.peer_server import PeerServer
from roost.server.settings import Settings
from roost.wire.cluster.flows import read_flow
from roost.wire.cluster.peers import Source, write_grant

DATA = content(3_000_000)
DIGEST = hashlib.sha256(DATA).hexdigest()


class Node:
    """`requests` has the headers of each that it has served."""

    def __init__(self, folder, name, head, addresses):
        paths = read_paths(addresses)
        self.name, self.requests = name, []
        self.port = DataPort(Controllers(head.url, None, CERTIFICATE.pem), CREDENTIAL, paths)
        self.cache = PeerCache(folder / name, self.port, 2**30, self.port.peer_fetches)
        self.listener = PeerListener(Settings(str(folder)), paths, [head.url], name.encode())
        self.server = PeerServer(self.cache, self.port)
        self.server.grant_key = name.encode()

    async def __call__(self, scope, receive, send):
        self.requests.append(dict(scope["headers"]))
        await self.server(scope, receive, send)

    def source(self, digest=DIGEST):
        grant = write_grant(self.name.encode(), "asker", digest)
        return Source(self.name, self.listener.port, grant)

    async def fetch(self, claim=BEST_EFFORT):
        self.cache.use(DIGEST, len(DATA))
        try:
            return (await self.cache.fetch(DIGEST, claim)).read_bytes() == DATA
        finally:
            self.cache.release(DIGEST)


class Rig:
    """The controller answers with `sources` in turn, and notes whom each asker has `shunned`."""

    def __init__(self, folder, head, stack):
        self.head, self.sources, self.shunned = head, [], []
        self._folder, self._stack = folder, stack
        head.find_source = self._find_source
        head.blobs.put(DATA)

    def _find_source(self, asker, value, shunned):
        self.shunned.append(set(shunned))
        return self.sources.pop(0) if self.sources else None

    @property
    def downloads(self):
        """From the controller."""
        return sum(method == "GET" for _, method, _ in self.head.requests)

    def node(self, name, holding=None, addresses=()):
        node = Node(self._folder, name, self.head, addresses)
        http = HttpServer(node, node.listener)
        self._stack.push_async_callback(http.close, asyncio.create_task(http.serve()))
        if holding is not None:
            node.cache.path(DIGEST).write_bytes(holding)
        return node

    def deaf(self, name):
        """A source that takes connections and never answers."""
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        source = self.node(name).source()
        urls = (f"https://127.0.0.1:{listener.getsockname()[1]}",)
        return source._replace(port=source.port._replace(urls=urls))

    def halt_controller(self, at_bytes):
        """It sends no more than this of the value, until the returned event is set."""
        go_on, app = asyncio.Event(), self.head._app

        async def halting(scope, receive, send):
            sent_bytes = 0

            async def held(message):
                nonlocal sent_bytes
                if scope["method"] == "GET" and sent_bytes >= at_bytes:
                    await go_on.wait()
                sent_bytes += len(message.get("body", b""))
                await send(message)

            await app(scope, receive, held)

        self.head._app = halting
        return go_on


@pytest.fixture
def run(tmp_path, caplog):
    async def with_rig(body):
        async with serving(tmp_path) as head, AsyncExitStack() as stack, asyncio.timeout(60):
            await body(Rig(tmp_path, head, stack))

    yield lambda body: uvloop.run(with_rig(body))
    assert list(tmp_path.glob("*/incoming/*")) == []
    assert {record.event for record in caplog.get_records("call")} <= {"peer_failed"}


def arrived_bytes(node):
    fetch = node.port.peer_fetches.get(DIGEST)
    return fetch.arrived[0] if fetch and fetch.arrived else 0


@pytest.mark.parametrize("addresses", [(), ("127.0.0.2", "127.0.0.3")])
def test_a_peer_sends_by_the_claim_and_never_sees_the_askers_credential(run, addresses):
    async def body(rig):
        holder = rig.node("holder", DATA, addresses)
        rig.sources = [holder.source()]
        assert await rig.node("asker", None, addresses).fetch(URGENT)
        assert rig.downloads == 0
        assert {read_flow(each[b"roost-flow"].decode())[1] for each in holder.requests} == {URGENT}
        assert CREDENTIAL not in str(holder.requests)

    run(body)


@pytest.mark.parametrize("addresses", [(), ("127.0.0.2", "127.0.0.3")])
def test_a_chain_passes_bytes_on_while_they_arrive(run, addresses):
    async def body(rig):
        go_on, fetches = rig.halt_controller(2**20), []
        chain = [rig.node("first"), rig.node("second", None, addresses), rig.node("third")]
        for node in chain:
            fetches.append(asyncio.create_task(node.fetch()))
            await until(lambda node=node: arrived_bytes(node) == 2**20)
            rig.sources = [node.source()]
        go_on.set()
        assert all(await asyncio.gather(*fetches))
        assert rig.downloads == 1

    run(body)


def test_a_waiting_peers_claim_goes_up_the_chain(run):
    async def body(rig):
        go_on, first = rig.halt_controller(2**20), rig.node("first")
        fetching = asyncio.create_task(first.fetch())
        await until(lambda: arrived_bytes(first))
        rig.sources = [first.source()]
        urgent = asyncio.create_task(rig.node("second").fetch(URGENT))
        await until(lambda: rig.downloads == 2)
        assert read_flow(rig.head.requests[-1][2].decode())[1] == URGENT
        go_on.set()
        assert await fetching and await urgent

    run(body)


def test_a_source_that_gets_nothing_itself_is_given_up(run, monkeypatch):
    monkeypatch.setattr(peer_server, "HOLD_S", 0.01)
    monkeypatch.setattr(dataport, "PEER_PATIENCE_S", 0.1)

    async def body(rig):
        app, go_on, first = rig.head._app, rig.halt_controller(0), rig.node("first")
        fetching = asyncio.create_task(first.fetch())
        await until(lambda: rig.downloads)
        rig.head._app, rig.sources = app, [first.source()]
        assert await rig.node("second").fetch()
        go_on.set()
        assert await fetching

    run(body)


def test_when_a_sources_own_fetch_fails_its_peer_gets_the_rest_elsewhere(run):
    async def body(rig):
        go_on, first, second = rig.halt_controller(2**20), rig.node("first"), rig.node("second")
        failing = asyncio.create_task(first.fetch())
        await until(lambda: arrived_bytes(first))
        rig.sources = [first.source(), (holder := rig.node("holder", DATA)).source()]
        fetching = asyncio.create_task(second.fetch())
        await until(lambda: arrived_bytes(second) == 2**20)
        rig.head.blobs.path(DIGEST).write_bytes(b"")
        rig.head.blobs.path(DIGEST).unlink()
        go_on.set()
        with pytest.raises(NotFound, match="there is no blob"):
            await failing
        assert await fetching
        assert not holder.requests[0][b"range"].startswith(b"bytes=0-")

    run(body)


@pytest.mark.parametrize("held", [None, b"", DATA[:-1], DATA[::-1]], ids=lambda x: x and len(x))
def test_a_value_that_a_peer_lacks_or_damages_comes_from_the_controller(run, held):
    async def body(rig):
        rig.sources, asker = [rig.node("holder", held).source()], rig.node("asker")
        assert await asker.fetch()
        assert [each.name for each in asker.cache.incoming.parent.glob("?" * 64)] == [DIGEST]
        assert asker.cache.in_use() == set()
        asker.cache.path(DIGEST).unlink()
        assert await asker.fetch()
        assert rig.shunned[-1] == (set() if held is None else {"holder"})

    run(body)


def test_unreachable_peers_are_shunned_for_a_while_and_then_all_are(run, monkeypatch):
    monkeypatch.setattr(dataport, "PEER_CONNECT_S", 0.05)

    async def body(rig):
        asker = rig.node("asker")

        async def asked(*sources):
            rig.sources, rig.shunned = list(sources), []
            assert await asker.fetch()
            asker.cache.path(DIGEST).unlink()
            return rig.shunned

        assert await asked(rig.deaf("a")) == [set(), {"a"}]
        assert await asked() == [{"a"}]
        assert await asked(rig.deaf("b"), rig.deaf("c")) == [{"a"}, {"a", "b"}]
        assert await asked() == []
        later_s = peers.time.monotonic() + peers.SHUNNED_FOR_S
        monkeypatch.setattr(peers, "time", type("Clock", (), {"monotonic": lambda: later_s}))
        assert await asked() == [set()]

    run(body)


def test_a_peer_that_falls_silent_is_shunned_and_what_it_sent_is_kept(run, monkeypatch):
    monkeypatch.setattr(dataport, "PEER_SILENCE_S", 0.5)
    monkeypatch.setattr(peer_server, "MOST_REPLY_BYTES", 2**20)

    async def body(rig):
        holder, go_on = rig.node("holder", DATA), asyncio.Event()
        server = holder.server

        async def once(scope, receive, send):
            if len(holder.requests) > 1:
                await go_on.wait()
            await server(scope, receive, send)

        holder.server, rig.sources = (
            once,
            [holder.source(), (other := rig.node("b", DATA)).source()],
        )
        assert await rig.node("asker").fetch()
        go_on.set()
        assert (rig.shunned, other.requests[0][b"range"]) == (
            [set(), {"holder"}],
            b"bytes=1048576-2999999",
        )

    run(body)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"peer_port": 65536}, "--peer-port must be"),
        ({"cache_gb": -1}, "--cache-gb must be"),
        ({"peer_address": "http://host"}, "--peer-address is like"),
        ({"peer_address": "host:0"}, "--peer-address is like"),
        ({"peer_port": 7700, "no_peers": True}, "cannot go with"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        Settings("home", **options)


def test_a_port_that_is_taken_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = Settings("home", peer_port=taken.getsockname()[1])
        with pytest.raises(InvalidInput, match="it is in use; give another --peer-port"):
            PeerListener(settings, (), [], b"key")


def test_a_port_with_another_certificate_is_told_nothing(run):
    async def body(rig):
        source, other = rig.node("holder", DATA).source(), rig.node("other", DATA)
        rig.sources = [source._replace(port=source.port._replace(urls=other.listener.port.urls))]
        assert await rig.node("asker").fetch()
        assert (other.requests, rig.downloads) == ([], 1)

    run(body)


def test_a_grant_opens_one_value_on_one_node_until_its_key_changes(run):
    async def body(rig):
        holder = rig.node("holder", DATA)

        async def get(grant):
            connection = Connection(holder.listener.port.urls[0], grant, 30, 30)
            await connection.open(trusting_only(holder.listener.port.certificate), None)
            try:
                connection.ask("GET", f"/v1/data/blobs/{DIGEST}", {"Range": "bytes=0-9"})
                return await connection.reply()
            finally:
                connection.close()

        good = holder.source().grant
        assert await get(good) == DATA[:10]
        others = holder.source("0" * 64).grant, rig.node("other").source().grant
        for grant in ("", "é.é", CREDENTIAL, good.replace("asker", "other"), *others):
            with pytest.raises(Unauthorized):
                await get(grant)
        for holder.server.grant_key in (b"next", None):
            with pytest.raises(Unauthorized):
                await get(good)

    run(body)
