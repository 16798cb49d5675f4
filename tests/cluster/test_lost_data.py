"""A running cluster recovers by itself from whatever NATS loses."""

import asyncio
import shutil
import signal
from contextlib import ExitStack, closing

import nats as nats_py
import pytest

from cluster.machines import APP, Machines
from daemons import Nats, cluster_of
from harness import wait_for
from runtime.support import Gate, deploy_app, result

pytestmark = pytest.mark.long

# Enough that heartbeats would take minutes to bring a new stream to the old one's last number.
CALLS = 400


def make_calls(head, count):
    for number in range(count):
        assert result(head.call("app.echo", value=number)) == number


def answers(head):
    assert result(head.final(head.spawn("app.echo", value="again"))) == "again"


def start(stack, tmp_path, servers, *flags):
    for server in servers:
        stack.enter_context(server)
    bus = ",".join(server.url for server in servers)
    machines = stack.enter_context(closing(Machines(tmp_path, "--bus", bus, *flags)))
    head = machines.serve("head")
    machines.join(head, "node")
    deploy_app(head, "app", APP)
    return head


def streams_of(server):
    accounts = server.jetstream_state().get("account_details", [])
    return sorted(each["name"] for one in accounts for each in one.get("stream_detail", []))


def with_jetstream(server, work):
    async def run():
        async with await nats_py.connect(server.url) as client:
            await work(client.jetstream())

    asyncio.run(run())


def test_from_a_store_that_is_put_back_to_an_older_copy_or_lost(nats_server, postgres, tmp_path):
    nats, gate = Nats(tmp_path / "nats", server=nats_server), Gate(tmp_path / "gate")
    with ExitStack() as stack:
        head = start(stack, tmp_path, [nats], "--store", postgres.new_database())
        streams = streams_of(nats)
        nats.stop(signal.SIGINT)
        shutil.copytree(nats.store, tmp_path / "copy")
        nats.start()
        running = head.spawn("app.hold", gate=gate)
        gate.reached()

        for copy in (tmp_path / "copy", None):
            make_calls(head, CALLS)
            nats.stop()
            shutil.rmtree(nats.store)
            if copy is not None:
                shutil.copytree(copy, nats.store)
            nats.start()
            answers(head)

        gate.open()
        assert (result(head.final(running)), len(gate.visits)) == ("done", 1)
        assert streams_of(nats) == streams


def test_from_the_loss_of_its_consumers_or_of_any_one_stream(nats_server, postgres, tmp_path):
    nats = Nats(tmp_path / "nats", server=nats_server)
    with ExitStack() as stack:
        head = start(stack, tmp_path, [nats], "--store", postgres.new_database())
        streams = streams_of(nats)
        make_calls(head, CALLS)

        async def delete_consumers(js):
            for stream in streams:
                for consumer in await js.consumers_info(stream):
                    await js.delete_consumer(stream, consumer.name)

        with_jetstream(nats, delete_consumers)
        answers(head)
        for stream in streams:
            with_jetstream(nats, lambda js, stream=stream: js.delete_stream(stream))
            answers(head)
            wait_for(lambda: streams_of(nats) == streams)
        large = head.call("app.echo", value="x" * 2_000_000)
        assert len(head.request("GET", large["result_url"]).body) == 2_000_002


def test_from_the_loss_of_all_three_stores_of_a_nats_cluster(nats_server, tmp_path):
    servers = cluster_of([Nats(tmp_path / f"nats-{n}", server=nats_server) for n in range(3)])
    with ExitStack() as stack:
        head = start(stack, tmp_path, servers)
        make_calls(head, CALLS)
        for server in servers:
            server.stop()
            shutil.rmtree(server.store)
        for server in servers:
            server.start()
        answers(head)
