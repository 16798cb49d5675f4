"""What a worker's pin and CPU weight should be, and bringing it there without holding up the loop.

Only the latest setting counts, so those that arrive while another is being applied are merged.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from roost.host.cgroups.worker import WorkerCgroup
from roost.host.machine import allowed_mems
from roost.host.steering import SteeredTree
from roost.invoker.context import NodeContext

# The range of cgroup v1's cpu.shares reaches down to this, and that of v2's cpu.weight up to this.
MIN_WEIGHT, MAX_WEIGHT = 2 / 1024, 100.0
# Moving one worker's pages can take seconds, which should not hold up the others.
THREADS = 3

# CPUs and memory nodes.
Cpuset = tuple[tuple[int, ...], tuple[int, ...]]


class SteeredWorkers:
    """The workers of one node whose pins and CPU weights are set together.

    While any has been weighed, the others are weighed too, at 1. Left alone they may share one
    weight with the server, as a v2 cgroup or as a session under the kernel's autogroup.
    """

    def __init__(self, node: NodeContext) -> None:
        self.node = node
        self.everywhere: Cpuset = (tuple(sorted(node.info.cpus)), allowed_mems())
        self.members: set[Steering] = set()
        self.weighed: set[Steering] = set()
        self.threads = ThreadPoolExecutor(THREADS, thread_name_prefix="roost-steer")
        # Ended workers' cgroups, to be removed once they are empty.
        self.spent: list[WorkerCgroup] = []

    def sweep(self) -> None:
        self.spent = [each for each in self.spent if not each.remove()]


class Steering(ABC):
    """The wanted pin and weight of a worker. A subclass applies them to a process or container."""

    def __init__(self, steered: SteeredWorkers) -> None:
        self.steered = steered
        self._cpuset = self._applied_cpuset = steered.everywhere
        self._weight = 1.0 if steered.weighed else None
        self._applied_weight: float | None = None
        self._is_running = False
        # Set while a setting is being applied.
        self.applying: asyncio.Task[None] | None = None
        steered.members.add(self)

    def pin(self, cpus: Collection[int], mems: Collection[int]) -> None:
        all_cpus, all_mems = self.steered.everywhere
        self._cpuset = (_inside(all_cpus, cpus), _inside(all_mems, mems))
        self._follow()

    def weigh(self, weight: float) -> None:
        steered = self.steered
        if self not in steered.members:
            return
        self._weight = min(MAX_WEIGHT, max(MIN_WEIGHT, weight))
        self._follow()
        if not steered.weighed:
            for other in steered.members:
                other._weight = other._weight or 1.0
                other._follow()
        steered.weighed.add(self)

    def close(self) -> None:
        self._is_running = False
        self.steered.members.discard(self)
        self.steered.weighed.discard(self)

    def begin(self) -> None:
        """Start applying the pin and the weight, now that the worker exists."""
        self._is_running = self in self.steered.members
        self._follow()

    def _follow(self) -> None:
        if not self._is_running or self.applying is not None:
            return
        if self._weight and self._weight != self._applied_weight and self._weigh_now(self._weight):
            self._applied_weight = self._weight
        if self._is_behind:
            self.applying = self.steered.node.start_task(self._catch_up())

    @property
    def _is_behind(self) -> bool:
        return (self._cpuset, self._weight) != (self._applied_cpuset, self._applied_weight)

    async def _catch_up(self) -> None:
        try:
            while self._is_running and self._is_behind:
                cpuset = None if self._cpuset == self._applied_cpuset else self._cpuset
                weight = None if self._weight == self._applied_weight else self._weight
                self._applied_cpuset, self._applied_weight = self._cpuset, self._weight
                await self._apply(cpuset, weight)
        finally:
            self.applying = None

    def _weigh_now(self, weight: float) -> bool:
        """Apply the weight if that needs no waiting, and return whether it was applied."""
        return False

    @abstractmethod
    async def _apply(self, cpuset: Cpuset | None, weight: float | None) -> None:
        """Apply a pin and a weight. One that is None stays as it is."""


class ProcessSteering(Steering):
    _tree: SteeredTree | None = None

    def begin_with(self, pid: int, name: str) -> None:
        """Start steering a process. `name` is that of its memory cgroup, if it has one."""
        node = self.steered.node
        self._tree = SteeredTree(pid, node.cgroups, name, node.info.cpus)
        self.begin()

    def close(self) -> None:
        super().close()
        if self._tree is not None and (self.applying or self._tree.has_cgroups):
            self.steered.node.start_task(self._tidy(self._tree))

    def _weigh_now(self, weight: float) -> bool:
        return self._tree is not None and self._tree.weigh_at_once(weight)

    async def _apply(self, cpuset: Cpuset | None, weight: float | None) -> None:
        def apply() -> None:
            assert self._tree is not None
            if weight is not None:
                self._tree.weigh(weight)
            if cpuset is not None:
                self._tree.pin(*cpuset)

        await self.steered.node.loop.run_in_executor(self.steered.threads, apply)

    async def _tidy(self, tree: SteeredTree) -> None:
        if self.applying is not None:
            await asyncio.wait([self.applying])
        left = await self.steered.node.loop.run_in_executor(
            self.steered.threads, tree.remove_cgroups
        )
        self.steered.spent += left


def _inside(allowed: tuple[int, ...], wanted: Collection[int]) -> tuple[int, ...]:
    return tuple(sorted(set(wanted).intersection(allowed))) or allowed
