"""Shows a run's functions' prints as they happen, each on the stream that it was written to."""

import os
import sys
import threading
import time
from contextlib import suppress

from roost.model.errors import RoostError
from roost.sdk.run.lines import Chunk, LineJoiner
from roost.sdk.transport import ConnectionLost, get

LONG_WAIT_S = 20
# How long half a line is held back for its other half.
LINE_WAIT_S = 0.2


class Relay:
    def __init__(self, version: str, cursor: str) -> None:
        self._version = version
        # Cursors have a fixed width, so they compare as text.
        self._cursor = cursor
        self._joiner = LineJoiner(_write)
        self._changed = threading.Condition()
        self._stopped = False
        self._pid = os.getpid()
        threading.Thread(target=self._follow, daemon=True).start()

    def catch_up(self, cursor: str, finished_calls: list[str] | None) -> None:
        """Return once all up to `cursor` is shown, and the last words of those calls, or of all."""
        if os.getpid() == self._pid:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self._cursor >= cursor, LONG_WAIT_S)
                self._joiner.flush(finished_calls)
                # The calls that those made have ended too, though the caller never heard of them.
                self._joiner.flush(list(filter(self._has_said_all, self._joiner.held_calls)))

    def stop(self) -> None:
        with self._changed:
            self._joiner.flush()
            self._stopped = True
            self._changed.notify_all()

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
                    for chunk in page["logs"]:
                        self._joiner.add(chunk)
                    # A row of dots never ends its line, and should still be seen.
                    if not page["logs"] or time.monotonic() - flushed_s > 5 * LINE_WAIT_S:
                        self._joiner.flush()
                    if not self._joiner.is_holding or wait_s == LONG_WAIT_S:
                        flushed_s = time.monotonic()
                    self._cursor = page["cursor"]
                    self._changed.notify_all()
        self.stop()


def _write(chunk: Chunk, text: str) -> None:
    stream = sys.stdout if chunk["stream"] == "stdout" else sys.stderr
    # A closed pipe is for main's own next print to run into.
    with suppress(OSError, ValueError):
        stream.write(text)
        stream.flush()
