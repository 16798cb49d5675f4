"""What the kernel holds for a process, and a fork would lose or share, apart from descriptors."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

# By name, since gevent replaces some of them when an app patches the standard library.
from os import fork, waitpid
from signal import ITIMER_PROF, ITIMER_REAL, ITIMER_VIRTUAL, getitimer, sigpending
from time import monotonic, sleep

from roost.worker.linux import procfs
from roost.worker.linux.proctree import children, has_children

# PyArrow, which pandas imports if it can, starts jemalloc's thread; jemalloc handles forks.
_FORK_AWARE_THREADS = (b"jemalloc_bg_thd",)
# A thread that has been joined stays in /proc until the kernel has finished with it.
_THREAD_EXIT_WAIT_S = 0.1


def child_processes() -> str | None:
    if not has_children():
        return None
    states = [each.state for each in filter(None, map(procfs.stat, children(os.getpid())))]
    running = _running(len(states) - states.count("Z"), "child process", "child processes")
    # Only its parent can learn how it ended.
    return running or "a child process that it has not waited for"


def python_threads() -> str | None:
    return _running(len(sys._current_frames()) - 1, "thread", "threads")


def native_threads() -> str | None:
    if not _count_other_threads():
        return None
    if any("blas" in os.path.basename(path) for path in procfs.mapped_files()):
        # OpenBLAS's threads look like any others, but it stops them ahead of every fork.
        _fork_and_exit()
    deadline_s = monotonic() + _THREAD_EXIT_WAIT_S
    while (count := _count_other_threads()) and monotonic() < deadline_s:
        sleep(0.001)
    return _running(count, "native thread", "native threads")


def has_started_cuda() -> bool:
    """Until `cuInit` has been called, the driver's other functions only return an error."""
    if b"/libcuda.so" not in procfs.read("/proc/self/maps"):
        return False
    import ctypes

    for path in procfs.mapped_files():
        if os.path.basename(path).startswith("libcuda.so"):
            with suppress(OSError, AttributeError):
                if ctypes.CDLL(path).cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
                    return True
    return False


def timers_and_signals() -> str | None:
    timers = (ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF)
    if any(getitimer(each)[0] for each in timers) or procfs.read("/proc/self/timers"):
        return "an alarm or a timer set"
    return "a signal pending" if sigpending() else None


def shared_memory() -> set[bytes]:
    """The lines of this process's map for the memory that a fork would share and could write."""
    lines = procfs.read("/proc/self/maps").splitlines()
    return {line for line in lines if b" rw-s " in line or b" rwxs " in line}


def _count_other_threads() -> int:
    names = [procfs.read(f"/proc/self/task/{tid}/comm") for tid in os.listdir("/proc/self/task")]
    return sum(name.strip() not in _FORK_AWARE_THREADS for name in names) - 1


def _fork_and_exit() -> None:
    import warnings

    with warnings.catch_warnings(), suppress(OSError):
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = fork()
        if pid == 0:
            os._exit(0)
        waitpid(pid, 0)


def _running(count: int, one: str, many: str) -> str | None:
    if count == 0:
        return None
    return f"a {one} running" if count == 1 else f"{count} {many} running"
