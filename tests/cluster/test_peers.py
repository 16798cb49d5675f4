"""Large values go from node to node. Taps count the bytes that leave each machine's port."""

import hashlib
import http.client
import json
import socket
import ssl
from contextlib import ExitStack

import pytest

from cluster.machines import Machines, ticket, wait_until_ready
from cluster.wiretap import Wiretap
from daemons import free_port
from harness import wait_for

pytestmark = pytest.mark.long

MARKER = b"a-marker-in-the-clear"
SIZE_BYTES = 8_000_000
NODES = ("a", "b", "c", "d")
APP = f"""
import os, time
import roost

def made(seed):
    return (({MARKER!r} + bytes([seed])) * {SIZE_BYTES // len(MARKER)})[:{SIZE_BYTES}]
""" + "".join(
    f"""
@roost.function(labels=["{name}"])
def make_{name}(seed, gate=None):
    while gate and not os.path.exists(gate):
        time.sleep(0.01)
    return made(seed)

@roost.function(labels=["{name}"])
def check_{name}(seed, data):
    return data == made(seed)
"""
    for name in (*NODES, "deaf", "off")
)
CLIENT = """
import os
import roost
from app import made

def make(node, seed):
    # A job's result is stored before it is passed on.
    (ref,) = roost.Function.lookup(f"app.make_{node}").spawn_map([seed]).refs()
    return ref

def check(nodes, seed, ref, then=list):
    calls = [roost.Function.lookup(f"app.check_{node}").spawn(seed, ref) for node in nodes]
    then()
    assert all(call.result() for call in calls)

def pass_on(maker, nodes, seed):
    # The takers are waiting when it is made, so they get it as a provisional result.
    gate = os.path.abspath(f"gate-{seed}")
    ref = roost.Function.lookup(f"app.make_{maker}").spawn(seed, gate).ref
    check(nodes, seed, ref, lambda: open(gate, "w").close())
"""


class Cluster:
    def __init__(self, machines, stack):
        self.machines, self.taps, self.ports = machines, {}, {}
        self._stack = stack
        port, address = self._tap("head")
        self.head = machines.serve("head", "--port", port, "--advertise", f"http://{address}")
        flags = {}
        for name in NODES:
            port, address = self._tap(name)
            flags[name] = ("--peer-port", port, "--peer-address", address)
        # Like a firewall that drops packets, it never answers.
        self.deaf = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        flags["deaf"] = ("--peer-address", "{}:{}".format(*self.deaf.getsockname()))
        flags["off"] = ("--no-peers", "--cache-gb", 2.5 * SIZE_BYTES / 2**30)
        given = ticket(self.head)
        started = {
            name: machines.start_node(name, "--join", given, "--label", name, *own)
            for name, own in flags.items()
        }
        for name, node in started.items():
            machines.joined(name, node)
        wait_until_ready(self.head, *started)
        self.head.user.write("app.py", APP)
        self.head.user.roost("deploy", "app.py")

    def _tap(self, name):
        port = self.ports[name] = free_port()
        self.taps[name] = self._stack.enter_context(Wiretap(port))
        return port, self.taps[name].address

    def copies_sent(self, program):
        """How many values' worth left each port while the program ran."""

        def sent_bytes():
            return {name: sum(map(len, tap.received)) for name, tap in self.taps.items()}

        before = sent_bytes()
        self.head.user.python(CLIENT + program)
        copies = {name: (now - before[name]) // SIZE_BYTES for name, now in sent_bytes().items()}
        return {name: count for name, count in copies.items() if count}

    def folder(self, name):
        return self.machines.user(name).home / f"members/named-{name}"

    def log(self, name):
        return (self.machines.user(name).folder / "server-node.log").read_text()


@pytest.fixture(scope="module")
def cluster(nats, tmp_path_factory):
    machines = Machines(tmp_path_factory.mktemp("peers"), "--bus", nats.url)
    with ExitStack() as stack:
        try:
            yield Cluster(machines, stack)
        finally:
            machines.close()


def test_a_result_goes_directly_and_encrypted(cluster):
    assert cluster.copies_sent("check('b', 1, make('a', 1))") == {"a": 1}
    tap = cluster.taps["a"]
    digests = [file.name.encode() for file in (cluster.folder("b") / "blobs").glob("?" * 64)]
    assert [each for each in (MARKER, *digests) if each in tap.heard] == []
    assert {bytes(sent[:2]) for sent in tap.sent} == {b"\x16\x03"}


def test_a_value_that_all_need_leaves_no_machine_twice(cluster):
    put = cluster.copies_sent("check('abcd', 2, roost.put(made(2)))")
    assert (put.pop("head"), list(put.values())) == (1, [1, 1, 1])
    result = cluster.copies_sent("check('bcd', 3, make('a', 3))")
    assert (result.pop("a"), list(result.values())) == (1, [1, 1])
    assert "head" not in result


def test_the_controller_relays_for_a_node_that_cannot_be_reached_and_it_is_tried_once(cluster):
    program = "for seed in (4, 5, 6): check('a', seed, make('deaf', seed))"
    assert cluster.copies_sent(program) == {"head": 3}
    assert cluster.log("a").count("peer_failed") == 1
    cluster.deaf.setblocking(False)
    cluster.deaf.accept()[0].close()
    with pytest.raises(BlockingIOError):
        cluster.deaf.accept()


def test_a_provisional_result_spreads_too_and_is_relayed_where_it_cannot(cluster):
    sent = cluster.copies_sent("pass_on('a', 'bcd', 30)")
    assert (sent.pop("a"), list(sent.values()), "head" in sent) == (1, [1, 1], False)
    assert cluster.copies_sent("pass_on('deaf', 'b', 31)") == {"head": 1}


def test_a_node_without_peers_neither_serves_nor_asks_them(cluster):
    program = "check('a', 7, make('off', 7)); check(['off'], 8, make('a', 8))"
    assert cluster.copies_sent(program) == {"head": 2}
    assert "serving_peers" not in cluster.log("off")


def test_a_stream_of_values_stays_within_the_caches_budget(cluster):
    cluster.copies_sent("for seed in range(10, 16): check(['off'], seed, roost.put(made(seed)))")
    sizes = [file.stat().st_size for file in (cluster.folder("off") / "blobs").glob("?" * 64)]
    assert sum(sizes) // SIZE_BYTES == 2


def test_only_a_member_with_a_grant_gets_a_value(cluster):
    def request(name, method, path, credential, body=None):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        link = http.client.HTTPSConnection("127.0.0.1", cluster.ports[name], context=tls)
        try:
            headers = {"Authorization": f"Bearer {credential}", "Range": "bytes=0-"}
            link.request(method, path, body and json.dumps(body), headers)
            return (reply := link.getresponse()).status, reply.read()
        finally:
            link.close()

    before = set((blobs := cluster.folder("a") / "blobs").glob("?" * 64))
    cluster.copies_sent("make('a', 9).get()")
    (digest,) = (file.name for file in set(blobs.glob("?" * 64)) - before)
    member = json.loads((cluster.folder("d") / "seat.json").read_text())["credential"]
    asking = ("head", "POST", f"/v1/data/sources/{digest}")
    body = {"size_bytes": SIZE_BYTES, "shunned": []}

    def get(credential):
        return request("a", "GET", f"/v1/data/blobs/{digest}", credential)

    assert request(*asking, cluster.head.token, body)[0] == 401
    assert {get(each)[0] for each in ("", cluster.head.token, member)} == {401}
    source, _, grant = json.loads(request(*asking, member, body)[1])
    assert (source, hashlib.sha256(get(grant)[1]).hexdigest()) == ("a", digest)

    cluster.head.user.roost("nodes", "remove", "d")
    assert request(*asking, member, body)[0] == 401
    wait_for(lambda: get(grant)[0] == 401)
    assert cluster.copies_sent("check('c', 20, make('a', 20))") == {"a": 1}
