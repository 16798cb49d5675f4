"""Files that native code writes for another site. It writes a copy, which is sent on."""

from __future__ import annotations

import hashlib
import os
import stat

from roost.components.coign.native.mirror import Mirror, is_open_elsewhere, owner
from roost.components.coign.remote.handles import MAX_READ_BYTES, RemoteFile, open_at
from roost.components.coign.remote.requests import stop

_OF_CREATION = os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_NOFOLLOW


class Outputs:
    """For one thread at a time."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self.unfinished: list[_Output] = []
        # The paths that this run has written, which it may change again.
        self.made: set[str] = set()

    def open(self, path: str, where: str, flags: int, permissions: int) -> int:
        """Open the file at its site, and return a descriptor of its copy."""
        file = open_at(where, path, flags & _OF_CREATION | os.O_WRONLY, permissions)
        if not stat.S_ISREG((status := file.use("fstat")).st_mode):
            stop(f"native code writes {path}, a pipe or device that is {owner(where)}")
        self.made.add(path := os.path.normpath(path))
        is_new = self._mirror.written.get(path) != status.st_ino
        local = self._mirror.hand_over(path, where, status)
        os.chmod(local, stat.S_IRWXU)
        try:
            fd = os.open(local, flags & ~(os.O_CREAT | os.O_EXCL | os.O_DIRECT))
            if is_new:
                self.unfinished.append(_Output(file, status, os.open(local, os.O_RDONLY)))
        finally:
            os.chmod(local, status.st_mode & 0o777)
        for each in self.unfinished if flags & os.O_TRUNC else ():
            if each.status.st_ino == status.st_ino:
                each.restart(status)
        return fd

    def send(self, *, is_last: bool = False) -> None:
        """Send what has been added to the open copies, and all changes of the closed ones."""
        for each in list(self.unfinished):
            is_open = is_open_elsewhere(each.fd)
            try:
                each.send(is_whole=is_last or not is_open)
            except OSError as error:
                self.unfinished.remove(each)
                stop(f"what native code wrote to {each.file.path} cannot be stored: {error}")
            if not is_open:
                self.unfinished.remove(each)
                self._mirror.take_back(os.path.normpath(each.file.path), each.status)
                each.file.close()
                os.close(each.fd)


class _Output:
    def __init__(self, file: RemoteFile, status: os.stat_result, fd: int) -> None:
        self.file, self.fd = file, fd
        self.restart(status)

    def restart(self, status: os.stat_result) -> None:
        """Take it that the file, which has that status, equals the start of its copy."""
        self.status, self._sent = status, self._digest(status.st_size)

    def send(self, *, is_whole: bool) -> None:
        ours, at = os.fstat(self.fd), self.status.st_size
        if not is_whole and ours.st_size <= at:
            return
        theirs = self.file.use("fstat")
        if not theirs.st_nlink:
            # It has been removed, as temporary files are.
            return
        if (theirs.st_size, theirs.st_mtime_ns) != (at, self.status.st_mtime_ns):
            raise OSError("something else has written to that file meanwhile")
        # Looking at all of it each time would take quadratic time.
        if is_whole and self._digest(at).digest() != self._sent.digest():
            at, self._sent = 0, hashlib.sha256()
        while data := os.pread(self.fd, MAX_READ_BYTES, at):
            sent_bytes = self.file.use("pwrite", data, at)
            self._sent.update(data[:sent_bytes])
            at += sent_bytes
        if at < theirs.st_size:
            self.file.use("ftruncate", at)
        if is_whole and ours.st_mode != theirs.st_mode:
            self.file.use("fchmod", stat.S_IMODE(ours.st_mode))
        if is_whole:
            self.file.use("utime", (ours.st_atime, ours.st_mtime))
        self.status = self.file.use("fstat")

    def _digest(self, size_bytes: int) -> hashlib._Hash:
        digest = hashlib.sha256()
        for at in range(0, size_bytes, MAX_READ_BYTES):
            digest.update(os.pread(self.fd, min(MAX_READ_BYTES, size_bytes - at), at))
        return digest
