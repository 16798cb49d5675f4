"""What all the containers of one node share: the engine, their images and their confinement."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from roost.host.docker.engine import Engine, EngineError, Network, makes_cgroups
from roost.host.docker.mounts import MountRules
from roost.host.docker.users import container_user
from roost.host.docker.weights import Weigher
from roost.invoker.context import NodeContext
from roost.invoker.decisions.shaping import Shaping
from roost.invoker.docker.actions.reaper import ContainerReaper
from roost.invoker.workers.steering import SteeredWorkers
from roost.model import events
from roost.model.errors import LoadFailed, Unavailable
from roost.model.limits import MB
from roost.model.settings.options import Mount
from roost.wire.workers import container

T = TypeVar("T")

NODE_LABEL = "roost.node"
# Every container is on it, and none can reach another there.
NETWORK = "roost-isolated"
MAX_PIDS = 4096
# `memory_mb` does not count the interpreter, which a fork shares and a container has to itself.
INTERPRETER_MB = 16
# The engine does much of a start under locks, and more at once only makes each take longer.
STARTS_AT_ONCE = 4
# For entry points that unpack code, set its owner and go on as another user.
ACTION_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")


class UnusableImage(LoadFailed):
    """An image is missing, or cannot run Roost."""


class DockerContext:
    def __init__(
        self, node: NodeContext, engine: Engine, info: dict[str, Any], name: str, rules: MountRules
    ) -> None:
        """`info` is the engine's. `name` labels this node's containers, in every run of it."""
        self.node = node
        self.engine = engine
        self.name = name
        self.rules = rules
        self.has_cgroups = makes_cgroups(info)
        self.limits_memory = bool(info.get("MemoryLimit"))
        self.sets_cpusets = bool(info.get("CPUSet"))
        self.sets_shares = bool(info.get("CPUShares"))
        self._is_cgroup_v2 = str(info.get("CgroupVersion")) == "2"
        self.weigher = Weigher(engine, is_cgroup_v2=self._is_cgroup_v2)
        self.steered = SteeredWorkers(node)
        # None where the network is not shared by claims.
        self.shaping: Shaping | None = None
        self.library = node.scratch / "library"
        self.starts = asyncio.Semaphore(STARTS_AT_ONCE)
        self._info = info
        self._reaper = ContainerReaper(engine)
        self._unremoved: set[str] = set()
        self._shared: dict[str, asyncio.Task[Any]] = {}

    @property
    def has_leftovers(self) -> bool:
        return bool(self._unremoved)

    async def remove_containers(self) -> None:
        """Remove all containers that have this node's label."""
        await self.engine.remove_labelled(f"{NODE_LABEL}={self.name}")

    async def image_id(
        self, name: str, remedy: str = ", or name another with image= or --image"
    ) -> str:
        """Look up an image's id afresh, since names can move, and pull it if it is missing."""
        if (image := await self.engine.image(name)) is not None:
            return str(image["Id"])
        try:
            await self.once(f"pull {name}", lambda: self.engine.pull(name))
            if (image := await self.engine.image(name)) is None:
                raise EngineError("the engine does not list it", 404)
        except EngineError as error:
            raise UnusableImage(
                f"the image {name} is not on {self.node.info.name} and could not be pulled: "
                f"{error}. Pull or build it there{remedy}"
            ) from None
        return str(image["Id"])

    async def once(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do the work, or join those who are waiting for the same."""
        if key not in self._shared:
            self._shared[key] = self.node.start_task(work())
            self._shared[key].add_done_callback(partial(self._forget, key))
        task: asyncio.Task[T] = self._shared[key]
        await asyncio.wait([task])
        if task.cancelled():
            raise Unavailable("its node was stopped")
        return task.result()

    def _forget(self, key: str, task: asyncio.Task[Any]) -> None:
        del self._shared[key]
        if not task.cancelled():
            # All who waited may have left, and asyncio would log an error that nobody took.
            task.exception()

    def abandon_shared_work(self) -> None:
        for task in self._shared.values():
            task.cancel()

    def config(
        self, image_id: str, mounts: Sequence[Mount], memory_mb: int | None, labels: dict[str, str]
    ) -> dict[str, Any]:
        """A worker container's settings. The engine's users can read them, so none is secret."""
        binds = [_bind(Mount(str(self.library), container.LIBRARY)), *map(_bind, mounts)]
        user = container_user(self._info, os.getuid(), os.getgid())
        host = {"Mounts": binds, "AutoRemove": True, "UsernsMode": user.userns_mode}
        return self._confined(image_id, memory_mb, labels, host) | {
            "Entrypoint": ["python3"],
            "Cmd": ["-u", "-Xutf8", "-c", container.BOOT],
            "WorkingDir": "/",
            "User": user.ids,
        }

    def action_config(
        self, image_id: str, memory_mb: int | None, labels: dict[str, str]
    ) -> dict[str, Any]:
        """An action container's settings. It is kept after it stops, to learn if memory ran out."""
        self._reaper.start()
        labels = labels | self._reaper.labels
        return self._confined(image_id, memory_mb, labels, {"CapAdd": ACTION_CAPABILITIES})

    async def network(self) -> Network:
        """Find or make the isolated network each time, since `docker network prune` removes it."""
        try:
            return await self.once("network", lambda: self.engine.isolated_network(NETWORK))
        except EngineError as error:
            if error.status is not None:
                events.error("isolation_failed", str(error))
            raise

    def _confined(
        self,
        image_id: str,
        memory_mb: int | None,
        labels: dict[str, str],
        own: Mapping[str, object],
    ) -> dict[str, object]:
        info = self.node.info
        host: dict[str, object] = {
            **own,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "IpcMode": "private",
            "Init": False,
            "LogConfig": {"Type": "none"},
            # The default of 64 MB is too little for arrays that processes share.
            "ShmSize": memory_mb * MB if memory_mb else info.memory_bytes,
        }
        if self._is_cgroup_v2:
            # Otherwise its /sys/fs/cgroup could be the whole machine's.
            host["CgroupnsMode"] = "private"
        if self._info.get("PidsLimit"):
            host["PidsLimit"] = MAX_PIDS
        if self.sets_cpusets:
            host["CpusetCpus"] = ",".join(map(str, info.cpus))
        if memory_mb is not None and self.limits_memory:
            host["Memory"] = host["MemorySwap"] = (memory_mb + INTERPRETER_MB) * MB
        return {
            "Image": image_id,
            "Healthcheck": {"Test": ["NONE"]},
            "Labels": {NODE_LABEL: self.name, **labels},
            "HostConfig": host,
        }

    def new_folder(self) -> Path:
        return self.node.scratch / "containers" / os.urandom(6).hex()

    async def remove(self, container_id: str) -> None:
        try:
            await self.engine.remove(container_id)
        except EngineError:
            self._unremoved.add(container_id)

    async def remove_leftovers(self) -> None:
        """Remove the containers that ended while the engine was down."""
        left, self._unremoved = self._unremoved, set()
        for container_id in left:
            await self.remove(container_id)


def _bind(mount: Mount) -> dict[str, object]:
    return {
        "Type": "bind",
        "Source": mount.host,
        "Target": mount.container,
        "ReadOnly": not mount.writable,
        # What is mounted beneath a read-only folder would stay writable.
        "BindOptions": {"NonRecursive": not mount.writable},
    }
