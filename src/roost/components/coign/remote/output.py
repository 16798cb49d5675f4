"""The standard streams and the loggers of a part on a node, which are really the client's.

What a part writes travels with its site's next call or reply, so it keeps its order with the rest.
"""

from __future__ import annotations

import ctypes
import fcntl
import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from roost.components.coign.remote.requests import ask, call_for_program, place
from roost.components.coign.remote.surroundings import Surroundings
from roost.components.coign.remote.view import view
from roost.components.errors import sendable
from roost.model.components import CLIENT
from roost.model.limits import KB

MAX_HELD_BYTES = 64 * KB
# On a node, in place of each of the client's.
HANDLER = logging.NullHandler()
_NAMES, _CODEC = ("stdin", "stdout", "stderr"), ("encoding", "errors")
_FLUSH, _LOG, _CONFIGURE, _WARN, _RAW = "flush", "log", "configure", "warn", "raw"
# The modes of C's `setvbuf`, and that of `fallocate` which frees a part of a file.
_BY_BLOCK, _BY_LINE, _UNBUFFERED = range(3)
_PUNCH_HOLE = 3
# Python lacks these where it was built for an old C library.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2

# The name of a stream and what to write to it, or one of the words above and its value.
Piece = tuple[str, Any]
# Of one of the client's streams: whether the program has replaced it, and then its `_CODEC`.
Described = tuple[Any, ...]

_held: list[Piece] = []
_held_bytes = 0
_lock = threading.RLock()
_libc = ctypes.CDLL(None)
# By their names in `sys`.
_streams: dict[str, _Stream] = {}
_spools: list[_Spool] = []
# What an import has put in place of a stream. To drop it would close that.
_wrappers: list[object] = []


def is_merged() -> bool:
    """At the client: whether descriptors 1 and 2 lead to one place, where their order shows."""
    with suppress(OSError):
        return os.path.sameopenfile(1, 2)
    return False


def install(given: Surroundings, *, is_merged: bool) -> None:
    """Replace a node's standard streams, their descriptors and its loggers with the client's."""
    for name, (encoding, errors, is_tty) in zip(_NAMES, given.streams, strict=True):
        _streams[name] = _Stream(name, encoding, errors, None)
        _streams[f"__{name}__"] = own = _Stream(f"__{name}__", encoding, errors, is_tty)
        vars(sys).update({name: own, f"__{name}__": own})
    _libc.fflush(None)
    _spools[:] = _Spool(1), _Spool(2)
    if is_merged:
        os.dup2(1, 2)
    mode = _BY_LINE if given.streams[1][2] else _BY_BLOCK
    mode = _UNBUFFERED if given.variables.get("PYTHONUNBUFFERED") else mode
    _libc.malloc.restype = ctypes.c_void_p
    buffer = ctypes.c_void_p(_libc.malloc(4 * KB))
    _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), buffer, mode, ctypes.c_size_t(4 * KB))
    if view.sites:
        view.sites |= dict.fromkeys(("/dev/stdout", "/dev/stderr"), CLIENT)
    place.flush = flush
    # The client's handlers take the records, and not the copies that an import has made here.
    logging.Logger.handle = _hold_record  # type: ignore[method-assign,assignment]
    logging.basicConfig = partial(_configure, logging.basicConfig)
    warnings.showwarning = _hold_warning


def describe_streams() -> list[Described]:
    return [
        (stream is not getattr(sys, f"__{name}__"), *(getattr(stream, key, None) for key in _CODEC))
        for name in _NAMES
        for stream in [getattr(sys, name)]
    ]


def follow_streams(described: Sequence[Described]) -> None:
    for name, (is_replaced, *codec) in zip(_NAMES, described, strict=True):
        setattr(sys, name, stream := _streams[name if is_replaced else f"__{name}__"])
        vars(stream).update(zip(_CODEC, codec, strict=True))


def take() -> list[Piece]:
    """Remove and return what this node has written since the last time."""
    global _held, _held_bytes
    with _lock:
        _collect()
        pieces, _held, _held_bytes = _held, [], 0
    return pieces


@contextmanager
def dropped() -> Iterator[None]:
    """Discard a node's output from code that the client has run too, and so has printed itself."""
    place.flush, flush_after = take, place.flush  # type: ignore[assignment]
    try:
        yield
    finally:
        _wrappers.extend(getattr(sys, name) for name in _NAMES)
        for wrapper in _wrappers:
            if isinstance(wrapper, io.TextIOWrapper):
                wrapper.reconfigure(write_through=True)
        vars(sys).update({name: _streams[f"__{name}__"] for name in _NAMES})
        warnings.showwarning = _hold_warning
        flush_native()
        take()
        place.flush = flush_after


def flush_native() -> None:
    """Write out what C code has in the buffers of its streams, as a process does at its end."""
    _libc.fflush(None)


def flush() -> None:
    if pieces := take():
        ask(CLIENT, deliver, pieces)


def deliver(pieces: list[Piece]) -> None:
    """Write a node's output to the client's own streams and loggers."""
    for name, value in pieces:
        if name == _LOG:
            logging.getLogger(value["name"]).handle(logging.makeLogRecord(value))
        elif name == _CONFIGURE:
            logging.basicConfig()
        elif name == _WARN:
            warnings.showwarning(value[0], type(value[0]), *value[1:])
        elif name == _RAW:
            with open(value[0], "wb", closefd=False) as file:
                file.write(value[1])
        elif name == _FLUSH:
            _own(value).flush()
        else:
            stream = _own(name)
            (stream if isinstance(value, str) else stream.buffer).write(value)


def _own(name: str) -> Any:
    """One of the client's streams. An original that was detached lives on in its replacement."""
    stream = getattr(sys, name)
    return stream if getattr(stream, "buffer", stream) else getattr(sys, name.strip("_"))


def _hold(name: str, value: Any, size_bytes: int) -> None:
    global _held_bytes
    with _lock:
        _collect()
        if _held and name == _held[-1][0] != _FLUSH and type(value) is type(_held[-1][1]) is str:
            value = _held.pop()[1] + value
        _held.append((name, value))
        _held_bytes += size_bytes
    if _held_bytes > MAX_HELD_BYTES:
        place.flush()


def _collect() -> None:
    for spool in _spools if place.pid == os.getpid() else ():
        if data := spool.take():
            _held.append((_RAW, (spool.fd, data)))


def _configure(real: Callable[..., None], /, **options: Any) -> None:
    if options:
        call_for_program(partial(real, **options))
    else:
        # As `logging.info` does when the root logger has no handler.
        logging.root.handlers = logging.root.handlers or [HANDLER]
        _hold(_CONFIGURE, None, 1)


def _hold_warning(
    message: Any, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
) -> None:
    warning = sendable(message if isinstance(message, Warning) else category(message))
    _hold(_WARN, (warning, filename, lineno), KB)


def _hold_record(_: logging.Logger, record: logging.LogRecord) -> None:
    text = record.getMessage()
    trace = record.exc_info and logging.Formatter().formatException(record.exc_info)
    fields = vars(record) | {"msg": text, "args": None, "exc_info": None, "exc_text": trace}
    _hold(_LOG, fields, KB + len(text))


def _use(name: str, is_binary: bool, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    stream = _own(name)
    return getattr(stream.buffer if is_binary else stream, method)(*args, **kwargs)


class _Spool:
    """A file in memory behind descriptor 1 or 2, for what C code and other programs write there.

    A pipe would fill, and block C code that keeps its reader from running.
    """

    def __init__(self, fd: int) -> None:
        self.fd, self._taken_bytes = fd, 0
        self._file = _libc.memfd_create(b"output", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        # A shell's `> /dev/stderr` then fails, where it would erase what is not yet taken.
        fcntl.fcntl(self._file, _F_ADD_SEALS, _F_SEAL_SHRINK)
        os.dup2(self._file, fd)

    def take(self) -> bytes:
        if not (size_bytes := os.lseek(self._file, 0, os.SEEK_END) - self._taken_bytes):
            return b""
        data = os.pread(self._file, size_bytes, self._taken_bytes)
        self._taken_bytes += len(data)
        start, length = ctypes.c_int64(0), ctypes.c_int64(self._taken_bytes)
        _libc.fallocate(self._file, _PUNCH_HOLE, start, length)
        return data


class _Stream:
    closed = False

    def __init__(
        self,
        name: str,
        encoding: str,
        errors: str | None,
        is_tty: bool | None,
        is_binary: bool = False,
    ) -> None:
        """`is_tty` is None if only the client knows."""
        self.name, self.encoding, self.errors = f"<{name.strip('_')}>", encoding, errors
        self._name, self._is_tty, self._is_binary = name, is_tty, is_binary
        if not is_binary:
            self.buffer = _Stream(name, encoding, errors, is_tty, True)

    def write(self, data: Any) -> int:
        data = bytes(memoryview(data)) if self._is_binary else str.__str__(data)
        if not self._is_binary and self.encoding and not data.isascii():
            # The client would raise too late for the part to catch it.
            data.encode(self.encoding, self.errors or "strict")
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
        return bool(self._ask("isatty")) if self._is_tty is None else self._is_tty

    def fileno(self) -> int:
        fd: int = self._ask("fileno")
        if fd not in (1, 2):
            raise io.UnsupportedOperation(f"{self.name} is the client's, and has no descriptor")
        return fd

    def reconfigure(self, **options: Any) -> None:
        self._ask("reconfigure", **options)
        vars(self).update({key: options[key] for key in _CODEC if options.get(key)})

    def detach(self) -> _Stream:
        return self.buffer

    def __iter__(self) -> Iterator[Any]:
        return iter(self.readline, b"" if self._is_binary else "")

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_") or not hasattr(io.TextIOWrapper, method):
            raise AttributeError(method)
        return partial(self._ask, method)

    def _ask(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        place.flush()
        return ask(CLIENT, _use, self._name, self._is_binary, method, args, kwargs)
