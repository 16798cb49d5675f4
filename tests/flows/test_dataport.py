"""The node's data port against the controller's routes, on real sockets in one process."""

import asyncio
import hashlib
import os
import random
import subprocess
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import uvloop

from daemons import own_network, program
from roost.api.app import make_app
from roost.api.routes import data
from roost.host.network.pacing import Pacer
from roost.invoker.context import Controllers
from roost.invoker.values import dataport
from roost.invoker.values.connection import Connection
from roost.invoker.values.dataport import DataPort
from roost.invoker.values.paths import NetworkPath, read_paths
from roost.model.errors import InvalidInput, NotFound, TooLarge, Unauthorized, Unavailable
from roost.model.shares import BEST_EFFORT, Claim
from roost.sdk.connection.tls import trusting_only
from roost.server.certificate import ClusterCertificate
from roost.server.http.listener import Listener
from roost.server.http.serving import HttpServer
from roost.server.settings import Settings
from roost.store.blobs import uploads
from roost.store.blobs.files import Blobs
from roost.wire.cluster.flows import read_flow

CREDENTIAL = "node.a.secret"
CERTIFICATE = ClusterCertificate(b"secret")
ADDRESSES = ["127.0.0.2", "127.0.0.3"]
URGENT = Claim(weight=4.0, min_bytes_per_s=1e6)


class Head:
    """A controller's port. `requests` has each one's client address, method and flow header."""

    def __init__(self, folder, **tls):
        self.blobs = Blobs(folder / "blobs")
        self.requests = []
        self.ports = set()
        self.listener = Listener(Settings(home=str(folder), host="127.0.0.1", port=0, **tls))
        self.url = self.listener.url
        self.forget_uploads()

    def forget_uploads(self):
        members = SimpleNamespace(member_of={CREDENTIAL: SimpleNamespace(name="a")}.get)
        controller = SimpleNamespace(
            blobs=self.blobs,
            roster=SimpleNamespace(members=members, find_source=lambda *of: self.find_source(*of)),
            settings=SimpleNamespace(meeting=True),
        )
        controller.metrics = SimpleNamespace(refusals=Counter())
        self._app = make_app(controller, "token")

    async def __call__(self, scope, receive, send):
        flow = dict(scope["headers"]).get(b"roost-flow")
        self.requests.append((scope["client"][0], scope["method"], flow))
        self.ports.add(scope["client"][1])
        await self._app(scope, receive, send)


@asynccontextmanager
async def serving(folder, **tls):
    head = Head(folder, **tls)
    server = HttpServer(head, head.listener, cluster_tls=CERTIFICATE.server_tls)
    task = asyncio.create_task(server.serve())
    try:
        yield head
    finally:
        await server.close(task)


@asynccontextmanager
async def relay(url, passed_bytes, then):
    """Passes so many bytes of its first connection, either way, and awaits `then` before more."""
    left_bytes, writers = [passed_bytes], []

    async def copy(reader, writer):
        while block := await reader.read(16384):
            left_bytes[0] -= len(block)
            if left_bytes[0] < 0 and writer in writers[:2]:
                await then()
                return
            writer.write(block)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
        writers.extend([writer, far_writer])
        ways = [asyncio.create_task(copy(*w)) for w in ((reader, far_writer), (far_reader, writer))]
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
        for each in (writer, far_writer):
            each.transport.abort()
        await asyncio.gather(*ways, return_exceptions=True)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def cut():
    pass


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def content(size_bytes, seed=0):
    return random.Random(seed).randbytes(size_bytes)


def node(folder, url, addresses=(), credential=CREDENTIAL, ca=None, **options):
    port = DataPort(
        Controllers(url, ca, CERTIFICATE.pem), credential, read_paths(addresses), **options
    )
    return Blobs(folder / "node", remote=port)


async def there_and_back(head, blobs, size_bytes, claim=BEST_EFFORT):
    down, up = content(size_bytes, 1), content(size_bytes, 2)
    assert (await blobs.fetch(head.blobs.put(down), claim)).read_bytes() == down
    await blobs.share(digest := blobs.put(up), claim)
    assert head.blobs.path(digest).read_bytes() == up


@pytest.fixture
def run(tmp_path, caplog):
    """Runs a test's body against a head, and checks that nothing is left behind or logged."""

    async def with_head(body):
        async with serving(tmp_path) as head:
            await body(head)
            await until(lambda: not list(tmp_path.glob("*/incoming/*")))

    yield lambda body: uvloop.run(with_head(body))
    assert not [each for each in caplog.get_records("call") if each.levelname == "ERROR"]


@pytest.mark.parametrize("paced", [True, False])
@pytest.mark.parametrize("paths", [0, 1, 2])
def test_blobs_of_any_size_arrive_intact_and_use_every_path(run, tmp_path, paths, paced):
    async def body(head):
        blobs = node(tmp_path, head.url, ADDRESSES[:paths], paced=paced)
        for size_bytes in (0, 1, 128 * 1024, 128 * 1024 + 1, 3_000_001):
            await there_and_back(head, blobs, size_bytes, URGENT)
        for method in ("GET", "PUT") if paths == 2 else ():
            assert {each[0] for each in head.requests if each[1] == method} == set(ADDRESSES)
        assert {bool(flow) for _, method, flow in head.requests if method == "GET"} == {paced}

    run(body)


def test_paths_are_paced_through_tls_to_a_controller_that_is_vouched_for(tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += f" -addext subjectAltName=IP:127.0.0.1 -out {cert} -keyout {key}"
    subprocess.run([program("openssl"), *command.split()], check=True, capture_output=True)

    async def body():
        async with serving(tmp_path, tls_cert=cert, tls_key=key) as head:
            doubter = node(tmp_path, head.url, ADDRESSES)
            doubter.remote.give_up(pytest.fail)
            with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                await doubter.fetch(head.blobs.put(b"x"))
            blobs = node(tmp_path, head.url, ADDRESSES, ca=head.listener.ca)
            await there_and_back(head, blobs, 3_000_000, URGENT)

    uvloop.run(body())


@pytest.mark.parametrize("paths", [1, 2])
@pytest.mark.parametrize("up", [False, True])
def test_a_transfer_outlives_a_connection_that_breaks(run, tmp_path, up, paths):
    async def body(head):
        async with relay(head.url, 60_000, cut) as url:
            blobs = node(tmp_path, head.url, [f"{ADDRESSES[0]}={url}", *ADDRESSES[1:paths]])
            source, target = (blobs, head.blobs) if up else (head.blobs, blobs)
            digest = source.put(sent := content(2_000_000))
            await (blobs.share if up else blobs.fetch)(digest)
            assert target.path(digest).read_bytes() == sent

    run(body)


def test_transfers_with_a_minimum_share_a_connection_until_it_breaks(run, tmp_path):
    async def body(head):
        async with relay(head.url, 25_000, cut) as url:
            blobs = node(tmp_path, url)
            for size_bytes in (10_000, 10_001):
                await there_and_back(head, blobs, size_bytes, URGENT)
        assert len(head.ports) == 2

    run(body)


def test_a_download_takes_the_best_claim_of_those_who_wait_for_it(run, tmp_path):
    async def body(head):
        stuck, ended = asyncio.Event(), asyncio.Event()

        async def hold():
            stuck.set()
            await ended.wait()

        async with relay(head.url, 100_000, hold) as url:
            blobs, digest = node(tmp_path, url), head.blobs.put(sent := content(1_000_000))
            patient = asyncio.create_task(blobs.fetch(digest))
            await stuck.wait()
            assert (await blobs.fetch(digest, URGENT)).read_bytes() == sent
            await patient
            ended.set()
        first, second = (read_flow(flow.decode()) for *_, flow in head.requests)
        assert (first[1], second[1]) == (BEST_EFFORT, URGENT)

    run(body)


def test_an_upload_takes_a_better_claim_and_one_with_a_minimum_jumps_the_line(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr(dataport, "MAX_TRANSFERS", 1)
    sending, go, send = [], asyncio.Event(), Pacer.send

    async def held_send(self, transfer, *rest):
        sending.append(transfer)
        await go.wait()
        await send(self, transfer, *rest)

    monkeypatch.setattr(Pacer, "send", held_send)

    async def body(head):
        blobs = node(tmp_path, head.url)
        digests = [blobs.put(content(1000, seed)) for seed in range(3)]
        shares = [asyncio.create_task(blobs.share(digest)) for digest in digests]
        await until(lambda: sending)
        with blobs.remote.claiming(digests[0], URGENT), blobs.remote.claiming(digests[2], URGENT):
            await until(lambda: len(sending) > 1)
            assert [transfer.claim for transfer in sending] == [URGENT, URGENT]
        go.set()
        await asyncio.gather(*shares)
        assert all(head.blobs.path(digest).exists() for digest in digests)

    run(body)


def test_an_upload_begins_again_for_a_leader_that_lacks_its_first_pieces(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr(uploads, "ABANDONED_S", 0.5)

    async def body(head):
        blobs = node(tmp_path, head.url, ADDRESSES)
        sharing = asyncio.create_task(blobs.share(digest := blobs.put(sent := content(4_000_000))))
        while not head.requests:
            await asyncio.sleep(0)
        head.forget_uploads()
        await sharing
        assert head.blobs.path(digest).read_bytes() == sent
        assert [method for _, method, _ in head.requests].count("POST") > 1

    run(body)


def test_refusals_reach_the_caller_and_a_dead_controller_is_passed_over(run, tmp_path):
    async def body(head):
        digest = head.blobs.put(b"x")
        with pytest.raises(Unauthorized):
            await node(tmp_path, head.url, ADDRESSES, "node.a.wrong").fetch(digest)
        stranger = node(tmp_path, head.url, ADDRESSES, "node.a.wrong")
        with pytest.raises(Unauthorized):
            await stranger.share(stranger.put(content(500_000)))
        with pytest.raises(NotFound, match="no blob"):
            await node(tmp_path, head.url, ADDRESSES).fetch("0" * 64)
        head.blobs.path(digest).write_bytes(b"y")
        with pytest.raises(NotFound, match="damaged"):
            await node(tmp_path, head.url).fetch(digest)

        gone = Listener(Settings(home=str(tmp_path), host="127.0.0.1", port=0))
        gone.socket.close()
        await there_and_back(head, node(tmp_path, f"{gone.url},{head.url}", ADDRESSES), 300_000)
        alone = node(tmp_path, gone.url, ADDRESSES)
        alone.remote.give_up(pytest.fail)
        with pytest.raises(Unavailable, match="no controller answers"):
            await alone.fetch("1" * 64)

    run(body)


def test_the_routes_refuse_what_no_node_would_send(run, monkeypatch):
    monkeypatch.setattr(uploads, "ABANDONED_S", 0.2)

    async def body(head):
        async def ask(method, path, sent=b"", **headers):
            connection = Connection(head.url, CREDENTIAL, 30, 30)
            await connection.open(trusting_only(CERTIFICATE.pem), None)
            try:
                connection.ask(method, f"/v1/data/{path}", {"Content-Length": len(sent), **headers})
                await connection.write(sent)
                return await connection.reply()
            finally:
                connection.close()

        blob = f"blobs/{head.blobs.put(b'0123456789')}"
        assert await ask("GET", blob) == b"0123456789"
        assert await ask("GET", blob, Range="bytes=7-20") == b"789"
        for headers in (
            {"Range": "bytes=-3"},
            {"roost-flow": "[]"},
            {"roost-flow": '["a", "t", 1, 0, 0]'},
            {"roost-flow": '["a", "t", 1, 1, NaN]'},
        ):
            with pytest.raises(InvalidInput):
                await ask("GET", blob, **headers)
        with pytest.raises(InvalidInput, match="offset"):
            await ask("PUT", "uploads/a?offset=-1", b"x")
        with pytest.raises(TooLarge):
            await ask("PUT", f"uploads/a?offset={data.MAX_VALUE_BYTES}", b"x")
        await ask("PUT", "uploads/b?offset=1", b"x")
        with pytest.raises(NotFound, match="missing"):
            await ask("POST", f"uploads/b?digest={hashlib.sha256(b'xx').hexdigest()}")
        assert len(os.listdir(head.blobs.incoming.parent)) == 2

    run(body)


def test_addresses_are_checked_when_they_are_read():
    assert read_paths(["127.0.0.2", " 127.0.0.3=http://a:1/, https://[::1]", "127.0.0.2"]) == (
        NetworkPath("127.0.0.2"),
        NetworkPath("127.0.0.3", ("http://a:1", "https://[::1]")),
    )
    for text in ("", "eth0", "127.0.0.2=", "127.0.0.2=10.0.0.1", "127.0.0.2=http://a:99999"):
        with pytest.raises(InvalidInput, match="is like"):
            read_paths([text])
    with pytest.raises(InvalidInput, match="not an address of this machine"):
        read_paths(["203.0.113.99"])
    with pytest.raises(InvalidInput, match="16 times"):
        read_paths(["127.0.0.2"] * 17)
    with pytest.raises(InvalidInput, match="TLS"):
        DataPort(Controllers("https://a"), CREDENTIAL, read_paths(["127.0.0.2=http://a"]))


@pytest.mark.slow
@pytest.mark.parametrize("up", [False, True])
def test_a_transfer_outlives_a_path_whose_packets_vanish(tmp_path, up):
    def tc(words):
        subprocess.run([program("tc"), *words.split()], check=True)

    async def body():
        async with serving(tmp_path) as head:
            blobs = node(tmp_path, head.url, ADDRESSES)
            source, target = (blobs, head.blobs) if up else (head.blobs, blobs)
            digest = source.put(sent := content(4_000_000))
            moving = asyncio.create_task((blobs.share if up else blobs.fetch)(digest))
            await until(lambda: [each[0] for each in head.requests].count(ADDRESSES[1]) > 1)
            for end in ("src", "dst"):
                tc(f"filter add dev lo parent 1: u32 match ip {end} {ADDRESSES[1]} flowid 1:2")
            assert not moving.done()
            await moving
            assert target.path(digest).read_bytes() == sent

    with own_network():
        subprocess.run([program("ip"), "link", "set", "lo", "mtu", "1500"], check=True)
        tc("qdisc add dev lo root handle 1: htb default 1")
        tc("class add dev lo parent 1: classid 1:1 htb rate 40mbit quantum 1500")
        tc("class add dev lo parent 1: classid 1:2 htb rate 40mbit quantum 1500")
        tc("qdisc add dev lo parent 1:2 pfifo limit 0")
        uvloop.run(body())
