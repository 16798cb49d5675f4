"""How fast a site's CPUs are, and how much else wants them."""

from __future__ import annotations

import os
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path
from time import monotonic, process_time, thread_time
from typing import NamedTuple

SPEED_STEPS = 5000
SPEED_EVERY_S = 1.0
# Caches, interrupts and a core's other thread only ever slow a reading, so the best one counts.
SPEED_READINGS = 16
# From here on a CPU has a queue, and what is used of it says too little of what is wanted.
SATURATED = 0.85
# With less use than this, the process's own waits are mostly chance.
LEAST_OWN_CORES = 0.1
MAX_THREADS = 64
# The kernel counts a CPU's busy time in hundredths of a second.
LEAST_INTERVAL_S = 0.1


class Reading(NamedTuple):
    # Steps of Python in a second of CPU time.
    speed: float
    machine: str
    cpus: frozenset[int]
    cores: float
    # What this process and all else used of those CPUs.
    own_cores: float
    others_cores: float | None
    # What is wanted of them, over what they can give.
    queueing: float


class _Counters(NamedTuple):
    at_s: float
    own_s: float
    busy_s: dict[int, float]
    runnable: int
    # By thread: the time that it ran, and that it waited to.
    threads_ns: dict[str, tuple[int, int]]


class Gauge:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._machine = _read(root / "proc/sys/kernel/random/boot_id").strip()
        self._quota_cores = quota_cores(root)
        self._speeds = deque((_speed() for _ in range(4)), SPEED_READINGS)
        self._queued: deque[float] = deque(maxlen=3)
        self._last = self._count()
        self._speed_at_s = self._last.at_s

    def read(self) -> Reading:
        """Measure the CPUs' speed and use since the last reading."""
        old, new = self._last, self._count()
        self._last, interval_s = new, max(1e-3, new.at_s - old.at_s)
        if new.at_s - self._speed_at_s > SPEED_EVERY_S:
            self._speeds.append(_speed())
            self._speed_at_s = new.at_s
        cpus = frozenset(os.sched_getaffinity(0))
        own_cores = (new.own_s - old.own_s) / interval_s
        busy = {c: (s - old.busy_s.get(c, s)) / interval_s for c, s in new.busy_s.items()}
        # This thread is one of the runnable ones.
        self._queued.append(max(0.0, new.runnable - 1 - sum(busy.values())))
        others_cores, queueing = None, 1.0
        if cpus <= busy.keys() and interval_s >= LEAST_INTERVAL_S:
            busy_cores = sum(busy[cpu] for cpu in cpus)
            others_cores = max(0.0, busy_cores - own_cores)
            if busy_cores > SATURATED * len(cpus):
                # The kernel counts its queue for the whole machine.
                saturated = sum(cores > SATURATED for cores in busy.values())
                queueing = 1 + sorted(self._queued)[(len(self._queued) - 1) // 2] / max(
                    1, saturated
                )
                if own_cores > LEAST_OWN_CORES:
                    queueing = _own_slowdown(old, new) or queueing
        cores = min(len(cpus), self._quota_cores or len(cpus))
        speed = max(self._speeds)
        return Reading(speed, self._machine, cpus, cores, own_cores, others_cores, queueing)

    def _count(self) -> _Counters:
        busy_s, runnable, threads_ns = {}, 0, {}
        for name, *fields in map(str.split, _read(self._root / "proc/stat").splitlines()):
            if name.startswith("cpu") and name != "cpu":
                user, nice, system, _, _, *interrupts_and_stolen = map(int, fields[:8])
                ticks = user + nice + system + sum(interrupts_and_stolen)
                busy_s[int(name[3:])] = ticks / os.sysconf("SC_CLK_TCK")
            elif name == "procs_running":
                runnable = int(fields[0])
        with suppress(OSError):
            for thread in islice((self._root / "proc/self/task").iterdir(), MAX_THREADS):
                if fields := _read(thread / "schedstat").split():
                    threads_ns[thread.name] = int(fields[0]), int(fields[1])
        return _Counters(monotonic(), process_time(), busy_s, runnable, threads_ns)


def others_cores(reading: Reading, own_sites: list[Reading]) -> float | None:
    """The cores that other programs want at a site. This one's sites may share its CPUs."""
    if reading.others_cores is None:
        return None
    own_cores = sum(
        each.own_cores * len(each.cpus & reading.cpus) / len(each.cpus)
        for each in own_sites
        if each.machine == reading.machine and each is not reading
    )
    return max(0.0, reading.others_cores - own_cores) * reading.queueing


def quota_cores(root: Path) -> float | None:
    """The tightest CPU quota of this process's cgroup and its ancestors, at their usual mounts."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(path.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / controllers / p for p in (own, *own.parents)):
                names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
                words = " ".join(_read(folder / name) for name in names).split()
                if len(words) == 2 and words[0].isdigit():
                    quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def _own_slowdown(old: _Counters, new: _Counters) -> float | None:
    ran_ns = waited_ns = 0
    for thread, (ran, waited) in new.threads_ns.items():
        before = old.threads_ns.get(thread, (0, 0))
        ran_ns, waited_ns = ran_ns + ran - before[0], waited_ns + waited - before[1]
    return 1 + max(0, waited_ns) / ran_ns if ran_ns > 0 else None


def _speed() -> float:
    began_s, total = thread_time(), 0
    for step in range(SPEED_STEPS):
        total += step * step % 7
    return SPEED_STEPS / max(1e-6, thread_time() - began_s)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
