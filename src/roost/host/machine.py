"""This machine's CPUs and its whole load, Roost's and everyone else's."""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from roost.model.cpusets import parse_cpuset
from roost.model.usage import Sample
from roost.worker.linux.procfs import TICK_S, read_text

# The unit of /sys/block/*/stat, whatever the disk's own sector size.
_SECTOR_BYTES = 512
# In /proc/stat: user, nice, system, irq, softirq and steal. Guest time is part of user time.
_BUSY_COLUMNS = (0, 1, 2, 5, 6, 7)
# Idle, and waiting for a disk.
_IDLE_COLUMNS = (3, 4)


def allowed_cpus() -> list[int]:
    """The CPUs on which this process may run."""
    return sorted(os.sched_getaffinity(0))


def allowed_mems(root: Path = Path("/")) -> tuple[int, ...]:
    """The memory nodes that this process may use. Empty if the kernel does not say."""
    return parse_cpuset(own_status("Mems_allowed_list", root))


def own_status(label: str, root: Path = Path("/")) -> str:
    """One field of /proc/self/status, or nothing if there is no such field."""
    text = read_text(root / "proc/self/status")
    return text.partition(f"\n{label}:")[2].partition("\n")[0].strip()


def idle_s_by_cpu() -> dict[int, float]:
    """Each CPU's idle time since boot, including the time spent waiting for a disk."""
    return _seconds_by_cpu(Path("/proc/stat"), _IDLE_COLUMNS)


def uplink_bytes() -> tuple[int, int]:
    """The bytes sent and received by the devices of IPv4's default routes."""
    net = Path("/proc/thread-self/net")
    routes = map(str.split, read_text(net / "route").splitlines()[1:])
    devices = {row[0] for row in routes if row[1] == row[7] == "00000000"}
    moved = [each for name, each in _bytes_by_device(net / "dev").items() if name in devices]
    return sum(sent for sent, _ in moved), sum(received for _, received in moved)


class MachineProbe:
    """Samples the busy time of some CPUs, and the whole machine's disks, network and memory."""

    def __init__(self, cpus: Iterable[int], root: Path = Path("/")) -> None:
        self._cpus = set(cpus)
        self._root = root

    def sample(self) -> Sample:
        """Totals since boot. `memory_bytes` is the memory in use; CPU wait is unknown."""
        return Sample(
            at_s=time.monotonic(),
            cpu_s=self._busy_s(),
            cpu_wait_s=None,
            io_bytes=self._disk_bytes(),
            net_bytes=self._net_bytes(),
            memory_bytes=self._used_memory_bytes(),
        )

    def _busy_s(self) -> float | None:
        by_cpu = _seconds_by_cpu(self._root / "proc/stat", _BUSY_COLUMNS)
        own = [busy_s for cpu, busy_s in by_cpu.items() if cpu in self._cpus]
        return sum(own) if own else None

    def _disk_bytes(self) -> int | None:
        # Partitions are not listed here, and loop, RAID and device-mapper disks have no device.
        # Hidden disks are the several paths to one NVMe namespace, which is listed too.
        rows = [
            read_text(device.parent / "stat").split()
            for device in self._root.glob("sys/block/*/device")
            if read_text(device.parent / "hidden") != "1"
        ]
        sectors = [int(row[2]) + int(row[6]) for row in rows if row]
        return sum(sectors) * _SECTOR_BYTES if sectors else None

    def _net_bytes(self) -> int | None:
        links = self._root / "sys/class/net"
        by_name = _bytes_by_device(self._root / "proc/net/dev")
        moved_bytes = {links / name: sum(both_ways) for name, both_ways in by_name.items()}
        if not moved_bytes or not os.path.isdir(links):
            return None
        # A card enslaved to another card (an SR-IOV function on a cloud machine) is counted there.
        uplinks = [
            link
            for link in moved_bytes
            if os.path.exists(link / "device") and not os.path.exists(link / "master/device")
        ]
        # A container has no card: its traffic leaves by a link whose other end is outside.
        uplinks = uplinks or [link for link in moved_bytes if _leads_outside(link)]
        return sum(moved_bytes[link] for link in uplinks)

    def _used_memory_bytes(self) -> int | None:
        rows = (line.split() for line in read_text(self._root / "proc/meminfo").splitlines())
        sizes_kb = {row[0]: row[1] for row in rows}
        if "MemTotal:" not in sizes_kb or "MemAvailable:" not in sizes_kb:
            return None
        return (int(sizes_kb["MemTotal:"]) - int(sizes_kb["MemAvailable:"])) * 1024


def _seconds_by_cpu(stat: Path, columns: tuple[int, ...]) -> dict[int, float]:
    """The sum of some columns of /proc/stat, for each CPU."""
    return {
        int(cpu): sum(int(ticks.split()[column]) for column in columns) * TICK_S
        for cpu, ticks in re.findall(r"(?m)^cpu(\d+) (.*)", read_text(stat))
    }


def _bytes_by_device(table: Path) -> dict[str, tuple[int, int]]:
    """The bytes that each device in /proc/net/dev has sent and received."""
    moved = {}
    for line in read_text(table).splitlines():
        name, colon, counters = line.rpartition(":")
        if colon:
            columns = counters.split()
            moved[name.strip()] = int(columns[8]), int(columns[0])
    return moved


def _leads_outside(link: Path) -> bool:
    has_peer = read_text(link / "iflink") != read_text(link / "ifindex")
    return has_peer and not os.path.exists(link / "master") and not any(link.glob("lower_*"))
