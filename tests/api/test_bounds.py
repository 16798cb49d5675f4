"""Requests at and past the limits of docs/reference/limits.md."""

import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest


def nested(depth):
    return b'{"words":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize("end", [b"", b"\r\n\r\n"], ids=["unfinished", "finished"])
def test_headers_have_a_limit(api, end):
    assert api.request("GET", "/healthz", headers={"Cookie": "x" * 500_000}).status == 200
    url = urlsplit(api.url)
    with socket.create_connection((url.hostname, url.port), timeout=30) as connection:
        with suppress(ConnectionError):
            connection.sendall(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 2**20 + end)
        reply = connection.recv(1000)
    assert reply.startswith(b"HTTP/1.1 400")
    assert b"the headers are over the limit of 1 MB" in reply


def test_arguments_may_nest_500_deep(api):
    path, headers = "/v1/functions/app.say/calls", {"Content-Type": "application/json"}
    assert api.request("POST", path, nested(500), headers).json["status"] == "succeeded"
    reply = api.request("POST", path, nested(1_000_000), headers)
    assert (reply.status, b"500 levels" in reply.body) == (400, True)


@pytest.mark.parametrize(
    ("method", "path", "cause"),
    [
        ("GET", "/v1/calls/{id}?wait=3601", "wait must be a number from 0 to 3600"),
        ("POST", "/v1/calls/{id}/cancel?wait=soon", "wait must be a number"),
        ("GET", "/v1/calls?limit=1.5", "limit must be a whole number"),
        ("POST", "/v1/jobs/any/retry?same_version=yes", "same_version must be true or false"),
    ],
)
def test_a_query_is_checked_whether_or_not_it_matters(api, method, path, cause):
    reply = api.request(method, path.format(id=api.call("app.echo")["id"]))
    assert reply.status == 400
    assert cause in reply.json["error"]["message"]


def test_a_key_that_is_a_pipe_is_refused(user, tmp_path):
    os.mkfifo(key := tmp_path / "key")
    cert = user.write("cert.pem", "")
    said = user.roost("serve", "--port", 0, "--tls-cert", cert, "--tls-key", key, status=2).stderr
    assert "--tls-key must be a plain file" in said
