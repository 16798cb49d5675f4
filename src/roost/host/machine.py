"""This machine's CPUs and its whole load, Roost's and everyone else's."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from roost.model.usage import Sample
from roost.worker.linux.procfs import TICK_S

# The unit of /sys/block/*/stat, whatever the disk's own sector size.
_SECTOR_BYTES = 512
# In /proc/stat: user, nice, system, irq, softirq and steal. Guest time is part of user time.
_BUSY_COLUMNS = (1, 2, 3, 6, 7, 8)


def allowed_cpus() -> list[int]:
    """The CPUs on which this process may run."""
    return sorted(os.sched_getaffinity(0))


class MachineProbe:
    """Samples the busy time of some CPUs, and the whole machine's disks, network and memory."""

    def __init__(self, cpus: Iterable[int], root: Path = Path("/")) -> None:
        self._labels = {f"cpu{cpu}" for cpu in cpus}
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
        lines = _read(self._root / "proc/stat").splitlines()
        rows = [line.split() for line in lines if line.partition(" ")[0] in self._labels]
        if not rows:
            return None
        return sum(int(row[column]) for row in rows for column in _BUSY_COLUMNS) * TICK_S

    def _disk_bytes(self) -> int | None:
        # Partitions are not listed here, and loop, RAID and device-mapper disks have no device.
        # Hidden disks are the several paths to one NVMe namespace, which is listed too.
        rows = [
            _read(device.parent / "stat").split()
            for device in self._root.glob("sys/block/*/device")
            if _read(device.parent / "hidden").strip() != "1"
        ]
        sectors = [int(row[2]) + int(row[6]) for row in rows if row]
        return sum(sectors) * _SECTOR_BYTES if sectors else None

    def _net_bytes(self) -> int | None:
        links = self._root / "sys/class/net"
        moved_bytes = {}
        for line in _read(self._root / "proc/net/dev").splitlines()[2:]:
            name, _, counters = line.rpartition(":")
            columns = counters.split()
            moved_bytes[links / name.strip()] = int(columns[0]) + int(columns[8])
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
        rows = (line.split() for line in _read(self._root / "proc/meminfo").splitlines())
        sizes_kb = {row[0]: row[1] for row in rows}
        if "MemTotal:" not in sizes_kb or "MemAvailable:" not in sizes_kb:
            return None
        return (int(sizes_kb["MemTotal:"]) - int(sizes_kb["MemAvailable:"])) * 1024


def _leads_outside(link: Path) -> bool:
    has_peer = _read(link / "iflink") != _read(link / "ifindex")
    return has_peer and not os.path.exists(link / "master") and not any(link.glob("lower_*"))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
