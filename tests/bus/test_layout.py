"""Roost's streams fit into a NATS with limits, or the refusal says what they need."""

from contextlib import AsyncExitStack

import pytest

from daemons import Nats, cluster_of
from roost.bus.nats.connection import Connection
from roost.bus.nats.layout import set_up
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from runtime.rig import in_event_loop


def store_of(size):
    return f"jetstream {{ max_file_store: {size} }}"


def account_with(limits):
    return f"no_auth_user: a, accounts {{ A {{ users: [{{user: a, password: b}}], {limits} }} }}"


async def lay_out(servers, *, with_blobs=True):
    """Gives the replicas of each stream, and the MB of the two that carry frames."""
    async with AsyncExitStack() as stack:
        for server in servers:
            stack.enter_context(server)
        connection = Connection("test")
        stack.push_async_callback(connection.close)
        await connection.open([server.url for server in servers], None)
        # The second is another controller's, or a restart's.
        for _ in range(2):
            await set_up(connection, with_blobs=with_blobs)
        configs = []
        for direction in ("up", "down"):
            await connection.js.publish(connection.subject(direction, "a"), b"frame", timeout=30)
            configs.append((await connection.js.stream_info(connection.name(direction))).config)
        replicas = [each.config.num_replicas for each in await connection.js.streams_info()]
        return replicas, [config.max_bytes // MB for config in configs]


@pytest.mark.parametrize(
    ("config", "sizes_mb"),
    [
        (store_of("2GB"), [512, 512]),
        (store_of("1GB"), [512, 128]),
        (store_of("72MB"), [32, 32]),
        (account_with("jetstream { max_file: 300MB, max_mem: 0, max_streams: 5 }"), [128, 128]),
        (account_with("jetstream { disk_max_stream_bytes: 50MB }"), [32, 32]),
    ],
)
@in_event_loop
async def test_the_streams_take_what_room_there_is(nats_server, tmp_path, config, sizes_mb):
    nats = Nats(tmp_path, server=nats_server, config=config)
    assert await lay_out([nats]) == ([1] * 5, sizes_mb)


@in_event_loop
async def test_an_account_may_demand_sizes_if_the_blobs_are_elsewhere(nats_server, tmp_path):
    config = account_with("jetstream { max_bytes_required: true }")
    nats = Nats(tmp_path, server=nats_server, config=config)
    assert (await lay_out([nats], with_blobs=False))[0] == [1] * 4


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (store_of("70MB"), "72 MB of file storage.*max_file_store"),
        (account_with("jetstream { max_file: 10MB }"), "72 MB of file storage"),
        (account_with("jetstream { max_streams: 4 }"), "needs 5 streams"),
        (account_with("jetstream { disk_max_stream_bytes: 8MB }"), "streams of up to 32 MB"),
        (account_with("jetstream { max_bytes_required: true }"), "max_bytes_required.*--blobs"),
        (account_with("jetstream: disabled"), "account of --bus has no JetStream"),
        (None, "start it with -js"),
    ],
)
@in_event_loop
async def test_a_refusal_names_what_is_needed(nats_server, tmp_path, config, said):
    nats = Nats(tmp_path, server=nats_server, config=config, jetstream=config is not None)
    with pytest.raises(InvalidInput, match=said):
        await lay_out([nats])


def three(tmp_path, server, size):
    return cluster_of(
        [Nats(tmp_path / str(n), server=server, config=store_of(size)) for n in range(3)]
    )


@pytest.mark.long
@in_event_loop
async def test_a_small_cluster_has_three_replicas_of_everything(nats_server, tmp_path):
    assert await lay_out(three(tmp_path, nats_server, "100MB")) == ([3] * 5, [32, 32])


@pytest.mark.long
@in_event_loop
async def test_a_cluster_that_is_too_small_is_told_so(nats_server, tmp_path):
    with pytest.raises(InvalidInput, match="72 MB of file storage"):
        await lay_out(three(tmp_path, nats_server, "20MB"))
