"""The mode of a worker whose pending calls are one batch, which begins and ends as a whole."""

from roost.invoker.workers.modes.serial import Serial
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure


class Batching(Serial):
    returns_waiting_calls = False

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._cancelled: set[int] = set()

    def cancel(self, call: int) -> None:
        """Note a cancellation, and kill the worker once every call of its batch is cancelled."""
        pending = {each.attempt.call for each in self.worker.calls.pending}
        self._cancelled = pending & {call, *self._cancelled}
        if pending and self._cancelled == pending:
            self.kill_call(self.worker.calls.first.call, None)

    def fail_begun(self, failure: Failure) -> None:
        worker = self.worker
        if worker.board.last_started() != worker.link.batch[0]:
            super().fail_begun(failure)
            return
        while worker.calls.pending:
            worker.fail_first(failure)
            # What the batch used is in its first call's record.
            worker.kill_reason = worker.kill_reason and worker.kill_reason._replace(usage=None)
