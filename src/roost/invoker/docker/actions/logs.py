"""Divides a container's output among its calls, by the line that ends each call's."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from roost.invoker.workers.logs.output import ActionLog
from roost.model.calls import Stream

SENTINEL = b"XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX\n"
# How long a result waits for it: if the last call's came, for a first call, and if it did not.
PROMISED_S, HOPED_S, UNLIKELY_S = 2.0, 0.25, 0.02


class ActionLogs:
    def __init__(
        self,
        limit_bytes: int,
        current_call: Callable[[], int],
        emit: Callable[[int, Stream, str], None],
    ) -> None:
        self._limit_bytes = limit_bytes
        self._current_call = current_call
        self._emit = emit
        self._log: ActionLog | None = None
        # What may yet turn out to be the start of a sentinel.
        self._held: dict[Stream, bytes] = {"stdout": b"", "stderr": b""}
        self._ended: set[Stream] = set()
        self._complete = asyncio.Event()
        self._patience_s = HOPED_S

    def take(self, stream: Stream, data: bytes) -> None:
        *ended, rest = (self._held[stream] + data).split(SENTINEL)
        sizes = range(len(SENTINEL) - 1, -1, -1)
        cut = len(rest) - next(size for size in sizes if rest.endswith(SENTINEL[:size]))
        self._held[stream] = rest[cut:]
        self._add(stream, b"".join([*ended, rest[:cut]]))
        if ended:
            self._ended.add(stream)
            if len(self._ended) == len(self._held):
                self._patience_s = PROMISED_S
                self._complete.set()

    def begin_call(self) -> None:
        self._ended.clear()
        self._complete.clear()

    def expect_no_more(self) -> None:
        self._patience_s = 0.0
        self._complete.set()

    async def await_end(self) -> None:
        """Wait for the end of a call's output, which the engine delivers later than its result."""
        patience_s = self._patience_s
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await self._complete.wait()
                return
        self._patience_s = UNLIKELY_S

    def flush(self) -> None:
        for stream, held in self._held.items():
            self._held[stream] = b""
            self._add(stream, held)
        if self._log is not None:
            self._log.flush()

    def _add(self, stream: Stream, data: bytes) -> None:
        if not data:
            return
        call = self._current_call()
        if self._log is None or self._log.call != call:
            if self._log is not None:
                self._log.flush()
            self._log = ActionLog(call, self._emit, self._limit_bytes)
        self._log.add(stream, data)
