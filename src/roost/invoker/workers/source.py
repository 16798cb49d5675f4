"""Where a node's workers come from."""

from abc import ABC, abstractmethod

from roost.bus.messages import Load, WorkerSpec
from roost.invoker.workers.sandbox import Sandbox
from roost.invoker.workers.worker import Worker
from roost.model.apps import Requirements


class WorkerSource(ABC):
    """Starts a node's workers, from zygotes or as containers, as the bus's messages ask."""

    def __init__(self) -> None:
        # Why it can start no worker for now.
        self.obstacle: str | None = None
        # The versions that are unloaded as soon as they have no worker.
        self.retired: set[str] = set()

    @abstractmethod
    def equip(self, worker: Worker) -> None:
        """Give an action's worker the parts in which it differs from a function's."""

    @abstractmethod
    def sandbox(self, worker_id: int, spec: WorkerSpec) -> Sandbox: ...
    @abstractmethod
    def provide(self, worker: Worker) -> None: ...
    @abstractmethod
    def describe(self, load: Load) -> None: ...
    @abstractmethod
    def keep_files_of(self, apps: frozenset[tuple[str, str]]) -> None: ...
    @abstractmethod
    def sweep(self) -> None: ...
    @abstractmethod
    def stop(self) -> None: ...

    # The rest concern zygotes, and do nothing for containers.

    def preload(self, spec: WorkerSpec) -> None: ...  # noqa: B027
    def release(self, spared: tuple[str, ...], kept: tuple[str, ...]) -> None: ...  # noqa: B027
    def unload(self, images: tuple[str, ...]) -> None: ...  # noqa: B027
    def outdate(self, versions: tuple[str, ...], secret: str) -> None: ...  # noqa: B027

    def requirements_in_use(self) -> list[Requirements]:
        return []

    def loaded_bytes(self) -> dict[str, int]:
        """The memory of what is loaded apart from workers, by the name of its image."""
        return {}

    def own_pids(self) -> list[int]:
        """The processes whose CPU time is Roost's overhead."""
        return []
