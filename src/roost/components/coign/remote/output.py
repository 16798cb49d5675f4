"""The standard streams and the loggers of a part on a node, which are really the client's.

What a part writes travels with its site's next call or reply, so it keeps its order with the rest.
"""

from __future__ import annotations

import io
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from roost.components.coign.remote.requests import ask, place
from roost.components.coign.remote.surroundings import Surroundings
from roost.model.components import CLIENT
from roost.model.limits import KB

MAX_HELD_BYTES = 64 * KB
_FLUSH, _LOG = "flush", "log"

# The name of a stream and what to write to it; or _FLUSH and that name; or _LOG and a record.
Piece = tuple[str, Any]

_held: list[Piece] = []
_held_bytes = 0
_lock = threading.RLock()


def install(given: Surroundings) -> None:
    """Replace a node's standard streams and log handlers with the client's."""
    for name, settings in zip(("stdin", "stdout", "stderr"), given.streams, strict=True):
        stream = _Stream(name, *settings)
        vars(sys).update({name: stream, f"__{name}__": stream})
    place.flush = flush
    # The client's handlers take the records, and not the copies that an import has made here.
    logging.Logger.handle = _hold_record  # type: ignore[method-assign,assignment]


def take() -> list[Piece]:
    """Remove and return what this node has written since the last time."""
    global _held, _held_bytes
    with _lock:
        pieces, _held, _held_bytes = _held, [], 0
    return pieces


@contextmanager
def dropped() -> Iterator[None]:
    """Discard a node's output from code that the client has run too, and so has printed itself."""
    place.flush, flush_after = take, place.flush  # type: ignore[assignment]
    try:
        yield
    finally:
        take()
        place.flush = flush_after


def flush() -> None:
    if pieces := take():
        ask(CLIENT, deliver, pieces)


def deliver(pieces: list[Piece]) -> None:
    """Write a node's output to the client's own streams and loggers."""
    for name, value in pieces:
        if name == _LOG:
            logging.getLogger(value["name"]).handle(logging.makeLogRecord(value))
        elif name == _FLUSH:
            getattr(sys, value).flush()
        else:
            stream = getattr(sys, name)
            (stream if isinstance(value, str) else stream.buffer).write(value)


def _hold(name: str, value: Any, size_bytes: int) -> None:
    global _held_bytes
    with _lock:
        if _held and name == _held[-1][0] != _FLUSH and type(value) is type(_held[-1][1]) is str:
            value = _held.pop()[1] + value
        _held.append((name, value))
        _held_bytes += size_bytes
    if _held_bytes > MAX_HELD_BYTES:
        place.flush()


def _hold_record(_: logging.Logger, record: logging.LogRecord) -> None:
    text = record.getMessage()
    trace = record.exc_info and logging.Formatter().formatException(record.exc_info)
    fields = vars(record) | {"msg": text, "args": None, "exc_info": None, "exc_text": trace}
    _hold(_LOG, fields, KB + len(text))


def _use(name: str, is_binary: bool, method: str, args: tuple[Any, ...]) -> Any:
    stream = getattr(sys, name)
    return getattr(stream.buffer if is_binary else stream, method)(*args)


class _Stream:
    closed = False

    def __init__(
        self, name: str, encoding: str, errors: str | None, is_tty: bool, is_binary: bool = False
    ) -> None:
        self.name, self.encoding, self.errors = f"<{name}>", encoding, errors
        self._name, self._is_tty, self._is_binary = name, is_tty, is_binary
        if not is_binary:
            self.buffer = _Stream(name, encoding, errors, is_tty, True)

    def write(self, data: Any) -> int:
        data = bytes(memoryview(data)) if self._is_binary else str.__str__(data)
        _hold(self._name, data, len(data))
        return len(data)

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        _hold(_FLUSH, self._name, 1)
        if self._is_tty:
            place.flush()

    def isatty(self) -> bool:
        return self._is_tty

    def fileno(self) -> int:
        raise io.UnsupportedOperation(f"{self.name} is the client's, and has no descriptor here")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.readline, b"" if self._is_binary else "")

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_") or not hasattr(io.TextIOWrapper, method):
            raise AttributeError(method)

        def use(*args: Any) -> Any:
            flush()
            return ask(CLIENT, _use, self._name, self._is_binary, method, args)

        return use
