"""Bodies that are sent compressed."""

import asyncio
import gzip
import hashlib
import json
import random
import tracemalloc
from base64 import b64encode

import pytest
from starlette.requests import Request
from wsk import Wsk

from roost.api.http.encodings import unpacked
from roost.model.errors import TooLarge
from roost.model.limits import MB

ECHO = "/v1/functions/app.echo/calls"
GZIP = {"Content-Encoding": "gzip"}
PLAIN = b'{"value": "abc"}'
PACKED = gzip.compress(PLAIN, mtime=0)


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", PACKED),
        ("X-GZIP", PACKED),
        ("identity, gzip", PACKED),
        ("identity", PLAIN),
        ("gzip", gzip.compress(PLAIN[:5]) + gzip.compress(b"") + gzip.compress(PLAIN[5:])),
    ],
)
def test_a_call_is_unpacked(api, encoding, body):
    assert api.request("POST", ECHO, body, {"Content-Encoding": encoding}).json["result"] == "abc"


def test_an_empty_body_stays_empty(api):
    assert api.request("POST", ECHO, b"", GZIP).json["status"] == "succeeded"


@pytest.mark.parametrize("data", [random.Random(0).randbytes(2 * MB), b"ab" * MB], ids=len)
@pytest.mark.parametrize("is_chunked", [False, True])
def test_bytes_arrive_unpacked(api, data, is_chunked):
    packed = gzip.compress(data, 1)
    body = iter([packed[:7], packed[7:]]) if is_chunked else packed
    headers = GZIP | {"Content-Type": "application/octet-stream"}
    assert api.request("POST", "/v1/functions/app.reverse/invoke", body, headers).body == data[::-1]


def test_a_repeat_may_be_packed_otherwise(api):
    key = {"Idempotency-Key": "packed or not"}
    first = api.request("POST", ECHO, PACKED, key | GZIP).json
    assert api.request("POST", ECHO, PLAIN, key).json["id"] == first["id"]


@pytest.mark.parametrize(
    ("encoding", "body", "status", "cause"),
    [
        ("br", PLAIN, 415, "'br' is not supported"),
        ("deflate", PLAIN, 415, "'deflate' is not supported"),
        ("gzip, gzip", gzip.compress(PACKED), 415, "'gzip, gzip' is not supported"),
        ("gzip", PLAIN, 400, "not valid gzip: incorrect header check"),
        ("gzip", PACKED[:-1], 400, "not valid gzip: it is cut short"),
        ("gzip", PACKED[:-8] + bytes(8), 400, "not valid gzip: incorrect data check"),
        ("gzip", PACKED + b"more", 400, "not valid gzip"),
    ],
)
def test_what_cannot_be_unpacked_is_refused_and_runs_nothing(api, encoding, body, status, cause):
    before = api.get("/v1/calls?limit=1")["calls"]
    reply = api.request("POST", ECHO, body, {"Content-Encoding": encoding})
    assert (reply.status, cause in reply.json["error"]["message"]) == (status, True)
    assert reply.headers["Accept-Encoding"] == ("gzip" if status == 415 else None)
    assert [each["id"] for each in api.get("/v1/calls?limit=1")["calls"]] == [
        each["id"] for each in before
    ]


def test_the_limit_holds_for_the_unpacked_size(server):
    def put(size_bytes):
        body = gzip.compress(b'{"value": "abc"}'.ljust(size_bytes))
        return server.request("PUT", "/v1/secrets/PACKED", body, GZIP)

    assert put(MB).status == 200
    refused = put(MB + 1)
    assert refused.status == 413
    assert "unpacks to at least 1,048,577 bytes" in refused.json["error"]["message"]


def test_unpacking_holds_little_memory_and_stops_at_the_limit():
    body = gzip.compress(bytes(16 * MB)) * 64

    async def receive():
        return {"type": "http.request", "body": body, "more_body": False}

    async def read():
        request = Request({"type": "http", "headers": [(b"content-encoding", b"gzip")]}, receive)
        async for _ in unpacked(request, 32 * MB).stream():
            pass

    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match="unpacks to at least 33,"):
            asyncio.run(read())
        assert tracemalloc.get_traced_memory()[1] < 4 * MB
    finally:
        tracemalloc.stop()


def test_an_upload_is_stored_unpacked(server):
    stored = server.request("POST", "/v1/sdk/blobs", PACKED, GZIP).json["blob"]
    assert stored == hashlib.sha256(PLAIN).hexdigest()
    assert server.request("POST", "/v1/sdk/blobs", PACKED[:-1], GZIP).status == 400
    assert server.request("POST", "/v1/sdk/blobs", PLAIN, {"Content-Encoding": "br"}).status == 415


def test_openwhisks_routes_and_web_actions(server):
    wsk = Wsk(server, "packed")
    marks = [{"key": key, "value": True} for key in ("web-export", "raw-http")]
    action = {"exec": {"kind": "python:3", "code": "def main(args): return args"}}
    body = gzip.compress(json.dumps(action | {"annotations": marks}).encode())
    assert wsk.request("PUT", "actions/echo", body, GZIP).status == 200
    invoke, web = "actions/echo?blocking=true&result=true", "/web/packed/default/echo.json"
    assert wsk.request("POST", invoke, PACKED, GZIP).json == {"value": "abc"}
    got = wsk.request("POST", web, PACKED, GZIP | {"Content-Type": "image/png"}).json
    assert got["__ow_body"] == b64encode(PLAIN).decode()
    assert "content-encoding" not in got["__ow_headers"]
    assert got["__ow_headers"]["content-length"] == str(len(PLAIN))
    for path in (invoke, web):
        refused = wsk.request("POST", path, PLAIN, {"Content-Encoding": "zstd"})
        assert (refused.status, "'zstd'" in refused.json["error"]) == (415, True)
        assert wsk.request("POST", path, PLAIN, GZIP).status == 400
        assert wsk.request("POST", path, gzip.compress(bytes(20 * MB), 1), GZIP).status == 413
