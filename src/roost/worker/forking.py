"""Whether a process that has imported an app may be forked, and what each fork must then redo.

A fork keeps only the calling thread and shares every open descriptor, offset included, with its
siblings. A false alarm costs a slower start and a miss corrupts data, so what is not known to be
safe counts as a hazard.
"""

from __future__ import annotations

import gc
import io
import os
import stat
import sys
import time

from roost.worker import procfs
from roost.worker.proctree import children

# PyArrow, which pandas imports if it can, starts jemalloc's thread; jemalloc handles forks.
_FORK_AWARE_THREADS = ("jemalloc_bg_thd",)
_STATELESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty")
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".duckdb")
# A thread that has been joined stays in /proc until the kernel has finished with it.
_THREAD_EXIT_WAIT_S = 0.1


def open_descriptors() -> frozenset[int]:
    """The descriptors that this process has open."""
    # The listing includes the descriptor that it was read through, which is closed by now.
    listed = os.listdir("/proc/self/fd")
    return frozenset(int(fd) for fd in listed if os.path.lexists(f"/proc/self/fd/{fd}"))


def fork_hazard(before: frozenset[int]) -> str | None:
    """Why forking is unsafe now that the app is imported, or None.

    `before` is what `open_descriptors` gave just before the import. Every other thread and child
    process is blamed on the app, so call this before the first fork, and before `gc.freeze`.
    """
    left = _child_processes() or _python_threads()
    if not left and _handles(before):
        # An unreachable connection or file closes when it is collected.
        gc.collect()
        left = _handles(before)
    left = left or _native_threads()
    return f"importing it left {left}" if left else None


def reseed() -> None:
    """Give this fork its own stream from each global random generator that is loaded."""
    if random := sys.modules.get("random"):
        random.seed(os.urandom(16))
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(memoryview(os.urandom(16)).cast("I").tolist())
    # Not torch.seed(), which also reaches for every GPU.
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.manual_seed(int.from_bytes(os.urandom(8), "little") >> 1)


def _child_processes() -> str | None:
    try:
        # On some kernels listing them means reading all of /proc.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    count = sum(each.state != "Z" for each in filter(None, map(procfs.stat, children(os.getpid()))))
    return _running(count, "child process", "child processes")


def _python_threads() -> str | None:
    return _running(len(sys._current_frames()) - 1, "thread", "threads")


def _native_threads() -> str | None:
    if not _count_other_threads():
        return None
    if any("blas" in os.path.basename(path) for path in procfs.mapped_files()):
        # OpenBLAS's threads look like any others, but it stops them ahead of every fork.
        _fork_and_exit()
    deadline_s = time.monotonic() + _THREAD_EXIT_WAIT_S
    while (count := _count_other_threads()) and time.monotonic() < deadline_s:
        time.sleep(0.001)
    return _running(count, "native thread", "native threads")


def _count_other_threads() -> int:
    names = [_read(f"/proc/self/task/{tid}/comm").strip() for tid in os.listdir("/proc/self/task")]
    return sum(name not in _FORK_AWARE_THREADS for name in names) - 1


def _fork_and_exit() -> None:
    import contextlib
    import warnings

    with warnings.catch_warnings(), contextlib.suppress(OSError):
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
        if pid == 0:
            os._exit(0)
        os.waitpid(pid, 0)


def _running(count: int, one: str, many: str) -> str | None:
    if count == 0:
        return None
    return f"a {one} running" if count == 1 else f"{count} {many} running"


def _handles(before: frozenset[int]) -> str | None:
    now = open_descriptors()
    # A duplicate of, say, standard error is no more shared than the original.
    inherited = {_target(fd) for fd in now & before}
    opened = {fd: _target(fd) for fd in sorted(now - before)}
    # An event loop also owns sockets, but its own name is the more useful one.
    if "anon_inode:[eventpoll]" in opened.values():
        return "an event loop open"
    for fd, target in opened.items():
        if target not in inherited and (hazard := _descriptor_hazard(fd, target)):
            return hazard
    return "a database open (in memory)" if _has_sqlite_connection() else None


def _descriptor_hazard(fd: int, target: str) -> str | None:
    import fcntl

    if target in _STATELESS_DEVICES:
        return None
    try:
        mode, flags = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL)
    except OSError:
        return None
    name = os.path.basename(target).encode(errors="replace").decode()
    if stat.S_ISSOCK(mode):
        return "a socket open"
    if stat.S_ISFIFO(mode):
        return "a pipe open"
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        return f"a device open ({name})"
    if stat.S_ISREG(mode):
        access = flags & os.O_ACCMODE
        if access == os.O_WRONLY and flags & os.O_APPEND:
            return None
        if name.endswith(_DATABASE_SUFFIXES) or _has_sqlite_header(fd):
            return f"a database open ({name})"
        # `mmap` keeps a descriptor that it never reads through. Large arrays are opened this
        # way, and they are what gains most from a fork.
        if access == os.O_RDONLY and target in procfs.mapped_files() and not _has_file_object(fd):
            return None
    return f"a file open ({name})"


def _has_sqlite_header(fd: int) -> bool:
    # Through the app's own descriptor: closing a second one would drop its POSIX locks.
    try:
        return os.pread(fd, 16, 0) == b"SQLite format 3\0"
    except OSError:
        return False


def _has_file_object(fd: int) -> bool:
    return any(
        type(item) is io.FileIO and not item.closed and item.fileno() == fd
        for item in gc.get_objects()
    )


def _has_sqlite_connection() -> bool:
    sqlite = sys.modules.get("_sqlite3")
    if sqlite is None:
        return False
    for item in gc.get_objects():
        # Not isinstance, which would wake lazy proxies by asking for their `__class__`.
        if issubclass(type(item), sqlite.Connection):
            try:
                return bool(item.total_changes >= 0)
            except sqlite.ProgrammingError:  # It is closed.
                continue
    return False


def _target(fd: int) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return ""


def _read(path: str) -> str:
    return os.fsdecode(procfs.read(path))
