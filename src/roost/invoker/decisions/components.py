"""This node's say in where its clients' components live."""

import asyncio
import time
from collections.abc import Mapping

from roost.bus.messages import Advice, Consider
from roost.invoker.context import NodeContext
from roost.invoker.workers.worker import Worker
from roost.model.nodes import NodeReport
from roost.model.split.abacus import MovePlan
from roost.policy.split.abacus.choice import Capacity
from roost.policy.split.abacus.moves import Decider


class MoveAdviser:
    """Proposes where to move the components of each client whose host is on this node."""

    def __init__(self, node: NodeContext, workers: Mapping[int, Worker]) -> None:
        """`workers` is a live view."""
        self._node = node
        self._workers = workers
        self._decider = Decider(node.info.name)
        self._report = NodeReport()
        # By host: its memory apart from its mobile components, as of its last report.
        self._own_bytes: dict[int, int] = {}
        self._deciding = asyncio.Lock()
        self._waiting: set[int] = set()

    def observe(self, report: NodeReport) -> None:
        self._report = report

    def consider(self, message: Consider) -> None:
        if message.worker in self._workers and message.worker not in self._waiting:
            self._waiting.add(message.worker)
            self._node.start_task(self._answer(message))

    async def _answer(self, message: Consider) -> None:
        async with self._deciding:
            self._waiting.remove(message.worker)
            busy = {worker.id for worker in self._workers.values() if not worker.is_idle}
            # Hundreds of components take long enough to hold up calls.
            plan = await asyncio.to_thread(self._decide, message, self._report, busy)
        self._node.send(Advice(self._node.info.name, message.question, message.call, plan))

    def _decide(self, message: Consider, report: NodeReport, busy: set[int]) -> MovePlan | None:
        now_s, host = time.monotonic(), message.worker
        self._decider.keep_only(busy)
        self._decider.hear(host, message.report, now_s)
        held_bytes = self._decider.held_bytes(now_s)
        # Idle workers would be unloaded to make room.
        used_bytes = {w.worker: w.memory_bytes or 0 for w in report.workers if w.worker in busy}
        self._own_bytes[host] = max(0, used_bytes.get(host, 0) - held_bytes[host])
        self._own_bytes = {each: self._own_bytes[each] for each in held_bytes}
        taken_bytes = sum((used_bytes | self._own_bytes).values())
        taken_bytes += sum(size_bytes for _, size_bytes in report.loaded)
        workers_cores = sum(
            (each.rates.cpu_cores or 0.0) + (each.rates.cpu_wait_cores or 0.0)
            for each in report.workers
            if each.rates is not None and each.worker not in held_bytes
        )
        info = self._node.info
        room_bytes = max(0, info.memory_bytes - taken_bytes)
        capacity = Capacity(info.cores, workers_cores, report.foreign_cores or 0.0, room_bytes)
        return self._decider.decide(host, capacity, now_s)
