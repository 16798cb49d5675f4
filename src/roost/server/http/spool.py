"""A nameless file that holds pieces of replies while their clients are slow to read them."""

import errno
import os
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

from roost.model.limits import KB

PIECE_BYTES = 64 * KB


class Slot(NamedTuple):
    offset: int
    size_bytes: int


class Spool:
    """One file, and so one descriptor, for all replies. It exists only while it holds a piece."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._free_offsets: list[int] = []
        self._end = 0

    def put(self, piece: memoryview) -> Slot:
        """Store up to PIECE_BYTES. Raises OSError if the disk is full."""
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        if not self._free_offsets:
            self._free_offsets.append(self._end)
            self._end += PIECE_BYTES
        slot = Slot(self._free_offsets.pop(), len(piece))
        try:
            if os.pwrite(self._file.fileno(), piece, slot.offset) < len(piece):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            self.free(slot)
            raise
        return slot

    def get(self, slot: Slot) -> bytes:
        assert self._file is not None
        return os.pread(self._file.fileno(), slot.size_bytes, slot.offset)

    def free(self, slot: Slot) -> None:
        assert self._file is not None
        self._free_offsets.append(slot.offset)
        if len(self._free_offsets) * PIECE_BYTES == self._end:
            self._file.close()
            self._file, self._free_offsets, self._end = None, [], 0
