"""Keeps the lines of calls that print at the same time apart."""

from collections.abc import Callable, Collection
from typing import Any

Chunk = dict[str, Any]


class LineJoiner:
    """Holds back each call's unfinished line: `print` writes its text and its newline apart."""

    def __init__(self, write: Callable[[Chunk, str], None]) -> None:
        self._write = write
        self._held: dict[tuple[str, str], tuple[Chunk, str]] = {}

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def held_calls(self) -> set[str]:
        return {call for call, _ in self._held}

    def add(self, chunk: Chunk) -> None:
        key = (chunk["call"], chunk["stream"])
        _, held = self._held.pop(key, (chunk, ""))
        text = held + chunk["text"]
        # A progress bar ends its lines with a carriage return.
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        if end:
            self._write(chunk, text[:end])
        if text[end:]:
            self._held[key] = (chunk, text[end:])

    def flush(self, calls: Collection[str] | None = None) -> None:
        for key in [key for key in self._held if calls is None or key[0] in calls]:
            self._write(*self._held.pop(key))
