"""Large values and apps' archives, as files named by their SHA-256."""

import asyncio
import errno
import hashlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

from roost.model.calls import PROVISIONAL_PREFIX, Encoding, Payload
from roost.model.errors import DiskFull, InvalidInput, NotFound, Unavailable
from roost.model.limits import INLINE_ARGUMENT_BYTES
from roost.model.shares import BEST_EFFORT, Claim
from roost.wire.sdk_protocol import NO_BLOB

_DIGEST = re.compile(r"[0-9a-f]{64}")


@contextmanager
def storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Unavailable
        raise kind(f"a value cannot be stored: {error.strerror}") from None


class Remote(Protocol):
    """Where blobs outlast this machine. Every method raises Unavailable if it cannot be reached."""

    async def put(self, digest: str, file: Path) -> None: ...

    async def get(self, digest: str, file: Path) -> None:
        """Download a blob into a file. Raises NotFound if there is no such blob."""


@runtime_checkable
class OwnedRemote(Remote, Protocol):
    """A remote from which the controller deletes the blobs that are no longer needed."""

    async def delete(self, digest: str) -> None: ...

    async def digests(self) -> set[str]: ...


@runtime_checkable
class PacedRemote(Remote, Protocol):
    """A remote whose transfers share the network by their claims."""

    def claiming(self, digest: str, claim: Claim) -> AbstractContextManager[None]:
        """Give a blob's transfer this claim during the block. The best of several claims counts."""


class BlobWriter:
    """Writes one new blob. Leaving the `with` block before `finish` discards it."""

    def __init__(self, blobs: "Blobs") -> None:
        self._blobs = blobs
        self._hash = hashlib.sha256()
        with storing():
            fd, self._path = tempfile.mkstemp(dir=blobs.incoming)
        self._file = open(fd, "wb")  # noqa: SIM115 - closed by __exit__

    def __enter__(self) -> "BlobWriter":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._file.close()
        Path(self._path).unlink(missing_ok=True)

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        with storing():
            self._file.write(data)

    def finish(self) -> str:
        with storing():
            self._file.close()
            return self._blobs.install(Path(self._path), self._hash.hexdigest())


class Blobs:
    """A folder of blobs, or a cache of a remote's. Methods that are not `async` block."""

    def __init__(self, root: Path, *, durable: bool = False, remote: Remote | None = None) -> None:
        self.remote = remote
        self._paced = remote if isinstance(remote, PacedRemote) else None
        self._fetches: dict[str, asyncio.Task[None]] = {}
        self._root = root
        self._durable = durable
        self.incoming = root / "incoming"
        shutil.rmtree(self.incoming, ignore_errors=True)
        self.incoming.mkdir(parents=True)
        if durable:
            sync_path(root.parent)
        # For each blob that has come in since the start: how many records are yet to refer to it.
        self._expected: dict[str, int] = {}
        # Held while a blob is claimed or deleted, since sweeps run in other threads.
        self.lock = threading.Lock()

    def path(self, digest: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise InvalidInput(f"{digest!r:.80} is not the digest of a blob")
        return self._root / digest

    async def share(self, digest: str, claim: Claim = BEST_EFFORT) -> None:
        """Upload a new blob to the remote, if there is one. Only then does it count as stored."""
        if self.remote is not None:
            with self._claiming(digest, claim):
                await self.remote.put(digest, self.path(digest))

    async def payload(self, encoding: Encoding, data: bytes) -> Payload:
        """A call's arguments, stored here if they are too large to travel with it."""
        if len(data) <= INLINE_ARGUMENT_BYTES:
            return Payload(encoding, len(data), data)
        digest = await asyncio.to_thread(self.put, data)
        await self.share(digest)
        return Payload(encoding, len(data), b"", digest)

    def is_here(self, digest: str) -> bool:
        try:
            if self.remote is not None:
                os.utime(self.path(digest))
        except FileNotFoundError:
            return False
        return True

    async def fetch(self, digest: str, claim: Claim = BEST_EFFORT) -> Path:
        if self.remote is not None and not self.is_here(digest):
            if digest not in self._fetches:
                task = self._fetches[digest] = asyncio.create_task(self._fetch(self.remote, digest))
                task.add_done_callback(lambda _: self._fetches.pop(digest))
            with self._claiming(digest, claim):
                await asyncio.shield(self._fetches[digest])
        return self.path(digest)

    def using(self, digest: str) -> AbstractContextManager[None]:
        """Keep a blob from being evicted, where the folder has a budget."""
        return nullcontext()

    def _claiming(self, digest: str, claim: Claim) -> AbstractContextManager[None]:
        return self._paced.claiming(digest, claim) if self._paced else nullcontext()

    async def delete_remote(self, digest: str) -> None:
        """Delete a blob from the remote, unless a local copy shows that it is or will be in use."""
        if isinstance(self.remote, OwnedRemote) and not self.path(digest).exists():
            await self.remote.delete(digest)

    async def tidy_remote(self, referenced: set[str], *, deleting: bool) -> None:
        """Upload the blobs that the remote has lost, and with `deleting` delete unneeded ones."""
        if isinstance(self.remote, OwnedRemote):
            there = await self.remote.digests()
            for digest in referenced - there:
                if self.path(digest).exists() and not digest.startswith(PROVISIONAL_PREFIX):
                    await self.share(digest)
            for digest in filter(_DIGEST.fullmatch, there - referenced) if deleting else ():
                await self.delete_remote(digest)

    async def _fetch(self, remote: Remote, digest: str) -> None:
        file = self.incoming / f"fetched-{digest}"
        try:
            with storing():
                await remote.get(digest, file)
            if digest.startswith(PROVISIONAL_PREFIX):
                # A provisional blob has no digest to check, so damage on its sender's disk goes
                # unnoticed. TLS has kept it whole on its way.
                with storing():
                    self.install(file, digest)
            elif (arrived := (await asyncio.to_thread(self.adopt, file))[0]) != digest:
                self._note_damaged(arrived)
                raise NotFound(f"the blob {digest} was damaged on its way")
        finally:
            file.unlink(missing_ok=True)

    def _note_damaged(self, digest: str) -> None:
        """Hook for a fetch that has installed other bytes than were asked for."""

    def put(self, data: bytes) -> str:
        with BlobWriter(self) as writer:
            writer.write(data)
            return writer.finish()

    def adopt(self, file: Path) -> tuple[str, int]:
        """Move in a file from the same file system. Returns its digest and size."""
        with storing(), file.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
            return self.install(file, digest), opened.tell()

    def adopt_provisional(self, file: Path) -> tuple[str, int]:
        """Move in a file without reading or syncing it. Returns its new name and its size."""
        name = PROVISIONAL_PREFIX + os.urandom(32).hex()[len(PROVISIONAL_PREFIX) :]
        with storing():
            size_bytes = file.stat().st_size
            return self.install(file, name), size_bytes

    def adopt_copy(self, name: str) -> str:
        """Give a provisional blob its digest as a second name, and return that."""
        with storing():
            os.link(self.path(name), link := self.incoming / name)
        try:
            return self.adopt(link)[0]
        finally:
            link.unlink(missing_ok=True)

    def end_provisional(self, name: str) -> None:
        """Let a provisional blob be collected like any other from now on."""
        self.note_used([name])

    def claim(self, digest: str) -> int:
        """Shield a blob from collection until a record can refer to it. Returns its size."""
        path = self.path(digest)
        try:
            with self.lock:
                os.utime(path)
                if self._durable:
                    self._expected[digest] = self._expected.get(digest) or 1
            return path.stat().st_size
        except FileNotFoundError:
            raise InvalidInput(f"{NO_BLOB} {digest}; upload it again") from None

    def touch(self, digest: str) -> None:
        """Note that a blob has been read. Unlike `claim`, this expects no record to follow."""
        with suppress(FileNotFoundError), self.lock:
            os.utime(self.path(digest))

    def install(self, file: Path, digest: str) -> str:
        if not self._durable:
            file.replace(self._root / digest)
            return digest
        # No record refers to a provisional one, so it need not outlast a loss of power.
        is_synced = not digest.startswith(PROVISIONAL_PREFIX)
        if is_synced:
            sync_path(file)
        # From here on it is not collected, so the slow part needs no lock.
        with self.lock:
            self._expected[digest] = self._expected.get(digest, 0) + 1
            os.utime(file)
            with suppress(FileNotFoundError):
                os.utime(self._root / digest)
        file.replace(self._root / digest)
        if is_synced:
            sync_path(self._root)
        return digest

    def note_used(self, digests: Iterable[str]) -> None:
        """Note that the call for which each blob was stored now has a record, or was refused."""
        with self.lock:
            for digest in digests:
                if self._expected.get(digest):
                    self._expected[digest] -= 1

    def delete(self, digest: str, untouched_since: float) -> None:
        with suppress(FileNotFoundError):
            if self.path(digest).stat().st_mtime <= untouched_since:
                self.path(digest).unlink()
                self._note_deleted(digest)

    def _note_deleted(self, digest: str) -> None:
        self._expected.pop(digest, None)

    def free_bytes(self) -> int:
        """The free space on the blobs' disk."""
        return shutil.disk_usage(self._root).free

    def size_bytes(self) -> int:
        total = 0
        for entry in (*os.scandir(self._root), *os.scandir(self.incoming)):
            with suppress(FileNotFoundError):
                total += entry.stat().st_size
        return total

    def trim(self, max_bytes: int, untouched_since: float) -> None:
        """Shrink a cache to `max_bytes`, oldest first, sparing what was used since that time."""
        files = []
        for entry in os.scandir(self._root):
            with suppress(FileNotFoundError):
                if _DIGEST.fullmatch(entry.name):
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
        for _, size_bytes, digest in sorted(files, reverse=True):
            max_bytes -= size_bytes
            if max_bytes < 0:
                self.delete(digest, untouched_since)

    def collect(
        self, referenced: set[str], untouched_since: float, used_before: float = 0.0
    ) -> None:
        """Delete the blobs that nothing refers to, except new ones whose records may yet come.

        One for which no more records are expected need only be older than `used_before`.
        """
        for entry in os.scandir(self._root):
            if _DIGEST.fullmatch(name := entry.name) and name not in referenced:
                # Freeing a large file's blocks takes time, and happens when it is closed.
                with suppress(FileNotFoundError), open(entry.path, "rb"), self.lock:
                    is_used = self._expected.get(name) == 0
                    before = max(used_before, untouched_since) if is_used else untouched_since
                    if entry.stat().st_mtime < before:
                        os.unlink(entry.path)
                        self._note_deleted(name)


def sync_path(path: Path) -> None:
    """Wait until the disk has a file's bytes, or a folder's entries."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
