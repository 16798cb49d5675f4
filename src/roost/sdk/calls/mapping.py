"""`Function.map`: a bounded window of calls that slides over lazy inputs.

All of it happens in the caller's thread, so an input may be a generator over a database cursor.
"""

import os
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any

from roost.model.errors import Busy, InvalidInput, StoreFull
from roost.model.limits import KB, MB
from roost.sdk.calls import client
from roost.sdk.calls.inputs import Inputs, Item, say_from_older_code
from roost.sdk.calls.progress import Progress
from roost.sdk.calls.target import Target
from roost.sdk.connection.link import ConnectionLost
from roost.sdk.connection.retrying import MAX_BACKOFF_S
from roost.sdk.outcome import Outcome

MAX_UNFINISHED = 1024
# Results wait here for slower ones before them.
MAX_WINDOW = 16_384
MAX_WINDOW_BYTES = 256 * MB
BATCH_CALLS = 256
# Calls start in order, so the first unfinished ones are the ones that will finish next.
POLLED_CALLS = 512
# Also how often the progress line is redrawn.
POLL_WAIT_S = 0.5
# Results of this size can fill a store, which then needs to know whether they have a reader.
LARGE_RESULT_BYTES = 64 * KB


class MapResults(Iterator[Any]):
    """The iterator that users hold. Dropping it cancels what has not finished."""

    def __init__(self, job: "Mapper") -> None:
        self._results = job.results()
        self._unused: str | None = job.function

    def __next__(self) -> Any:
        self._unused = None
        return next(self._results)

    def close(self) -> None:
        self._unused = None
        self._results.close()

    def __del__(self) -> None:
        if self._unused:
            message = f"{self._unused}.map(...) ran nothing: iterate over it, or wrap it in list()"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class Mapper:
    def __init__(
        self,
        target: Target,
        inputs: tuple[Iterable[Any], ...],
        /,
        *,
        return_exceptions: bool = False,
        ordered: bool = True,
        progress: bool | None = None,
        **how: Any,
    ) -> None:
        """Prepare a map. `how` has the options of `Inputs`."""
        self.function = target.function
        # Another thread sets this to end the map within one poll.
        self.abandoned = False
        self._inputs = Inputs(target, inputs, stored=False, **how)
        self._return_exceptions = return_exceptions
        self._ordered = ordered
        self._progress = Progress(target.function, self._inputs.total, progress)
        # What is to be yielded, in order: every item, or if order does not matter the finished.
        self._window: deque[Item] = deque()
        self._window_bytes = 0
        self._unfinished: dict[str, Item] = {}
        self._batch_calls = BATCH_CALLS
        # Of the process that last went on with it. A fork that only exits must not cancel it.
        self._pid = 0

    def results(self) -> Generator[Any, None, None]:
        window, inputs = self._window, self._inputs
        try:
            while inputs.has_more or window or self._unfinished or inputs.unsent:
                if self.abandoned:
                    return
                self._advance()
                while window and window[0].outcome is not None:
                    item = window.popleft()
                    self._window_bytes -= item.size_bytes
                    yield self._result(item)
        finally:
            self._progress.close()
            inputs.close()
            say_from_older_code(inputs.from_older_code)
            is_cut_short = self._unfinished or (inputs.is_begun and not inputs.is_complete)
            # A large result is read only when it is yielded.
            has_unread = any(isinstance(i.outcome, Outcome) and not i.outcome.data for i in window)
            is_ours = inputs.target.inline is None and self._pid == os.getpid()
            if (is_cut_short or has_unread) and is_ours:
                client.cancel_submitted(inputs.job_id)
        if inputs.error is not None:
            # The inputs before it have had their results.
            raise inputs.error

    def _advance(self) -> None:
        unsent, self._pid = self._inputs.unsent, os.getpid()
        if not unsent and self._has_room():
            self._gather()
        held = bool(unsent) and not self._send()
        if self._unfinished:
            more_to_send = not held and (bool(unsent) or self._has_room())
            ready = bool(self._window) and self._window[0].outcome is not None
            self._collect(0.0 if more_to_send or ready else POLL_WAIT_S)
        elif held:
            # Others have filled the queue, so no outcome of ours will say when it has room.
            time.sleep(MAX_BACKOFF_S / 4)
        self._progress.show()

    def _has_room(self) -> bool:
        return (
            self._inputs.has_more
            and len(self._unfinished) + BATCH_CALLS <= MAX_UNFINISHED
            and len(self._window) < MAX_WINDOW
            and self._window_bytes < MAX_WINDOW_BYTES
        )

    def _gather(self) -> None:
        inputs = self._inputs
        for item in inputs.gather(BATCH_CALLS):
            self._window_bytes += item.size_bytes
            if self._ordered:
                self._window.append(item)
            if item.outcome is not None:
                self._finish(item, item.outcome)
        if inputs.is_begun and not (inputs.has_more or inputs.unsent or inputs.error):
            # The last batch went before its end was known.
            inputs.send(0)

    def _send(self) -> bool:
        """Send the next inputs. Returns False if the queue or the store is full."""
        try:
            items, accepted = self._inputs.send(self._batch_calls)
        except Busy:
            self._batch_calls = max(1, self._batch_calls // 2)
            return False
        except StoreFull:
            # What has been accepted comes first, such as the results that its key has found.
            if not self._unfinished:
                raise
            return False
        self._unfinished.update(zip(accepted.ids, items, strict=False))
        self._batch_calls = min(BATCH_CALLS, max(2 * len(accepted.ids), self._batch_calls // 2))
        for outcome in accepted.outcomes:
            self._finish(self._unfinished.pop(outcome.id), outcome)
        return len(accepted.ids) == len(items)

    def _collect(self, wait_s: float) -> None:
        for outcome in client.poll(list(islice(self._unfinished, POLLED_CALLS)), wait_s):
            self._finish(self._unfinished.pop(outcome.id), outcome)

    def _finish(self, item: Item, outcome: Outcome | InvalidInput) -> None:
        item.outcome = outcome
        if not self._ordered:
            self._window.append(item)
        if isinstance(outcome, Outcome):
            item.size_bytes += len(outcome.data or b"")
            self._window_bytes += len(outcome.data or b"")
            if _is_large(outcome):
                self._inputs.presence.show()
        self._progress.count(failed=isinstance(outcome, Exception) or outcome.status != "succeeded")

    def _result(self, item: Item) -> Any:
        try:
            if not isinstance(item.outcome, Outcome):
                raise item.outcome or AssertionError("only finished items are yielded")
            return item.outcome.result()
        except ConnectionLost:
            raise
        except Exception as error:
            self._inputs.blame(error, item)
            if self._return_exceptions:
                return error
            raise


def _is_large(outcome: Outcome) -> bool:
    return outcome.data is None or len(outcome.data) >= LARGE_RESULT_BYTES
