"""Holds a worker to its limits of time and memory, and stops the calls that are cancelled.

A call is stopped by killing its worker, after taking back the calls behind it, so a kill never
hits a bystander.
"""

import asyncio
import time
from functools import cached_property

from roost.invoker.workers.calls import Verdict
from roost.invoker.workers.failures import (
    IMPORT_TIMEOUT_S,
    SLOW_IMPORT,
    timed_out,
)
from roost.invoker.workers.sandbox import measure_running
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.model.limits import MB

# Without cgroups a limit is overshot by what the call can allocate in this time, some 40 MB.
MEMORY_POLL_S = 0.01
# With them the kernel may kill only a child, for which the call could then wait for ever.
OOM_POLL_S = 0.25
# A batch is a few milliseconds of work. If it takes this long, the rest are better off elsewhere.
SLOW_BATCH_S = 0.05
# How long a worker may take to pick up a call or to send its result, beyond the call's timeout.
STALL_S = 2.0
# Without cgroups, how often an idle worker is looked at. A thread that a call left may be growing.
IDLE_MEMORY_POLL_S = 1.0


class LimitedWorker(Worker):
    _timer: asyncio.TimerHandle | None = None
    _checked_s = 0.0
    # The call last seen running, with its arrival since a retry has the same id, and since when.
    _seen = (0, 0.0)
    _seen_s = 0.0

    @cached_property
    def _ready_by_s(self) -> float:
        return self.created_s + IMPORT_TIMEOUT_S

    def cancel(self, call: int) -> None:
        if self._calls.has(call):
            self._kill_call(call, None)

    def _watch(self, now_s: float) -> None:
        """Set the timer for the next thing that could need enforcing."""
        delay_s = None
        if self.ending:
            pass
        elif self._ready_s is None:
            delay_s = self._ready_by_s - now_s
        elif self._calls.pending:
            delay_s = self._calls_due_s(now_s)
        elif self.sandbox.polled_memory_mb:
            delay_s = IDLE_MEMORY_POLL_S
        if self.spec.memory_mb and not self.ending and (self._calls.pending or not self.is_ready):
            # From the last look, or a stream of results would put the next one off for ever.
            every_s = MEMORY_POLL_S if self.sandbox.polled_memory_mb else OOM_POLL_S
            poll_s = max(self._checked_s + every_s - now_s, MEMORY_POLL_S / 2)
            delay_s = poll_s if delay_s is None else min(delay_s, poll_s)
        self._set_timer(delay_s)

    def _calls_due_s(self, now_s: float) -> float | None:
        attempt, delay_s = self._calls.first, None
        if attempt.timeout_s is not None:
            delay_s = attempt.timeout_s - max(0.0, now_s - self._started_s(now_s))
        if len(self._calls.pending) > 1:
            delay_s = SLOW_BATCH_S if delay_s is None else min(delay_s, SLOW_BATCH_S)
        return delay_s

    def _started_s(self, now_s: float) -> float:
        """When the first call's time began to count. The worker's word holds only within reason."""
        attempt, received_s, _ = self._calls.pending[0]
        running, started_s = self.board.running()
        if self._seen != (attempt.call, received_s):
            if running != attempt.call:
                return self.used_at_s + STALL_S
            self._seen, self._seen_s = (attempt.call, received_s), now_s
        if running != attempt.call:
            return self._seen_s + STALL_S
        return min(started_s, self._seen_s) if started_s >= received_s else self._seen_s

    def _set_timer(self, delay_s: float | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if delay_s is not None:
            self._timer = self._node.loop.call_later(
                max(0.001, delay_s), self.guarded, self._enforce
            )

    def _enforce(self) -> None:
        now_s = self._checked_s = time.monotonic()
        self._take_results()
        if self.ending:
            pass
        elif self._ready_s is None:
            if self._is_over_memory_limit():
                self._kill_starting(self._memory_failure())
            elif now_s >= self._ready_by_s:
                self._kill_starting(self._slow_start_failure())
        elif self._calls.pending and self._is_over_memory_limit():
            self._kill_call(self._calls.first.call, self._memory_failure())
        elif self._calls.pending:
            self._enforce_calls(now_s)
        elif self.sandbox.polled_memory_mb and self._is_over_memory_limit():
            self.stop()
        self._report()

    def _enforce_calls(self, now_s: float) -> None:
        attempt = self._calls.first
        ran_s = now_s - self._started_s(now_s)
        if attempt.timeout_s is not None and ran_s >= attempt.timeout_s:
            self._take_back()
            if attempt.call in self._calls.returned:
                # It never took the call, which has gone back and must not come here again.
                self.stop()
            else:
                self._kill_call(attempt.call, timed_out(attempt.timeout_s))
        elif len(self._calls.pending) > 1 and ran_s >= SLOW_BATCH_S / 2:
            self._take_back()

    def _is_over_memory_limit(self) -> bool:
        if not self.sandbox.polled_memory_mb or self.probe is None:
            # The kill stays uncounted, since the call's result may arrive before it is stopped.
            return self.sandbox.oom_kills() > self._oom_kills
        return (self.probe.private_bytes() or 0) > self.sandbox.polled_memory_mb * MB

    def _slow_start_failure(self) -> Failure:
        return SLOW_IMPORT

    def _take_back(self) -> None:
        """Afterwards at most one call is pending, and the worker has it."""
        self._return_inbox()
        self._take_results()

    def _kill_call(self, call: int, failure: Failure | None) -> None:
        self._take_back()
        if self._calls.is_first(call) and self._verdict is None:
            self._verdict = Verdict(failure, *measure_running(self.probe, self.sandbox.partial))
            self.stop()
        self._report()

    def _kill_starting(self, failure: Failure) -> None:
        self._verdict = Verdict(failure, None, None)
        self.stop()
