"""Nodes that really join, connect to NATS and send heartbeats, but whose workers are timers.

Usage: modelled_nodes.py TICKET COUNT. It prints a line once all have joined.
"""

import asyncio
import gc
import resource
import sys
import time

import msgspec
import uvloop

from roost.bus.messages import (
    Dispatch,
    Evict,
    Heartbeat,
    Load,
    Loaded,
    Outcome,
    Progress,
    Ready,
    ToNode,
)
from roost.bus.nats.connection import Connection
from roost.bus.nats.spoke import Spoke
from roost.bus.transport import LocalBus
from roost.invoker.context import Controllers
from roost.invoker.invoker import BUSY_HEARTBEAT_S, IDLE_HEARTBEAT_S
from roost.invoker.values.dataport import DataPort
from roost.model.apps import FunctionSpec, Manifest
from roost.model.calls import Payload
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.model.usage import Usage
from roost.server.node.agent import Membership
from roost.wire.cluster.tickets import LINK_VERSION, read_ticket

RUN_S = 0.1
WORKER_BYTES = 32 * 2**20
USAGE = Usage(RUN_S, 0.0, 0, 0, WORKER_BYTES)
RESULT = Payload("json", 7, b'"hello"')


def node_info(name: str) -> NodeInfo:
    return NodeInfo(name, tuple(range(8)), 8.0, 2**35, 256, 2e8, 1e8)


class Node:
    def __init__(self, info: NodeInfo, link: Spoke | LocalBus) -> None:
        self.info = info
        self.joined = asyncio.Event()
        self.calls_by_worker: dict[int, int] = {}
        self.versions: set[str] = set()
        self.link = link
        link.attach_node(info.name, self.receive)

    def receive(self, message: ToNode) -> None:
        self.joined.set()
        if isinstance(message, Load):
            manifest = Manifest((FunctionSpec("echo"),))
            self.link.to_controller(Loaded(message.code.version, manifest))
        elif isinstance(message, Evict):
            self.calls_by_worker.pop(message.worker, None)
        elif isinstance(message, Dispatch):
            if message.spec is not None:
                self.versions.add(message.spec.code.version)
                self.link.to_controller(Ready(self.info.name, message.worker))
            self.calls_by_worker[message.worker] = len(message.attempts)
            asyncio.get_running_loop().call_later(RUN_S, self.finish, message)

    def finish(self, dispatch: Dispatch) -> None:
        self.calls_by_worker[dispatch.worker] = 0
        start = "warm" if dispatch.spec is None else "fork"
        outcomes = [
            Outcome(a.call, start, 0.0, 0.003, RUN_S, USAGE, RESULT) for a in dispatch.attempts
        ]
        self.link.to_controller(Progress(self.info.name, dispatch.worker, outcomes))

    async def beat(self) -> None:
        beat_s = 0.0
        while True:
            if (
                any(self.calls_by_worker.values())
                or time.monotonic() - beat_s > IDLE_HEARTBEAT_S - 0.05
            ):
                beat_s = time.monotonic()
                workers = tuple(
                    WorkerReport(w, None, None, WORKER_BYTES) for w in self.calls_by_worker
                )
                loaded = tuple((version, WORKER_BYTES) for version in self.versions)
                self.link.to_controller(
                    Heartbeat(self.info, NodeReport(workers, loaded, 0.01, 0.0))
                )
            await asyncio.sleep(BUSY_HEARTBEAT_S)


async def main(ticket: str, count: int) -> None:
    invitation = read_ticket(ticket)
    controllers = Controllers(",".join(invitation.urls), invitation.ca, invitation.certificate)
    port = DataPort(controllers, invitation.secret)
    nodes, beats = [], []
    for _ in range(count):
        seat = msgspec.convert(
            await port.join({"name": "n", "link_version": LINK_VERSION}, 30), Membership
        )
        await (connection := Connection(seat.cluster)).open(seat.bus, None)
        info = node_info(seat.name)
        nodes.append(Node(info, Spoke(connection, info, seat.link_key)))
        beats.append(asyncio.create_task(nodes[-1].beat()))
    for node in nodes:
        await node.joined.wait()
    gc.freeze()
    print("joined", flush=True)
    await asyncio.gather(*beats)


if __name__ == "__main__":
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(main(sys.argv[1], int(sys.argv[2])))
