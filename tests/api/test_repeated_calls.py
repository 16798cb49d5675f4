"""Calls after the first on one connection take a shortcut, and get the replies of any other."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from harness import wait_for

ROUTES = pytest.mark.parametrize("route", ["calls", "invoke"])
VARYING = {
    "id",
    "created_at",
    "started_at",
    "finished_at",
    "timing",
    "usage",
    "start",
    "result_url",
}


class Kept(http.client.HTTPConnection):
    def __init__(self, server, function, route, token=None):
        super().__init__(urlsplit(server.url).netloc, timeout=30)
        self.path = f"/v1/functions/{function}/{route}"
        self.headers = {
            "Authorization": f"Bearer {token or server.token}",
            "Content-Type": "application/json",
        }

    def send_call(self, body, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.request("POST", self.path, data, self.headers | headers)

    def reply(self):
        """Without what differs from call to call."""
        reply = self.getresponse()
        value = json.loads(reply.read())
        if isinstance(value, dict):
            value = {name: each for name, each in value.items() if name not in VARYING}
        return reply.status, sorted(reply.headers), reply.headers["Content-Type"], value

    def call(self, body, **headers):
        self.send_call(body, **headers)
        return self.reply()


@ROUTES
@pytest.mark.parametrize(
    ("function", "body", "headers"),
    [
        ("echo", {"value": {"a": [1, "é"]}}, {}),
        ("echo", b"", {}),
        ("echo", b'{"value": ', {}),
        ("echo", {"value": "x" * 40_000}, {}),
        ("echo", {"value": 1}, {"Roost-Timeout-S": "soon"}),
        ("echo", {"value": 1}, {"Content-Type": "multipart/form-data"}),
        ("echo", {"value": 1}, {"Authorization": "Bearer wrong"}),
        ("text", {"size": 100_000}, {}),
        ("text", {"size": 2_000_000}, {}),
        ("fail", {}, {}),
        ("crash", {}, {}),
    ],
)
def test_a_later_call_is_answered_as_a_first_one_is(api, route, function, body, headers):
    with closing(Kept(api, f"app.{function}", route)) as client:
        first = client.call(body, **headers)
    with closing(Kept(api, f"app.{function}", route)) as client:
        client.call({})
        assert [client.call(body, **headers) for _ in range(2)] == [first, first]


@ROUTES
def test_a_deploy_an_undeploy_and_a_revoked_token_count_from_the_next_call(api, route):
    source = "import roost\n@roost.function\ndef number(): return {}"
    api.deploy(source.format(1), f"kept_{route}")
    token = api.request("POST", "/v1/tokens", {"scope": "invoke"}).json
    with closing(Kept(api, f"kept_{route}.number", route, token["token"])) as client:

        def number():
            status, _, _, value = client.call({})
            return status if status != 200 else value["result"] if route == "calls" else value

        assert [number(), number()] == [1, 1]
        api.deploy(source.format(2), f"kept_{route}")
        assert number() == 2
        api.request("DELETE", f"/v1/apps/kept_{route}")
        assert number() == 404
        api.deploy(source.format(3), f"kept_{route}")
        assert number() == 3
        api.request("DELETE", f"/v1/tokens/{token['id']}")
        assert number() == 401


def test_a_call_goes_on_when_its_client_has_gone(api, tmp_path):
    with closing(Kept(api, "app.hold", "calls")) as client:
        client.call({"until": "/"})
        client.send_call({"until": str(tmp_path / "open")})
        (call,) = wait_for(lambda: api.get("/v1/calls?function=app.hold&status=running")["calls"])
    (tmp_path / "open").touch()
    assert api.final(call["id"])["result"] == "released"


def test_a_stop_tells_a_waiting_client_of_its_queued_call(cramped):
    with closing(Kept(cramped, "app.echo", "calls")) as client:
        client.call({})
        cramped.spawn("app.hold")
        wait_for(lambda: cramped.get("/v1/calls?status=running")["calls"])
        client.send_call({})
        wait_for(lambda: cramped.get("/v1/calls?status=queued")["calls"])
        cramped.process.terminate()
        wait_for(lambda: cramped.request("GET", "/healthz").status == 503)
        # A second signal ends the drain.
        cramped.stop()
        status, headers, _, record = client.reply()
    assert (status, record["status"], "location" in headers) == (202, "queued", True)
