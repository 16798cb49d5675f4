"""Holds a worker to its limits of time and memory, with one timer for the next thing to check."""

import asyncio
import time
from math import inf

from roost.invoker.workers.worker import Worker
from roost.model.limits import MB

# Without cgroups a limit is overshot by what the call can allocate in this time, some 40 MB.
MEMORY_POLL_S = 0.01
# With them the kernel may kill only a child, for which the call could then wait for ever.
OOM_POLL_S = 0.25
# Without cgroups, how often an idle worker is looked at. A thread that a call left may be growing.
IDLE_MEMORY_POLL_S = 1.0
# The event loop counts in these.
_TICK_S = 0.001


class Watchdog:
    """Checks one worker's limits. Nearly every check is put off or called off before it is due.

    So the timer is only ever brought forward, and is set again if it rings too early.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._timer: asyncio.TimerHandle | None = None
        self._due_s = self._rings_s = inf
        self._checked_s = 0.0
        worker.closers.append(self._cancel_timer)

    def watch(self, now_s: float) -> None:
        """Work out when the worker could next pass a limit, after a change in what it is doing."""
        worker = self._worker
        if worker.ending:
            self._due_s = inf
            return
        is_working = True
        if worker.ready_s is None:
            due_s = worker.mode.start_limit()[0]
        elif worker.calls.pending:
            delay_s = worker.mode.due_s(now_s)
            due_s = inf if delay_s is None else now_s + delay_s
        else:
            is_working = False
            due_s = now_s + IDLE_MEMORY_POLL_S if worker.sandbox.polled_memory_mb else inf
        if is_working and worker.spec.memory_mb:
            # From the last look, or a stream of results would put the next one off for ever.
            every_s = MEMORY_POLL_S if worker.sandbox.polled_memory_mb else OOM_POLL_S
            due_s = min(due_s, max(self._checked_s + every_s, now_s + MEMORY_POLL_S / 2))
        self._due_s = due_s
        if due_s < self._rings_s:
            self._set_timer(now_s)

    def _set_timer(self, now_s: float) -> None:
        self._cancel_timer()
        worker, self._rings_s = self._worker, self._due_s
        delay_s = max(_TICK_S, self._due_s - now_s)
        self._timer = worker.node.loop.call_later(delay_s, worker.guarded, self._ring)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _ring(self) -> None:
        now_s, self._rings_s = time.monotonic(), inf
        if self._due_s < now_s + _TICK_S:
            self._enforce(now_s)
        elif self._due_s < inf:
            self._set_timer(now_s)

    def _enforce(self, now_s: float) -> None:
        worker, self._checked_s = self._worker, now_s
        worker.take_results()
        if worker.ending:
            pass
        elif worker.ready_s is None:
            ready_by_s, failure = worker.mode.start_limit()
            if self._is_over_memory_limit():
                worker.kill_starting(worker.memory_failure())
            elif now_s >= ready_by_s:
                worker.kill_starting(failure)
        elif worker.calls.pending and self._is_over_memory_limit():
            worker.mode.kill_call(worker.calls.first.call, worker.memory_failure())
        elif worker.calls.pending:
            worker.mode.enforce(now_s)
        elif worker.sandbox.polled_memory_mb and self._is_over_memory_limit():
            worker.stop()
        worker.report()

    def _is_over_memory_limit(self) -> bool:
        worker = self._worker
        if not worker.sandbox.polled_memory_mb or worker.probe is None:
            # The kill stays uncounted, since the call's result may arrive before it is stopped.
            return worker.sandbox.oom_kills() > worker.oom_kills
        return (worker.probe.private_bytes() or 0) > worker.sandbox.polled_memory_mb * MB
