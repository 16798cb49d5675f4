"""The statistics of one container, as Docker (cgroup v1 or v2) and Podman report them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec

from roost.model.errors import InvalidInput
from roost.model.usage import Rates, Sample, rates_between

# Major and minor number.
Device = tuple[int, int]

# Docker's clock for CPU is believed if it is this close to the time that has passed.
_CLOCK_TOLERANCE = 0.1
# Software RAID, and the numbers given out on demand: to the device mapper, but also to virtio.
_PERHAPS_STACKED_MAJORS = frozenset({9, *range(234, 255)})


@dataclass(frozen=True, slots=True)
class Stats:
    """One reading of a running container. `sample.at_s` is in seconds since 1970."""

    sample: Sample
    # The machine's CPU time, idle included, divided by its CPUs.
    cpu_clock_s: float | None = None


def parse_stats(data: bytes, stacked: Collection[Device] | None = None) -> Stats | None:
    try:
        return read_stats(msgspec.json.decode(data), stacked)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"the container's statistics are not JSON: {error}") from None


def read_stats(payload: object, stacked: Collection[Device] | None = None) -> Stats | None:
    """Read one payload of statistics. Returns None for a container that is not running.

    `stacked` are the block devices that pass their traffic on to others, if that is known.
    """
    if payload is None or payload == {}:
        return None
    if not isinstance(payload, dict) or "read" not in payload:
        raise InvalidInput("these are not a container's statistics: they have no time of reading")
    memory = _table(payload, "memory_stats")
    if payload.get("num_procs") or "commitbytes" in memory or "privateworkingset" in memory:
        raise InvalidInput("these statistics are of a Windows container; Roost reads only Linux's")
    at_s, cpu = read_time_s(payload["read"]), _table(payload, "cpu_stats")
    used_ns = _count(_table(cpu, "cpu_usage"), "total_usage")
    # Podman gives a stopped container the present time, and zeros.
    if at_s is None or not (used_ns or _count(memory, "usage")):
        return None
    sample = Sample(
        at_s,
        cpu_s=None if used_ns is None else used_ns / 1e9,
        cpu_wait_s=None,
        io_bytes=_disk_bytes(_table(payload, "blkio_stats"), stacked),
        net_bytes=_network_bytes(_table(payload, "networks")),
        memory_bytes=_memory_bytes(memory),
    )
    system_ns, cpus = _count(cpu, "system_cpu_usage"), _count(cpu, "online_cpus")
    return Stats(sample, system_ns / 1e9 / cpus if system_ns and cpus else None)


def at_creation(created_s: float) -> Stats:
    """Make the zero reading that a container's first reading is compared with."""
    return Stats(Sample.zero(created_s))


def stats_rates(old: Stats, new: Stats) -> Rates | None:
    """Average use between two readings, or None if no time has passed.

    Cores are those that `docker stats` shows: CPU time over the growth of `cpu_clock_s`. Podman's
    field of that name is no clock, and there the time between the readings is used.
    """
    rates = rates_between(old.sample, new.sample)
    if rates is None or not rates.cpu_cores or not (old.cpu_clock_s and new.cpu_clock_s):
        return rates
    pace = (new.cpu_clock_s - old.cpu_clock_s) / rates.interval_s
    is_clock = abs(pace - 1) <= _CLOCK_TOLERANCE
    return replace(rates, cpu_cores=rates.cpu_cores / pace) if is_clock else rates


def read_time_s(text: object) -> float | None:
    """An instant in RFC 3339. None for the year 1, which is how the Engine says never."""
    if text is None:
        return None
    try:
        instant = datetime.fromisoformat(str(text))
    except ValueError:
        raise InvalidInput(f"{text!r:.60} is not a time") from None
    return instant.timestamp() if instant.year > 1970 else None


def _disk_bytes(blkio: dict[str, Any], stacked: Collection[Device] | None) -> int | None:
    rows = blkio.get("io_service_bytes_recursive")
    moved: dict[Device, int] = {}
    for row in rows if isinstance(rows, list) else ():
        # The other rows count the same bytes again, or count operations.
        if isinstance(row, dict) and str(row.get("op")).lower() in ("read", "write"):
            device = (_count(row, "major") or 0, _count(row, "minor") or 0)
            moved[device] = moved.get(device, 0) + (_count(row, "value") or 0)
    if not moved:
        # Also what a kernel that does not count them gives.
        return None
    if stacked is not None:
        # Where only the upper device has a row, that is all there is to count.
        return sum(n for device, n in moved.items() if device not in stacked) or max(moved.values())
    disks = [n for (major, _), n in moved.items() if major not in _PERHAPS_STACKED_MAJORS]
    return max(sum(disks), *moved.values()) if disks else sum(moved.values())


def _network_bytes(networks: dict[str, Any]) -> int | None:
    counts = [
        _count(_table(networks, name), way) for name in networks for way in ("rx_bytes", "tx_bytes")
    ]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _memory_bytes(memory: dict[str, Any]) -> int | None:
    """Return the memory in use without the inactive page cache, as `docker stats` does."""
    used_bytes, details = _count(memory, "usage"), _table(memory, "stats")
    if used_bytes is None:
        return None
    idle_bytes = _count(details, "total_inactive_file") or _count(details, "inactive_file") or 0
    return used_bytes - idle_bytes if idle_bytes < used_bytes else used_bytes


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _count(parent: dict[str, Any], key: str) -> int | None:
    value = parent.get(key)
    return value if type(value) is int and 0 <= value < 2**64 else None
