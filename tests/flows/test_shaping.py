"""Containers' own traffic, shaped on a real engine."""

import asyncio
import json
import subprocess
from functools import partial

import pytest

from daemons import own_network, program
from dockerd import Dockerd
from roost.host.docker.engine import Engine
from roost.host.network import tc
from roost.invoker.decisions.shaping import Shaping
from roost.model.shares import BEST_EFFORT, Claim

pytestmark = pytest.mark.slow

LINK_BYTES_PER_S = 2e6
GATEWAY = "172.17.0.1"


@pytest.fixture(scope="module")
def engine():
    with own_network(), Dockerd() as engine:
        engine.make_image("busy", python=False)
        yield engine


def state(*prefix):
    """The qdiscs, and the names of the devices."""
    qdiscs = json.loads(subprocess.check_output([*prefix, program("tc"), "-j", "-s", "qdisc"]))
    links = json.loads(subprocess.check_output([*prefix, program("ip"), "-j", "link"]))
    return [q for q in qdiscs if q["kind"] != "noqueue"], [link["ifname"] for link in links]


class Running:
    """A container that sends and receives all it can."""

    def __init__(self, engine, *flags):
        script = f"nc {GATEWAY} 9000 < /dev/zero > /dev/null; sleep 600"
        self.id = engine.docker("run", "-d", *flags, "busy", "sh", "-c", script).strip()
        pid = engine.docker("inspect", "-f", "{{.State.Pid}}", self.id).strip()
        self.state = partial(state, program("nsenter"), f"--net=/proc/{pid}/ns/net")

    def limits(self):
        """Of the buckets that have held traffic back."""
        buckets = [q for q in self.state()[0] if q["kind"] == "tbf" and q["overlimits"]]
        return [each["options"]["rate"] for each in buckets]


async def until(condition):
    async with asyncio.timeout(40):
        while not condition():
            await asyncio.sleep(0.1)


async def exchange(reader, writer):
    async def send():
        while True:
            writer.write(bytes(65536))
            await writer.drain()
            await asyncio.sleep(0.005)

    async def receive():
        while await reader.read(65536):
            await asyncio.sleep(0.005)

    await asyncio.gather(send(), receive(), return_exceptions=True)


def shaping_on(engine):
    return Shaping(LINK_BYTES_PER_S, Engine(str(engine.socket)))


def test_containers_are_limited_by_their_claims_while_one_has_a_claim(engine):
    def is_shared_by_weight():
        light, heavy = (each.limits() for each in (batch, urgent))
        wanted = [LINK_BYTES_PER_S / 4] * 2 + [LINK_BYTES_PER_S * 3 / 4] * 2
        return light + heavy == pytest.approx(wanted, rel=0.1)

    async def body():
        nonlocal batch, urgent
        shaping = shaping_on(engine)
        server = await asyncio.start_server(exchange, GATEWAY, 9000)
        batch, urgent = Running(engine), Running(engine)
        host, plain = state(), batch.state()
        for each in (batch, urgent):
            shaping.claim(each.id, Claim(min_cores=0.5))
        assert asyncio.all_tasks() == {asyncio.current_task()}

        shaping.claim(urgent.id, Claim(weight=3))
        await until(is_shared_by_weight)
        assert state() == host

        engine.docker("rm", "-f", urgent.id)
        shaping.forget(urgent.id)
        await until(lambda: batch.state() == plain)
        await until(lambda: len(state()[1]) == len(host[1]) - 1)
        server.close()

    batch = urgent = None
    asyncio.run(body())


def test_it_says_once_what_it_cannot_do(engine, caplog, monkeypatch):
    def refuse(namespace):
        raise PermissionError

    async def body():
        shaping = shaping_on(engine)
        on_host, host = Running(engine, "--network", "host"), state()
        shaping.claim(on_host.id, Claim(weight=2))
        await until(lambda: caplog.messages)
        assert state() == host
        monkeypatch.setattr(tc, "enter_network", refuse)
        for _ in range(2):
            shaping.claim(Running(engine).id, BEST_EFFORT)
        await until(lambda: len(caplog.messages) > 1)

    asyncio.run(body())
    assert caplog.messages == [
        "containers' own traffic is not shaped: it has no network of its own",
        "containers' own traffic is not shaped: that needs root",
    ]
