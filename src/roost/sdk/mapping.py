"""`Function.map`: a bounded window of calls that slides over lazy inputs.

All of it happens in the caller's thread, so an input may be a generator over a database cursor.
"""

import operator
import reprlib
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

from roost.model.errors import Busy, InvalidInput
from roost.model.limits import KB, MB
from roost.model.options import check_option
from roost.sdk import client
from roost.sdk.outcome import Outcome
from roost.sdk.progress import Progress
from roost.sdk.transport import ConnectionLost

MAX_UNFINISHED = 1024
# Results wait here for slower ones before them.
MAX_WINDOW = 16_384
MAX_WINDOW_BYTES = 256 * MB
BATCH_CALLS = 256
BATCH_BYTES = 2 * MB
# The arguments in one request, which then fits the 1 MB that proxies commonly allow.
REQUEST_BYTES = MB - 32 * KB
# Inputs that come slowly are sent as they come.
BATCH_GATHER_S = 0.02
# Calls start in order, so the first unfinished ones are the ones that will finish next.
POLLED_CALLS = 512
# Also how often the progress line is redrawn.
POLL_WAIT_S = 0.5

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200


@dataclass(slots=True)
class _Item:
    index: int
    args: tuple[Any, ...]
    size_bytes: int = 0
    arguments: client.Arguments = b""
    outcome: Outcome | InvalidInput | None = None


class MapResults(Iterator[Any]):
    """The iterator that users hold. Dropping it cancels what has not finished."""

    def __init__(self, job: "Job") -> None:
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


class Job:
    def __init__(
        self,
        target: client.Target,
        inputs: tuple[Iterable[Any], ...],
        /,
        *,
        star: bool,
        return_exceptions: bool = False,
        ordered: bool = True,
        max_concurrency: int | None = None,
        progress: bool | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(
                f"map() has no option {min(unknown)!r}; the function's own keyword arguments go "
                f"in kwargs={{{min(unknown)!r}: ...}}"
            )
        if not inputs:
            raise TypeError(f"{target.function}.map() needs an iterable of inputs")
        check_option("max_concurrency", max_concurrency)
        self.function = target.function
        # Another thread sets this to end the map within one poll.
        self.abandoned = False
        self._target = target
        self._key = client.new_key()
        self._star = star
        self._kwargs = dict(kwargs or {})
        self._return_exceptions = return_exceptions
        self._ordered = ordered
        hint = min(operator.length_hint(each, -1) for each in inputs)
        total = hint if hint >= 0 else None
        self._about = {"total": total, "max_concurrency": max_concurrency}
        self._progress = Progress(target.function, total, progress)
        self._inputs: Iterator[tuple[int, tuple[Any, ...]]] | None
        self._inputs = enumerate(map(tuple, inputs[0]) if star else zip(*inputs, strict=False))
        self._input_error: Exception | None = None
        # What is to be yielded, in order: every item, or if order does not matter the finished.
        self._window: deque[_Item] = deque()
        self._window_bytes = 0
        self._unsent: deque[_Item] = deque()
        self._unfinished: dict[str, _Item] = {}
        self._batch_calls = BATCH_CALLS

    def results(self) -> Generator[Any, None, None]:
        window = self._window
        try:
            while self._inputs is not None or window or self._unfinished or self._unsent:
                if self.abandoned:
                    return
                self._advance()
                while window and window[0].outcome is not None:
                    item = window.popleft()
                    self._window_bytes -= item.size_bytes
                    yield self._result(item)
        finally:
            self._progress.close()
            if (self._unfinished or self._unsent) and self._target.inline is None:
                client.cancel_submitted(self._key)
        if self._input_error is not None:
            raise self._input_error

    def _advance(self) -> None:
        if not self._unsent and self._has_room():
            self._gather()
        held = bool(self._unsent) and not self._send()
        if self._unfinished:
            more_to_send = not held and (bool(self._unsent) or self._has_room())
            ready = bool(self._window) and self._window[0].outcome is not None
            self._collect(0.0 if more_to_send or ready else POLL_WAIT_S)
        elif held:
            # Others have filled the queue, so no outcome of ours will say when it has room.
            time.sleep(client.MAX_BACKOFF_S / 4)
        self._progress.show()

    def _has_room(self) -> bool:
        return (
            self._inputs is not None
            and len(self._unfinished) + BATCH_CALLS <= MAX_UNFINISHED
            and len(self._window) < MAX_WINDOW
            and self._window_bytes < MAX_WINDOW_BYTES
        )

    def _gather(self) -> None:
        assert self._inputs is not None
        deadline_s = time.monotonic() + BATCH_GATHER_S
        until_bytes = self._window_bytes + BATCH_BYTES
        for _ in range(BATCH_CALLS):
            try:
                item = _Item(*next(self._inputs))
            except Exception as error:
                # The inputs before it still get their results.
                self._input_error = None if isinstance(error, StopIteration) else error
                self._inputs = None
                return
            if self._ordered:
                self._window.append(item)
            try:
                data = client.encode_arguments(self._target, item.args, self._kwargs)
            except InvalidInput as error:
                self._finish(item, error)
            else:
                item.arguments, item.size_bytes = (
                    client.upload_if_large(self._target, data),
                    len(data),
                )
                self._window_bytes += item.size_bytes
                self._unsent.append(item)
            if self._window_bytes >= until_bytes or time.monotonic() >= deadline_s:
                return

    def _send(self) -> bool:
        """False if the queue is full."""
        items = list(islice(self._unsent, self._batch_calls))
        ends = accumulate(len(item.arguments) for item in items)
        del items[max(1, sum(end <= REQUEST_BYTES for end in ends)) :]
        batch = [item.arguments for item in items]
        job = {**self._about, "indexes": [item.index for item in items]}
        if self._about["total"] is None:
            # For an SLO's budget: as far as inputs without a length have been read.
            job["fanout"] = self._unsent[-1].index + 1
        try:
            accepted = client.submit(self._target, batch, self._key, job=job)
        except Busy:
            self._batch_calls = max(1, self._batch_calls // 2)
            return False
        # A redeploy in mid-map must not give one job two versions.
        self._target = self._target._replace(version=accepted.version)
        for call_id in accepted.ids:
            item = self._unfinished[call_id] = self._unsent.popleft()
            item.arguments = b""
        self._batch_calls = min(BATCH_CALLS, max(2 * len(accepted.ids), self._batch_calls // 2))
        for outcome in accepted.outcomes:
            self._finish(self._unfinished.pop(outcome.id), outcome)
        return len(accepted.ids) == len(batch)

    def _collect(self, wait_s: float) -> None:
        for outcome in client.poll(list(islice(self._unfinished, POLLED_CALLS)), wait_s):
            self._finish(self._unfinished.pop(outcome.id), outcome)

    def _finish(self, item: _Item, outcome: Outcome | InvalidInput) -> None:
        item.outcome = outcome
        if not self._ordered:
            self._window.append(item)
        if isinstance(outcome, Outcome):
            item.size_bytes += len(outcome.data or b"")
            self._window_bytes += len(outcome.data or b"")
        self._progress.count(failed=isinstance(outcome, Exception) or outcome.status != "succeeded")

    def _result(self, item: _Item) -> Any:
        try:
            if not isinstance(item.outcome, Outcome):
                raise item.outcome or AssertionError("only finished items are yielded")
            return item.outcome.result()
        except ConnectionLost:
            raise
        except Exception as error:
            given = item.args[0] if len(item.args) == 1 and not self._star else item.args
            # An exception that refuses attributes is still the one to raise.
            with suppress(Exception):
                vars(error).update(roost_index=item.index, roost_input=given, roost_job=self._key)
                error.add_note(
                    f"from {self._target.function}.map, input {item.index}: {_short.repr(given)}"
                )
            if self._return_exceptions:
                return error
            raise
