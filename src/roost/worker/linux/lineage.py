"""Which worker a process descends from, also once its parent has died.

A worker does not adopt its orphans. It could not reap them without taking the exits of the app's
own children, and `os.wait` would return strangers. They go to the zygote, and are known by a mark:
the limit on file locks, which Linux does not enforce and which outlasts fork, exec, setsid and
an emptied environment.
"""

from __future__ import annotations

import os
from resource import getrlimit, prlimit, setrlimit

from roost.worker.linux import procfs

_RLIMIT_LOCKS = 10
# A mark is this plus the worker's pid, so that it would limit nothing even if it were enforced.
_BASE = 2**30
_MOST_PIDS = 2**22


def mark_descendants() -> bool:
    """Mark this process and all that it starts. False if its hard limit forbids that."""
    try:
        setrlimit(_RLIMIT_LOCKS, (_BASE + os.getpid(), getrlimit(_RLIMIT_LOCKS)[1]))
    except (OSError, ValueError):
        return False
    return True


def worker_of(pid: int) -> int | None:
    """The pid in a process's mark. None if it is gone, or has none, as after `su`."""
    try:
        limit = prlimit(pid, _RLIMIT_LOCKS)[0]
    except PermissionError:
        shown = procfs.read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split()
        limit = int(shown[0]) if shown and shown[0].isdigit() else 0
    except (OSError, ValueError):
        return None
    return limit - _BASE if _BASE < limit <= _BASE + _MOST_PIDS else None
