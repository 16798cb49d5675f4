"""What a node says of itself, and the reasons kept with a choice of node.

`Candidate` and `Placement` are stored by position: add fields at the end, with a default.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from roost.model.calls import Start
from roost.model.gpus import Gpu, GpuReport
from roost.model.usage import Rates

Sandbox = Literal["process", "docker"]


@dataclass(frozen=True, slots=True)
class NodeInfo:
    name: str
    cpus: tuple[int, ...]
    # Less than len(cpus) under a CPU quota.
    cores: float
    memory_bytes: int
    max_workers: int
    disk_bytes_per_s: float
    net_bytes_per_s: float
    labels: tuple[str, ...] = ()
    memory_limits_by: str = "/proc"
    sandbox: Sandbox = "process"
    # The CPUs and memory nodes of each, in cpuset syntax.
    domains: tuple[tuple[str, str], ...] = ()
    gpus: tuple[Gpu, ...] = ()


@dataclass(frozen=True, slots=True)
class WorkerReport:
    """One worker's usage since its last sample, or since its call began if that is later."""

    worker: int
    running_s: float | None
    rates: Rates | None
    memory_bytes: int | None
    # What to keep for its call, if that is outgrowing its charge.
    wanted_bytes: int = 0
    # Whether its call was on a CPU or waiting for one. A wait is not in `rates` until it has ended.
    is_runnable: bool = False


class Pinned(NamedTuple):
    # NAMESPACE/APP.FUNCTION
    service: str
    cpus: str
    mems: str


@dataclass(frozen=True, slots=True)
class NodeReport:
    workers: tuple[WorkerReport, ...] = ()
    # The memory of each zygote, by the name of its image.
    loaded: tuple[tuple[str, int], ...] = ()
    overhead_cores: float | None = None
    # What other processes take of the node's `cores`, which under a quota is not all that they use.
    foreign_cores: float | None = None
    foreign_io_bytes_per_s: float | None = None
    foreign_net_bytes_per_s: float | None = None
    pins: tuple[Pinned, ...] = ()
    # Why it can start no worker for now.
    obstacle: str | None = None
    # How its disk is too full for it to take calls.
    disk_full: str | None = None
    # How it is too full for a call's large arguments. The node still takes other calls.
    disk_short: str | None = None
    gpus: tuple[GpuReport, ...] = ()
    # The workers that it has paused for lack of memory.
    paused: tuple[int, ...] = ()

    @property
    def disk_trouble(self) -> str | None:
        return self.disk_full or self.disk_short


class Candidate(NamedTuple):
    """One node in one decision: its score and the terms that add up to it, or why it was out."""

    node: str
    score: float | None = None
    terms: dict[str, float] | None = None
    start: Start | None = None
    limit: str | None = None
    reason: str | None = None


class Placement(NamedTuple):
    policy: str
    candidates: list[Candidate]
    cpu_cores: float
    expected_run_s: float
    explored: bool = False
