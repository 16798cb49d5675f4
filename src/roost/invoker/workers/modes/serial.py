"""The mode of a worker that runs one call at a time.

A call is stopped by killing its worker, after taking back the calls behind it, so a kill never
hits a bystander.
"""

from collections.abc import Callable
from functools import partial

from roost.invoker.workers.calls import KillReason, PendingCall
from roost.invoker.workers.failures import IMPORT_TIMEOUT_S, SLOW_IMPORT, timed_out
from roost.invoker.workers.link import Frame
from roost.invoker.workers.results import take_frame
from roost.invoker.workers.sandbox import measure_running
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure

# A batch is a few milliseconds of work. If it takes this long, the rest are better off elsewhere.
SLOW_BATCH_S = 0.05
# How long a worker may take to pick up a call or to send its result, beyond the call's timeout.
STALL_S = 2.0


class Serial:
    # Whether the calls behind a slow one are given back.
    returns_waiting_calls = True

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.take: Callable[[Frame], None] = partial(take_frame, worker)
        # The call last seen running, and since when.
        self._seen: PendingCall | None = None
        self._seen_s = 0.0

    def start_limit(self) -> tuple[float, Failure]:
        pending = self.worker.calls.pending
        paused_s = pending[0].paused_s if pending else 0.0
        return self.worker.created_s + paused_s + IMPORT_TIMEOUT_S, SLOW_IMPORT

    def due_s(self, now_s: float) -> float | None:
        pending = self.worker.calls.pending
        first = pending[0]
        if self.worker.pause.call is not None:
            return None
        delay_s = first.attempt.timeout_s
        if delay_s is not None and now_s > first.received_s:
            delay_s -= max(0.0, now_s - self._started_s(now_s) - first.paused_running_s)
        if (
            len(pending) > 1
            and self.returns_waiting_calls
            and (delay_s is None or delay_s > SLOW_BATCH_S)
        ):
            return SLOW_BATCH_S
        return delay_s

    def enforce(self, now_s: float) -> None:
        worker = self.worker
        if worker.pause.call is not None:
            return
        first = worker.calls.pending[0]
        attempt, ran_s = first.attempt, now_s - self._started_s(now_s) - first.paused_running_s
        if attempt.timeout_s is not None and ran_s >= attempt.timeout_s:
            worker.take_back()
            if attempt.call in worker.calls.returned:
                # It never took the call, which has gone back and must not come here again.
                worker.stop()
            else:
                self.kill_call(attempt.call, timed_out(attempt.timeout_s))
        elif (
            len(worker.calls.pending) > 1
            and self.returns_waiting_calls
            and ran_s >= SLOW_BATCH_S / 2
        ):
            worker.take_back()

    def cancel(self, call: int) -> None:
        if self.worker.calls.has(call):
            self.kill_call(call, None)

    def kill_call(self, call: int, failure: Failure | None) -> None:
        worker = self.worker
        worker.take_back()
        if worker.calls.is_first(call) and worker.kill_reason is None:
            measured = measure_running(worker.probe, worker.sandbox.partial)
            worker.kill_reason = KillReason(failure, *measured)
            worker.stop()
        worker.report()

    def fail_begun(self, failure: Failure) -> None:
        worker = self.worker
        last_started = worker.board.last_started()
        # A worker that dies before its first call would do so again for the next attempt, unless
        # it was its node that stopped.
        if last_started == 0 and failure.kind != "node_lost":
            worker.fail_first(failure)
        # A worker that was killed a moment ago may have gone on to the next call of its batch.
        while worker.calls.has(last_started):
            worker.fail_first(failure)

    def _started_s(self, now_s: float) -> float:
        """When the first call's timeout began to count. The board's time counts if plausible."""
        first = self.worker.calls.pending[0]
        running, started_s = self.worker.board.running()
        if self._seen is not first:
            if running != first.attempt.call:
                return self.worker.used_at_s + STALL_S
            self._seen, self._seen_s = first, now_s
        if running != first.attempt.call:
            return self._seen_s + STALL_S
        return min(started_s, self._seen_s) if started_s >= first.received_s else self._seen_s
