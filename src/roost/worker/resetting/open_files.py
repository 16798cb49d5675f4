"""Flushes the files that an app keeps open, so that a later call's kill loses no earlier line.

Python has no list of open files, and searching its objects is slow. So the descriptors are
watched, and the objects are searched only for one that is new.
"""

from __future__ import annotations

import fcntl
import gc
import io
import os
import stat
from _weakref import ref
from itertools import count, islice
from select import poll
from time import monotonic

_BUFFERS = (io.BufferedWriter, io.BufferedRandom)
_NOT_ON_DISK = ("/proc/", "/sys/", "/memfd:")
# A new descriptor gets the lowest free number, so a file that stays open is among the first few.
_WATCHED_NUMBERS = 12
# That misses a file which took the number of something else, so any call that ran this many times
# as long as a listing of the descriptors takes is followed by one.
_LISTING_FACTOR = 50


def written_files() -> dict[int, int]:
    """The descriptors of the files on disk that are open for writing, each with its inode."""
    found = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            status = os.fstat(fd)
            if (
                stat.S_ISREG(status.st_mode)
                and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                and not os.readlink(f"/proc/self/fd/{fd}").startswith(_NOT_ON_DISK)
            ):
                found[fd] = status.st_ino
        except OSError:
            continue
    return found


class OpenFiles:
    def __init__(self) -> None:
        self._inodes: dict[int, int] = {}
        # Weak, since a file that the app drops must still close.
        self._files: dict[int, list[ref[io.IOBase]]] = {}
        self._free = poll()
        self._still_free: list[tuple[int, int]] | None = None
        self._listing_s = 0.0

    def flush(self, since_s: float = 0.0) -> None:
        """Flush the files that the app may have written since `since_s`, on the monotonic clock."""
        if (
            self._free.poll(0) != self._still_free
            or monotonic() - since_s > _LISTING_FACTOR * self._listing_s
            or not self._flush_known()
        ):
            self._find()
            self._flush_known()

    def _flush_known(self) -> bool:
        """Flush the files known to be open. Returns False if one of them has been closed."""
        all_open = True
        for fd, files in self._files.items():
            for each in files:
                try:
                    each().flush()  # type: ignore[union-attr]
                except (AttributeError, ValueError):
                    self._inodes.pop(fd, None)
                    all_open = False
                except OSError:
                    # The data stays in the buffer, and the app's own next flush raises this.
                    pass
        return all_open

    def _find(self) -> None:
        # A file that was opened again has the number and the inode that it had before.
        self._flush_known()
        began_s = monotonic()
        inodes = written_files()
        taken = set(map(int, os.listdir("/proc/self/fd")))
        self._free = poll()
        # One of those that were listed is the listing's own.
        free = (fd for fd in count() if fd not in taken or not _is_open(fd))
        for fd in islice(free, _WATCHED_NUMBERS):
            self._free.register(fd, 0)
        self._still_free = self._free.poll(0)
        self._listing_s = monotonic() - began_s

        new = {fd for fd, inode in inodes.items() if self._inodes.get(fd) != inode}
        self._files = {fd: self._files[fd] for fd in inodes.keys() - new if fd in self._files}
        self._inodes = inodes
        if new:
            self._search(new)

    def _search(self, fds: set[int]) -> None:
        # Only Python's own buffers. Flushing a compressor would change what it writes.
        for each in gc.get_objects():
            kind = type(each)
            if kind is io.TextIOWrapper or kind is _BUFFERS[0] or kind is _BUFFERS[1]:
                try:
                    buffer = each.buffer if kind is io.TextIOWrapper else each
                    is_plain = type(buffer) in _BUFFERS and type(buffer.raw) is io.FileIO
                    if is_plain and (fd := buffer.fileno()) in fds:
                        self._files.setdefault(fd, []).append(ref(each))
                except ValueError:
                    # It is closed or detached.
                    continue


def _is_open(fd: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_GETFD)
    except OSError:
        return False
    return True


# A zygote fills it in too, since its workers cannot search the objects that it has frozen.
open_files = OpenFiles()
