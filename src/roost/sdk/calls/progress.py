"""The progress of a map on standard error: a redrawn line on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from typing import Any, TextIO, cast

from roost.sdk.context import context

# Quick maps show nothing.
TERMINAL_AFTER_S, TERMINAL_EVERY_S = 0.3, 0.1
PLAIN_AFTER_S, PLAIN_EVERY_S = 1.0, 10.0
BAR_CHARS = 20
_ERASE = "\r\x1b[K"


class Progress:
    def __init__(self, name: str, total: int | None, wanted: bool | None) -> None:
        self._name = name
        self._total = total
        # In a worker, standard error is the call's log.
        self._enabled = context.address is None if wanted is None else wanted
        self._stream = sys.stderr
        self._enabled &= self._stream is not None
        # A notebook's cell redraws a line too, and knows no escape that erases one.
        in_cell = type(self._stream).__module__.startswith("ipykernel.")
        self._erase = "\r" if in_cell else _ERASE
        self._terminal = self._enabled and (in_cell or self._stream.isatty())
        self._done = self._failed = 0
        self._began_s = time.monotonic()
        self._due_s = self._began_s + (TERMINAL_AFTER_S if self._terminal else PLAIN_AFTER_S)
        self._sum_up = wanted is True
        self._lock = threading.RLock()
        self._drawn = self._mid_line = False
        self._guards: dict[str, _Guard] = {}

    def count(self, *, failed: bool) -> None:
        self._done += 1
        self._failed += failed

    def show(self) -> None:
        now_s = time.monotonic()
        if not self._enabled or now_s < self._due_s or self._done == self._total:
            return
        self._due_s = now_s + (TERMINAL_EVERY_S if self._terminal else PLAIN_EVERY_S)
        self._sum_up = True
        if not self._terminal:
            print(self._line(), file=self._stream, flush=True)
            return
        if not self._guards:
            self._guard_streams()
        with self._lock:
            if not self._mid_line:
                self._stream.write(self._erase + self._line())
                self._stream.flush()
                self._drawn = True

    def close(self) -> None:
        for name, guard in self._guards.items():
            if cast(object, getattr(sys, name)) is guard:
                setattr(sys, name, guard.stream)
        if self._enabled and self._sum_up:
            self.write_above(self._stream, self._line() + "\n")
        self._enabled = False

    def write_above(self, stream: TextIO, text: str) -> int:
        with self._lock:
            if self._drawn:
                self._stream.write(self._erase)
                self._stream.flush()
                self._drawn = False
            if text:
                self._mid_line = not text.endswith("\n")
            return stream.write(text)

    def _guard_streams(self) -> None:
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if stream is not None and stream.isatty():
                self._guards[name] = _Guard(stream, self)
                setattr(sys, name, self._guards[name])

    def _line(self) -> str:
        line = f"{self._name}: {self._done:,}"
        if self._total:
            line += f"/{self._total:,}"
            if self._terminal:
                filled = min(BAR_CHARS, BAR_CHARS * self._done // self._total)
                line += f" [{'#' * filled:.<{BAR_CHARS}}]"
        line += f" done in {time.monotonic() - self._began_s:.1f} s"
        return f"{line}, {self._failed:,} failed" if self._failed else line


class _Guard:
    """Stands in for a stream, so that prints erase the progress line instead of joining it."""

    def __init__(self, stream: TextIO, progress: Progress) -> None:
        self.stream = stream
        self._progress = progress

    def write(self, text: str) -> int:
        return self._progress.write_above(self.stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
