"""A worker that runs several calls at once.

Killing it would end them all, so it is asked to stop a call, and holds timeouts itself. It is
killed only if a call ignores that for a while, by blocking the event loop or catching its
cancellation.
"""

import time
from collections.abc import Callable

from roost.bus.messages import WorkerSpec
from roost.invoker.context import NodeContext
from roost.invoker.decisions.pinning import Pinner
from roost.invoker.workers.calls import Verdict
from roost.invoker.workers.failures import (
    timed_out,
)
from roost.invoker.workers.limited import LimitedWorker
from roost.invoker.workers.link import Frame
from roost.invoker.workers.output import CallLog
from roost.invoker.workers.sandbox import Sandbox
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.wire import protocol

GRACE_S = 2.0
CHECK_EVERY_S = 0.25

_BYSTANDER = Failure("crash", "its worker was killed to stop another call, which would not yield")


class SharedWorker(LimitedWorker):
    def __init__(
        self,
        node: NodeContext,
        worker_id: int,
        spec: WorkerSpec,
        sandbox: Sandbox,
        pinner: Pinner,
        on_end: Callable[[Worker], None],
    ) -> None:
        super().__init__(node, worker_id, spec, sandbox, pinner, on_end)
        self._logs: dict[int, CallLog] = {}
        self._cancelled_s: dict[int, float] = {}
        self._culprit = 0

    def cancel(self, call: int) -> None:
        if self._ready_s is None:
            super().cancel(call)
        elif self._calls.has(call):
            self._cancelled_s.setdefault(call, time.monotonic())
            self._link.post_cancel(call)
            self._watch(time.monotonic())

    def _take(self, frame: Frame) -> None:
        if frame.event == protocol.OUTPUT:
            if frame.call not in self._logs:
                self._logs[frame.call] = self._new_log(frame.call)
            self._logs[frame.call].add(
                "stdout" if frame.encoding == "pickle" else "stderr", frame.value
            )
            return
        self._bring_forward(frame.call)
        super()._take(frame)

    def _fail_begun(self, failure: Failure) -> None:
        """The board names one call, so every call that has left the inbox counts as begun."""
        if self._ready_s is None:
            super()._fail_begun(failure)
            return
        unbegun, verdict = set(self._link.take_back()), self._verdict
        for call in [e.attempt.call for e in self._calls.pending if e.attempt.call not in unbegun]:
            self._bring_forward(call)
            if self._culprit:
                self._verdict = verdict if call == self._culprit else None
            self._fail_first(_BYSTANDER if self._culprit else failure)

    def _bring_forward(self, call: int) -> None:
        """Calls end in any order, and the one that ends is expected first in line."""
        for each in self._calls.pending:
            if each.attempt.call == call:
                self._calls.pending.remove(each)
                self._calls.pending.appendleft(each)
                self._cancelled_s.pop(call, None)
                if call in self._logs:
                    self._logs.pop(call).flush()
                return

    def _calls_due_s(self, now_s: float) -> float | None:
        # Looking now and then is enough, since this is only the second line of defence.
        limited = self._cancelled_s or any(each.attempt.timeout_s for each in self._calls.pending)
        return max(0.0, self._checked_s + CHECK_EVERY_S - now_s) if limited else None

    def _enforce_calls(self, now_s: float) -> None:
        for attempt, received_s, _ in self._calls.pending:
            began_s = max(received_s, self._ready_s or now_s)
            if now_s - self._cancelled_s.get(attempt.call, now_s) > GRACE_S:
                self._kill_for(attempt.call, None)
            elif attempt.timeout_s and now_s - began_s > attempt.timeout_s + GRACE_S:
                self._kill_for(attempt.call, timed_out(attempt.timeout_s))

    def _kill_call(self, call: int, failure: Failure | None) -> None:
        if self._ready_s is None:
            super()._kill_call(call, failure)
        else:
            # The memory limit is the worker's, and all its calls have passed it together.
            self._kill_for(0, failure)

    def _kill_for(self, culprit: int, failure: Failure | None) -> None:
        if not self.ending:
            self._culprit, self._verdict = culprit, Verdict(failure, None, None)
            self.stop()
