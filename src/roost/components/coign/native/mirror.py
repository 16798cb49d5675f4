"""A folder with copies of other sites' files, on which the kernel can answer native code.

Each entry has its file's type, size, mode and time. It gets the content only when it is opened.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import signal
import stat
import tempfile
from contextlib import suppress
from functools import lru_cache

from roost.components.coign.remote.files.listing import scandir
from roost.components.coign.remote.files.opening import open_file
from roost.components.coign.remote.files.routing import on_path
from roost.components.coign.remote.handles import MAX_READ_BYTES
from roost.components.coign.remote.requests import REMEDY, ask, stop
from roost.model.components import CLIENT
from roost.model.limits import MB

# Beyond this, the copies that are not open are dropped, the longest unused first.
MAX_KEPT_BYTES = 1000 * MB
MAX_DIGESTS = 4096


class Mirror:
    """Its methods take absolute, normalized paths, from one thread at a time."""

    def __init__(self, root: str) -> None:
        self.root = root
        os.makedirs(root, exist_ok=True)
        # By path, the longest unused first: the status of the file whose content the copy has.
        self._copies: dict[str, os.stat_result] = {}
        self._kept_bytes = 0
        # By path: the site of each copy that may still be open.
        self.lent: dict[str, str] = {}
        # By site and inode: the copies that are being written, and so are ahead of their files.
        self._written: dict[tuple[str, int], str] = {}
        # By path: which of those its entry is a link to.
        self._links: dict[str, tuple[str, int]] = {}
        self._written_folder = tempfile.mkdtemp(dir=os.path.dirname(root))

    def entry(self, path: str, where: str, status: os.stat_result) -> str:
        """Make or update the entry for a path with that status, and return its own path."""
        key = where, status.st_ino
        if path in self._links and self._links[path] != key:
            self._drop(path)
        if key in self._written:
            if path not in self._links:
                self._put(path, stat.S_IFREG)
                self._drop(path)
                os.link(self._written[key], self.root + path)
                self._links[path] = key
            return self.root + path
        if (copied := self._copies.get(path)) and _version(copied) != _version(status):
            # An open file that is renamed over keeps its content, as the copy does.
            if not self._is_still_lent(path) or copied.st_ino != status.st_ino:
                self._drop(path)
            elif (copied.st_size, copied.st_mtime_ns) == (status.st_size, status.st_mtime_ns):
                self._copies[path] = status
                _set_status(self.root + path, status)
            else:
                stop(
                    f"native code has a copy of {path} open, and that file, which is "
                    f"{owner(self.lent[path])}, has changed; put that code beside it with --at"
                )
        local = self._put(path, kind := stat.S_IFMT(status.st_mode))
        if kind == stat.S_IFLNK:
            os.remove(local)
            os.symlink(on_path("readlink", os.readlink, path), local)
        elif path not in self._copies:
            if kind == stat.S_IFREG:
                os.chmod(local, stat.S_IRWXU)
                os.truncate(local, status.st_size)
            _set_status(local, status)
        return local

    def list_folder(self, path: str) -> None:
        """Give a folder's entry the names that the program is to find in it."""
        names = set()
        for each in scandir(os.scandir, path):
            kind = stat.S_IFLNK if each.is_symlink() else stat.S_IFIFO
            if kind != stat.S_IFLNK:
                kind = stat.S_IFDIR if each.is_dir() else stat.S_IFREG if each.is_file() else kind
            self._make(each.path, kind)
            names.add(each.name)
        for name in set(os.listdir(self.root + path)) - names:
            self._drop(os.path.join(path, name))

    def lend(self, path: str, where: str, status: os.stat_result) -> None:
        """Give a file's entry its content."""
        if path in self._links:
            return
        if path not in self._copies:
            self._make_room(status.st_size)
            is_here = has_same_content(path, where, status)
            with open(path, "rb") if is_here else open_file(open, path, "rb") as file:
                os.chmod(local := self.root + path, stat.S_IRWXU)
                with open(local, "wb") as copy:
                    shutil.copyfileobj(file, copy, MAX_READ_BYTES)
            _set_status(local, status)
            self._kept_bytes += status.st_size
        self._copies[path], self.lent[path] = self._copies.pop(path, status), where

    def hand_over(self, path: str, where: str, status: os.stat_result) -> str:
        """Return the path of a file's copy, which is left as it is until `take_back`."""
        local, key = self.entry(path, where, status), (where, status.st_ino)
        if key not in self._written:
            if status.st_size:
                self.lend(path, where, status)
            self._forget(path)
            self._written[key] = os.path.join(self._written_folder, os.urandom(8).hex())
            os.link(local, self._written[key])
            self._links[path] = key
        return local

    def take_back(self, where: str, inode: int) -> None:
        os.remove(self._written.pop(key := (where, inode)))
        for path in [path for path, each in self._links.items() if each == key]:
            self._drop(path)

    def recheck(self) -> None:
        """Stop the program if a copy has been written, or is open while its file has changed."""
        for path in list(self.lent):
            if self._is_still_lent(path):
                with suppress(FileNotFoundError):
                    self.entry(path, self.lent[path], on_path("stat", os.stat, path))

    def _is_still_lent(self, path: str) -> bool:
        if path not in self.lent:
            return False
        with open(self.root + path, "rb", buffering=0) as copy:
            is_open, status = is_open_elsewhere(copy.fileno()), os.fstat(copy.fileno())
        if status.st_mtime_ns != self._copies[path].st_mtime_ns:
            # Its locks have not held at the file's site, so the copy must not go back.
            stop(
                f"native code at another site changes {path} in place, and that file is "
                f"{owner(self.lent[path])}; {REMEDY}, or move it with --data"
            )
        if not is_open:
            del self.lent[path]
        return is_open

    def _make_room(self, size_bytes: int) -> None:
        for path in list(self._copies) if self._kept_bytes + size_bytes > MAX_KEPT_BYTES else ():
            # Half goes, so that this is seldom needed.
            if self._kept_bytes > MAX_KEPT_BYTES // 2 and not self._is_still_lent(path):
                self._drop(path)

    def _put(self, path: str, kind: int) -> str:
        # From the top down, so that no link is followed out of the mirror.
        for at in (at for at, letter in enumerate(path) if letter == "/" and at):
            self._make(path[:at], stat.S_IFDIR)
        self._make(path, kind)
        return self.root + path

    def _make(self, path: str, kind: int) -> None:
        local = self.root + path
        with suppress(FileNotFoundError):
            if stat.S_IFMT(os.lstat(local).st_mode) == kind:
                return
            self._drop(path)
        if kind == stat.S_IFDIR:
            os.mkdir(local)
        elif kind == stat.S_IFLNK:
            os.symlink(os.devnull, local)
        else:
            os.mknod(local, stat.S_IRWXU | (kind if kind == stat.S_IFREG else stat.S_IFIFO))

    def _drop(self, path: str) -> None:
        if stat.S_ISDIR(os.lstat(local := self.root + path).st_mode):
            for name in os.listdir(local):
                self._drop(os.path.join(path, name))
            os.rmdir(local)
            return
        self._forget(path)
        os.remove(local)

    def _forget(self, path: str) -> None:
        if self._is_still_lent(path):
            del self.lent[path]
        if (status := self._copies.pop(path, None)) is not None:
            self._kept_bytes -= status.st_size
        self._links.pop(path, None)


def owner(where: str) -> str:
    return "the client's" if where == CLIENT else f"on {where}"


def has_same_content(path: str, where: str, status: os.stat_result) -> bool:
    """Whether this machine's file at that path equals that site's, which has this status."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) == status.st_size:
            return _digest(path) == ask(where, _digest, path)
    return False


def _digest(path: str) -> bytes:
    return _digest_as_of(path, _version(os.stat(path)))


@lru_cache(MAX_DIGESTS)
def _digest_as_of(path: str, version: object) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _set_status(local: str, status: os.stat_result) -> None:
    # The guard must be able to fill a folder. No copy may run with the guard's privileges.
    needed = stat.S_IRWXU if stat.S_ISDIR(status.st_mode) else stat.S_IRUSR
    os.chmod(local, status.st_mode & 0o777 | needed)
    os.utime(local, ns=(status.st_atime_ns, status.st_mtime_ns))


def is_open_elsewhere(fd: int) -> bool:
    """Whether its file has another descriptor or a mapping, for then the kernel grants no lease."""
    try:
        # An opening during the lease sends a signal, and the usual one would end this process.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        return True
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
