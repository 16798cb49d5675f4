"""Whether a node's disk has room for its calls' code, arguments and results."""

import math
import os
import time
from pathlib import Path

from roost.bus.messages import NoRoom
from roost.model.limits import MB

# A disk counts as full with less than this free, or on a small one with less than this part.
MIN_FREE_BYTES = 32 * MB
MIN_FREE_FRACTION = 0.01
MIN_FREE_INODES = 16
# A call that waits for room asks again well within this.
SHORTAGE_SHOWN_S = 10.0


class ArgumentRoom:
    """Says whether large arguments fit, and remembers the last that did not."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lacked: tuple[int, NoRoom] | None = None
        self._lacked_at_s = 0.0

    def check(self, size_bytes: int, arriving_bytes: int) -> NoRoom | None:
        """Return a refusal if these bytes, with those on their way, would fill the disk."""
        if size_bytes + arriving_bytes <= _room_bytes(os.statvfs(self._folder)):
            return None
        return self.refuse(size_bytes)

    def refuse(self, size_bytes: int) -> NoRoom:
        disk = os.statvfs(self._folder)
        whole_bytes = disk.f_blocks * disk.f_frsize
        if is_for_good := 0 < whole_bytes < size_bytes + _reserve_bytes(disk):
            state = f"its disk of {whole_bytes / MB:,.0f} MB is too small"
        else:
            state = f"its disk is full, with {_free_bytes(disk) / MB:,.0f} MB free, too little"
        refusal = NoRoom(
            f"{state} for a call's {size_bytes / MB:,.1f} MB of arguments", is_for_good
        )
        self._lacked, self._lacked_at_s = (size_bytes, refusal), time.monotonic()
        return refusal

    def note_stored(self, size_bytes: int) -> None:
        if self._lacked is not None and size_bytes >= self._lacked[0]:
            self._lacked = None

    def why_short(self) -> str | None:
        """The reason for the last refusal, while a call may still be waiting because of it."""
        if self._lacked is None or time.monotonic() > self._lacked_at_s + SHORTAGE_SHOWN_S:
            return None
        return self._lacked[1].reason


def why_full(folder: Path) -> str | None:
    """Say what the folder's file system has run out of, or None if it has room."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return None
    if _room_bytes(disk) < 0:
        return f"its disk is full, with under {_reserve_bytes(disk) / MB:.3g} MB free"
    inodes = disk.f_ffree if os.geteuid() == 0 else disk.f_favail
    if disk.f_files and inodes < MIN_FREE_INODES:
        return "its disk is full: it has no free inodes"
    return None


def _room_bytes(disk: os.statvfs_result) -> float:
    """How much can be written before the disk counts as full. Some file systems give no size."""
    return _free_bytes(disk) - _reserve_bytes(disk) if disk.f_blocks else math.inf


def _free_bytes(disk: os.statvfs_result) -> int:
    # Root may also use the blocks that the file system reserves.
    return (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize


def _reserve_bytes(disk: os.statvfs_result) -> float:
    return min(MIN_FREE_BYTES, MIN_FREE_FRACTION * disk.f_blocks * disk.f_frsize)
