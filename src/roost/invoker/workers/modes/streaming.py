"""The mode of a worker that runs one generator at a time.

A reader that leaves is an everyday event, so the worker is first asked to close its generator. It
then stays warm, and the generator's `finally` blocks run.
"""

import time

from roost.invoker.workers.modes.serial import Serial
from roost.invoker.workers.worker import Worker

# For the generator to reach its next `yield`, and to close.
GRACE_S = 2.0


class Streaming(Serial):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        # The call that has been asked to stop, and when it is killed.
        self._stopping, self._kill_at_s = 0, 0.0

    def cancel(self, call: int) -> None:
        worker = self.worker
        is_running = worker.is_ready and worker.calls.is_first(call) and worker.pause.call is None
        if not (is_running and worker.calls.first.is_streamed):
            super().cancel(call)
        elif self._stopping != call:
            self._stopping, self._kill_at_s = call, time.monotonic() + GRACE_S
            worker.link.post_cancel(call)
            worker.watch(time.monotonic())

    def due_s(self, now_s: float) -> float | None:
        due_s = super().due_s(now_s)
        if not self.worker.calls.is_first(self._stopping):
            return due_s
        return min(self._kill_at_s - now_s, GRACE_S if due_s is None else due_s)

    def enforce(self, now_s: float) -> None:
        if self.worker.calls.is_first(self._stopping) and now_s >= self._kill_at_s:
            self.kill_call(self._stopping, None)
        else:
            super().enforce(now_s)
