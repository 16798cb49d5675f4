"""A web app's requests as calls: their records, limits and ends."""

import asyncio
import base64
import json
from contextlib import ExitStack, closing

import aiohttp
import pytest

from harness import wait_for
from runtime.support import files_holding, output, refusal, refused_deploy
from web.visitor import ask, connect, deploy_web, fetch, raw, read_until, record_of

APP = """
    import json

    @roost.function
    def double(n):
        return 2 * n

    @roost.function
    def hold(gate):
        wait_at(gate)

    async def reply(send, body=b"", status=200, more=False):
        headers = [] if more else [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": more})

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            return
        path, gate = scope["path"], scope["query_string"].decode()
        if scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            while (message := await receive())["type"] == "websocket.receive":
                await send({"type": "websocket.send", "text": "heard"})
            with open(gate, "w") as file:
                print(message["code"], file=file)
        elif path == "/hold":
            try:
                await await_at(gate)
            finally:
                visit(gate)
            await reply(send, b"%d" % os.getpid())
        elif path == "/block":
            hold.remote(gate)
        elif path == "/after":
            await reply(send)
            await await_at(gate)
        elif path == "/both-ways":
            await reply(send, more=True)
            while (message := await receive())["more_body"]:
                await send({**message, "type": "http.response.body"})
            await send({"type": "http.response.body"})
        elif path == "/endless":
            await reply(send, more=True)
            while True:
                visit(gate)
                await send({"type": "http.response.body", "body": bytes(2**20), "more_body": True})
        elif path == "/half":
            await reply(send, b"half", more=True)
            raise ValueError("on purpose")
        elif path == "/forged":
            headers = [(b"a", b"1\\r\\nset-cookie: 2")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        elif path == "/exit":
            sys.exit(3)
        elif path == "/crash":
            os._exit(1)
        elif path == "/unwell":
            await reply(send, status=503)
        elif path == "/double":
            await reply(send, b"%d" % await double.remote_async(21))
        elif path != "/silent":
            print("serving", path)
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            await reply(send, json.dumps(headers).encode())

    site = roost.web(app, public=True, retries=1, retry_backoff_s=0)
    private = roost.web(app)
    brief = roost.web(app, public=True, timeout_s=0.05)
"""


@pytest.fixture(scope="module")
def urls(server):
    return deploy_web(server, "app", APP)


def latest(server):
    return server.get("/v1/calls?function=app.site&limit=1")["calls"][0]["id"]


def test_a_record_has_the_path_and_status_and_no_body_query_or_credential(server, urls):
    headers = {"Authorization": "Bearer hidden-1", "Cookie": "a=hidden-2"}
    reply = fetch(urls["site"], "/a%20b?key=hidden-3", "POST", b"hidden-4", headers)
    assert reply.json["authorization"] == "Bearer hidden-1"
    record = record_of(server, reply)
    assert record["status"] == "succeeded" and record["usage"]["cpu_s"] > 0
    assert record["http"] == {"method": "POST", "path": "/a b", "status": 200}
    assert output(server, record["id"]) == "serving /a b\n"
    assert "POST /a b, answered 200" in server.user.roost("explain", record["id"]).stdout
    assert not files_holding(server.user.home, "hidden-")


def test_a_private_app_needs_a_token_which_no_app_sees(server, urls):
    def token(**asked):
        return server.request("POST", "/v1/tokens", asked).json["token"]

    own, others = token(app="app"), token(app="other")
    server.request("POST", "/v1/namespaces", {"name": "next-door"})
    foreign = server.request("POST", "/v1/tokens", {}, {"Roost-Namespace": "next-door"})
    tried = ["", "wrong", others, foreign.json["token"], own, server.token]
    replies = [fetch(urls["private"], headers={"Roost-Token": each}) for each in tried]
    assert [reply.status for reply in replies] == [401, 401, 403, 403, 200, 200]
    assert fetch(urls["private"], headers={"Authorization": f"Bearer {own}"}).status == 401
    basic = base64.b64encode(f"any:{server.token}".encode()).decode()
    for header in (f"Bearer {own}", f"Basic {basic}", server.token):
        seen = fetch(urls["site"], headers={"Authorization": header, "Roost-Token": own}).json
        assert seen.keys() == {"host", "accept-encoding"}


def test_each_request_on_a_kept_connection_is_checked_and_can_be_cancelled(server, urls, gate):
    headers = {"Roost-Token": server.token}
    with closing(connect(urls["private"])) as connection:
        assert [ask(connection, headers=headers).status for _ in range(3)] == [200] * 3
        assert "roost-token" not in ask(connection, headers=headers).json
        assert ask(connection).status == 401
        connection.request("GET", f"/hold?{gate}", headers=headers)
        gate.reached()
    call = server.get("/v1/calls?function=app.private&limit=1")["calls"][0]
    assert server.final(call["id"])["status"] == "cancelled"


def test_it_calls_the_apps_functions_and_cannot_be_called_as_one(server, urls):
    reply = fetch(urls["site"], "/double")
    (child,) = server.get(f"/v1/calls?parent={reply.headers['roost-call-id']}")["calls"]
    assert reply.body == b"42" and child["function"] == "app.double"
    assert "is a web app" in refusal(server.request("POST", "/v1/functions/app.site/invoke", {}))


def test_one_worker_takes_many_requests_however_long_it_is_kept_from_them(server, urls, gate):
    request = f"GET /hold?{gate} HTTP/1.1\r\nHost: a\r\nX-Filler: {'x' * 9000}\r\n\r\n".encode()
    with ExitStack() as stack:
        links = [stack.enter_context(raw(urls["site"], request)) for _ in range(200)]
        assert len(set(gate.reached(200))) == 1
        gate.open()
        assert all(b"200 OK" in read_until(link, b"\r\n\r\n") for link in links)


def test_a_client_that_leaves_cancels_its_request_but_not_the_work_after_a_reply(
    server, urls, gate, other_gate
):
    with raw(urls["site"], f"GET /hold?{gate} HTTP/1.1\r\nHost: a\r\n\r\n".encode()):
        gate.reached()
        call = latest(server)
    assert server.final(call)["status"] == "cancelled" and len(gate.visits) == 2
    reply = fetch(urls["site"], f"/after?{other_gate}")
    assert other_gate.reached() == gate.visits[:1]
    other_gate.open()
    assert record_of(server, reply)["status"] == "succeeded"


def test_a_request_is_cancelled_also_if_its_child_hears_of_that_first(server, urls, gate):
    with raw(urls["site"], f"GET /block?{gate} HTTP/1.1\r\nHost: a\r\n\r\n".encode()):
        gate.reached()
        call = latest(server)
    assert server.final(call)["status"] == "cancelled"


def test_bodies_stream_both_ways_at_once(urls):
    head = b"POST /both-ways HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
    with raw(urls["site"], head + b"Transfer-Encoding: chunked\r\n\r\n4\r\nping\r\n") as link:
        read_until(link, b"ping")
        link.sendall(b"4\r\npong\r\n")
        read_until(link, b"pong")
        link.sendall(b"0\r\n\r\n")
        read_until(link, b"0\r\n\r\n")


def test_a_client_that_does_not_read_holds_back_only_its_own_reply(server, urls, gate):
    with raw(urls["site"], f"GET /endless?{gate} HTTP/1.1\r\nHost: a\r\n\r\n".encode()):
        gate.reached()
        call = latest(server)
        assert all(fetch(urls["site"]).status == 200 for _ in range(100))
        assert len(gate.visits) < 20
    assert server.final(call)["status"] == "cancelled"


@pytest.mark.parametrize(
    ("path", "status", "kind", "message", "attempts"),
    [
        ("/silent", 500, "bad_result", "it sent no reply", 1),
        ("/unwell", 503, "bad_result", "status 503", 1),
        ("/forged", 500, "exception", "not valid in HTTP", 2),
        ("/exit", 500, "exception", "3", 2),
        ("/crash", 502, "crash", "exited with status 1", 2),
    ],
)
def test_a_failure_gives_a_plain_status_and_a_record_with_the_cause(
    server, urls, path, status, kind, message, attempts
):
    reply = fetch(urls["site"], path)
    record = record_of(server, reply)
    assert (reply.status, record["error"]["kind"], record["attempts"]) == (status, kind, attempts)
    assert message in record["error"]["message"] and message.encode() not in reply.body


def test_a_reply_that_fails_halfway_breaks_off_and_is_not_tried_again(server, urls):
    with raw(urls["site"], b"GET /half HTTP/1.1\r\nHost: a\r\n\r\n") as link:
        assert link.makefile("rb").read().endswith(b"4\r\nhalf\r\n")
    record = server.final(latest(server))
    assert (record["error"]["message"], record["attempts"]) == ("on purpose", 1)


def test_a_timeout_gives_504(urls, gate):
    assert fetch(urls["brief"], f"/hold?{gate}").status == 504


def test_large_heads_and_bodies_are_refused(urls):
    assert fetch(urls["site"], headers={"A": "x" * 31_000}).status == 200
    assert fetch(urls["site"], headers={"A": "x" * 33_000}).status == 431
    with raw(urls["site"], b"GET / HTTP/1.1\r\nA: " + b"x" * 70_000) as link:
        assert b" 431 " in read_until(link, b"}}")
    with raw(urls["site"], b"PUT / HTTP/1.1\r\nContent-Length: 2000000000\r\n\r\n") as link:
        assert b" 413 " in read_until(link, b"}}")


@pytest.mark.parametrize(("ending", "code"), [("close", 4000), ("drop", 1006), ("flood", 1009)])
def test_an_app_hears_how_its_websocket_ended(server, urls, tmp_path, ending, code):
    async def visit():
        async with aiohttp.ClientSession() as session:
            link = await session.ws_connect(f"{urls['site']}/?{tmp_path}/code")
            await link.send_str("hello")
            assert await link.receive_str() == "heard"
            if ending == "close":
                await link.close(code=code)
            elif ending == "flood":
                await link.send_bytes(bytes(2**24 + 1))
                assert (await link.receive()).data == code
            return link._response.headers["roost-call-id"]

    record = server.final(asyncio.run(visit()))
    assert (record["status"], record["http"]["status"]) == ("succeeded", 101)
    assert json.loads((tmp_path / "code").read_text()) == code


LIVING = """
    async def app(scope, receive, send):
        for _ in range(2 if scope["type"] == "lifespan" else 0):
            event = (await receive())["type"]
            visit({gate!r})
            await send({{"type": f"{{event}}.{outcome}", "message": "no database"}})

    site = roost.web(app)
"""


def test_a_lifespan_begins_before_the_release_and_ends_with_the_worker(server, gate):
    why = refused_deploy(server, "living", LIVING.format(gate=gate, outcome="failed"))
    assert "startup failed" in why and "no database" in why
    deploy_web(server, "living", LIVING.format(gate=gate, outcome="complete"))
    assert len(gate.visits) == 2
    server.request("DELETE", "/v1/apps/living")
    wait_for(lambda: gate.visits[2:] == gate.visits[1:2])


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("roost.web(lambda a, b: [])", "named after its variable"),
        ("site = roost.web(lambda: None)", "roost.web(create_app())"),
        ("site = roost.web(lambda a, b: [], batch=2)", "a web app has no batch"),
        ("site = roost.web('app:app')", "takes an ASGI or WSGI app"),
    ],
)
def test_a_mistake_is_named(server, line, why):
    assert why in refused_deploy(server, "mistaken", line)
