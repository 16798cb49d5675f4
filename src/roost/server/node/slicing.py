"""Slices this machine into nodes, and starts their invokers."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from roost.bus.messages import ToController
from roost.formats.topologies import read_topology
from roost.host.cgroups.manager import Cgroups, total_memory_bytes
from roost.host.cgroups.quota import cpu_limit_cores
from roost.host.environments import Environments
from roost.host.gpus.choice import choose_gpus
from roost.host.gpus.nvml import find_gpus
from roost.host.machine import allowed_cpus
from roost.host.steering import allowed_mems
from roost.host.topology import this_machine
from roost.invoker.context import Controllers, NodeContext
from roost.invoker.invoker import Invoker
from roost.model.cpusets import format_cpuset
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.model.nodes import NodeInfo
from roost.policy.cores.slices import slice_cpus
from roost.policy.cores.topology import Topology
from roost.server.process import name_after
from roost.server.settings import Settings
from roost.store.blobs.files import Blobs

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


def open_environments(settings: Settings) -> Environments:
    return Environments(Path(settings.home, "envs"))


def make_context(
    settings: Settings,
    info: NodeInfo,
    send: Callable[[ToController], None],
    blobs: Blobs,
    cgroups: Cgroups,
    scratch: Path,
    controllers: Controllers,
) -> NodeContext:
    topology = None if settings.no_pin else machine_topology(settings.topology).within(info.cpus)
    return NodeContext(
        info, send, blobs, cgroups, open_environments(settings), scratch, controllers,
        overhead_share=1 / settings.nodes, topology=topology, shares_cpu=settings.shares_cpu,
    )  # fmt: skip


async def start_invoker(settings: Settings, context: NodeContext) -> Invoker:
    if settings.sandbox == "docker":
        return await _start_with_docker(settings, context)
    invoker = Invoker(context)
    invoker.start()
    return invoker


async def _start_with_docker(settings: Settings, context: NodeContext) -> Invoker:
    from roost.host.docker.engine import DEFAULT_SOCKET, Engine, EngineError
    from roost.host.docker.mounts import MountRules
    from roost.invoker.decisions.shaping import Shaping
    from roost.invoker.docker.containers import Containers
    from roost.invoker.docker.context import DockerContext
    from roost.invoker.docker.files import copy_library, remove_tree

    engine = Engine.from_environment()
    try:
        info = await engine.info()
    except EngineError as error:
        raise InvalidInput(
            f"--sandbox docker needs an engine: {error}; start it, or set DOCKER_HOST"
        ) from None
    if not info.get("CPUSet"):
        context = replace(context, topology=None)
    private = [
        (settings.home, "Roost's home"),
        (settings.blobs_folder, "Roost's blobs"),
        (settings.tls_key or settings.tls_cert, "the server's private key"),
        (engine.socket_path, "Docker's socket"),
        (DEFAULT_SOCKET, "Docker's socket"),
        (info.get("DockerRootDir"), "other containers' files"),
    ]
    rules = MountRules(settings.allow_mounts, {path: what for path, what in private if path})
    docker = DockerContext(context, engine, info, name_after(context.scratch), rules)
    if settings.shares_network:
        docker.shaping = Shaping(context.info.net_bytes_per_s, engine)
    # What a crash left.
    await docker.remove_containers()
    remove_tree(context.scratch)
    image = settings.image or "python:{}.{}-slim".format(*sys.version_info)
    invoker = Invoker(context, Containers(docker, image, Path(settings.home, "image-envs")))
    invoker.start()
    # Containers' folders are open to all, so that a container's user can reach them.
    context.scratch.chmod(0o700)
    copy_library(docker.library)
    return invoker
