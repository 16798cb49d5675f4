"""Blobs that arrive in pieces, in any order and over several connections."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Hashable
from pathlib import Path

from roost.model.errors import NotFound, Unavailable
from roost.store.blobs.files import Blobs, storing

# Longer than a sender takes to give up a dead path.
ABANDONED_S = 20.0
MAX_UPLOADS = 4096


class _Upload:
    def __init__(self, folder: Path) -> None:
        with storing():
            self.fd, name = tempfile.mkstemp(dir=folder)
        self.file = Path(name)
        self.is_fresh = True


class Uploads:
    """The unfinished uploads. One that stops growing is deleted."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._open: dict[Hashable, _Upload] = {}

    def begin(self, key: Hashable) -> None:
        """Begin an upload, unless it has already begun."""
        if key not in self._open:
            if len(self._open) >= MAX_UPLOADS:
                raise Unavailable(f"{MAX_UPLOADS:,} uploads are under way")
            self._open[key] = upload = _Upload(self._blobs.incoming)
            self._expire(key, upload)

    def write(self, key: Hashable, offset: int, data: bytes) -> None:
        if (upload := self._open.get(key)) is None:
            raise Unavailable("the upload has ended")
        upload.is_fresh = True
        rest = memoryview(data)
        with storing():
            while rest:
                rest = rest[os.pwrite(upload.fd, rest, offset + len(data) - len(rest)) :]

    async def finish(self, key: Hashable, digest: str) -> None:
        """Turn an upload into a blob. Raises NotFound if its pieces do not have that digest."""
        path = self._blobs.path(digest)
        if (upload := self._open.pop(key, None)) is not None:
            os.close(upload.fd)
            await asyncio.to_thread(self._install, upload.file, digest)
        # It may also be there from an earlier request, whose answer was lost.
        if not path.exists():
            raise NotFound(f"pieces of the blob {digest} are missing or damaged")
        self._blobs.claim(digest)

    def _install(self, file: Path, digest: str) -> None:
        try:
            with storing(), file.open("rb") as opened:
                if hashlib.file_digest(opened, "sha256").hexdigest() == digest:
                    self._blobs.install(file, digest)
        finally:
            file.unlink(missing_ok=True)

    def _expire(self, key: Hashable, upload: _Upload) -> None:
        if self._open.get(key) is not upload:
            return
        if upload.is_fresh:
            upload.is_fresh = False
            asyncio.get_running_loop().call_later(ABANDONED_S, self._expire, key, upload)
        else:
            os.close(self._open.pop(key).fd)
            upload.file.unlink(missing_ok=True)
