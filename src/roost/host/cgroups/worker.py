"""One worker's cgroup in one hierarchy: its memory limit, its cpuset and its CPU weight."""

import errno
from collections.abc import Collection
from pathlib import Path

from roost.host.cgroups.files import PROC, counter, kill, pids_in, remove, write
from roost.model.cpusets import format_cpuset
from roost.worker.linux.procfs import read_text

# The weight of an ordinary process in v1's cpu.shares and in v2's cpu.weight, and their ranges.
_SHARES = (1024, 2, 262_144)
_WEIGHT = (100, 1, 10_000)


class WorkerCgroup:
    """One worker's cgroup. A process joins by writing "0" to `join_path`, or through `adopt`."""

    def __init__(self, path: Path, version: int) -> None:
        self._path = path
        self._version = version
        self.join_path = str(path / "cgroup.procs")

    def limit_memory(self, limit_bytes: int) -> None:
        (_limit_v1 if self._version == 1 else _limit_v2)(self._path, limit_bytes)

    def confine(self, cpus: Collection[int]) -> None:
        """Limit the cgroup to these CPUs, and leave it all of Roost's memory nodes."""
        write(self._path / "cpuset.cpus", format_cpuset(cpus))
        if self._version == 1:
            # It takes no process until it has some. v2 has its parent's by itself.
            write(self._path / "cpuset.mems", read_text(self._path.parent / "cpuset.mems") + "\n")

    def weigh(self, weight: float) -> None:
        """Set the CPU weight, where an ordinary process has 1. This takes microseconds."""
        if self._version == 1:
            write(self._path / "cpu.shares", cpu_shares(weight))
        else:
            write(self._path / "cpu.weight", cpu_weight(weight))

    def members(self) -> list[int]:
        return pids_in(self._path)

    def adopt(self, pid: int) -> None:
        """Move a process and its threads into the cgroup, which may take the kernel 14 ms."""
        write(self._path / "cgroup.procs", pid)

    def oom_kills(self) -> int:
        """How many of its processes the kernel has killed for memory. Ask before `remove`."""
        events = "memory.oom_control" if self._version == 1 else "memory.events"
        return counter(self._path / events, "oom_kill") or 0

    def kill(self) -> None:
        """Send SIGKILL to every process in it, without waiting for them to exit."""
        kill(self._path)

    def remove(self) -> bool:
        """Remove the cgroup. False while it still holds a process."""
        return remove(self._path)


def cpu_shares(weight: float) -> int:
    return _scaled(weight, *_SHARES)


def cpu_weight(weight: float) -> int:
    return _scaled(weight, *_WEIGHT)


def _scaled(weight: float, ordinary: int, least: int, most: int) -> int:
    return round(min(most, max(least, weight * ordinary)))


def _limit_v1(path: Path, limit_bytes: int) -> None:
    write(path / "memory.limit_in_bytes", limit_bytes)
    try:
        write(path / "memory.memsw.limit_in_bytes", limit_bytes)
    except OSError:
        # No swap accounting. At swappiness 0 a cgroup at its limit kills instead of swapping.
        write(path / "memory.swappiness", 0)
    # Inherited from the parent, and would leave a worker at its limit frozen instead of dead.
    if counter(path / "memory.oom_control", "oom_kill_disable"):
        write(path / "memory.oom_control", 0)


def _limit_v2(path: Path, limit_bytes: int) -> None:
    write(path / "memory.max", limit_bytes)
    try:
        write(path / "memory.swap.max", 0)
    except FileNotFoundError:
        if len(read_text(PROC / "swaps").splitlines()) > 1:
            raise OSError(
                errno.ENOTSUP, "swap would evade the limits; boot with swapaccount=1"
            ) from None
