"""What confines one worker, and where a node's workers come from. Here too is the plain process."""

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol

from roost.bus.messages import Load, WorkerSpec
from roost.host.docker.profiles import Interval
from roost.host.processes import WorkerProbe
from roost.host.sockets import SocketTable
from roost.invoker.steering import Crew, ProcessSteering
from roost.model.apps import Requirements
from roost.model.limits import MB
from roost.model.shares import Claim
from roost.model.usage import Sample, Usage, usage_between
from roost.wire import protocol
from roost.wire.board import Board
from roost.worker.proctree import kill_tree

if TYPE_CHECKING:
    from roost.invoker.worker import Worker


class Probe(Protocol):
    """Measures a worker from outside. `WorkerProbe` says what each method gives."""

    def sample(self, sockets: SocketTable) -> Sample | None: ...
    def call_start(self) -> Sample | None: ...
    def private_bytes(self) -> int | None: ...
    def peak_bytes(self) -> int | None: ...
    def close(self) -> None: ...


class Sandbox(Protocol):
    # A cgroup that the worker is to join.
    join_path: str | None
    # Its limit, if no cgroup holds that.
    polled_memory_mb: int | None
    # The figures that may fall short when its probe takes them.
    partial: tuple[str, ...]

    def on_forked(self, pid: int, board: Board, own_sockets: Collection[int]) -> Probe: ...

    def kill(self) -> None:
        """The worker and its descendants. The worker hears of their end later."""

    def pin(self, cpus: Collection[int], mems: Collection[int]) -> None:
        """Keep the worker and its descendants to these CPUs, and prefer these memory nodes.

        Only those of the node count, and a list with none of them means all. Like `weigh`, this
        returns at once, never fails, and if the worker is yet to start, acts as soon as it has.
        """

    def weigh(self, weight: float) -> None:
        """Its CPU weight, from 0.002 to 100, where an ordinary process has 1.

        The first call joins a cgroup in the background, and later ones take microseconds. Without
        cgroups or privileges a weight can only fall.
        """

    def shape(self, claim: Claim) -> None:
        """Limit its own traffic to what that claim gets, if it has a network of its own."""

    def oom_kills(self) -> int: ...

    def interval(self) -> Interval | None:
        """Its latest use according to a container engine."""

    def offer_arguments(self, call: int, digest: str) -> bytes:
        """The path at which the worker finds this blob."""

    def withdraw_arguments(self, call: int) -> None: ...

    async def store_result(self, call: int) -> tuple[str, int]:
        """Move a spooled result into the blobs. Returns its digest and size."""

    def discard_result(self, call: int) -> None: ...

    def close(self) -> None:
        """The worker has ended."""


class Source(Protocol):
    """A node's zygotes, or its containers. The bus's messages say what most of these are for."""

    # Why it can start no worker for now.
    obstacle: str | None

    def worker_type(self, spec: WorkerSpec) -> "type[Worker] | None":
        """None for the worker of an app's function."""

    def sandbox(self, worker_id: int, spec: WorkerSpec) -> Sandbox: ...
    def provide(self, worker: "Worker") -> None: ...
    def describe(self, load: Load) -> None: ...
    def preload(self, spec: WorkerSpec) -> None: ...
    def release(self, spared: tuple[str, ...], kept: tuple[str, ...]) -> None: ...
    def unload(self, images: tuple[str, ...]) -> None: ...
    def outdate(self, versions: tuple[str, ...], secret: str) -> None: ...
    def retire(self, version: str) -> None: ...
    def keep_files_of(self, apps: frozenset[tuple[str, str]]) -> None: ...
    def is_retired(self, version: str) -> bool: ...
    def sweep(self) -> None: ...
    def stop(self) -> None: ...
    def requirements_in_use(self) -> list[Requirements]: ...

    def loaded_bytes(self) -> dict[str, int]:
        """The memory of what is loaded apart from workers, by the name of its image."""

    def own_pids(self) -> list[int]:
        """The processes whose CPU time is Roost's overhead."""


class ProcessSandbox:
    # From outside, threads and sockets that came and went between two samples cannot be seen.
    partial: tuple[str, ...] = ("cpu_wait_s", "net_bytes")

    def __init__(self, crew: Crew, worker_id: int, memory_mb: int | None) -> None:
        self._site = site = crew.site
        self._crew = crew
        self._worker_id = worker_id
        self._steering = ProcessSteering(crew)
        self._pid: int | None = None
        self._cgroup = None
        if memory_mb is not None:
            self._cgroup = site.cgroups.create(f"{worker_id:x}", memory_mb * MB, site.info.cpus)
        self.join_path = self._cgroup.join_path if self._cgroup else None
        self.polled_memory_mb = None if self._cgroup else memory_mb

    def on_forked(self, pid: int, board: Board, own_sockets: Collection[int]) -> Probe:
        self._pid = pid
        self._steering.begin_with(pid, f"{self._worker_id:x}")
        return WorkerProbe(pid, board, own_sockets)

    def kill(self) -> None:
        if self._pid is not None:
            kill_tree(self._pid)

    def pin(self, cpus: Collection[int], mems: Collection[int]) -> None:
        self._steering.pin(cpus, mems)

    def weigh(self, weight: float) -> None:
        self._steering.weigh(weight)

    def shape(self, claim: Claim) -> None:
        pass

    def oom_kills(self) -> int:
        return self._cgroup.oom_kills() if self._cgroup else 0

    def interval(self) -> Interval | None:
        return None

    def offer_arguments(self, call: int, digest: str) -> bytes:
        return bytes(self._site.blobs.path(digest))

    def withdraw_arguments(self, call: int) -> None:
        pass

    async def store_result(self, call: int) -> tuple[str, int]:
        file = self._site.spool / protocol.spool_name(self._worker_id, call)
        return await asyncio.to_thread(self._site.blobs.adopt, file)

    def discard_result(self, call: int) -> None:
        (self._site.spool / protocol.spool_name(self._worker_id, call)).unlink(missing_ok=True)

    def close(self) -> None:
        self._steering.close()
        if self._cgroup is not None:
            self._cgroup.kill()
            self._crew.spent.append(self._cgroup)


def measure_running(
    probe: Probe | None, partial: tuple[str, ...]
) -> tuple[Usage | None, float | None]:
    """The usage and run time of a call whose worker is about to lose its chance to say."""
    if probe is None:
        return None, None
    before, after = probe.call_start(), probe.sample(SocketTable())
    if before is None or after is None:
        return None, None
    return usage_between(before, after, probe.peak_bytes(), partial), after.at_s - before.at_s
