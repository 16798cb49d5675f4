"""Slices this machine's CPUs, memory and GPUs into nodes."""

import os
from functools import cache
from pathlib import Path

from roost.formats.topologies import read_topology
from roost.host.cgroups.manager import Cgroups, total_memory_bytes
from roost.host.cgroups.quota import cpu_limit_cores
from roost.host.gpus.choice import choose_gpus
from roost.host.gpus.nvml import find_gpus
from roost.host.machine import allowed_cpus, allowed_mems
from roost.host.topology import this_machine
from roost.model.cpusets import format_cpuset
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.model.nodes import NodeInfo
from roost.policy.cores.slices import slice_cpus
from roost.policy.cores.topology import Topology
from roost.server.settings import Settings

# The rest is for the kernel, the page cache and Roost itself.
WORKER_MEMORY_FRACTION = 0.8


@cache
def machine_topology(source: str | None) -> Topology:
    """The topology of this process's CPUs. It is cached, since the source may be standard input."""
    if source is None:
        return this_machine()
    supplied, cpus = read_topology(Path(source)), allowed_cpus()
    if missing := set(cpus) - {cpu.id for cpu in supplied.cpus}:
        raise InvalidInput(
            f"--topology {source} lacks the CPUs {format_cpuset(missing)}, which Roost may use here"
        )
    return supplied.within(cpus, allowed_mems() or None)


def slice_machine(settings: Settings, cgroups: Cgroups) -> list[NodeInfo]:
    cpus, topology = allowed_cpus(), machine_topology(settings.topology)
    quota_share = min(1.0, (cpu_limit_cores() or len(cpus)) / len(cpus))
    nodes = []
    gpus = choose_gpus(find_gpus, settings.gpus, os.environ) if settings.nodes else ()
    limits_by = f"cgroup v{cgroups.version('memory')}" if cgroups.limits_memory else "/proc"
    for index, own in enumerate(slice_cpus(topology, settings.nodes)):
        fair_bytes = int(total_memory_bytes() * WORKER_MEMORY_FRACTION * len(own) / len(cpus))
        nodes.append(
            NodeInfo(
                name=f"node-{index + 1}",
                cpus=own,
                cores=len(own) * quota_share,
                memory_bytes=settings.memory_mb * MB if settings.memory_mb else fair_bytes,
                max_workers=settings.max_workers,
                disk_bytes_per_s=settings.disk_mb_per_s * MB,
                net_bytes_per_s=settings.net_mb_per_s * MB,
                labels=settings.labels,
                memory_limits_by="Docker" if settings.sandbox == "docker" else limits_by,
                sandbox="docker" if settings.sandbox == "docker" else "process",
                domains=tuple(
                    (format_cpuset(domain.cpus), format_cpuset(domain.mems))
                    for domain in topology.within(own).domains
                ),
                gpus=gpus[index :: settings.nodes],
            )
        )
    return nodes
