"""Slices this machine into nodes, and starts their invokers."""

from roost.host.cgroups import Cgroups, cpu_limit_cores
from roost.host.machine import allowed_cpus, total_memory_bytes
from roost.invoker.invoker import Invoker
from roost.invoker.site import Site
from roost.model.limits import MB
from roost.model.nodes import NodeInfo
from roost.server.settings import Settings

# The rest is for the kernel, the page cache and Roost itself.
WORKER_MEMORY_FRACTION = 0.8


def slice_machine(settings: Settings, cgroups: Cgroups) -> list[NodeInfo]:
    cpus, count = allowed_cpus(), settings.nodes
    quota_share = min(1.0, (cpu_limit_cores() or len(cpus)) / len(cpus))
    nodes = []
    for index in range(count):
        own = tuple(cpus[index * len(cpus) // count : (index + 1) * len(cpus) // count])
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
                memory_limits_by=f"cgroup v{cgroups.version}" if cgroups.limits_memory else "/proc",
                sandbox="docker" if settings.sandbox == "docker" else "process",
            )
        )
    return nodes


async def start_invoker(settings: Settings, site: Site) -> Invoker:
    invoker = Invoker(site)
    invoker.start()
    return invoker
