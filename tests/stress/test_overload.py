"""Ten times what fits: the rest is refused, /healthz answers, and what was accepted finishes."""

import http.client
import json
import os
import resource
import select
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from wsk import Wsk

from harness import User, wait_for
from roost.api.http.bodies import MAX_HELD_BYTES
from roost.policy.nodes.backlog import LONG_QUEUE_CALLS, expected_wait_s
from runtime.support import MB, deploy_app, result
from stress.limited import memory_bytes

QUEUE = 20
APP = """
    @roost.function(max_workers=1)
    def hold(gate, pad=None):
        wait_at(gate)
        return "done"

    @roost.function(max_workers=1)
    def slow(gate=None):
        wait_at(gate) if gate else __import__("time").sleep(0.5)

    @roost.function
    def echo(value=None):
        return value

    @roost.function
    def nest(gate):
        wait_at(gate)
        return echo.remote("nested")
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("small"))
    server = user.serve("--max-queue", QUEUE)
    deploy_app(server, "app", APP)
    yield server
    user.close()


@pytest.fixture(scope="module")
def default(server):
    deploy_app(server, "app", APP)
    return server


def is_healthy(server):
    return server.request("GET", "/healthz").status == 200


def queued(server, function):
    return server.get(f"/v1/functions/{function}")["queued"]


def connect(server):
    return http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)


def post(server, function, body, route="calls"):
    """The connection, on which the reply has yet to be read."""
    connection = connect(server)
    headers = {"Authorization": f"Bearer {server.token}"}
    connection.request("POST", f"/v1/functions/{function}/{route}", body, headers)
    return connection


def answer(connection):
    with closing(connection), connection.getresponse() as reply:
        return reply.status, json.load(reply)


@pytest.mark.parametrize(
    ("waiting", "running", "run_s", "oldest_s", "wait_s"),
    [(600, 2, 0.1, 2, 30), (600, 2, 0.1, 0.5, 0.5), (100, 2, 0.1, 40, 40), (600, 0, 0.1, 2, 2),
     (600, 2, None, 2, 2)],
)  # fmt: skip
def test_the_expected_wait(waiting, running, run_s, oldest_s, wait_s):
    assert expected_wait_s(waiting, running, run_s, oldest_s) == pytest.approx(wait_s)


@pytest.mark.long
def test_calls_past_the_queue_are_refused_and_leave_nothing(small, gate):
    def send(pad):
        body = {"gate": gate, "pad": pad}
        return small.request("POST", "/v1/functions/app.hold/calls?wait=0", body)

    ids = [send(None).json["id"]]
    gate.reached()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(send, range(10 * QUEUE)))
    assert Counter(reply.status for reply in replies) == {202: QUEUE, 429: 9 * QUEUE}
    blobs = set(os.listdir(small.user.home / "blobs"))
    refused = send("x" * 2 * MB)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert f"limit of {QUEUE} calls waiting" in refused.json["error"]["message"]
    assert set(os.listdir(small.user.home / "blobs")) == blobs
    assert is_healthy(small)
    assert result(small.call("app.echo", value=1)) == 1

    gate.open()
    ids += [reply.json["id"] for reply in replies if reply.status == 202]
    assert {result(small.final(call)) for call in ids} == {"done"}
    assert result(small.call("app.hold", gate=gate)) == "done"
    assert len(gate.visits) == QUEUE + 2


@pytest.mark.long
def test_maps_wait_for_room_and_run_each_input_once(small, gate):
    source = f"""
import roost
from concurrent.futures import ThreadPoolExecutor
hold = roost.Function.lookup("app.hold")
with ThreadPoolExecutor(4) as pool:
    print(sum(pool.map(lambda _: len(list(hold.map([{str(gate)!r}] * {3 * QUEUE}))), range(4))))
"""
    client = small.user.start("-c", source, command=[sys.executable])
    gate.reached()
    wait_for(lambda: queued(small, "app.hold") == QUEUE)
    assert is_healthy(small)
    gate.open()
    assert client.communicate(timeout=60)[0] == f"{12 * QUEUE}\n"
    assert len(gate.visits) == 12 * QUEUE


@pytest.mark.long
def test_openwhisk_refuses_past_its_quota_and_recovers(small, gate):
    wsk = Wsk(small, "crowded")
    small.user.roost("namespace", "limit", "crowded", "--calls-in-flight", 5)
    code = f"""import os, time
def main(args):
    while not os.path.exists({gate + ".open"!r}):
        time.sleep(0.05)
    return args
"""
    wsk.action("hold", code)
    replies = [wsk.request("POST", "actions/hold", {}) for _ in range(50)]
    assert [reply.status for reply in replies] == [202] * 5 + [429] * 45
    assert "5 invocations in flight" in replies[-1].json["error"]
    assert is_healthy(small)
    gate.open()
    for reply in replies[:5]:
        assert wsk.activation(reply.json["activationId"])["response"]["success"]
    assert wsk.result("hold", {"n": 1}) == {"n": 1}


@pytest.mark.long
def test_by_default_a_caller_is_told_when_it_would_wait_too_long(default, gate):
    # Half a second a call, so a hundred are more than 30 s of work.
    result(default.call("app.slow"))
    ids = [default.spawn("app.slow", gate=gate) for _ in range(LONG_QUEUE_CALLS + 20)]
    wait_for(lambda: default.get(f"/v1/calls/{ids[0]}")["status"] == "running")
    # The first in the queue has waited for a second after this.
    assert default.get(f"/v1/calls/{ids[-1]}?wait=1.1")["status"] == "queued"
    for route in ("calls", "invoke"):
        reply = default.request("POST", f"/v1/functions/app.slow/{route}", {"gate": gate})
        assert reply.status == 429
        assert "would wait over 30 s" in reply.json["error"]["message"]
    last = default.spawn("app.slow", gate=gate)
    gate.open()
    assert default.final(last)["status"] == "succeeded"
    assert default.call("app.slow", gate=gate)["status"] == "succeeded"


@pytest.mark.long
def test_bodies_that_arrive_at_once_take_bounded_memory(default):
    size_bytes, piece = 200 * MB, bytes(MB)
    before_bytes = memory_bytes(default, "VmRSS")
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(connect(default))) for _ in range(25)]
        for connection in connections:
            connection.putrequest("POST", "/v1/functions/app.echo/invoke")
            connection.putheader("Authorization", f"Bearer {default.token}")
            connection.putheader("Content-Length", size_bytes)
            connection.endheaders()
        # Each stops short of its end, or when it has been answered.
        sending = {connection.sock: connection for connection in connections}
        for _ in range(size_bytes // MB - 1):
            for sock in select.select(sending, [], [], 0)[0]:
                status, refusal = answer(sending.pop(sock))
                assert (status, refusal["error"]["code"]) == (429, "busy")
            for sock in sending:
                sock.sendall(piece)
        assert 1 <= len(sending) <= 3
        assert memory_bytes(default, "VmHWM") - before_bytes < 1.5 * MAX_HELD_BYTES
        assert is_healthy(default)
        assert result(default.call("app.echo", value=1)) == 1
    wait_for(lambda: memory_bytes(default, "VmRSS") - before_bytes < 100 * MB)
    assert len(result(default.call("app.echo", value="x" * 500_000))) == 500_000


@pytest.mark.long
def test_waiting_calls_do_not_hold_their_large_bodies(default, gate):
    body = json.dumps({"gate": gate, "pad": "x" * 20 * MB}).encode()
    before_bytes = memory_bytes(default, "VmRSS")
    connections = [post(default, "app.hold", body) for _ in range(12)]
    wait_for(lambda: queued(default, "app.hold") == 11)
    assert memory_bytes(default, "VmRSS") - before_bytes < 120 * MB
    gate.open()
    assert {answer(each)[1]["result"] for each in connections} == {"done"}


@pytest.mark.long
def test_connections_leave_descriptors_for_workers(user, gate):
    server = user.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    deploy_app(server, "app", APP)
    body = json.dumps({"gate": gate}).encode()
    server.request("POST", "/v1/namespaces", {"name": "other"})
    parent = post(server, "app.nest", body)
    gate.reached()
    address = urlsplit(server.url)
    with ExitStack() as stack:
        for _ in range(127):
            stack.enter_context(closing(post(server, "app.echo", b"{}"))).getresponse().read()
        for _ in range(500):
            status, refusal = answer(post(server, "app.echo", b"{}"))
            assert status == 503
            assert "limit of 128 connections" in refusal["error"]["message"]
        headers = {"Roost-Namespace": "other"}
        assert server.request("GET", "/v1/calls", None, headers).status == 200
        # More than it has descriptors. They are dropped, at once or when they stay silent.
        for sock in [
            socket.create_connection((address.hostname, address.port)) for _ in range(300)
        ]:
            with sock:
                assert select.select([sock], [], [], 30)[0]
        assert is_healthy(server)
        # Its child needs a connection and a new worker.
        gate.open()
        assert answer(parent)[1]["result"] == "nested"
    wait_for(lambda: server.request("GET", "/v1/calls").status == 200)
    assert result(server.call("app.echo", value=1)) == 1
