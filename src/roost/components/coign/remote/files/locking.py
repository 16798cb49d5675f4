"""Locking a file at its site, so that the lock holds against all who use it there."""

from __future__ import annotations

import fcntl
import os
from typing import Any

from roost.components.coign.remote.handles import by_descriptor, traffic


def lock(name: str, real: Any, file: Any, operation: int, *more: int) -> None:
    """Call `flock` or `lockf` of `fcntl` on a descriptor, which may stand for another site's."""
    if (remote := by_descriptor.get(file if isinstance(file, int) else file.fileno())) is None:
        real(file, operation, *more)
        return
    length, start, whence = (*more, 0, 0, 0)[:3]
    if whence == os.SEEK_CUR:
        start, whence = start + remote.tell(), os.SEEK_SET
    remote.is_locked |= not operation & fcntl.LOCK_UN
    remote.use(name, operation, *((length, start, whence) if name == "lockf" else ()))
    # Whoever had the lock may have changed the file.
    traffic.expect_changes()
