"""What a node tells the controller of the values that enter and leave its cache."""

import hashlib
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
