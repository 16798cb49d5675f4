"""What every part of one invoker shares."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from roost.bus.messages import ToController
from roost.bus.supervision import report
from roost.host.cgroups.manager import Cgroups
from roost.host.environments import Environments
from roost.invoker.variables import sets_threads
from roost.model.apps import Code
from roost.model.calls import Failure
from roost.model.errors import RoostError
from roost.model.nodes import NodeInfo
from roost.model.settings.variables import Variables
from roost.policy.cores.topology import Topology
from roost.store.blobs.files import Blobs

T = TypeVar("T")


@dataclass
class Controllers:
    """Where workers reach the controllers. It changes as they come and go."""

    # Separated by commas.
    url: str
    # The certificates that vouch for them, in PEM, if the system's own do not.
    ca: str | None = None
    # The cluster's own certificate, in PEM, which they show at their http:// URLs.
    certificate: str | None = None
    # A port of this node's loopback that leads to them, for actions that run as processes.
    relay_url: str | None = None


@dataclass(frozen=True)
class NodeContext:
    info: NodeInfo
    send: Callable[[ToController], None]
    blobs: Blobs
    cgroups: Cgroups
    environments: Environments
    # The node's own folder. It holds only what can be made again.
    scratch: Path
    controllers: Controllers
    # The part of this process's CPU use to charge to this node.
    overhead_share: float = 1.0
    # Of the node's own CPUs. None if its workers are not to be pinned.
    topology: Topology | None = None
    # Whether it sets CPU weights by its calls' claims.
    shares_cpu: bool = True
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)

    @property
    def files(self) -> Path:
        """Where the files that deployed functions write are kept."""
        return self.scratch.parent / "files" / self.info.name

    @property
    def spool(self) -> Path:
        """Where zygotes and workers leave what is too large for a message."""
        return self.scratch / "spool"

    def app_settings(self, code: Code, credential: str, variables: Variables) -> dict[str, object]:
        """What a zygote and a container are both told of the app that they are for."""
        return {
            "app": code.app,
            "version": code.version,
            "modules": code.modules,
            "folder": code.folder,
            "import_paths": code.import_paths,
            "sets_threads": sets_threads(variables),
            "entry": code.entry,
            "origin": code.origin,
            "is_action": code.action is not None,
            "action": code.action and asdict(code.action),
            "url": self.controllers.url,
            "ca": self.controllers.ca,
            "certificate": self.controllers.certificate,
            "relay_url": self.controllers.relay_url,
            "credential": credential,
            "cpus": self.info.cpus,
        }

    def start_task(
        self, work: Coroutine[Any, Any, T], on_error: Callable[[Failure], None] | None = None
    ) -> asyncio.Task[T]:
        """Run work in the background. An error is logged, and passed to `on_error`."""

        def ended(task: asyncio.Task[T]) -> None:
            self.tasks.discard(task)
            if task.cancelled() or (error := task.exception()) is None:
                return
            if on_error is not None:
                on_error(report("invoker", error))
            elif not isinstance(error, RoostError):
                # A RoostError, as of a pull that fails, is the answer to whoever awaits the task.
                report("invoker", error)

        task = self.loop.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(ended)
        return task
