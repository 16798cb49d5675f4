"""Files that native code writes for another site. It writes a copy, which is sent on."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable

from roost.components.coign.native.mirror import Mirror, is_open_elsewhere, owner
from roost.components.coign.remote.handles import MAX_READ_BYTES, RemoteFile, open_at
from roost.components.coign.remote.requests import stop
from roost.model.limits import KB, MB

# To compare a larger open copy at each use of another file would take quadratic time.
MAX_COMPARED_BYTES = 1 * MB
_BLOCK_BYTES = 64 * KB
_OF_CREATION = os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_NOFOLLOW


class Outputs:
    """For one thread at a time."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        # By site and inode, which a rename keeps.
        self.unfinished: dict[tuple[str, int], _Output] = {}
        # The paths that this run has written, which it may change again.
        self.made: set[str] = set()

    def open(self, path: str, where: str, flags: int, permissions: int) -> int:
        """Open the file at its site, and return a descriptor of its copy."""
        file = open_at(where, path, flags & _OF_CREATION | os.O_WRONLY, permissions)
        if not stat.S_ISREG((status := file.use("fstat")).st_mode):
            stop(f"native code writes {path}, a pipe or device that is {owner(where)}")
        self.made.add(path := os.path.normpath(path))
        os.chmod(local := self._mirror.hand_over(path, where, status), stat.S_IRWXU)
        try:
            fd = os.open(local, flags & ~(os.O_CREAT | os.O_EXCL | os.O_DIRECT))
            if (output := self.unfinished.get(key := (where, status.st_ino))) is None:
                self.unfinished[key] = _Output(file, status, os.open(local, os.O_RDONLY))
            elif flags & os.O_TRUNC:
                output.restart(status)
        finally:
            os.chmod(local, status.st_mode & 0o777)
        return fd

    def send(self, about_to_use: str | None = None) -> None:
        """Send the copies' changes. If a path is given, a large one of another name may wait."""
        for key, each in list(self.unfinished.items()):
            is_open = is_open_elsewhere(each.fd)
            is_other = about_to_use is not None and not about_to_use.endswith(each.name)
            if is_open and is_other and os.fstat(each.fd).st_size > MAX_COMPARED_BYTES:
                continue
            try:
                each.send()
            except OSError as error:
                del self.unfinished[key]
                stop(f"what native code wrote to {each.file.path} cannot be stored: {error}")
            if not is_open:
                del self.unfinished[key]
                self._mirror.take_back(*key)
                each.file.close()
                os.close(each.fd)


class _Output:
    def __init__(self, file: RemoteFile, status: os.stat_result, fd: int) -> None:
        self.file, self.fd, self.name = file, fd, os.path.basename(file.path)
        self.restart(status)

    def restart(self, status: os.stat_result) -> None:
        """Take it that the file, which has that status, equals the start of its copy."""
        self._status, self._digests = status, self._digests_up_to(status.st_size)

    def send(self) -> None:
        ours, before = os.fstat(self.fd), self._digests
        now = self._digests_up_to(ours.st_size)
        if now == before and _shown(ours) == _shown(self._status):
            return
        if not (theirs := self.file.use("fstat")).st_nlink:
            # It has been removed, as temporary files are.
            return
        if _shown(theirs)[:2] != _shown(self._status)[:2]:
            raise OSError("something else has written to that file meanwhile")
        for start, end in _runs(at for at in now if now[at] != before.get(at)):
            data = os.pread(self.fd, min(end, ours.st_size) - start, start)
            while data:
                sent_bytes = self.file.use("pwrite", data, start)
                data, start = data[sent_bytes:], start + sent_bytes
        if ours.st_size < theirs.st_size:
            self.file.use("ftruncate", ours.st_size)
        if ours.st_mode != self._status.st_mode:
            self.file.use("fchmod", stat.S_IMODE(ours.st_mode))
        self.file.use("utime", ours.st_atime_ns, ours.st_mtime_ns)
        self._status, self._digests = self.file.use("fstat"), now

    def _digests_up_to(self, size_bytes: int) -> dict[int, bytes]:
        return {
            at: hashlib.sha256(os.pread(self.fd, min(_BLOCK_BYTES, size_bytes - at), at)).digest()
            for at in range(0, size_bytes, _BLOCK_BYTES)
        }


def _runs(blocks: Iterable[int]) -> list[list[int]]:
    """Join the blocks that follow each other. Each run has a start and an end."""
    runs: list[list[int]] = []
    for at in blocks:
        if not runs or runs[-1][1] != at or at - runs[-1][0] >= MAX_READ_BYTES:
            runs.append([at, at])
        runs[-1][1] += _BLOCK_BYTES
    return runs


def _shown(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_mode
