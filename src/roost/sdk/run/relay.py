"""Shows a run's functions' prints as they happen, each on the stream that it was written to."""

import _thread
import sys
import threading
import time
from contextlib import suppress
from typing import Literal

from roost.model.errors import RoostError
from roost.sdk.connection.link import ConnectionLost
from roost.sdk.run.lines import Chunk, LineJoiner
from roost.sdk.transport import get, request_json

LONG_WAIT_S = 20
# How long half a line is held back for its other half.
LINE_WAIT_S = 0.2


class OutputRelay:
    def __init__(self, version: str, cursor: str, stdout: Literal["stdout", "stderr"]) -> None:
        """Start showing output. `stdout` names the stream of `sys` for the calls' own stdout."""
        self._version = version
        self._stdout = stdout
        # Cursors have a fixed width, so they compare as text.
        self._cursor = cursor
        self._joiner = LineJoiner(self._write)
        self._changed = threading.Condition()
        self._stopped = False
        # Jupyter would show a `Thread`'s output for ever in the cell that started it.
        _thread.start_new_thread(self._follow, ())

    def catch_up(self, cursor: str, finished_calls: list[str] | None) -> str:
        """Wait until all up to `cursor` is shown, and the last words of those calls, or of all.

        Returns the cursor up to which nothing is held back, or "" if something is.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or self._cursor >= cursor, LONG_WAIT_S)
            held = self._joiner.held_calls
            ended = held if finished_calls is None else held.intersection(finished_calls)
            # The calls that those made have ended too, though the caller never heard of them.
            self._joiner.flush({*ended, *filter(self._has_said_all, held - ended)})
            return "" if self._joiner.is_holding else self._cursor

    def finish(self) -> None:
        """Show all that the run's calls have printed so far, and stop."""
        with suppress(RoostError):
            # Its idle workers retire now, and what they print then is shown too.
            run = request_json("POST", f"/v1/sdk/runs/{self._version}")
            self.catch_up(run["log_cursor"], None)
        self._stop()

    def _stop(self) -> None:
        with self._changed:
            self._joiner.flush()
            self._stopped = True
            self._changed.notify_all()

    def _show(self, chunks: list[Chunk]) -> None:
        """Print chunks. A whole line may overtake the half line of a call that is running."""
        last_at = {chunk["call"]: at for at, chunk in enumerate(chunks)}
        asked: set[str] = set()
        for at, chunk in enumerate(chunks):
            if self._joiner.is_holding and ("\n" in chunk["text"] or "\r" in chunk["text"]):
                silent = {c for c in self._joiner.held_calls - asked if last_at.get(c, -1) < at}
                asked |= silent
                self._joiner.flush({*filter(self._has_said_all, silent)})
            self._joiner.add(chunk)

    def _has_said_all(self, call_id: str) -> bool:
        with suppress(RoostError):
            page = get(f"/v1/calls/{call_id}/logs", after=self._cursor, limit=1)
            return bool(page["finished"]) and not page["logs"]
        return False

    def _follow(self) -> None:
        flushed_s = time.monotonic()
        # If the server refuses, the run's own next request says why.
        with suppress(RoostError):
            while not self._stopped:
                wait_s = LINE_WAIT_S if self._joiner.is_holding else LONG_WAIT_S
                query = {"version": self._version, "after": self._cursor, "wait": wait_s}
                try:
                    page = get("/v1/logs", patient=True, **query)
                except ConnectionLost:
                    # `main` may be busy with work of its own until the server is back.
                    continue
                with self._changed:
                    if self._stopped:
                        return
                    self._cursor = page["cursor"]
                    self._show(page["logs"])
                    # A row of dots never ends its line, and should still be seen.
                    if not page["logs"] or time.monotonic() - flushed_s > 5 * LINE_WAIT_S:
                        self._joiner.flush()
                    if not self._joiner.is_holding or wait_s == LONG_WAIT_S:
                        flushed_s = time.monotonic()
                    self._changed.notify_all()
        self._stop()

    def _write(self, chunk: Chunk, text: str) -> None:
        stream = getattr(sys, self._stdout if chunk["stream"] == "stdout" else "stderr")
        # A closed pipe is for main's own next print to run into.
        with suppress(OSError, ValueError, AttributeError):
            stream.write(text)
            stream.flush()
