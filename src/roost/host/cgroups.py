"""Memory cgroups for workers, on cgroup v1 or v2, only ever beneath this process's own cgroup.

    OWN/                  where this process was started
      NAME/               the parent; locked for as long as it is open
        server/           v2 only: this process, moved out of OWN
        worker-ID/        one worker and its descendants

In v2 a cgroup cannot both hold processes and hand a controller to its children; only the root is
exempt. So Roost steps down into `server/`, which works only if it was alone in OWN. That folder
also records, for whoever cleans up after a crash, that Roost turned the controller on in OWN.
"""

import errno
import fcntl
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PROC = Path("/proc")
_SERVER_LEAF = "server"
_WORKER_PREFIX = "worker-"
_NAME = re.compile(r"\w[\w.:@-]{0,199}")
# Killed processes leave their cgroup within milliseconds, unless they are stuck in the kernel.
_EXIT_WAIT_S = 5.0
# v1 spells "no limit" as the largest multiple of the page size below 2^63.
_UNLIMITED_BYTES = 2**62
_DELEGATE = (
    "start Roost with `systemd-run --user --scope -p Delegate=yes roost serve`, "
    "or as a service with Delegate=yes"
)


class _Unusable(Exception):
    """Why cgroups cannot be used here, and what to do about it."""


class WorkerCgroup:
    """The cgroup of one worker. The worker joins by writing "0" to `join_path`."""

    def __init__(self, path: Path, version: int) -> None:
        self._path = path
        self._version = version
        self.join_path = str(path / "cgroup.procs")

    def oom_kills(self) -> int:
        """How many of its processes the kernel has killed for memory. Ask before `remove`."""
        events = "memory.oom_control" if self._version == 1 else "memory.events"
        return _counter(self._path / events, "oom_kill") or 0

    def kill(self) -> None:
        """Send SIGKILL to every process in it, without waiting for them to exit."""
        _kill(self._path)

    def remove(self) -> bool:
        """Remove the cgroup. False while it still holds a process."""
        return _remove(self._path)


class Cgroups:
    """The parent of one server's worker cgroups, or the reason why there is none."""

    def __init__(self, version: int | None, reason: str | None) -> None:
        self.version = version
        self.reason = reason
        self._parent: Path | None = None
        self._lock_fd = -1

    @property
    def limits_memory(self) -> bool:
        return self._parent is not None

    @classmethod
    def disabled(cls, reason: str) -> "Cgroups":
        return cls(None, reason)

    @classmethod
    def open(cls, name: str) -> "Cgroups":
        """Make the parent cgroup and clear what a crashed server left in it. Never raises.

        Call this before starting any child process: on v2 a child would share the cgroup.
        """
        if not _NAME.fullmatch(name):
            return cls.disabled(f"{name[:80]!r} cannot be the name of a cgroup")
        own = _own_cgroup("memory")
        if own is None:
            return cls.disabled(
                "this process's cgroup is not mounted; mount it, writable, at /sys/fs/cgroup"
            )
        cgroups = cls(own.version, None)
        try:
            cgroups._set_up(own.path / name)
        except (_Unusable, OSError) as error:
            cgroups.close()
            cgroups.reason = _explain(error, own)
        return cgroups

    def create(self, worker_id: str, memory_limit_bytes: int | None) -> WorkerCgroup | None:
        """Make a worker's cgroup. None if there are no cgroups or the kernel refuses this one."""
        if self._parent is None or not _NAME.fullmatch(worker_id):
            return None
        try:
            return self._create(self._parent / (_WORKER_PREFIX + worker_id), memory_limit_bytes)
        except OSError:
            return None

    def close(self) -> None:
        """Kill the workers that remain and put the host back as it was."""
        parent, self._parent = self._parent, None
        if parent is None:
            return
        self.reason = "the cgroups were closed"
        _destroy(list(parent.glob(_WORKER_PREFIX + "*")))
        if (parent / _SERVER_LEAF).is_dir():
            _hand_back_memory(parent)
        with suppress(OSError):
            parent.rmdir()
        os.close(self._lock_fd)

    def _set_up(self, parent: Path) -> None:
        parent.mkdir(exist_ok=True)
        self._lock_fd = _lock(parent)
        self._parent = parent
        _kill(parent / _SERVER_LEAF)
        _destroy(list(parent.glob(_WORKER_PREFIX + "*")))
        if self.version == 2:
            _hand_down_memory(parent)
        # Find out now, while the reason can be reported, whether a limit can really be set.
        self._create(parent / (_WORKER_PREFIX + ".probe"), 2**30).remove()

    def _create(self, path: Path, limit_bytes: int | None) -> WorkerCgroup:
        assert self.version is not None
        path.mkdir()
        try:
            if limit_bytes is not None:
                (_limit_v1 if self.version == 1 else _limit_v2)(path, limit_bytes)
        except OSError:
            _remove(path)
            raise
        return WorkerCgroup(path, self.version)


def memory_limit_bytes() -> int | None:
    """The tightest memory limit on this process's cgroup and its ancestors."""
    own = _own_cgroup("memory")
    if own is None:
        return None
    files = ["memory.limit_in_bytes"] if own.version == 1 else ["memory.max", "memory.high"]
    limits = [_number(_read(folder / file)) for folder in own.lineage() for file in files]
    if own.version == 1:
        # This one also covers the ancestors that a container cannot see.
        limits.append(_counter(own.path / "memory.stat", "hierarchical_memory_limit"))
    return min((n for n in limits if n is not None and n < _UNLIMITED_BYTES), default=None)


def cpu_limit_cores() -> float | None:
    """The tightest CPU quota on this process's cgroup and its ancestors. Cpusets do not count."""
    own = _own_cgroup("cpu")
    if own is None:
        return None
    limits_cores = []
    for folder in own.lineage():
        if own.version == 1:
            quota, period = _read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")
        else:
            quota, _, period = _read(folder / "cpu.max").partition(" ")
        quota_us, period_us = _number(quota), _number(period)
        if quota_us and period_us:
            limits_cores.append(quota_us / period_us)
    return min(limits_cores, default=None)


@dataclass(frozen=True)
class _Location:
    version: int
    mount: Path
    path: Path

    def lineage(self) -> Iterator[Path]:
        yield self.path
        yield from (folder for folder in self.path.parents if folder.is_relative_to(self.mount))


def _own_cgroup(controller: str) -> _Location | None:
    """This process's folder in the hierarchy that has `controller`: a v1 mount, or else v2."""
    memberships = {}
    for line in _read(_PROC / "self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        memberships.update(dict.fromkeys(controllers.split(","), Path(path)))
    version = 1 if controller in memberships else 2
    own = memberships.get(controller if version == 1 else "")
    # ".." means that the process is outside its cgroup namespace, where no mount shows it.
    if own is None or ".." in own.parts:
        return None
    # A later mount hides an earlier one at the same place.
    for line in reversed(_read(_PROC / "self/mountinfo").splitlines()):
        head, _, tail = line.partition(" - ")
        kind, options = tail.partition(" ")[0], tail.rpartition(" ")[2].split(",")
        if (kind == "cgroup" and controller in options) if version == 1 else kind == "cgroup2":
            # In a container the mount's root is the container's cgroup, not the hierarchy's.
            root, mount = (Path(_unescape(field)) for field in head.split(" ")[3:5])
            if own.is_relative_to(root) and os.path.isdir(mount / own.relative_to(root)):
                return _Location(version, mount, mount / own.relative_to(root))
    return None


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _explain(error: Exception, own: _Location) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno == errno.EROFS:
        return f"{own.mount} is read-only; in a container, mount its own cgroup writable"
    if error.errno in (errno.EACCES, errno.EPERM):
        remedy = _DELEGATE if own.version == 2 else "start Roost in a memory cgroup that it owns"
        return f"this user may not make cgroups in {own.path}; {remedy}"
    return f"cannot set up cgroups in {own.path}: {error.strerror}"


def _lock(parent: Path) -> int:
    """Tell a crashed server's cgroup from a live one's: the kernel drops a dead process's lock."""
    fd = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise _Unusable(f"another running Roost uses {parent}; stop it first") from None
    return fd


def _hand_down_memory(parent: Path) -> None:
    """Make v2's memory controller available to the children of `parent`."""
    own = parent.parent
    if "memory" not in _read(own / "cgroup.controllers").split():
        raise _Unusable(f"the memory controller is not delegated to {own}; {_DELEGATE}")
    if "memory" not in _read(own / "cgroup.subtree_control").split():
        is_root = not (own / "cgroup.type").exists()
        if not is_root and set(_pids(own)) - {os.getpid()}:
            raise _Unusable(f"other processes share the cgroup {own}; {_DELEGATE}")
        (parent / _SERVER_LEAF).mkdir(exist_ok=True)
        if not is_root:
            _write(parent / _SERVER_LEAF / "cgroup.procs", os.getpid())
        _write(own / "cgroup.subtree_control", "+memory")
    _write(parent / "cgroup.subtree_control", "+memory")


def _hand_back_memory(parent: Path) -> None:
    own, leaf = parent.parent, parent / _SERVER_LEAF
    for folder in (parent, own):
        # The kernel refuses while another child of `own` hands the controller on, as it should.
        with suppress(OSError):
            _write(folder / "cgroup.subtree_control", "-memory")
    # Children started meanwhile were born in the leaf; without Roost they would be in `own`.
    for pid in filter(None, _pids(leaf)):
        with suppress(OSError):
            _write(own / "cgroup.procs", pid)
    _remove_when_empty([leaf])


def _limit_v1(path: Path, limit_bytes: int) -> None:
    _write(path / "memory.limit_in_bytes", limit_bytes)
    try:
        _write(path / "memory.memsw.limit_in_bytes", limit_bytes)
    except OSError:
        # No swap accounting. At swappiness 0 a cgroup at its limit kills instead of swapping.
        _write(path / "memory.swappiness", 0)
    # Inherited from the parent, and would leave a worker at its limit frozen instead of dead.
    if _counter(path / "memory.oom_control", "oom_kill_disable"):
        _write(path / "memory.oom_control", 0)


def _limit_v2(path: Path, limit_bytes: int) -> None:
    _write(path / "memory.max", limit_bytes)
    try:
        _write(path / "memory.swap.max", 0)
    except FileNotFoundError:
        if len(_read(_PROC / "swaps").splitlines()) > 1:
            raise OSError(
                errno.ENOTSUP, "swap would evade the limits; boot with swapaccount=1"
            ) from None


def _kill(path: Path) -> None:
    with suppress(OSError):
        _write(path / "cgroup.kill", 1)
        return
    # v1, or v2 before Linux 5.14. A process with SIGKILL pending cannot fork, so none is missed
    # once a pass finds nobody new. A process of another PID namespace is listed as 0.
    done = {0, os.getpid()}
    while pids := {pid for folder in _tree(path) for pid in _pids(folder)} - done:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        done |= pids


def _remove(path: Path) -> bool:
    for folder in _tree(path):
        with suppress(OSError):
            folder.rmdir()
    return not os.path.isdir(path)


def _destroy(paths: list[Path]) -> None:
    for path in paths:
        _kill(path)
    _remove_when_empty(paths)


def _remove_when_empty(paths: list[Path]) -> None:
    deadline_s = time.monotonic() + _EXIT_WAIT_S
    while (paths := [p for p in paths if not _remove(p)]) and time.monotonic() < deadline_s:
        time.sleep(0.002)


def _tree(path: Path) -> list[Path]:
    """A cgroup and any that user code made inside it, deepest first."""
    return [Path(folder) for folder, _, _ in os.walk(path, topdown=False)]


def _pids(path: Path) -> list[int]:
    return [int(pid) for pid in _read(path / "cgroup.procs").split()]


def _counter(path: Path, key: str) -> int | None:
    for line in _read(path).splitlines():
        name, _, value = line.partition(" ")
        if name == key:
            return _number(value)
    return None


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _write(path: Path, value: int | str) -> None:
    # Without O_CREAT, so that a file this kernel lacks is "not found", not "permission denied".
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)
