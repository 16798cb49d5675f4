"""Large values and apps' archives, as files named by their SHA-256."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from roost.model.errors import InvalidInput, Unavailable

_DIGEST = re.compile(r"[0-9a-f]{64}")


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"the server cannot store a value: {error.strerror}") from None


class BlobWriter:
    """One blob on its way in. Leaving the `with` block before `finish` discards it."""

    def __init__(self, blobs: "Blobs") -> None:
        self._blobs = blobs
        self._hash = hashlib.sha256()
        with _storing():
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
        with _storing():
            self._file.write(data)

    def finish(self) -> str:
        with _storing():
            self._file.close()
            return self._blobs.install(Path(self._path), self._hash.hexdigest())


class Blobs:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, root: Path, *, durable: bool = False) -> None:
        self._root = root
        self._durable = durable
        self.incoming = root / "incoming"
        shutil.rmtree(self.incoming, ignore_errors=True)
        self.incoming.mkdir(parents=True)

    def path(self, digest: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise InvalidInput(f"{digest!r:.80} is not the digest of a blob")
        return self._root / digest

    def put(self, data: bytes) -> str:
        with BlobWriter(self) as writer:
            writer.write(data)
            return writer.finish()

    def adopt(self, file: Path) -> tuple[str, int]:
        """Move in a file from the same file system. Returns its digest and size."""
        with _storing(), file.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
            return self.install(file, digest), opened.tell()

    def claim(self, digest: str) -> int:
        """Shield a blob from collection until a record can refer to it. Returns its size."""
        path = self.path(digest)
        try:
            os.utime(path)
            return path.stat().st_size
        except FileNotFoundError:
            raise InvalidInput(f"there is no blob {digest}; upload it again") from None

    def install(self, file: Path, digest: str) -> str:
        if self._durable:
            _sync(file)
        file.replace(self._root / digest)
        if self._durable:
            _sync(self._root)
        return digest

    def delete(self, digest: str, untouched_since: float) -> None:
        with suppress(FileNotFoundError):
            if self.path(digest).stat().st_mtime <= untouched_since:
                self.path(digest).unlink()

    def collect(self, referenced: set[str], untouched_since: float) -> None:
        """Delete the blobs that nothing refers to, except those new enough to be about to be."""
        for entry in os.scandir(self._root):
            if _DIGEST.fullmatch(entry.name) and entry.name not in referenced:
                with suppress(FileNotFoundError):
                    if entry.stat().st_mtime < untouched_since:
                        os.unlink(entry.path)


def _sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
