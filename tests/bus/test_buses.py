"""What a bus promises, on both implementations; then what the one on NATS adds."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, aclosing, suppress

import msgspec
import pytest
from nats.js.errors import APIError

from daemons import Nats
from roost.bus.messages import (
    Attempt,
    Cancel,
    Dispatch,
    Evict,
    Heartbeat,
    Hello,
    Left,
    Outcome,
    Output,
    Progress,
    Ready,
    Sync,
    WorkerSpec,
)
from roost.bus.nats.connection import Connection
from roost.bus.nats.frames import Seal, pack
from roost.bus.nats.hub import Hub
from roost.bus.nats.layout import set_up
from roost.bus.nats.spoke import Spoke
from roost.bus.nats.streams import Session
from roost.bus.transport import LocalBus
from roost.model.apps import Code, FunctionSpec, Requirements
from roost.model.calls import Failure, Payload
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.model.usage import Usage
from runtime.rig import in_event_loop, until

NAMES = ("a", "b")


def info(name):
    return NodeInfo(name, (0,), 1.0, 2**30, 8, 1e8, 1e8, ("gpu",))


def key_of(name):
    return name.encode() * 32 if name in NAMES else None


class Links(AsyncExitStack):
    """A controller's end and two nodes' ends, with what each has received."""

    def __init__(self, url):
        super().__init__()
        self.url, self.cluster = url, os.urandom(4).hex()
        self.up, self.down, self.spokes = [], {name: [] for name in NAMES}, {}

    async def __aenter__(self):
        if self.url is None:
            self.hub = LocalBus()
            self.hub.attach_controller(self.up.append)
            for name in NAMES:
                self.spokes[name] = self.hub
                self.hub.attach_node(name, self.down[name].append)
            return self
        await set_up(await self.connect(), with_blobs=False)
        for name in NAMES:
            self.spokes[name] = await self.spoke(name, key_of(name), self.down[name])
        self.hub = await self.lead(1, self.up)
        await until(lambda: len(self.up) == 2)
        self.up.clear()
        return self

    async def connect(self):
        connection = Connection(self.cluster)
        self.push_async_callback(connection.close)
        await connection.open([self.url], None)
        return connection

    async def spoke(self, name, key, received):
        spoke = Spoke(await self.connect(), info(name), key)
        spoke.attach_node(name, received.append)
        self.push_async_callback(spoke.close)
        return spoke

    async def lead(self, epoch, received):
        hub = Hub(await self.connect(), epoch, key_of)
        hub.attach_controller(received.append)
        self.push_async_callback(hub.close)
        return hub

    async def beat_until(self, condition):
        """As invokers do, which is how a controller learns of them."""
        while not condition():
            for name, spoke in self.spokes.items():
                spoke.to_controller(Heartbeat(info(name), NodeReport()))
            await asyncio.sleep(0.05)


@pytest.fixture(params=["local", "nats"])
def url(request):
    return request.getfixturevalue("nats").url if request.param == "nats" else None


def without_heartbeats(messages):
    return [each for each in messages if not isinstance(each, Heartbeat | Hello)]


@in_event_loop
async def test_each_link_keeps_its_order_and_reaches_only_its_node(url):
    async with Links(url) as links:
        for number in range(2000):
            links.hub.to_node(NAMES[number % 2], Evict(number))
            links.spokes["a"].to_controller(Ready("a", number))
            if number % 100 == 0:
                await asyncio.sleep(0)
        await until(lambda: len(links.up) + sum(map(len, links.down.values())) == 4000)
        assert links.up == [Ready("a", number) for number in range(2000)]
        assert links.down["a"] == [Evict(number) for number in range(0, 2000, 2)]
        assert links.down["b"] == [Evict(number) for number in range(1, 2000, 2)]


@in_event_loop
async def test_messages_arrive_as_they_were_sent_however_large_and_never_within_the_send(url):
    code = Code("v", "app", "0" * 64, ("app",), requirements=Requirements(("numpy",)))
    spec = WorkerSpec(code, "credential", FunctionSpec("f", secrets=("A",)), 64, None, {"A": "雪"})
    down = [Dispatch(1, [Attempt(2, Payload("bytes", 1, b"\0"), "json", 0.5)], spec), Cancel(1, 2)]
    large = Payload("pickle", 3 * 2**20, os.urandom(3 * 2**20))
    outcome = Outcome(2, "fork", 0.1, 0.1, 1.0, Usage(1.0, None, 0, 5, 9, ("cpu_s",)), large)
    up = [
        Progress("a", 1, [outcome], [3], True, Failure("crash", "no"), {2: 0, 3: 0}),
        Output(2, "v", "f", "stdout", "Žofie 🙂\0"),
        Heartbeat(info("a"), NodeReport((WorkerReport(1, None, None, 7),), (("v", 5),), 0.1)),
    ]
    async with Links(url) as links:
        for message in down:
            links.hub.to_node("a", message)
        for message in up:
            links.spokes["a"].to_controller(message)
        # A controller only queues what it is given, whereas a node acts on it.
        assert not links.down["a"]
        await until(lambda: len(links.up) == 3 and len(links.down["a"]) == 2)
        assert (links.up, links.down["a"]) == (up, down)


@in_event_loop
async def test_a_new_controller_gets_what_was_not_stored_and_the_old_one_is_ignored(nats):
    async with Links(nats.url) as links:
        spoke = links.spokes["a"]
        spoke.to_controller(Ready("a", 1))
        await until(lambda: links.up)
        links.hub.checkpoint()()
        await spoke.flush(30)
        attempt = Attempt(7, Payload("json", 2, b"{}"), "json", None)
        links.hub.to_node("a", Dispatch(1, [attempt], id=70))
        spoke.to_controller(Ready("a", 2))
        await until(lambda: len(links.up) == 2 and links.down["a"])

        heard = []
        successor = await links.lead(2, heard)
        await links.beat_until(lambda: without_heartbeats(heard))
        links.hub.to_node("a", Evict(666))
        successor.to_node("a", sync := Sync((1,), [(1, 7, 70), (1, 8, 80)]))
        await links.beat_until(lambda: len(without_heartbeats(heard)) == 2)
        never_arrived = Progress("a", 1, returned=[8], dispatches={8: 80})
        assert without_heartbeats(heard) == [Ready("a", 2), never_arrived]
        assert links.down["a"][1:] == [sync]


@in_event_loop
async def test_frames_that_come_twice_or_with_the_wrong_key_do_nothing(nats):
    async with Links(nats.url) as links:
        client, copies = (await links.connect()).client, []

        async def copy(message):
            copies.append(message)

        await client.subscribe(f"roost.{links.cluster}.>", cb=copy)
        await client.flush()
        links.hub.to_node("a", Cancel(1, 0x736563726574))
        links.spokes["a"].to_controller(Output(1, "v", "f", "stdout", "secret"))
        links.spokes["a"].to_controller(Ready("b", 1))
        await until(lambda: len(copies) >= 2 and links.up and links.down["a"])
        for message in list(copies):
            assert b"secret" not in message.data
            await client.request(message.subject, message.data)
            await client.request(message.subject, message.data[:-1] + b"?")
            await client.request(message.subject[:-1] + "b", message.data)
        links.hub.to_node("a", Evict(2))
        links.spokes["a"].to_controller(Ready("a", 2))
        await until(lambda: Ready("a", 2) in links.up and Evict(2) in links.down["a"])
        assert (len(links.up), len(links.down["a"]), links.down["b"]) == (2, 2, [])


@in_event_loop
async def test_nothing_from_a_node_is_lost_or_repeated_when_nats_is_killed(network, tmp_path):
    with Nats(tmp_path) as nats:
        async with Links(nats.url) as links:
            for number in range(300):
                links.spokes["a"].to_controller(Ready("a", number))
                await asyncio.sleep(0.001)
                if number == 100:
                    nats.stop(signal.SIGKILL)
                if number == 200:
                    nats.start()
            await links.beat_until(lambda: Ready("a", 299) in links.up)
            assert without_heartbeats(links.up) == [Ready("a", number) for number in range(300)]


@in_event_loop
async def test_a_node_whose_membership_lapses_has_left(nats, monkeypatch):
    monkeypatch.setattr("roost.bus.nats.layout.MEMBER_S", 0.6)
    monkeypatch.setattr("roost.bus.nats.spoke.RENEW_EVERY_S", 0.1)
    monkeypatch.setattr("roost.bus.nats.spoke.ASK_EVERY_S", 0.1)
    monkeypatch.setattr("roost.bus.nats.hub.LOOK_EVERY_S", 0.1)
    async with Links(nats.url) as links:
        # Its next run can get a session once the link is ended, which must wait for the controller.
        order, disconnect, receive = [], links.hub.disconnect, links.hub._receive
        links.hub.disconnect = lambda name: (order.append("ended"), disconnect(name))

        def queue(message):
            receive(message)
            if isinstance(message, Left):
                asyncio.get_running_loop().call_soon(order.append, "acted on")

        links.hub._receive = queue
        await links.spokes.pop("b").close()
        await links.beat_until(lambda: len(order) == 2)
        assert without_heartbeats(links.up) == [Left("b", "stopped answering")]
        assert order == ["acted on", "ended"]


@in_event_loop
async def test_a_controller_of_the_first_release_is_named_and_not_obeyed(nats):
    async with Links(nats.url) as links:
        connection, spoke = await links.connect(), links.spokes["a"]
        subject, seal = connection.subject("down", "a"), Seal(key_of("a"))
        listening = await connection.client.subscribe(subject)
        await connection.client.flush()
        links.hub.to_node("a", Evict(1))
        life = seal.open_frame((await listening.next_msg(30)).data, subject).life
        # Its frames end with their data.
        frame = msgspec.msgpack.encode([life, 2 << 32, 1, 0, pack(Evict(2))])
        await connection.js.publish(subject, seal.close(frame, subject))
        assert await asyncio.wait_for(spoke.other_release, 30) == "0.1.0"
        assert links.down["a"] == [Evict(1)]


@pytest.mark.long
@in_event_loop
async def test_an_account_that_is_full_or_has_no_consumer_left_is_logged(
    nats_server, tmp_path, caplog
):
    limits = "jetstream { max_consumers: 1, max_file: 72MB }"
    config = f"no_auth_user: a, accounts {{ A {{ users: [{{user: a, password: b}}], {limits} }} }}"
    with Nats(tmp_path, server=nats_server, config=config) as nats:
        links = Links(nats.url)
        async with aclosing(links):
            await set_up(connection := await links.connect(), with_blobs=True)
            for name in NAMES:
                await links.spoke(name, key_of(name), [])
            await until(lambda: "refuses a consumer: maximum consumers limit" in caplog.text)

            with suppress(APIError):
                while True:
                    await connection.js.publish(f"$O.{connection.name('blobs')}.C.x", bytes(2**19))
            session = Session(connection, connection.subject("up", "a"), Seal(key_of("a")), "", 0)
            links.callback(session.end)
            session.write(bytes(2**21))
            await until(lambda: "refuses messages: resource limits exceeded" in caplog.text)
