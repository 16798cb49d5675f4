"""A file that is open at another site."""

from __future__ import annotations

import errno
import fcntl
import io
import os
import stat
import struct
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from roost.components.coign.native.marking import RECHECK, SEND, ask_guard
from roost.components.coign.remote.requests import ask, stop
from roost.components.coign.remote.view import umask
from roost.model.limits import MB
from roost.model.split.paths import BLOCK_BYTES, MAX_AHEAD_BYTES

MAX_CACHED_BYTES = 32 * MB
MAX_READ_BYTES = 4 * MB
_CLOCK_TICK_NS = 20_000_000
# Python lacks these where it was built for an old C library.
_F_OFD_SETLK, _F_OFD_SETLKW = 37, 38

# A file's size, and its time of change if that can be trusted.
Version = tuple[int, int | None]

# At the site of the files: the descriptors that other sites have open, by their number.
_descriptors: dict[int, int] = {}
_numbers = count()


class Traffic:
    """What this process has done with other sites' files."""

    def __init__(self) -> None:
        # How often something has happened after which blocks that were read may be stale.
        self.changes = 0
        # Other processes can change a file at any time.
        self.has_children = False
        # By site: files that the program has closed. The site is told with the next opening.
        self.closed: dict[str, list[int]] = {}
        self.lock = threading.RLock()
        # The profiler, which is told a path and the bytes of a request with its reply.
        self.watcher: Callable[[str, int], None] | None = None

    def expect_changes(self) -> None:
        """Have each open file of another site's checked, since it may have changed."""
        self.changes += 1
        ask_guard(RECHECK)

    def expect_children(self) -> None:
        self.has_children = True

    def note(self, path: str, size_bytes: int) -> None:
        if self.watcher is not None:
            self.watcher(path, size_bytes)


traffic = Traffic()


def open_at(where: str, path: str, flags: int, permissions: int) -> RemoteFile:
    with traffic.lock:
        closed = traffic.closed.pop(where, [])
    permissions &= ~umask() if flags & os.O_CREAT else ~0
    number, version, first = ask(where, _open, path, flags, permissions, closed)
    traffic.note(path, len(first))
    if version is not None:
        return CachedFile(where, path, number, version, first)
    if flags & os.O_ACCMODE == os.O_RDONLY:
        return RemoteFile(where, path, number, flags)
    traffic.expect_changes()
    return WrittenFile(where, path, number, flags)


def _open(path: str, flags: int, permissions: int, closed: list[int]) -> tuple[int, Any, bytes]:
    """Open a file for another site, and return its number.

    For a regular file that is only read, also return its version and its first block.
    """
    for number in closed:
        _use(number, "close")
    if flags & os.O_TMPFILE == os.O_TMPFILE:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    fd = os.open(path, flags, permissions)
    status, number = os.fstat(fd), next(_numbers)
    if stat.S_ISDIR(status.st_mode):
        os.close(fd)
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    _descriptors[number] = fd
    if flags & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(status.st_mode) and status.st_size:
        return number, _version_of(status), os.pread(fd, BLOCK_BYTES, 0)
    return number, None, b""


def _version(number: int) -> Version:
    return _version_of(os.fstat(_descriptors[number]))


def _version_of(status: os.stat_result) -> Version:
    # A further change within one tick of the file system's clock would not show.
    is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
    return status.st_size, status.st_ctime_ns if is_settled else None


def _use(number: int | None, function: str, *args: Any) -> Any:
    """Call a function of `os` on a file that another site has open, or on the standard input."""
    if function == "close":
        # A fork closes the files of its parent too.
        return os.close(fd) if (fd := _descriptors.pop(number, None)) else None  # type: ignore[arg-type]
    fd = 0 if number is None else _descriptors[number]
    if function == "utime":
        return os.utime(fd, ns=args)
    if function == "flock":
        return fcntl.flock(fd, *args)
    if function == "lockf":
        return _lock_range(fd, *args)
    return getattr(os, function)(fd, *args)


def _lock_range(fd: int, operation: int, length: int, start: int, whence: int) -> None:
    """As `fcntl.lockf`, but held by the descriptor, since this process serves many."""
    kind = fcntl.F_RDLCK if operation & fcntl.LOCK_SH else fcntl.F_WRLCK
    kind = fcntl.F_UNLCK if operation == fcntl.LOCK_UN else kind
    command = _F_OFD_SETLK if operation & fcntl.LOCK_NB else _F_OFD_SETLKW
    fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, whence, start, length, 0))


class RemoteFile(io.RawIOBase):
    """A file at another site, on which each operation is one request."""

    name: object = ""
    mode = "rb"

    def __init__(self, where: str, path: str, number: int | None, flags: int) -> None:
        self.where, self.path, self._number = where, path, number
        self._access, self._pid = flags & os.O_ACCMODE, os.getpid()
        self._fd: int | None = None
        self._is_seekable: bool | None = None
        self.is_locked = False

    def use(self, function: str, *args: Any) -> Any:
        """Call a function of `os` on its descriptor."""
        if function != "pread":
            ask_guard(SEND + self.path)
        result = ask(self.where, _use, self._number, function, *args)
        if function in ("write", "ftruncate"):
            traffic.expect_changes()
        traffic.note(self.path, sum(len(each) for each in (result, *args) if type(each) is bytes))
        return result

    def readable(self) -> bool:
        return self._access != os.O_WRONLY

    def writable(self) -> bool:
        return self._access != os.O_RDONLY

    def seekable(self) -> bool:
        if self._is_seekable is None:
            self._is_seekable = stat.S_ISREG(self.use("fstat").st_mode)
        return self._is_seekable

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self._read(min(len(view), MAX_READ_BYTES))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._read(MAX_READ_BYTES), b""))

    def write(self, data: Any) -> int:
        whole = memoryview(data).cast("B")
        done = 0
        while done < len(whole):
            done += self.use("write", bytes(whole[done : done + MAX_READ_BYTES]))
        return done

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self.use("lseek", offset, whence))

    def truncate(self, size: int | None = None) -> int:
        self.use("ftruncate", size := self.tell() if size is None else size)
        return size

    def fileno(self) -> int:
        """A descriptor that stands for it in `os`. To read that in C is an error."""
        if self._fd is None:
            self._fd = self._new_descriptor()
            by_descriptor[self._fd] = self
        return self._fd

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._fd is not None:
                by_descriptor.pop(self._fd, None)
                os.close(self._fd)
            if self._pid == os.getpid():
                self._release()

    def _read(self, most_bytes: int) -> bytes:
        return bytes(self.use("read", most_bytes))

    def _new_descriptor(self) -> int:
        return os.open("/", os.O_RDONLY)

    def _release(self) -> None:
        if self.is_locked:
            ask(self.where, _use, self._number, "close")
            return
        # Every write has arrived, so nothing is lost if the site is never told.
        with traffic.lock:
            if self._number is not None:
                traffic.closed.setdefault(self.where, []).append(self._number)


class CachedFile(RemoteFile):
    """A regular file that is only read. While it is read in order, ever more blocks come ahead."""

    def __init__(self, where: str, path: str, number: int, version: Version, first: bytes) -> None:
        super().__init__(where, path, number, os.O_RDONLY)
        self._is_seekable, self._changes = True, traffic.changes
        self._size_bytes, self._changed_at_ns = version
        self._blocks = {0: first}
        self._offset, self._next_block, self._run_bytes = 0, 1, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._check_fresh()
        if (offset := offset + (0, self._offset, self._size_bytes)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._offset = offset
        return offset

    def _read(self, most_bytes: int) -> bytes:
        self._check_fresh()
        end = min(self._offset + most_bytes, self._size_bytes)
        if end <= self._offset:
            return b""
        if len(self._blocks) * BLOCK_BYTES > MAX_CACHED_BYTES:
            self._blocks.clear()
        first, skip = divmod(self._offset, BLOCK_BYTES)
        wanted = range(first, (end - 1) // BLOCK_BYTES + 1)
        if missing := [index for index in wanted if index not in self._blocks]:
            self._fetch(missing[0], (missing[-1] + 1 - missing[0]) * BLOCK_BYTES)
        data = b"".join(self._blocks[index] for index in wanted)[skip : skip + end - self._offset]
        self._offset += len(data)
        return data

    def _fetch(self, first: int, size_bytes: int) -> None:
        self._run_bytes = self._run_bytes if first == self._next_block else 0
        # Half of what has come in order, so that at most a third of it all is wasted.
        ahead_blocks = min(self._run_bytes // 2, MAX_AHEAD_BYTES) // BLOCK_BYTES
        size_bytes = max(size_bytes, ahead_blocks * BLOCK_BYTES)
        data = self.use("pread", size_bytes, first * BLOCK_BYTES)
        for at in range(0, size_bytes, BLOCK_BYTES):
            self._blocks[first + at // BLOCK_BYTES] = data[at : at + BLOCK_BYTES]
        self._next_block = first + size_bytes // BLOCK_BYTES
        self._run_bytes += size_bytes

    def _check_fresh(self) -> None:
        is_at_end = self._offset >= self._size_bytes
        if self._changes != traffic.changes or (is_at_end and traffic.has_children):
            ask_guard(SEND + self.path)
            self._changes, before_ns = traffic.changes, self._changed_at_ns
            self._size_bytes, self._changed_at_ns = ask(self.where, _version, self._number)
            traffic.note(self.path, 0)
            if before_ns is None or before_ns != self._changed_at_ns:
                self._blocks.clear()

    def _new_descriptor(self) -> int:
        """A copy of the whole file, so that `mmap` and C code can read it."""
        offset, self._offset = self._offset, 0
        with tempfile.TemporaryFile() as copy:
            copy.writelines(iter(lambda: self._read(MAX_READ_BYTES), b""))
            fd = os.dup(copy.fileno())
        self._offset = os.lseek(fd, offset, os.SEEK_SET)
        return fd


class WrittenFile(RemoteFile):
    """A file that is written, perhaps also by C code through its descriptor, as `numpy.save` does.

    That descriptor is of a local spool file, at the same offset. What is written there is sent on
    before the program next uses any path, or this file.
    """

    def __init__(self, where: str, path: str, number: int, flags: int) -> None:
        super().__init__(where, path, number, flags)
        self._append = flags & os.O_APPEND
        self._offset = 0
        # The spool as it is read here; the size of the hole at its start; its first unsent byte.
        self._spool: int | None = None
        self._hole_bytes = self._unsent_at = 0

    def use(self, function: str, *args: Any) -> Any:
        if self._spool is not None and self._fd is not None:
            with traffic.lock:
                self.collect()
                os.ftruncate(self._spool, 0)
                offset = os.lseek(self._fd, 0, os.SEEK_CUR)
            if offset != self._offset and not self._append:
                self._offset = super().use("lseek", offset, os.SEEK_SET)
        result = super().use(function, *args)
        if function in ("read", "write"):
            self._offset += len(result) if function == "read" else result
        elif function == "lseek":
            self._offset = result
        self._follow_offset()
        return result

    def collect(self) -> None:
        """Send what has been written to the spool."""
        with traffic.lock:
            if self._spool is None or self._pid != os.getpid():
                return
            if self._has_earlier_bytes(self._spool):
                stop(f"C code writes {self.path} out of order, and that file is on {self.where}")
            while data := os.pread(self._spool, MAX_READ_BYTES, self._unsent_at):
                sent_bytes = super().use("write", data)
                self._unsent_at += sent_bytes
                self._offset += sent_bytes
            if self.closed:
                self._release()

    def _has_earlier_bytes(self, spool: int) -> bool:
        """Whether bytes were written before the offset, which cannot be told from a hole."""
        if not self._hole_bytes or not os.fstat(spool).st_size:
            return False
        try:
            first = os.lseek(spool, 0, os.SEEK_DATA)
        except OSError:
            return False
        size_bytes = min(max(0, self._hole_bytes - first), MAX_READ_BYTES)
        return any(os.pread(spool, size_bytes, first))

    def _follow_offset(self) -> None:
        self._unsent_at = self._hole_bytes = 0 if self._append else self._offset
        if self._fd is not None:
            os.lseek(self._fd, self._unsent_at, os.SEEK_SET)

    def _new_descriptor(self) -> int:
        self._spool, name = tempfile.mkstemp()
        self._fd = os.open(name, os.O_WRONLY | self._append)
        os.remove(name)
        # The lock lasts until every duplicate of the descriptor is closed, in any process.
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        self._follow_offset()
        _spooling[id(self)] = self
        return self._fd

    def close(self) -> None:
        self.collect()
        super().close()

    def _release(self) -> None:
        if self._spool is not None:
            try:
                fcntl.flock(self._spool, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _still_written[id(self)] = self
                return
            while data := os.pread(self._spool, MAX_READ_BYTES, self._unsent_at):
                self._unsent_at += super().use("write", data)
            os.close(self._spool)
            self._spool = None
            _still_written.pop(id(self), None)
        super()._release()


def collect_writes() -> None:
    """Send on what C code and other programs have written to other sites' files."""
    for file in list(_spooling.values()):
        file.collect()


_spooling: WeakValueDictionary[int, WrittenFile] = WeakValueDictionary()
# Closed by the program, while a duplicate of the descriptor is open.
_still_written: dict[int, WrittenFile] = {}
# Weak, so that a file is still closed when the program drops it.
by_descriptor: WeakValueDictionary[int, RemoteFile] = WeakValueDictionary()
