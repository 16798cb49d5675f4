"""The nodes that the controller knows, and which of them have stopped speaking."""

import asyncio
import time

from roost.bus.messages import Heartbeat
from roost.model import events
from roost.model.errors import Unavailable
from roost.model.nodes import NodeInfo, WorkerReport
from roost.policy.nodes.admission import SILENT_AFTER_S
from roost.policy.nodes.state import NodeState, WorkerState

# In the controller's one-second ticks, not by the clock: if the controller itself was paused, as
# on a laptop that slept, the silence is not the node's.
LOST_AFTER_TICKS = 15


class Cluster:
    def __init__(self) -> None:
        self.nodes: list[NodeState] = []
        self.by_name: dict[str, NodeState] = {}
        # Set while no node takes calls, because all their disks are full.
        self.why_full: str | None = None
        self._silent_ticks: dict[str, int] = {}

    def add(self, info: NodeInfo) -> NodeState:
        node = self.by_name.get(info.name)
        if node is None:
            node = self.by_name[info.name] = NodeState(info)
            self.nodes.append(node)
            events.info("node_joined", node=info.name, cores=info.cores, sandbox=info.sandbox)
        self._silent_ticks[info.name] = 0
        return node

    def remove(self, name: str) -> None:
        del self.by_name[name], self._silent_ticks[name]
        self.nodes[:] = self.by_name.values()
        self._note_disks()

    def hear(self, heartbeat: Heartbeat, now_s: float) -> list[tuple[WorkerState, WorkerReport]]:
        """Returns the running calls that it measured."""
        node = self.add(heartbeat.info)
        node.draining |= heartbeat.leaving
        was_full, is_full = node.report.disk_trouble, heartbeat.report.disk_trouble
        if is_full and not was_full:
            events.warning("node_disk_full", is_full, node=node.info.name)
        elif was_full and not is_full:
            events.info("node_disk_recovered", node=node.info.name)
        measured = node.observe(heartbeat.report, now_s)
        if is_full or self.why_full:
            self._note_disks()
        return measured

    def tick(self) -> list[NodeState]:
        """Returns the nodes that have been silent for too long."""
        for name in self._silent_ticks:
            self._silent_ticks[name] += 1
        return [n for n in self.nodes if self._silent_ticks[n.info.name] >= LOST_AFTER_TICKS]

    async def wait_for_a_node(self, timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        while not self._heard() and time.monotonic() < deadline_s:
            await asyncio.sleep(0.05)

    def quietest(self, *, confined: bool) -> NodeState:
        """If `confined`, one with the Docker sandbox where there is any."""
        if not (heard := self._heard()):
            raise Unavailable("the server has no node to import the app on; see `roost nodes`")
        if confined and any(node.info.sandbox == "docker" for node in heard):
            heard = [node for node in heard if node.info.sandbox == "docker"]
        heard = [node for node in heard if not node.report.disk_full] or heard
        return min(heard, key=lambda node: (node.draining, len(node.busy), len(node.loaded)))

    def full_disk(self) -> str | None:
        """What is wrong with the disk of one node, if any is too full for all calls or for some."""
        for node in self.nodes:
            if node.report.disk_trouble:
                return f"on {node.info.name}, {node.report.disk_trouble}"
        return None

    def _note_disks(self) -> None:
        self.why_full = None
        if self.nodes and all(node.report.disk_full for node in self.nodes):
            first = self.nodes[0]
            self.why_full = f"no node takes calls; on {first.info.name}, {first.report.disk_full}"

    def _heard(self) -> list[NodeState]:
        now_s = time.monotonic()
        return [node for node in self.nodes if now_s - node.heard_at_s <= SILENT_AFTER_S]
