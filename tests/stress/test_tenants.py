"""One tenant fills its part of a limit, and another's work goes on."""

import http.client
import sqlite3
from collections import Counter
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from harness import User, wait_for
from runtime.support import MB, deploy_app, output, result, write_app
from stress.limited import serve_with

pytestmark = pytest.mark.long

OTHER = {"Roost-Namespace": "other"}
LOWERING = """
    from roost.api.http import bodies
    from roost.controller import settings
    from roost.controller.records import transient_payloads
    from roost.scheduler import journal
    settings.ControllerSettings.max_queue_total = 30
    bodies.MAX_HELD_BYTES = 4 * 2**20
    bodies._held = bodies._Held()
    transient_payloads.MAX_HELD_BYTES = 2**20
    journal.MAX_UNWRITTEN_LOG_CHARS = 100_000
"""
APP = """
    nowhere = [roost.function(name=f"gpu{n}", labels=["gpu"])(lambda: None) for n in range(2)]

    @roost.function
    def size(data=b""):
        return len(data)

    @roost.function(keep_payloads=False)
    def private():
        return "x" * 300_000

    @roost.function(slo="p99<60s", min_cores=0.2, refuse_late=True)
    def urgent(gate):
        wait_at(gate)

    @roost.function
    def say(gate, lines):
        wait_at(gate)
        for _ in range(lines):
            print("x" * 999, flush=True)
        visit(gate)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("tenants"))
    server = serve_with(user, LOWERING, "--max-queue", 20)
    deploy_app(server, "app", APP)
    server.request("POST", "/v1/namespaces", {"name": "other"})
    user.roost("deploy", write_app(user, "app", APP), env={"ROOST_NAMESPACE": "other"})
    yield server
    user.close()


def spawn(server, function, headers=None, **arguments):
    return server.request("POST", f"/v1/functions/app.{function}/calls?wait=0", arguments, headers)


def test_a_full_queue_is_only_its_own_tenants(shared):
    replies = [spawn(shared, f"gpu{n % 2}") for n in range(35)]
    assert Counter(reply.status for reply in replies) == {202: 30, 429: 5}
    assert "default has used its part" in replies[-1].json["error"]["message"]
    assert result(shared.request("POST", "/v1/functions/app.size/calls", {}, OTHER).json) == 0
    others = [spawn(shared, "gpu0", OTHER) for _ in range(16)]
    assert [reply.status for reply in others] == [202] * 15 + [429]
    for headers, accepted in ((None, replies[:30]), (OTHER, others[:15])):
        for reply in accepted:
            shared.request("POST", f"/v1/calls/{reply.json['id']}/cancel", None, headers)
    assert result(shared.call("app.size")) == 0


def test_bodies_in_memory_count_against_their_own_tenant(shared):
    def send(headers):
        headers = {"Content-Type": "application/octet-stream", **headers}
        return shared.request("POST", "/v1/functions/app.size/invoke", bytes(MB), headers).status

    with closing(http.client.HTTPConnection(urlsplit(shared.url).netloc)) as unfinished:
        unfinished.putrequest("POST", "/v1/functions/app.size/invoke")
        unfinished.putheader("Authorization", f"Bearer {shared.token}")
        unfinished.putheader("Content-Length", 4 * MB)
        unfinished.endheaders(bytes(4 * MB - 1))
        # Until it has all been read, a request beside it could be the one that is let in.
        wait_for(lambda: not unread_bytes(unfinished.sock))
        assert (send({}), send(OTHER)) == (429, 200)
    wait_for(lambda: send({}) == 200)


def unread_bytes(client):
    """What the kernel holds between a client and the server."""
    port = f":{client.getsockname()[1]:04X}"
    with open("/proc/net/tcp") as table:
        rows = [row for row in map(str.split, table) if port in (row[1][-5:], row[2][-5:])]
    return sum(int(queue, 16) for row in rows for queue in row[4].split(":"))


def test_held_results_make_room_only_within_their_tenant(shared):
    def fetch(reply, headers=None):
        path = f"/v1/calls/{reply.json['id']}"
        shared.request("GET", f"{path}?wait=60", None, headers)
        return shared.request("GET", f"{path}/result", None, headers).status

    others, first = spawn(shared, "private", OTHER), spawn(shared, "private")
    assert (fetch(others, OTHER), fetch(first)) == (200, 200)
    assert {fetch(spawn(shared, "private")) for _ in range(8)} == {200}
    wait_for(lambda: fetch(first) == 404)
    assert fetch(others, OTHER) == 200


def test_a_tenant_that_has_reserved_all_cpus_leaves_another_its_part(shared, gate):
    def fill(headers):
        accepted = []
        while (reply := spawn(shared, "urgent", headers, gate=gate)).status == 202:
            accepted.append(reply.json["id"])
        assert reply.status == 412
        return accepted

    cores = sum(node["cores"] for node in shared.get("/v1/nodes")["nodes"])
    first, second = fill(None), fill(OTHER)
    assert 0.75 * cores < 0.2 * len(first) <= 0.95 * cores + 0.2
    assert len(first) // 2 - 1 <= len(second) <= len(first) // 2 + 1 and second
    for headers, accepted in ((None, first), (OTHER, second)):
        for call_id in accepted:
            shared.request("POST", f"/v1/calls/{call_id}/cancel", None, headers)


def test_unwritten_output_is_cut_only_for_the_tenant_with_too_much(shared, gate):
    later = type(gate)(gate + "-later")
    loud = spawn(shared, "say", gate=gate, lines=500).json["id"]
    quiet = spawn(shared, "say", OTHER, gate=later, lines=20).json["id"]
    gate.reached(), later.reached()
    with closing(sqlite3.connect(shared.user.home / "roost.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        for each in (gate, later):
            each.open()
            each.reached(2)
            assert wait_for(lambda: shared.request("GET", "/healthz").status == 503)
    wait_for(lambda: shared.request("GET", "/healthz").status == 200)
    shared.final(loud)
    assert "output cut" in output(shared, loud)
    shared.request("GET", f"/v1/calls/{quiet}?wait=60", None, OTHER)
    chunks = shared.request("GET", f"/v1/calls/{quiet}/logs", None, OTHER).json["logs"]
    assert "".join(chunk["text"] for chunk in chunks) == ("x" * 999 + "\n") * 20
