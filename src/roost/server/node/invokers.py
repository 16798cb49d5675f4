"""Starts the invoker of one of this machine's nodes, for processes or for Docker."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from roost.bus.messages import ToController
from roost.host.cgroups.manager import Cgroups
from roost.host.environments import Environments
from roost.invoker.context import Controllers, NodeContext
from roost.invoker.invoker import Invoker
from roost.model.errors import InvalidInput
from roost.model.nodes import NodeInfo
from roost.server.node.slicing import machine_topology
from roost.server.process import name_after
from roost.server.settings import Settings
from roost.store.blobs.files import Blobs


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
