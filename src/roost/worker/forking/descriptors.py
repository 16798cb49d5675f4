"""The descriptors that an import leaves open, which forks would share, offsets included."""

from __future__ import annotations

import _io
import fcntl
import gc
import io
import os
import stat
import sys
from contextlib import suppress
from typing import Any

from roost.worker.forking.heap import Heap
from roost.worker.linux import procfs

_STATELESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty")
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".duckdb")
# From the top layer of a file to the bottom one.
_PLAIN_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# These begin a file with a byte order mark.
_MARKED_ENCODINGS = ("utf16", "utf32", "utf8sig")


def open_descriptors() -> frozenset[int]:
    """The descriptors that this process has open."""
    # The listing includes the descriptor that it was read through, which is closed by now.
    listed = os.listdir("/proc/self/fd")
    return frozenset(int(fd) for fd in listed if os.path.lexists(f"/proc/self/fd/{fd}"))


def left_open(before: frozenset[int], heap: Heap) -> str | None:
    """What has been opened since `open_descriptors` gave `before`, and cannot be shared."""
    now = open_descriptors()
    # A duplicate of, say, standard error is no more shared than the original.
    inherited = {_target(fd) for fd in now & before}
    opened = {fd: _target(fd) for fd in sorted(now - before)}
    # An event loop also owns sockets, but its own name is the more useful one.
    if "anon_inode:[eventpoll]" in opened.values():
        return "an event loop open"
    for fd, target in opened.items():
        if target not in inherited and (hazard := _descriptor_hazard(fd, target, heap)):
            return hazard
    return "a database open (in memory)" if _has_sqlite_connection(heap) else None


def flush_files(heap: Heap) -> None:
    """Write out what files have buffered, which each fork would otherwise write again."""
    for file in heap.of_classes(lambda kind: any(kind is plain for plain in _PLAIN_FILES)):
        with suppress(OSError, ValueError):
            file.flush()


def close_files(before: frozenset[int]) -> None:
    """Close the files opened since then, outer layers first, so that each writes its ending."""
    opened = open_descriptors() - before
    archives = [
        getattr(sys.modules.get(module), name, None)
        for module, name in (("zipfile", "ZipFile"), ("tarfile", "TarFile"))
    ]
    heap = Heap(gc.get_objects())
    layered = heap.instances(_io._IOBase, *filter(None, archives))
    files = [each for each in heap.instances(io.FileIO) if _number(each) in opened]
    layers: list[Any] = []
    while files:
        layers += files
        files = [x for x in _holders(files, layered) if not any(x is seen for seen in layers)]
    for file in reversed(layers):
        with suppress(Exception):
            file.close()


def _descriptor_hazard(fd: int, target: str, heap: Heap) -> str | None:
    files = [each for each in heap.instances(io.FileIO) if _number(each) == fd]
    # Every fork would get the random bytes that a buffer has read ahead.
    reads_ahead = "random" in target and _holders(files, heap.instances(io.BufferedReader))
    if target in _STATELESS_DEVICES and not reads_ahead:
        return None
    try:
        mode, flags = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL)
    except OSError:
        return None
    name = os.path.basename(target).encode(errors="replace").decode()
    if stat.S_ISSOCK(mode):
        return "a socket open"
    if stat.S_ISFIFO(mode):
        return "a pipe open"
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        return f"a device open ({name})"
    if stat.S_ISREG(mode):
        access = flags & os.O_ACCMODE
        if name.endswith(_DATABASE_SUFFIXES) or _has_sqlite_header(fd):
            return f"a database open ({name})"
        if b"\nlock:" in procfs.read(f"/proc/self/fdinfo/{fd}"):
            return f"a file locked ({name})"
        # Without a file object it may be a stream of C's, whose buffer is out of reach.
        if access == os.O_WRONLY and flags & os.O_APPEND and files:
            return (
                f"a compressed or encoded file open ({name})" if _has_state(files, heap) else None
            )
        # `mmap` keeps a descriptor that it never reads through. Large arrays are opened this
        # way, and they are what gains most from a fork.
        if access == os.O_RDONLY and not files and target in procfs.mapped_files():
            return None
    return f"a file open ({name})"


def _has_state(files: list[Any], heap: Heap) -> bool:
    """Whether a layer above these files writes bytes that depend on what it wrote before."""
    streams = heap.instances(_io._IOBase)
    while files := _holders(files, streams):
        for each in files:
            if type(each) not in _PLAIN_FILES:
                return True
            encoding = getattr(each, "encoding", "").lower().replace("-", "").replace("_", "")
            if encoding in _MARKED_ENCODINGS:
                return True
    return False


def _holders(files: list[Any], candidates: list[Any]) -> list[Any]:
    """The candidates that have one of the files as a field or an attribute."""
    wanted = set(map(id, files))

    def holds(candidate: object) -> bool:
        parts = gc.get_referents(candidate)
        parts += [value for part in parts if type(part) is dict for value in part.values()]
        return not wanted.isdisjoint(map(id, parts))

    return list(filter(holds, candidates))


def _number(file: io.FileIO) -> int | None:
    return None if file.closed else file.fileno()


def _has_sqlite_header(fd: int) -> bool:
    # Through the app's own descriptor: closing a second one would drop its POSIX locks.
    try:
        return os.pread(fd, 16, 0) == b"SQLite format 3\0"
    except OSError:
        return False


def _has_sqlite_connection(heap: Heap) -> bool:
    sqlite = sys.modules.get("_sqlite3")
    for connection in heap.instances(sqlite.Connection) if sqlite else ():
        with suppress(sqlite.ProgrammingError):  # type: ignore[union-attr]  # It is closed.
            return bool(connection.total_changes >= 0)
    return False


def _target(fd: int) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return ""
