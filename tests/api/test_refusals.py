"""Bad requests get a status and a message that name the cause, and run nothing."""

from urllib.parse import quote

import pytest

from roost.model.limits import MAX_PAYLOAD_BYTES

ECHO = "POST /v1/functions/app.echo/calls"


@pytest.mark.parametrize(
    ("route", "body", "headers", "status", "cause"),
    [
        (ECHO, b'{"value": ', {}, 400, "not valid JSON"),
        (ECHO, b"{'value': 1}", {}, 400, "not valid JSON"),
        (ECHO, b'{"value": "\xe9"}', {}, 400, "not valid JSON"),
        (ECHO, b'{"value": NaN}', {}, 400, "at 'NaN}'"),
        (ECHO, b"[1]", {}, 400, "JSON object"),
        pytest.param(ECHO, b'{"value":' + b"[" * 1_000_000, {}, 400, "too deeply", id="deep"),
        (f"{ECHO}?wait=soon", None, {}, 400, "wait must be"),
        (f"{ECHO}?wait=nan", None, {}, 400, "wait must be"),
        (ECHO, None, {"Roost-Timeout-S": "-1"}, 400, "timeout_s must be"),
        (ECHO, None, {"Roost-Memory-Mb": "1 GB"}, 400, "memory_mb must be"),
        (ECHO, None, {"Roost-Retries": "1.5"}, 400, "whole number"),
        (ECHO, None, {"Roost-Timeout": "1"}, 400, "Roost-Timeout-S"),
        (ECHO, None, {"Content-Length": str(MAX_PAYLOAD_BYTES + 1)}, 413, "256 MB"),
        ("GET /v1/calls?status=done", None, {}, 400, "succeeded"),
        ("GET /v1/calls?limit=0", None, {}, 400, "limit must be"),
        ("GET /v1/calls?before=ffffffffffffffff", None, {}, 400, "before must be"),
        ("GET /v1/logs?after=1", None, {}, 400, "after must be"),
        ("POST /v1/sdk/submissions", b"\xff\xff\xff\xff", {}, 400, "inside a frame"),
        ("POST /v1/sdk/outcomes", b'{"ids": []}', {}, 400, "ids"),
        ("POST /v1/functions/app.ecko/calls", None, {}, 404, "ecko"),
        ("POST /v1/functions/shop.echo/invoke", None, {}, 404, "shop"),
        ("GET /v1/functions/app", None, {}, 404, "app"),
        ("GET /v1/calls/7fffffffffffffff", None, {}, 404, "no call"),
        ("GET /v1/calls/12", None, {}, 404, "16 hexadecimal digits"),
        ("GET /v2/calls", None, {}, 404, "/openapi.json"),
        ("GET /v1/functions/app.echo/calls", None, {}, 405, "takes POST"),
        ("DELETE /v1/calls", None, {}, 405, "takes GET"),
    ],
)
def test_refusal(api, route, body, headers, status, cause):
    def newest():
        return [each["id"] for each in api.get("/v1/calls?limit=1")["calls"]]

    before = newest()
    reply = api.request(*route.split(), body, headers)
    assert reply.status == status
    assert cause in reply.json["error"]["message"]
    assert ("Allow" in reply.headers) == (status == 405)
    assert newest() == before


@pytest.mark.parametrize(
    "text", ["' OR '1'='1", "<b>&amp;", "%s{0}$(x)", "a\r\nb: c", "\0", "../..", "app.%", "🐦"]
)
def test_odd_text_stays_text(api, text):
    assert api.call("app.echo", value=text)["result"] == text
    assert api.call("app.fail", message=text)["error"]["message"] == text
    quoted = quote(text, safe="")
    assert api.get(f"/v1/calls?function={quoted}") == {"calls": []}
    assert api.get(f"/v1/calls?job={quoted}") == {"calls": []}
    assert api.get(f"/v1/logs?function={quoted}&version={quoted}")["logs"] == []
    for path in (f"/v1/functions/app.{quoted}", f"/v1/calls/{quoted}", f"/{quoted}%ff"):
        assert api.request("GET", path).status == 404
