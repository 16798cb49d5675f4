"""Pinning and weighing a process with all its threads and descendants.

Cgroups do it where they can be had. Otherwise it is done as any user can, thread by thread, and
what is started later inherits it.
"""

import math
import os
import resource
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Literal

from roost.host.cgroups.manager import Cgroups
from roost.host.cgroups.worker import WorkerCgroup
from roost.host.machine import allowed_mems, own_status
from roost.host.pages import move_pages
from roost.host.time_slices import set_time_slice
from roost.worker.linux import procfs
from roost.worker.linux.proctree import descendants

# Each step of nice divides a thread's weight by this.
NICE_STEP = 1.25
LEAST_NICE, MOST_NICE = -20, 19
# However low its weight, a running thread keeps its CPU until a clock tick, and each wake-up of the
# server or of the disk's threads would wait for that. So a worker below this weight gets a slice
# that is longer than the kernel's default of up to 3 ms, which lets them preempt it.
LOW_WEIGHT, LONG_SLICE_NS = 0.25, 5_000_000
# A pass misses only what is born of those that it has yet to reach, so the second is nearly always
# the last. A tree that never stops growing must not hold the thread.
_MAX_PASSES = 8
_CAP_SYS_NICE = 23


class SteeredTree:
    """Pins and weighs a process and its descendants, for one thread at a time.

    Methods block unless they say otherwise, and never raise.
    """

    def __init__(self, pid: int, cgroups: Cgroups, name: str, home_cpus: Collection[int]) -> None:
        """Takes microseconds. `home_cpus` are those that it has while it is not pinned."""
        self._pid = pid
        self._born = _birth(pid)
        self._cgroups = cgroups
        self._name = name
        self._home_cpus = home_cpus
        # None where the controller was tried in vain. The two ways are never mixed, since from
        # Linux 6.2 on a narrow affinity would outlast a change of cpuset.
        self._joined: dict[str, WorkerCgroup | None] = {}
        self._made: list[WorkerCgroup] = []
        self._nice: int | None = None
        self._slice_ns = 0

    def pin(self, cpus: Collection[int], mems: Collection[int]) -> None:
        if not self._by_cgroup("cpuset", lambda cgroup: cgroup.confine(cpus)):
            self._each(self._threads, lambda thread: os.sched_setaffinity(thread, cpus))
        if mems and not set(allowed := allowed_mems()) <= set(mems):
            self._each(self._processes, lambda pid: move_pages(pid, allowed, mems))

    def weigh(self, weight: float) -> None:
        if not self._by_cgroup("cpu", lambda cgroup: cgroup.weigh(weight)):
            self._renice(weight)
        if (slice_ns := _slice_ns_for(weight)) != self._slice_ns:
            self._slice_ns = slice_ns
            self._each(self._threads, lambda tid: set_time_slice(tid, slice_ns))

    def weigh_at_once(self, weight: float) -> bool:
        """Set the weight if that takes only microseconds. Returns False if it needs `weigh`."""
        if (cgroup := self._joined.get("cpu")) is not None:
            with suppress(OSError):
                cgroup.weigh(weight)
        return cgroup is not None and _slice_ns_for(weight) == self._slice_ns

    @property
    def has_cgroups(self) -> bool:
        return bool(self._made)

    def remove_cgroups(self) -> list[WorkerCgroup]:
        """Remove the tree's cgroups, and return those that are not yet empty."""
        return [cgroup for cgroup in self._made if not cgroup.remove()]

    def _renice(self, weight: float) -> None:
        own = os.getpriority(os.PRIO_PROCESS, 0)
        # Without the privilege, it is as low as it has ever been.
        floor = min(least_nice(), own if self._nice is None else self._nice)
        nice = max(floor, nice_for(weight, own))
        if nice != (own if self._nice is None else self._nice):
            self._nice = nice
            self._each(self._threads, lambda tid: os.setpriority(os.PRIO_PROCESS, tid, nice))

    def _by_cgroup(
        self, controller: Literal["cpu", "cpuset"], setting: Callable[[WorkerCgroup], None]
    ) -> bool:
        if controller not in self._joined:
            self._joined[controller] = self._join(controller, setting)
        elif (cgroup := self._joined[controller]) is not None:
            with suppress(OSError):
                setting(cgroup)
        return self._joined[controller] is not None

    def _join(
        self, controller: Literal["cpu", "cpuset"], setting: Callable[[WorkerCgroup], None]
    ) -> WorkerCgroup | None:
        if not self._is_alive():
            return None
        cgroup = self._cgroups.provide(controller, self._name, self._home_cpus)
        if cgroup is None:
            return None
        self._made.append(cgroup)
        try:
            setting(cgroup)
        except OSError:
            return None
        self._each(lambda: set(self._processes()).difference(cgroup.members()), cgroup.adopt)
        return cgroup if self._pid in cgroup.members() else None

    def _each(self, find: Callable[[], Collection[int]], act: Callable[[int], None]) -> None:
        done: set[int] = set()
        for _ in range(_MAX_PASSES):
            if not (new := [each for each in find() if each not in done]):
                return
            # The worker first: only then do the children that it starts meanwhile follow.
            for each in sorted(new, key=lambda each: each != self._pid):
                with suppress(OSError):
                    act(each)
            done.update(new)

    def _processes(self) -> list[int]:
        tree = [self._pid, *descendants(self._pid)]
        return tree if self._is_alive() else []

    def _threads(self) -> list[int]:
        return [tid for pid in self._processes() for tid in procfs.numbered(f"/proc/{pid}/task")]

    def _is_alive(self) -> bool:
        return self._born is not None and _birth(self._pid) == self._born


def nice_for(weight: float, own_nice: int) -> int:
    """nice = own − log₁.₂₅ weight, within the kernel's range."""
    return min(MOST_NICE, max(LEAST_NICE, own_nice - round(math.log(weight, NICE_STEP))))


def least_nice() -> int:
    """The lowest nice value that this process may set. Above MOST_NICE if it may lower none."""
    capable = int(own_status("CapEff") or "0", 16) >> _CAP_SYS_NICE & 1
    # A capability inside a user namespace does not count for this.
    everyone = procfs.read("/proc/self/uid_map").split()[2:] in ([], [b"4294967295"])
    limit, _ = resource.getrlimit(resource.RLIMIT_NICE)
    if (capable and everyone) or limit == resource.RLIM_INFINITY:
        return LEAST_NICE
    return max(LEAST_NICE, 20 - limit)


def _slice_ns_for(weight: float) -> int:
    return LONG_SLICE_NS if weight < LOW_WEIGHT else 0


def _birth(pid: int) -> bytes | None:
    """A process's start time, which tells it from a later process with the same id."""
    fields = procfs.read(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 20)
    return fields[19] if fields else None
