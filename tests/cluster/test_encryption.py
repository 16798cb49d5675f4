"""With no option set, nothing that passes between a cluster's machines can be read on the way."""

import asyncio
import base64
import hashlib
import json
import shutil
import zlib

import nats as nats_client
import pytest
from wsk import Wsk

from cluster.machines import Machines, ticket, wait_until_ready
from cluster.wiretap import Wiretap
from daemons import free_port
from harness import wait_for
from roost.wire.cluster.tickets import read_ticket
from runtime.support import deploy_app, write_app

pytestmark = pytest.mark.long

MARKER = "a-marker-in-the-clear"
LARGE = MARKER.encode() * 60_000
BYTES = {"Content-Type": "application/octet-stream"}
APP = """
    @roost.function
    def twice(data):
        return data * 2

    @roost.function
    def nested(text):
        print(text)
        return twice.remote(text)
"""
PROGRAM = f"""
    @roost.component(anchor="node")
    class Mirror:
        def show(self, text):
            return text

    def main():
        return Mirror().show({MARKER!r})
"""
ACTION = """
import base64, json, os, urllib.request
def main(args):
    if "depth" in args:
        return args
    url = os.environ["__OW_API_HOST"] + "/api/v1/namespaces/_/actions/a?blocking=true&result=true"
    key = base64.b64encode(os.environ["__OW_API_KEY"].encode()).decode()
    headers = {"Authorization": "Basic " + key, "Content-Type": "application/json"}
    asked = urllib.request.Request(url, json.dumps(args | {"depth": 1}).encode(), headers)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asked))
"""


@pytest.fixture
def tapped(nats, postgres, tmp_path):
    """A leader, and the taps through which other machines reach it and NATS."""
    port = free_port()
    with Wiretap(port) as to_head, Wiretap(nats.port) as to_nats:
        flags = ("--bus", f"nats://{to_nats.address}", "--store", postgres.new_database())
        machines = Machines(tmp_path, *flags)
        machines.head_flags = ("--port", port, "--advertise", f"http://{to_head.address}")
        try:
            yield machines, machines.serve("head", *machines.head_flags), to_head, to_nats
        finally:
            machines.close()


def doubles(server):
    return server.request("POST", "/v1/functions/app.twice/invoke", LARGE, BYTES).body == LARGE * 2


def seat_file(machines, name):
    return machines.user(name).home / f"members/named-{name}/seat.json"


def test_no_marker_can_be_heard_on_any_link(tapped):
    machines, head, to_head, to_nats = tapped
    standby, given = machines.serve("standby"), ticket(head)
    machines.joined("node", machines.start_node("node", "--join", given))
    deploy_app(head, "app", APP)
    assert doubles(head)
    assert standby.call("app.nested", text=MARKER)["result"] == MARKER * 2
    assert MARKER in head.user.roost("run", write_app(head.user, "parts", PROGRAM)).stdout
    (wsk := Wsk(head, "team")).action("a", ACTION, annotations={"provide-api-key": True})
    assert wsk.result("a", {"text": MARKER}) == {"text": MARKER, "depth": 1}

    seat = json.loads(seat_file(machines, "node").read_text())
    hidden = [MARKER, "app.py", read_ticket(given).secret, seat["credential"], head.token]
    hidden += [seat["link_key"], hashlib.sha256(LARGE).hexdigest()]
    for heard in (to_head.heard, to_nats.heard):
        assert len(heard) > 3 * len(LARGE)
        assert [each for each in hidden if each.encode() in heard] == []
    assert {bytes(sent[:2]) for sent in to_head.sent if sent} == {b"\x16\x03"}


def first_releases(given):
    packed = zlib.compress(json.dumps(read_ticket(given)[:3]).encode())
    return "roost1-" + base64.urlsafe_b64encode(packed).decode().rstrip("=")


async def in_object_store(url, cluster, plain=None):
    """Gives its objects by name, after putting `plain` in their place."""
    connection = await nats_client.connect(url)
    try:
        js = connection.jetstream()
        (stream,) = (
            info.config.name
            for info in await js.streams_info()
            if info.config.name.startswith("OBJ_") and cluster in info.config.name
        )
        store = await js.object_store(stream.removeprefix("OBJ_"))
        if plain is not None:
            await js.purge_stream(stream)
            for name, data in plain.items():
                await store.put(name, data)
        return {each.name for each in await store.list(ignore_deletes=True)}
    finally:
        await connection.close()


def test_seats_tickets_and_blobs_of_the_first_release_still_serve(tapped, nats):
    machines, head, to_head, _ = tapped
    given = first_releases(ticket(head))
    node = machines.joined("node", machines.start_node("node", "--join", given))
    deploy_app(head, "app", APP)
    node.terminate()
    node.wait(30)
    head.stop()

    seat = json.loads((file := seat_file(machines, "node")).read_text())
    file.write_text(json.dumps({key: seat[key] for key in seat.keys() - {"certificate"}}))
    cache = head.user.home / "blobs"
    plain = {each.name: each.read_bytes() for each in cache.iterdir() if each.is_file()}
    assert asyncio.run(in_object_store(nats.url, seat["cluster"], plain)) == plain.keys() != set()
    for folder in (cache, file.parent / "blobs"):
        shutil.rmtree(folder)

    head = machines.serve("head", *machines.head_flags)
    wait_for(lambda: not asyncio.run(in_object_store(nats.url, seat["cluster"])) & plain.keys())
    machines.joined("node", machines.start_node("node"))
    wait_until_ready(head, "node")
    assert doubles(head)
    assert json.loads(file.read_text())["certificate"] == seat["certificate"]
    hidden = (MARKER, read_ticket(given).secret.partition(".")[2], seat["credential"][-64:])
    assert [each for each in hidden if each.encode() in to_head.heard] == []
