"""A container's counters: its cgroup (v1 or v2), its network namespace and its worker's process.

They are opened inside the container, and the invoker is sent the descriptors. So it needs neither
root nor to know where the engine keeps cgroups. It also cannot trust them, so nothing here raises.
"""

from __future__ import annotations

import os
import re
from time import thread_time

from roost.wire.workers.board import Board
from roost.wire.workers.reading import PARTIAL_NET, Reading
from roost.worker.linux import procfs
from roost.worker.measuring.meter import Meter

# The first that exists is used: v1's, then v2's.
FILES = {
    "cpu": ("{cgroup}/cpuacct/cpuacct.usage", "{cgroup}/cpu.stat"),
    "memory": ("{cgroup}/memory/memory.stat", "{cgroup}/memory.stat"),
    "oom": ("{cgroup}/memory/memory.oom_control", "{cgroup}/memory.events"),
    "weight": ("{cgroup}/cpu.weight",),
    "net": ("/proc/self/net/dev",),
    "io": ("/proc/{pid}/io",),
    "status": ("/proc/{pid}/status",),
    "schedstat": ("/proc/{pid}/schedstat",),
}

_FILE_BYTES = 8192
_NUMBER = rb"(\d{1,19})\b"
# An interface's name, the bytes received, seven other columns, and the bytes sent. The device on
# which a container's incoming traffic is shaped carries the same bytes again.
_INTERFACE = re.compile(rb"(?<!roost-in): *" + _NUMBER + rb"(?: +\d+){7} +" + _NUMBER)


class Counters:
    """Reads a container's totals since it started. None means unknown."""

    def __init__(self, fds: dict[str, int]) -> None:
        self.fds = fds

    @classmethod
    def open(cls, pid: int, cgroup: str | None) -> Counters:
        """Open a container's counters. `cgroup` is where its own is mounted, if it has one."""
        fds = {}
        for name, paths in FILES.items():
            for path in paths:
                if cgroup is None and path.startswith("{cgroup}"):
                    continue
                if (fd := procfs.keep(path.format(cgroup=cgroup, pid=pid))) >= 0:
                    fds[name] = fd
                    break
        return cls(fds)

    def cpu_s(self) -> float | None:
        found = re.match(rb"(usage_usec )?" + _NUMBER, self._read("cpu"))
        return None if found is None else int(found[2]) / (1e6 if found[1] else 1e9)

    def net_bytes(self) -> int | None:
        counts = _INTERFACE.findall(self._read("net"))
        return sum(int(received) + int(sent) for received, sent in counts) if counts else None

    def memory_bytes(self) -> int | None:
        """The container's anonymous memory."""
        if (cgroup_bytes := self._number("memory", rb"(?:total_rss|anon) ")) is not None:
            return cgroup_bytes
        own_kb = self._number("status", rb"RssAnon:\s+")
        return None if own_kb is None else own_kb * 1024

    def oom_kills(self) -> int | None:
        return self._number("oom", rb"oom_kill ")

    def cpu_weight(self) -> int | None:
        """The container's `cpu.weight`, which only cgroup v2 has."""
        return self._number("weight", b"")

    def io_bytes(self) -> int | None:
        """The disk bytes of the worker and its reaped children. A cgroup's count would be late."""
        read_bytes = self._number("io", rb"read_bytes: ")
        written_bytes = self._number("io", rb"write_bytes: ")
        return None if read_bytes is None or written_bytes is None else read_bytes + written_bytes

    def cpu_wait_s(self) -> float | None:
        """The time that the worker's main thread has waited for a CPU."""
        wait_ns = self._number("schedstat", rb"\d+ ")
        return None if wait_ns is None else wait_ns / 1e9

    def is_runnable(self) -> bool:
        """Whether the worker's main thread is on a CPU, or waiting for one."""
        return b"\nState:\tR" in self._read("status")

    def peak_bytes(self) -> int | None:
        """The worker's peak memory since its call began, less mapped files."""
        peak_kb = self._number("status", rb"VmHWM:\s+")
        files_kb = self._number("status", rb"RssFile:\s+") or 0
        return None if peak_kb is None else max(0, peak_kb - files_kb) * 1024

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.popitem()[1])

    def _read(self, name: str) -> bytes:
        return procfs.reread(self.fds.get(name, -1), _FILE_BYTES)

    def _number(self, name: str, label: bytes) -> int | None:
        found = re.search(rb"(?m)^" + label + _NUMBER, self._read(name))
        return None if found is None else int(found[1])


class ContainerMeter(Meter):
    """Takes CPU and network from the container, which misses no child and no kind of socket."""

    def __init__(self, board: Board, cgroup: str | None) -> None:
        super().__init__(board)
        self._counters = Counters.open(os.getpid(), cgroup)
        self._before: tuple[float | None, int | None] = (None, None)

    def begin(self, call_id: int) -> None:
        super().begin(call_id)
        cpu_s, net_bytes = self._before = self._totals()
        self.board.set_start_counters(
            call_id,
            -1.0 if cpu_s is None else cpu_s,
            self.live_wait_s,
            self.io_bytes,
            -1 if net_bytes is None else net_bytes,
        )

    def end(self) -> Reading:
        (cpu_before_s, net_before_bytes), (cpu_s, net_bytes) = self._before, self._totals()
        reading = super().end()
        if cpu_s is not None and cpu_before_s is not None:
            reading = reading._replace(cpu_s=cpu_s - cpu_before_s)
        if net_bytes is not None and net_before_bytes is not None:
            reading = reading._replace(
                net_bytes=net_bytes - net_before_bytes, partial=reading.partial & ~PARTIAL_NET
            )
        return reading

    def _totals(self) -> tuple[float | None, int | None]:
        thread_time()  # makes the kernel charge the cgroup for the slice that is now running
        return self._counters.cpu_s(), self._counters.net_bytes()
