"""What a node tells the controller of the values that enter and leave its cache."""

import hashlib
import os
import time

import pytest

from roost.bus.messages import Attempt, Dispatch, Heartbeat, Outcome, Progress
from roost.model.calls import Part, Payload
from roost.model.nodes import NodeInfo, NodeReport
from roost.server.node.cached_values import CachedValues
from roost.store.blobs.cache import BlobCache

pytestmark = pytest.mark.anyio

DATA = {hashlib.sha256(data).hexdigest(): data for data in (b"x" * 100, b"y" * 20)}
LARGE, SMALL = (Part(digest, len(data)) for digest, data in DATA.items())


class Controller:
    async def get(self, digest, file):
        file.write_bytes(DATA[digest])


class Node:
    def __init__(self, folder):
        self.cache, self._sent = BlobCache(folder, Controller()), []
        self.cache.is_short_of_room = lambda: False
        self._values = CachedValues(self.cache, self._sent.append)

    def dispatch(self, call, *parts):
        arguments = Payload("pickle", 1, b"1", None, parts)
        self._values.note_received(Dispatch(1, [Attempt(call, arguments, "pickle", None)]))

    def end(self, call):
        self._values.send(Progress("node", 1, [Outcome(call, "warm", 0.0, 0.0)]))
        return self._sent[-1].outcomes[0].transfer

    def dropped(self):
        self._values.send(Heartbeat(NodeInfo("node", (0,), 1, 1, 1, 1, 1), NodeReport()))
        return self._sent[-1].dropped


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


async def test_a_shared_value_counts_as_moved_for_the_first_call_only(node):
    node.dispatch(1, LARGE, LARGE)
    node.dispatch(2, LARGE, SMALL)
    node.dispatch(3)
    for digest in DATA:
        await node.cache.fetch(digest)
    assert [node.end(call) for call in (3, 2, 1)] == [None, (20, 100), (100, 0)]
    node.dispatch(4, LARGE, SMALL)
    assert (node.end(4), node.dropped()) == ((0, 120), ())


def test_a_value_that_never_arrived_was_not_moved_and_is_reported_once(node):
    node.dispatch(1, LARGE)
    assert node.dropped() == ()
    assert node.end(1) == (0, 0)
    assert [node.dropped(), node.dropped()] == [(LARGE.blob,), ()]


@pytest.mark.parametrize("how", ["trimmed", "collected", "discarded"])
async def test_a_heartbeat_names_a_value_that_has_left_the_cache(node, how):
    await node.cache.fetch(LARGE.blob)
    if how == "trimmed":
        node.cache.trim(0, time.time() + 1)
    elif how == "collected":
        node.cache.collect(set(), time.time() + 1)
    else:
        node.cache.is_short_of_room = lambda: True
        node.dispatch(1, LARGE)
        node.end(1)
    assert node.dropped() == (LARGE.blob,)


async def test_a_value_that_is_wanted_again_is_not_reported_as_dropped(node):
    await node.cache.fetch(LARGE.blob)
    node.cache.trim(0, time.time() + 1)
    node.dispatch(1, LARGE)
    assert node.dropped() == ()


class Stream:
    """A controller that has any number of values of 100 bytes."""

    def __init__(self, count):
        values = [bytes([number]) * 100 for number in range(count)]
        self.values = {hashlib.sha256(data).hexdigest(): data for data in values}

    async def get(self, digest, file):
        file.write_bytes(self.values[digest])

    async def put(self, digest, file):
        pass


def cached(folder):
    return {file.name for file in folder.iterdir() if file.is_file()}


async def test_a_stream_of_arguments_and_results_keeps_to_the_budget_and_spares_what_is_in_use(
    tmp_path,
):
    cache = BlobCache(tmp_path, stream := Stream(30), 350)
    held, often, *others = stream.values
    cache.use(held, 100)
    for digest in (held, often):
        await cache.fetch(digest)
    for number, digest in enumerate(others):
        with cache.using(often):
            pass
        if number % 2:
            await cache.fetch(digest)
        else:
            await cache.share(cache.put(stream.values[digest]))
        assert cached(tmp_path) == {held, often, digest}
    assert set(cache.take_dropped(100)) == set(others[:-1])


async def test_room_is_made_before_a_value_comes(tmp_path):
    cache = BlobCache(tmp_path, stream := Stream(2), 150)
    (old, new), get, seen = stream.values, stream.get, []
    await cache.fetch(old)
    stream.get = lambda *what: seen.append(cached(tmp_path)) or get(*what)
    cache.use(new, 100)
    await cache.fetch(new)
    assert seen == [set()]


@pytest.mark.parametrize("slow_bytes", [1, 1000])
async def test_a_value_over_the_budget_stays_until_another_comes(tmp_path, monkeypatch, slow_bytes):
    monkeypatch.setattr("roost.store.blobs.cache.SLOW_TO_FREE_BYTES", slow_bytes)
    cache = BlobCache(tmp_path, stream := Stream(2), 50)
    for digest in stream.values:
        await cache.fetch(digest)
        assert cached(tmp_path) == {digest}


async def test_a_provisional_result_is_not_evicted_until_it_has_ended(tmp_path):
    cache = BlobCache(tmp_path, stream := Stream(2), 50)
    (file := cache.incoming / "result").write_bytes(b"x" * 100)
    (name, _), (first, second) = cache.adopt_provisional(file), stream.values
    await cache.fetch(first)
    assert cached(tmp_path) == {name, first}
    cache.end_provisional(name)
    await cache.fetch(second)
    assert cached(tmp_path) == {second}


def test_what_an_earlier_run_left_counts(tmp_path):
    for number, (digest, data) in enumerate((stream := Stream(5)).values.items()):
        (tmp_path / digest).write_bytes(data)
        os.utime(tmp_path / digest, (number, number))
    BlobCache(tmp_path, stream, 250).take_stock()
    assert cached(tmp_path) == set(list(stream.values)[-2:])
