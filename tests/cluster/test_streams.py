"""Web apps, streams and batches whose workers are on another machine."""

import random

import pytest

from cluster.machines import wait_until_ready
from harness import wait_for
from runtime.support import MB, result
from web.visitor import deploy_web, fetch

pytestmark = pytest.mark.long

APP = """
    @roost.function(retries=3)
    def count(gate):
        yield 1
        wait_at(gate)
        yield 2

    @roost.function(batch=4)
    def length(text):
        return [len(each) for each in text]

    def app(environ, start_response):
        start_response("200 OK", [])
        return [environ["wsgi.input"].read()[::-1]]

    site = roost.web(app, public=True)
"""


def answer(url, body):
    try:
        reply = fetch(url, "/", "POST", body)
    except ConnectionError:
        return None
    return reply.status == 200 and reply.body


def test_a_failover_cuts_streams_and_keeps_a_web_apps_port(machines, gate):
    first, second = machines.serve("first"), machines.serve("second")
    machines.join(second, "node")
    url, noise = deploy_web(second, "app", APP)["site"], random.Random(0).randbytes(5 * MB)
    assert answer(url, noise) == noise[::-1]
    calls = [first.spawn("app.length", text="x" * size) for size in (1, 100_000, 3)]
    assert [result(first.final(call)) for call in calls] == [1, 100_000, 3]

    script = f"import roost; print(*roost.Function.lookup('app.count').stream({str(gate)!r}))"
    where = {"ROOST_URL": second.url, "ROOST_TOKEN": first.token}
    reader = machines.user("client").start("-c", script, command=first.process.args[:1], env=where)
    gate.reached()
    (stream,) = wait_for(lambda: first.get("/v1/calls?function=app.count")["calls"])
    first.process.kill()
    wait_for(lambda: "leading" in second.log.read_text())
    wait_until_ready(second, "node")
    assert "Unavailable" in reader.communicate(timeout=60)[1]
    record = second.final(stream["id"])
    assert (record["status"], record["attempts"]) == ("cancelled", 1)
    assert wait_for(lambda: answer(url, b"ab")) == b"ba"
