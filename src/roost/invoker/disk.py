"""Whether a node's disk has room for its calls' code, arguments and results."""

import os
from pathlib import Path

from roost.model.limits import MB

# A disk counts as full with less than this free, or on a small one with less than this part.
MIN_FREE_BYTES = 32 * MB
MIN_FREE_FRACTION = 0.01
MIN_FREE_INODES = 16


def why_full(folder: Path) -> str | None:
    """Say what the folder's file system has run out of, or None if it has room."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return None
    blocks, inodes = disk.f_bavail, disk.f_favail
    if os.geteuid() == 0:
        # Root may also use what is reserved.
        blocks, inodes = disk.f_bfree, disk.f_ffree
    needed_bytes = min(MIN_FREE_BYTES, MIN_FREE_FRACTION * disk.f_blocks * disk.f_frsize)
    if blocks * disk.f_frsize < needed_bytes:
        return f"its disk is full, with under {needed_bytes / MB:.3g} MB free"
    if disk.f_files and inodes < MIN_FREE_INODES:
        return "its disk is full: it has no free inodes"
    return None
