"""HTTP itself, as clients of every sort speak it, on a bare socket."""

import http.client
import json
import socket
import sys
from random import Random
from urllib.parse import urlsplit

import pytest

INVOKE = "/v1/functions/app.echo/invoke"


class Client:
    def __init__(self, server):
        url = urlsplit(server.url)
        self.socket = socket.create_connection((url.hostname, url.port), 30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.stream = self.socket.makefile("rb")
        self.send = self.socket.sendall
        self._token = server.token

    def head(self, *headers, line=f"POST {INVOKE} HTTP/1.1"):
        own = (line, "Host: x", f"Authorization: Bearer {self._token}", *headers, "", "")
        return "\r\n".join(own).encode()

    def request(self, value, *headers, **options):
        body = json.dumps({"value": value}).encode()
        return self.head(f"Content-Length: {len(body)}", *headers, **options) + body

    def reply(self, with_body=True):
        status = int(self.stream.readline().split()[1])
        headers = http.client.parse_headers(self.stream)
        size_bytes = int(headers.get("content-length", 0)) if with_body else 0
        return status, json.loads(self.stream.read(size_bytes) or "null")

    def is_closed(self):
        return self.stream.read() == b""


@pytest.fixture
def client(api):
    client = Client(api)
    with client.socket, client.stream:
        yield client


@pytest.mark.parametrize("seed", range(5))
def test_requests_sent_ahead_in_any_pieces_are_answered_in_order(client, seed):
    rng = Random(seed)
    values = ["x" * rng.choice([0, 10, 30_000]) + str(number) for number in range(6)]
    data = b"".join(map(client.request, values))
    while data:
        size_bytes = rng.choice([1, 7, 100, 5000])
        client.send(data[:size_bytes])
        data = data[size_bytes:]
    assert [client.reply() for _ in values] == [(200, value) for value in values]


def test_a_chunked_body_is_read_and_its_trailer_is_no_header(client):
    chunks = b'4\r\n{"va\r\n7\r\nlue":1}\r\n0\r\nRoost-Unknown: 1\r\n\r\n'
    client.send(client.head("Transfer-Encoding: chunked") + chunks)
    assert client.reply() == (200, 1)


def test_a_client_that_asks_first_is_told_to_go_on_or_refused(client):
    head, _, body = client.request(1, "Expect: 100-continue").partition(b"\r\n\r\n")
    client.send(head + b"\r\n\r\n")
    assert client.reply() == (100, None)
    client.send(body)
    assert client.reply() == (200, 1)
    client.send(client.head("Expect: 100-continue", f"Content-Length: {2**30}"))
    assert client.reply()[0] == 413
    assert client.is_closed()


def test_the_body_of_a_refused_request_is_passed_over(client):
    client.send(client.request("x" * 300_000, line="POST /nowhere HTTP/1.1") + client.request(2))
    assert (client.reply()[0], client.reply()) == (404, (200, 2))


def test_a_refusal_reaches_a_client_that_sends_a_large_body_and_closes(client):
    """As urllib does."""
    large = "x" * 30_000_000
    client.send(client.request(large, "Connection: close", line="POST /nowhere HTTP/1.1"))
    assert client.reply()[0] == 404
    assert client.is_closed()


def test_an_offer_of_http_2_is_ignored_and_loses_no_body(client):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")
    client.send(client.request(1, *offer) + client.request(2, *offer))
    assert (client.reply(), client.reply()) == ((200, 1), (200, 2))


def test_head_has_no_body(client):
    client.send(client.head(line="HEAD /healthz HTTP/1.1") + client.request(1))
    assert (client.reply(with_body=False), client.reply()) == ((200, None), (200, 1))


@pytest.mark.parametrize(
    ("headers", "version"), [(("Connection: close",), "1.1"), ((), "1.0")], ids=str
)
def test_a_connection_that_is_not_kept_closes_after_its_reply(client, headers, version):
    client.send(client.request(1, *headers, line=f"POST {INVOKE} HTTP/{version}"))
    assert client.reply() == (200, 1)
    assert client.is_closed()


@pytest.mark.parametrize(
    "rest",
    [
        b"\x16\x03\x01 a TLS hello",
        b"GET /\xc3\xa9 HTTP/1.1\r\n\r\n",
        b"CONNECT x:1 HTTP/1.1\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nnot a chunk\r\n",
    ],
)
def test_what_is_not_http_is_refused_and_ends_the_connection(client, rest):
    client.send(client.request(1))
    assert client.reply() == (200, 1)
    client.send(rest)
    status, body = client.reply()
    assert (status, body["error"]["code"]) == (400, "invalid_input")
    assert client.is_closed()


def test_a_request_before_rubbish_is_still_answered(client):
    client.send(client.request(1) + b"\0\0\0")
    assert client.reply() == (200, 1)
    assert client.is_closed()


IMPATIENT = """
from roost.server.http import serving
serving.KEEP_ALIVE_S, serving.LOOK_EVERY_S = 0.5, 0.05
import runpy
runpy.run_module("roost", run_name="__main__")
"""


@pytest.mark.long
def test_a_body_that_stalls_is_refused_but_a_slow_call_is_awaited(user):
    server = user.serve(command=[sys.executable, "-c", IMPATIENT])
    server.deploy("import roost, time\n@roost.function\ndef echo(value): time.sleep(value)")
    slow, stalled = Client(server), Client(server)
    with slow.socket, slow.stream, stalled.socket, stalled.stream:
        slow.send(slow.request(1.5))
        stalled.send(stalled.request("x" * 300_000)[:-1])
        status, body = stalled.reply()
        assert (status, body["error"]["message"]) == (400, "no more of the body came for 0.5 s")
        assert stalled.is_closed()
        assert slow.reply() == (200, None)
        assert slow.is_closed()
