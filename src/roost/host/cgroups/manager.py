"""Workers' cgroups, on v1 or v2, and the limits that this process's own cgroups set.

Each controller can be missing on its own. Memory is set up at once, and the other two when they are
first needed, as far as that is possible. `hierarchy` shows the layout.
"""

import os
import re
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Literal, get_args

from roost.host.cgroups.files import Location, counter, number, own_cgroup
from roost.host.cgroups.hierarchy import Hierarchy, Unusable
from roost.host.cgroups.worker import WorkerCgroup
from roost.host.machine import allowed_cpus
from roost.worker.linux.procfs import read_text

Controller = Literal["memory", "cpuset", "cpu"]

CONTROLLERS: tuple[Controller, ...] = get_args(Controller)

_NAME = re.compile(r"\w[\w.:@-]{0,119}")
# v1 spells "no limit" as the largest multiple of the page size below 2^63.
_UNLIMITED_BYTES = 2**62
_NOT_MOUNTED = "this process's cgroup is not mounted; mount it, writable, at /sys/fs/cgroup"


class Cgroups:
    """One server's cgroups, or the reasons why there are none. Any thread may use it."""

    def __init__(self) -> None:
        # Controllers that are mounted together, as all are on v2, have the same one.
        self._hierarchies: dict[Controller, Hierarchy] = {}
        # Of those that have been tried. None if it works.
        self._reasons: dict[Controller, str | None] = {}
        self._lock = threading.Lock()

    @classmethod
    def disabled(cls, reason: str) -> "Cgroups":
        cgroups = cls()
        cgroups._reasons = dict.fromkeys(CONTROLLERS, reason)
        return cgroups

    @classmethod
    def open(cls, name: str) -> "Cgroups":
        """Set up a server's cgroups, and clear those that its crash has left. Never raises.

        Call this before starting any child process: on v2 a child would share the cgroup.
        """
        if not _NAME.fullmatch(name):
            return cls.disabled(f"{name[:80]!r} cannot be the name of a cgroup")
        cgroups = cls()
        mounted: dict[Location, Hierarchy] = {}
        # All before the first is opened, which on v2 moves this process.
        places = {controller: own_cgroup(controller) for controller in CONTROLLERS}
        for controller, own in places.items():
            if own is None:
                cgroups._reasons[controller] = _NOT_MOUNTED
                continue
            if own not in mounted:
                mounted[own] = Hierarchy(own, name)
            cgroups._hierarchies[controller] = mounted[own]
            cgroups._open(controller)
        wanted = [h for c, h in cgroups._hierarchies.items() if not cgroups._reasons.get(c)]
        for hierarchy in set(mounted.values()).difference(wanted):
            hierarchy.close()
        return cgroups

    @property
    def limits_memory(self) -> bool:
        return self._reasons["memory"] is None

    def version(self, controller: Controller) -> int | None:
        hierarchy = self._hierarchies.get(controller)
        return hierarchy.version if hierarchy else None

    def lacks(self, controller: Controller) -> str | None:
        """Why the controller cannot be used, or None. The first time, this sets it up."""
        with self._lock:
            if controller not in self._reasons:
                self._reasons[controller] = self._set_up(controller)
            return self._reasons[controller]

    def create(
        self, worker_id: str, memory_limit_bytes: int | None, cpus: Collection[int] = ()
    ) -> WorkerCgroup | None:
        """A worker's memory cgroup. None if there are none or the kernel refuses this one."""
        if self.limits_memory and _NAME.fullmatch(worker_id):
            with suppress(OSError):
                return self._create("memory", worker_id, cpus, memory_limit_bytes)
        return None

    def provide(
        self, controller: Controller, worker_id: str, cpus: Collection[int]
    ) -> WorkerCgroup | None:
        """Return the worker's cgroup for a controller, and make it if there is none. Blocks."""
        if self.lacks(controller) is None and _NAME.fullmatch(worker_id):
            hierarchy = self._hierarchies[controller]
            if (path := hierarchy.worker_path(worker_id)).is_dir():
                return WorkerCgroup(path, hierarchy.version)
            with suppress(OSError):
                return self._create(controller, worker_id, cpus, None)
        return None

    def close(self) -> None:
        """Kill the workers that remain and put the host back as it was."""
        with self._lock:
            for controller in CONTROLLERS:
                reason = self._reasons.get(controller)
                self._reasons[controller] = reason or "the cgroups were closed"
            for hierarchy in self._hierarchies.values():
                hierarchy.close()

    def _open(self, controller: Controller) -> None:
        hierarchy = self._hierarchies[controller]
        try:
            if hierarchy.has_leftovers:
                hierarchy.take()
            if hierarchy.version == 2:
                hierarchy.make_way(controller)
            if hierarchy.version == 2 and controller == "cpuset":
                # Later, kernels before 6.2 would reset every zygote's and worker's affinity.
                hierarchy.hand_down(controller)
        except (Unusable, OSError) as error:
            self._reasons[controller] = hierarchy.explain(error, controller)
        if controller == "memory":
            self.lacks(controller)

    def _set_up(self, controller: Controller) -> str | None:
        hierarchy = self._hierarchies[controller]
        try:
            hierarchy.hand_down(controller)
            # Find out now, while the reason can be reported, whether it can really be set.
            probe = self._create(
                controller, ".probe", (), 2**30 if controller == "memory" else None
            )
            try:
                if controller == "cpu":
                    probe.weigh(1.0)
            finally:
                probe.remove()
        except (Unusable, OSError) as error:
            return hierarchy.explain(error, controller)
        return None

    def _create(
        self, controller: Controller, worker_id: str, cpus: Collection[int], limit_bytes: int | None
    ) -> WorkerCgroup:
        hierarchy = self._hierarchies[controller]
        path = hierarchy.worker_path(worker_id)
        path.mkdir()
        cgroup = WorkerCgroup(path, hierarchy.version)
        try:
            if limit_bytes is not None:
                cgroup.limit_memory(limit_bytes)
            # Whatever it is for: before Linux 6.2, joining it replaces the worker's affinity.
            if controller == "cpuset" or (path / "cpuset.cpus").exists():
                cgroup.confine(cpus or allowed_cpus())
        except OSError:
            cgroup.remove()
            raise
        return cgroup


def total_memory_bytes() -> int:
    """Physical memory, or the limit of this process's cgroup if that is lower."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical_bytes, memory_limit_bytes() or physical_bytes)


def memory_limit_bytes() -> int | None:
    """The tightest memory limit on this process's cgroup and its ancestors."""
    own = own_cgroup("memory")
    if own is None:
        return None
    files = ["memory.limit_in_bytes"] if own.version == 1 else ["memory.max", "memory.high"]
    limits = [number(read_text(folder / file)) for folder in own.lineage() for file in files]
    if own.version == 1:
        # This one also covers the ancestors that a container cannot see.
        limits.append(counter(own.path / "memory.stat", "hierarchical_memory_limit"))
    return min((n for n in limits if n is not None and n < _UNLIMITED_BYTES), default=None)
