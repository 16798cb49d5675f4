"""Telling whether two sites, or two paths, have the same files."""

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


def real_path(path: str, follows_link: bool = True) -> str | None:
    """The path without symbolic links, in one look by the kernel; or None if it is missing."""
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW * (not follows_link))
    except OSError:
        return None
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)
