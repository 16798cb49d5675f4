"""The mode of a worker that runs several calls at once.

Killing it would end them all, so it is asked to stop a call, and holds timeouts itself. It is
killed only if a call ignores that for a while, by blocking the event loop or catching its
cancellation.
"""

import time

from roost.invoker.workers.calls import KillReason
from roost.invoker.workers.failures import timed_out
from roost.invoker.workers.link import Frame
from roost.invoker.workers.logs.output import CallLog
from roost.invoker.workers.modes.serial import Serial
from roost.invoker.workers.results import take_frame
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.wire.workers import protocol

GRACE_S = 2.0
# Any client can cancel a web app's request by leaving, and must not end the others' that easily.
WEB_GRACE_S = 60.0
CHECK_EVERY_S = 0.25

_BYSTANDER = Failure("crash", "its worker was killed to stop another call, which would not yield")


class Overlapping:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        # Until the worker is ready no call has begun, so there are no bystanders to spare.
        self._starting = Serial(worker)
        self._logs: dict[int, CallLog] = {}
        self._cancelled_s: dict[int, float] = {}
        self._checked_s = 0.0
        self._culprit = 0
        self._grace_s = WEB_GRACE_S if worker.spec.function.web else GRACE_S

    def take(self, frame: Frame) -> None:
        if frame.event == protocol.OUTPUT:
            if frame.call not in self._logs:
                self._logs[frame.call] = self._worker.logs.new_log(frame.call)
            self._logs[frame.call].add(
                "stdout" if frame.encoding == "pickle" else "stderr", frame.value
            )
            return
        if frame.event != protocol.PIECE:
            self._bring_forward(frame.call)
        take_frame(self._worker, frame)

    def start_limit(self) -> tuple[float, Failure]:
        return self._starting.start_limit()

    def due_s(self, now_s: float) -> float | None:
        # Looking now and then is enough, since this is only the second line of defence.
        since_s = max(self._checked_s, self._worker.calls.pending[0].received_s)
        return max(0.0, since_s + CHECK_EVERY_S - now_s)

    def enforce(self, now_s: float) -> None:
        worker, self._checked_s = self._worker, now_s
        for each in worker.calls.pending:
            attempt, began_s = each.attempt, max(each.received_s, worker.ready_s or now_s)
            if now_s - self._cancelled_s.get(attempt.call, now_s) > self._grace_s:
                self._kill_for(attempt.call, None)
            elif attempt.timeout_s and now_s - began_s > attempt.timeout_s + self._grace_s:
                self._kill_for(attempt.call, timed_out(attempt.timeout_s))
        worker.watch(now_s)

    def cancel(self, call: int) -> None:
        worker = self._worker
        if not worker.is_ready:
            self._starting.cancel(call)
        elif worker.calls.has(call):
            self._cancelled_s.setdefault(call, time.monotonic())
            worker.link.post_cancel(call)
            worker.watch(time.monotonic())

    def kill_call(self, call: int, failure: Failure) -> None:
        # The memory limit is the worker's, and all its calls have passed it together.
        self._kill_for(0, failure)

    def fail_begun(self, failure: Failure) -> None:
        """Fail every call that has left the inbox, since the board can name only one as begun."""
        worker = self._worker
        if not worker.is_ready:
            self._starting.fail_begun(failure)
            return
        unbegun, kill_reason = set(worker.link.take_back()), worker.kill_reason
        for call in [e.attempt.call for e in worker.calls.pending if e.attempt.call not in unbegun]:
            self._bring_forward(call)
            if self._culprit:
                worker.kill_reason = kill_reason if call == self._culprit else None
            worker.fail_first(_BYSTANDER if self._culprit else failure)

    def _bring_forward(self, call: int) -> None:
        """Move a call that is ending to the front of the pending ones, where it is expected."""
        pending = self._worker.calls.pending
        for place, each in enumerate(pending):
            if each.attempt.call == call:
                del pending[place]
                pending.appendleft(each)
                self._cancelled_s.pop(call, None)
                if call in self._logs:
                    self._logs.pop(call).flush()
                return

    def _kill_for(self, culprit: int, failure: Failure | None) -> None:
        if not self._worker.ending:
            self._culprit, self._worker.kill_reason = culprit, KillReason(failure, None, None)
            self._worker.stop()
