"""What this machine's kernel knows of a container.

An engine behind a forwarded socket, or in a virtual machine, gives pids that mean other processes
here. So a pid is believed only if its cgroup bears the container's id.
"""

import os
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from roost.host.pages import move_pages
from roost.model.cpusets import parse_cpuset
from roost.worker.linux import procfs
from roost.worker.linux.proctree import descendants

PROC = Path("/proc")
SYS = Path("/sys")

_TCP_LISTEN, _UDP_UNCONNECTED = "0A", "07"
# By the names that `Counters` has for them: the controller, its file in v1, and that in v2.
_COUNTER_FILES = {
    "cpu": ("cpuacct", "cpuacct.usage", "cpu.stat"),
    "memory": ("memory", "memory.stat", "memory.stat"),
    "oom": ("memory", "memory.oom_control", "memory.events"),
    "weight": ("cpu", "cpu.weight", "cpu.weight"),
}


class Sets(NamedTuple):
    cpus: frozenset[int]
    mems: frozenset[int]


def online_sets() -> Sets | None:
    cpus = _read_set(SYS / "devices/system/cpu/online")
    # A kernel without NUMA has no such file.
    mems = _read_set(SYS / "devices/system/node/online") or frozenset({0})
    return Sets(cpus, mems) if cpus else None


class MainProcess:
    def __init__(self, container: str, pid: int) -> None:
        self._container = container
        self._pid = pid
        self._folder = PROC / str(pid)

    @classmethod
    def find(cls, container: str, pid: int) -> "MainProcess | None":
        """Return a container's first process, or None if it has ended or is hidden from here."""
        process = cls(container, pid)
        return process if pid > 0 and process.is_there() else None

    @contextmanager
    def network_namespace(self) -> Iterator[int]:
        """Give a descriptor of the process's network namespace. Raises OSError."""
        fd = os.open(self._folder / "ns/net", os.O_RDONLY)
        try:
            # Its pid may have passed to another process since it was found.
            if not self.is_there():
                raise ProcessLookupError
            yield fd
        finally:
            os.close(fd)

    def served_ports(self) -> Iterator[tuple[int, int]]:
        """Yield the protocol and port of each socket on which the container listens."""
        for name in ("tcp", "tcp6", "udp", "udp6"):
            is_tcp = name.startswith("tcp")
            with suppress(OSError), open(self._folder / "net" / name) as table:
                next(table, None)
                for line in table:
                    _, local, _, state, *_ = line.split()
                    if state == (_TCP_LISTEN if is_tcp else _UDP_UNCONNECTED):
                        protocol = socket.IPPROTO_TCP if is_tcp else socket.IPPROTO_UDP
                        yield protocol, int(local.rpartition(":")[2], 16)
                    elif is_tcp:
                        # Listeners come first, and a busy server's other lines are slow to read.
                        break

    def io_bytes(self) -> int | None:
        """The bytes that the container's processes have read from and written to disks."""
        if procfs.io_bytes(self._pid) is None:
            return None
        return sum(procfs.io_bytes(pid) or 0 for pid in (self._pid, *descendants(self._pid)))

    def move_pages(self, preferred: Collection[int]) -> bool:
        """Move the container's memory to these nodes. Blocks. False if that is not permitted."""
        sets, is_permitted = self.effective_sets(), True
        if sets is None or sets.mems <= set(preferred):
            return True
        for pid in (self._pid, *descendants(self._pid)):
            try:
                move_pages(pid, sets.mems, preferred)
            except OSError as error:
                is_permitted &= not isinstance(error, PermissionError)
        return is_permitted

    def effective_sets(self) -> Sets | None:
        """The CPUs and memory nodes on which the kernel lets the container run."""
        return self._sets(0)

    def allowed_sets(self) -> Sets | None:
        """The CPUs and memory nodes of the parent cgroup, which bound the container's."""
        return self._sets(1)

    def open_counters(self) -> dict[str, int]:
        """Descriptors for `Counters`, of those files that can be read."""
        paths = {"net": self._folder / "net/dev"}
        for name, (controller, in_v1, in_v2) in _COUNTER_FILES.items():
            if (found := self._cgroup(controller)) is not None:
                mount, parts, is_v1 = found
                paths[name] = mount.joinpath(*parts, in_v1 if is_v1 else in_v2)
        return {name: fd for name, path in paths.items() if (fd := procfs.keep(str(path))) >= 0}

    def is_there(self) -> bool:
        return bool(self._container) and self._container in self._cgroups()

    def _cgroup(self, controller: str) -> tuple[Path, tuple[str, ...], bool] | None:
        """The hierarchy's mount, the container's path in it, and whether it is of v1."""
        paths = dict(line.split(":", 2)[1:] for line in self._cgroups().splitlines())
        v1 = next((names for names in paths if controller in names.split(",")), "")
        parts = Path(paths.get(v1, "")).parts[1:]
        # An init system inside may have moved down into a cgroup of its own.
        depth = next((n + 1 for n, part in enumerate(parts) if self._container in part), None)
        if depth is None or ".." in parts:
            return None
        mount = SYS / "fs/cgroup" / v1
        return (mount, parts[:depth], bool(v1)) if mount.joinpath(*parts[:depth]).is_dir() else None

    def _sets(self, levels_up: int) -> Sets | None:
        if (found := self._cgroup("cpuset")) is None:
            return None
        mount, parts, v1 = found
        name = "cpuset.effective_{}" if v1 else "cpuset.{}.effective"
        # In v2 a cgroup without the controller has no such files, and its ancestor's hold.
        for level in range(len(parts) - levels_up, -1, -1):
            folder = mount.joinpath(*parts[:level])
            sets = Sets(*(_read_set(folder / name.format(kind)) for kind in Sets._fields))
            if sets.cpus:
                return sets
        return None

    def _cgroups(self) -> str:
        return procfs.read_text(self._folder / "cgroup")


def _read_set(path: Path) -> frozenset[int]:
    return frozenset(parse_cpuset(procfs.read_text(path)))
