"""Opening a file at its site, and using the descriptors that stand for such files."""

from __future__ import annotations

import io
import os
import posix
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from roost.components.coign.native.marking import Marked
from roost.components.coign.remote.files.routing import (
    at_its_site,
    call_os,
)
from roost.components.coign.remote.handles import (
    RemoteFile,
    by_descriptor,
    collect_writes,
    open_at,
)
from roost.components.coign.remote.requests import ask, call_for_program, place, stop
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT
from roost.model.split.paths import BLOCK_BYTES

# The functions of `os` that take a descriptor.
ON_DESCRIPTORS = (
    "fstat", "fsync", "fdatasync", "ftruncate", "fchmod", "read", "write", "lseek", "pread",
    "pwrite",
)  # fmt: skip
_FLAGS = {
    "r": 0,
    "w": os.O_CREAT | os.O_TRUNC,
    "a": os.O_CREAT | os.O_APPEND,
    "x": os.O_CREAT | os.O_EXCL,
}

_buffered: WeakSet[Any] = WeakSet()
# Those of `os.open`, which stay open until `os.close` or until `open` takes them over.
_unowned: dict[int, RemoteFile] = {}


def open_file(
    real: Any,
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    """Open a file at its site, as the built-in `open` does."""

    def here(local: Any, opener: Any = opener) -> Any:
        opened = real(local, mode, buffering, encoding, errors, newline, closefd, opener)
        if local is not file:
            getattr(raw := getattr(opened, "buffer", opened), "raw", raw).name = name
        return opened

    def wrapped(raw: RemoteFile) -> Any:
        raw.name, raw.mode = name, f"{kind}b{'+' * ('+' in mode)}"
        if kind == "a":
            raw.seek(0, os.SEEK_END)
        if buffering == 0:
            return raw
        layer = io.BufferedReader if kind == "r" else io.BufferedWriter
        size_bytes = BLOCK_BYTES if kind == "r" else 8 * BLOCK_BYTES
        opened: Any = (io.BufferedRandom if "+" in mode else layer)(raw, size_bytes)
        if "b" not in mode:
            opened = io.TextIOWrapper(opened, encoding, errors, newline, buffering == 1)
            opened.mode = mode
        _buffered.add(opened)
        return opened

    kinds = [letter for letter in mode if letter in _FLAGS]
    if len(kinds) != 1:
        return real(file, mode)
    name, kind = file if isinstance(file, int) else os.fspath(file), kinds[0]
    flags = _FLAGS[kind] | (os.O_RDWR if "+" in mode else os.O_WRONLY * (kind != "r"))
    has_opener = opener and not isinstance(file, int)
    fd = call_for_program(opener, name, flags | os.O_CLOEXEC) if has_opener else file
    if not isinstance(fd, int):
        return at_its_site(
            file,
            here,
            lambda where, path: wrapped(open_at(where, path, flags, 0o666)),
            may_create=kind != "r",
        )
    if fd == 0 and place.name != CLIENT:
        return wrapped(RemoteFile(CLIENT, "", None, os.O_RDONLY))
    if fd in by_descriptor:
        return wrapped(_unowned.pop(fd) if fd in _unowned else by_descriptor[fd])
    return here(file, opener and (lambda *_: fd))


def open_descriptor(
    real: Any, path: Any, flags: int, mode: int = 0o777, dir_fd: None = None
) -> Any:
    def there(where: str, absolute: str) -> int:
        try:
            file = open_at(where, absolute, flags, mode)
        except IsADirectoryError:
            if flags & os.O_TMPFILE == os.O_TMPFILE:
                # It has no name, so any site's serves.
                return int(real(tempfile.gettempdir(), flags, mode))
            if flags & os.O_ACCMODE != os.O_RDONLY:
                raise
            if place.why_unguarded:
                stop(f"the program opens the folder {absolute}, which is on {where}; see --data")
            # The guard gives a real descriptor, and answers what is done through it.
            with Marked(is_on=False):
                return int(real(absolute, flags, mode))
        _unowned[file.fileno()] = file
        return file.fileno()

    def here(local: Any) -> int:
        # The guard adds to a folder the names that lead to nodes.
        with Marked(is_on=not view.leading_to_nodes(view.locate(local)[1])):
            return int(real(local, flags, mode))

    return at_its_site(
        path,
        here,
        there,
        follows_link=not flags & os.O_NOFOLLOW,
        may_create=bool(flags & os.O_CREAT),
    )


def walk_descriptors(real: Any, *args: Any, dir_fd: None = None, **kwargs: Any) -> Iterator[Any]:
    """`os.fwalk` skips a folder whose descriptor has another inode than its path has.

    So it starts from a descriptor, and the guard answers for both.
    """
    with Marked():
        start = posix.open(".", os.O_PATH)
    try:
        yield from real(*args, **kwargs, dir_fd=start)
    finally:
        posix.close(start)


def close_descriptor(real: Any, fd: int) -> None:
    _unowned.pop(fd).close() if fd in _unowned else real(fd)


def on_descriptor(name: str, real: Any, fd: Any, *args: Any) -> Any:
    """Call a function of `os` on a descriptor, which may stand for another site's file."""
    if (file := by_descriptor.get(fd)) is None:
        if name == "write" and fd in (1, 2) and place.is_part:
            place.flush()
            return ask(CLIENT, call_os, name, (fd, bytes(*args)), {})
        return real(fd, *args)
    if name == "lseek":
        return file.seek(*args)
    if name in ("read", "write"):
        return getattr(file, name)(*args)
    return file.use(name, *args)


def flush_all() -> None:
    """Flush the files that the program has left open. Python would wait until the links end."""
    for file in list(_buffered):
        with suppress(OSError, ValueError):
            file.flush()
    collect_writes()
