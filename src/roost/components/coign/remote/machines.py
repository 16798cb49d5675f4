"""Telling whether two sites see the same files."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_MOUNTS = "/proc/self/ns/mnt"


def mounts_id() -> str:
    """A text that is equal in two processes only if they see the very same files."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink(_MOUNTS)
    return os.urandom(8).hex()


def inode_mark(path: str) -> tuple[int, int] | None:
    """A path's inode and time of change, or None if it is missing."""
    with suppress(OSError):
        return (status := os.stat(path)).st_ino, status.st_ctime_ns
    return None
