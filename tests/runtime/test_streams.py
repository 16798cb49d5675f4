"""Generator functions, read through the SDK, as server-sent events and by `roost call`."""

import asyncio
import json
import os
import pickle
import signal
import threading
import time
from contextlib import aclosing

import pytest

import roost
from runtime.support import deploy_app, refusal, refused_deploy
from web.visitor import raw, read_until

APP = """
    import functools

    def body(count, gate, fails):
        try:
            for n in range(count):
                gate and visit(gate)
                yield n
            if fails:
                raise KeyError("after the items")
        finally:
            gate and open(gate + ".closed", "w").close()

    @roost.function(retries=2, retry_backoff_s=0)
    def plain(count: int, gate="", fails=False):
        print("beginning")
        yield from body(count, gate, fails)

    @roost.function(retries=2, retry_backoff_s=0)
    async def alone(count: int, gate="", fails=False):
        items = body(count, gate, fails)
        try:
            for item in items:
                yield item
        finally:
            items.close()

    shared = roost.function(name="shared", concurrency=4, retries=2, retry_backoff_s=0)(
        alone.__wrapped__
    )

    @roost.function
    def given(items):
        yield from items

    @roost.function
    def stuck(gate):
        yield os.getpid()
        wait_at(gate)
        yield "late"

    @roost.function
    def unfit():
        yield 1
        yield threading.Lock()

    @roost.function
    def nested():
        yield from (2 * n for n in plain.stream(3))

    def through(convert):
        return lambda f: functools.wraps(f)(lambda: convert(f()))

    @roost.function
    @through(list)
    def listed():
        yield 1

    @roost.function
    @through(iter)
    def wrapped():
        yield 1

    @roost.function
    def ordinary():
        return 1
"""
KINDS = ["plain", "alone", "shared"]


@pytest.fixture(scope="module")
def deployed(server):
    deploy_app(server, "app", APP)


@pytest.fixture
def find(server, deployed, monkeypatch):
    monkeypatch.setenv("ROOST_URL", server.url)
    monkeypatch.setenv("ROOST_TOKEN", server.token)
    # This process has met other servers, and will meet more.
    monkeypatch.setattr("roost.sdk.connection.link._local", threading.local())
    monkeypatch.setattr("roost.sdk.context.context.has_met_server", False)
    return lambda name: roost.Function.lookup(f"app.{name}")


def latest(server, name):
    return server.final(server.get(f"/v1/calls?function=app.{name}&limit=1")["calls"][0]["id"])


def invoke(server, name, headers=None, **arguments):
    return server.request("POST", f"/v1/functions/app.{name}/invoke", arguments, headers)


@pytest.mark.parametrize("name", KINDS)
def test_an_error_comes_after_its_items_and_is_retried_only_before_the_first(server, find, name):
    assert list(find(name).stream(1000)) == list(range(1000))
    assert latest(server, name)["result"] == 1000
    items = []
    with pytest.raises(KeyError, match="after the items"):
        items.extend(find(name).stream(100, fails=True))
    assert items == list(range(100)) and latest(server, name)["attempts"] == 1
    with pytest.raises(KeyError):
        next(find(name).stream(0, fails=True))
    assert latest(server, name)["attempts"] == 3


@pytest.mark.parametrize("name", KINDS)
def test_a_slow_reader_holds_it_back_and_one_that_leaves_closes_it(server, find, gate, name):
    items = find(name).stream(10**9, str(gate))
    assert next(items) == 0
    gate.reached(64)
    assert all(find("ordinary").remote() for _ in range(50))
    assert len(gate.visits) <= 65
    assert [next(items) for _ in range(200)] == list(range(1, 201))
    items.close()
    assert latest(server, name)["status"] == "cancelled" and os.path.exists(f"{gate}.closed")
    assert list(find(name).stream(1, str(gate))) == [0] and len(set(gate.visits)) == 1


def test_one_that_does_not_yield_again_is_killed_when_its_reader_is(server, find, gate):
    script = f"import roost; [*roost.Function.lookup('app.stuck').stream({str(gate)!r})]"
    reader = server.user.start("-c", script, command=server.process.args[:1])
    gate.reached()
    reader.kill()
    assert latest(server, "stuck")["status"] == "cancelled"


def test_a_crash_and_an_item_that_cannot_be_sent_come_after_the_items(server, find, gate):
    items = find("stuck").stream(str(gate))
    os.kill(next(items), signal.SIGKILL)
    with pytest.raises(roost.RemoteError, match="SIGKILL"):
        next(items)
    items = find("unfit").stream()
    assert next(items) == 1
    with pytest.raises(roost.RemoteError, match="item 1 cannot be pickled"):
        next(items)


def test_arguments_that_a_worker_cannot_load_are_the_callers_mistake(find, gate):
    with pytest.raises(pickle.UnpicklingError, match="No module named"):
        next(find("given").stream(gate))


def test_items_of_any_size_arrive_whole(find):
    items = [None, b"", os.urandom(3 * 2**20), {"a": "\xe9" * 70_000}, 0]
    assert list(find("given").stream(items)) == items
    assert list(find("nested").stream()) == [0, 2, 4]


def test_many_can_be_awaited_at_once_and_cancelled(server, find, gate):
    async def read_all():
        streams = [find("shared").stream_async(100) for _ in range(12)]
        assert await asyncio.gather(*map(anext, streams)) == [0] * 12
        assert [[n async for n in each] for each in streams] == [list(range(1, 100))] * 12
        async with aclosing(find("stuck").stream_async(str(gate))) as stuck:
            await anext(stuck)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stuck), 0.01)

    asyncio.run(read_all())
    gate.open()
    assert latest(server, "stuck")["finished_at"]


def test_server_sent_events_end_with_the_outcome(server, deployed):
    reply = invoke(server, "given", items=["a\nb", {"c": None}, "x" * 100_000])
    ending = json.dumps({"id": reply.headers["roost-call-id"]}, separators=(",", ":"))
    assert reply.headers["content-type"] == "text/event-stream"
    assert reply.body.decode().split("\n\n") == [
        'data: "a\\nb"', 'data: {"c":null}', f'data: "{"x" * 100_000}"',
        f"event: end\ndata: {ending}", "",
    ]  # fmt: skip
    item, error, _ = invoke(server, "plain", count=1, fails=True).body.decode().split("\n\n")
    assert item == "data: 0" and error.startswith("event: error\n") and "KeyError" in error
    assert invoke(server, "plain", count=0).body.startswith(b"event: end")
    assert invoke(server, "plain", count=0, fails=True).status == 500
    assert invoke(server, "plain", count="many").status == 422


def test_an_http_client_that_leaves_cancels(server, deployed, gate):
    body = json.dumps({"count": 10**9, "gate": gate})
    head = f"POST /v1/functions/app.alone/invoke HTTP/1.1\r\nAuthorization: Bearer {server.token}"
    head += f"\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    with raw(server.url, (head + body).encode()) as link:
        read_until(link, b"data: 100\n")
    assert latest(server, "alone")["status"] == "cancelled" and os.path.exists(f"{gate}.closed")


def test_roost_call_prints_each_item_on_a_line(server, deployed):
    done = server.user.roost("call", "app.plain", '{"count": 3}')
    assert (done.stdout, done.stderr) == ("0\n1\n2\n", "beginning\n")
    failed = server.user.roost("call", "app.alone", '{"count": 1, "fails": true}', status=1)
    assert failed.stdout == "0\n" and "KeyError" in failed.stderr


def test_a_generator_under_a_decorator_is_whatever_that_returns(server, find):
    assert find("listed").remote() == invoke(server, "listed").json == [1]
    assert list(find("wrapped").stream()) == [1]
    assert invoke(server, "wrapped", {"Accept": "text/event-stream"}).body.startswith(b"data: 1")
    with pytest.raises(roost.RemoteError, match=r"\.stream\(\)"):
        find("wrapped").remote()


def test_the_wrong_way_to_call_is_refused_with_the_right_one(server, find):
    plain = find("plain")
    for wrong in (
        plain.remote,
        plain.spawn,
        lambda n: [*plain.map([n])],
        lambda n: plain.spawn_map([n]),
    ):
        with pytest.raises(roost.InvalidInput, match=r"use \.stream\(\)"):
            wrong(1)
    with pytest.raises(roost.InvalidInput, match="no generator"):
        next(find("ordinary").stream())
    assert "a key" in refusal(invoke(server, "plain", {"Idempotency-Key": "a"}, count=1))
    source = "@roost.function(schedule='* * * * *')\ndef f(): yield"
    assert "needs a reader" in refused_deploy(server, "other", source)


def test_a_stream_that_a_crash_of_the_server_cuts_says_so_and_never_runs_again(user, gate):
    server = user.serve()
    deploy_app(server, "app", APP)
    script = f"import roost; [*roost.Function.lookup('app.plain').stream(10**9, {str(gate)!r})]"
    reader = user.start("-c", script, command=server.process.args[:1])
    gate.reached(100)
    server.stop(signal.SIGKILL)
    server = user.serve()
    assert "was cut" in reader.communicate(timeout=60)[1]
    record = latest(server, "plain")
    assert (record["error"]["kind"], record["attempts"]) == ("node_lost", 1)


def test_inline_streams_need_no_server():
    @roost.function
    def plain(count):
        yield from range(count)

    @roost.function
    async def awaited():
        await asyncio.sleep(0)
        yield time.gmtime(0)

    async def read():
        return [n async for n in plain.stream_async(2)]

    try:
        with roost.inline():
            assert list(plain.stream(3)) == [0, 1, 2] and asyncio.run(read()) == [0, 1]
            assert list(awaited.stream()) == [time.gmtime(0)]
            with pytest.raises(roost.InvalidInput, match="is a generator"):
                plain.remote(1)
    finally:
        del roost.Function._decorated[-2:]
