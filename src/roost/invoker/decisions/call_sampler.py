"""Looks at running calls' children and memory between heartbeats, which are too rare for those."""

import time
from collections.abc import Iterable

from roost.bus.supervision import chore
from roost.invoker.context import NodeContext
from roost.invoker.decisions.memory_guard import MemoryGuard
from roost.invoker.workers.worker import Worker

# A process takes longer than this to fill 100 MB.
LOOK_EVERY_S = 0.02
# With many busy workers, looks become rarer so that they stay near this share of a core.
LOOKING_SHARE = 0.03
# Or this one, while a call is outgrowing its charge of memory.
ALERT_SHARE = 0.2


class CallSampler:
    """Samples the busy workers on one timer, which stops when no call runs."""

    def __init__(self, node: NodeContext, workers: Iterable[Worker], guard: MemoryGuard) -> None:
        self.is_on = False
        self._node = node
        self._workers = workers
        self._guard = guard

    def start(self, delay_s: float = LOOK_EVERY_S) -> None:
        self.is_on = True
        self._node.loop.call_later(delay_s, self._look)

    def _look(self) -> None:
        self.is_on = False
        # CPU time, since it is on a crowded node that the looks matter most.
        began_s = time.thread_time()
        busy = [worker for worker in self._workers if worker.calls.pending or worker.is_lent]
        with chore("invoker", f"watching child processes on {self._node.info.name}"):
            for worker in busy:
                if worker.probe is not None:
                    worker.probe.look_at_children()
        with chore("invoker", f"guarding the memory of {self._node.info.name}"):
            self._guard.look()
        if busy or self._guard.is_alert:
            share = ALERT_SHARE if self._guard.is_alert else LOOKING_SHARE
            self.start(max(LOOK_EVERY_S, (time.thread_time() - began_s) / share))
