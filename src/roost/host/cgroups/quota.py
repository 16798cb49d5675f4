"""The CPU quota that this process's cgroups set, and how much of it is being used."""

from pathlib import Path
from typing import NamedTuple

from roost.host.cgroups.files import Location, counter, number, own_cgroup
from roost.worker.linux.procfs import read_text


class Quota(NamedTuple):
    cores: float
    # Counts the CPU time of every process under the quota. None if no such file is in sight.
    usage_file: Path | None

    def used_s(self) -> float | None:
        if self.usage_file is None:
            return None
        if self.usage_file.name == "cpu.stat":
            used_us = counter(self.usage_file, "usage_usec")
            return None if used_us is None else used_us / 1e6
        used_ns = number(read_text(self.usage_file))
        return None if used_ns is None else used_ns / 1e9


def cpu_quota() -> Quota | None:
    """The tightest CPU quota on this process's cgroup and its ancestors, without cpusets."""
    own = own_cgroup("cpu")
    if own is None:
        return None
    quotas = []
    for folder in own.lineage():
        if own.version == 1:
            quota, period = (
                read_text(folder / "cpu.cfs_quota_us"),
                read_text(folder / "cpu.cfs_period_us"),
            )
        else:
            quota, _, period = read_text(folder / "cpu.max").partition(" ")
        quota_us, period_us = number(quota), number(period)
        if quota_us and period_us:
            quotas.append(Quota(quota_us / period_us, _usage_file(own, folder)))
    # Of equal ones the outermost, which more processes share.
    return min(reversed(quotas), key=lambda each: each.cores, default=None)


def cpu_limit_cores() -> float | None:
    quota = cpu_quota()
    return None if quota is None else quota.cores


def _usage_file(own: Location, folder: Path) -> Path | None:
    if own.version == 2:
        return folder / "cpu.stat"
    # v1 counts in another controller. If that is mounted apart, only a cgroup of the same name
    # can be taken to hold the same processes.
    counting = own_cgroup("cpuacct")
    if counting is None or counting.version != 1:
        return None
    if counting.path.relative_to(counting.mount) != own.path.relative_to(own.mount):
        return None
    return counting.mount / folder.relative_to(own.mount) / "cpuacct.usage"
