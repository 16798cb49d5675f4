"""Which of a node's GPUs a new worker gets, and which idle workers must leave them.

A worker keeps its devices for life. Room is counted in parts of a device: a worker with whole
devices takes all of each, and one with a fraction takes what `share` says.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from roost.model.gpus import Gpu, GpuReport
from roost.policy.nodes.eviction import saving_s
from roost.policy.nodes.request import Request
from roost.policy.nodes.state import GpuHold, NodeState, WorkerState

# As for a node's memory, a quarter more than was measured.
HEADROOM = 1.25
# NVML counts what the driver reserves as used. Other processes count only past this part of a
# device, or two halves would never fit.
DRIVER_SHARE = 0.05
# Evicting an idle worker is better than a whole device of which other processes hold this much.
CROWDED_SHARE = 0.5
# So that ten tenths fit.
FULL = 1.000001
# A worker with a backlog keeps its device for this many times the length of its start. Two
# functions that take turns on one device then spend at most a quarter of the time loading.
STAY_STARTS = 4


class Assignment(NamedTuple):
    devices: tuple[str, ...]
    evict: tuple[WorkerState, ...] = ()
    # The worker's own callers hold some of these devices while they wait for it.
    is_guest: bool = False


class _Option(NamedTuple):
    """The cost of using one device. The best option sorts first."""

    is_guest: bool
    # Other processes leave too little of it.
    is_crowded: bool
    evicts_min_warm: bool
    lost_s: float
    evictions: int
    # Fractions go to the fullest device, which leaves others whole. Whole ones go to the emptiest.
    fit: float
    position: int
    evict: tuple[WorkerState, ...]


def share(gpu: Gpu, request: Request, hold: GpuHold | None = None) -> float:
    """The part of a device that a worker takes, or a new one would.

    For the fraction f and the measured part m it is max(m, min(f, 1.25 m)), and max(m, f) until
    a worker of the function has been measured after a call.
    """
    asked = request.kind.gpus
    if asked >= 1 or not gpu.memory_bytes:
        return min(1.0, asked)
    peak_bytes = max(request.gpu_bytes or 0, (hold and hold.peak_bytes) or 0)
    measured = min(1.0, peak_bytes / gpu.memory_bytes)
    is_known = request.gpu_bytes is not None or (hold is not None and hold.is_loaded)
    return max(measured, min(asked, HEADROOM * measured) if is_known else asked)


def holders(node: NodeState, gpu: Gpu) -> list[WorkerState]:
    return [each for each in node.workers.values() if each.gpu and gpu.id in each.gpu.devices]


def report_of(node: NodeState, gpu: Gpu) -> GpuReport:
    """The device's latest figures, which are all unknown if the node has sent none."""
    return next((each for each in node.report.gpus if each.id == gpu.id), GpuReport(gpu.id))


def load(node: NodeState, gpu: Gpu) -> float:
    """The part of a device that is taken, by workers and by other processes."""
    workers = holders(node, gpu)
    return _shares(gpu, workers) + _foreign_share(node, gpu, workers)


def assign(
    node: NodeState, request: Request, leaving: Collection[WorkerState], now_s: float
) -> Assignment | None:
    """The devices that cost least to make room on, once `leaving` have gone. None if too few."""
    gone = {worker.id for worker in leaving}
    hosts = request.gpu_hosts if request.overdue else frozenset()
    if any(each.gpu and each.id not in hosts for each in node.busy.values()):
        # The end of that call may free a device.
        hosts = frozenset()
    found = (_option(node, n, request, gone, hosts, now_s) for n in range(len(node.info.gpus)))
    count = math.ceil(request.kind.gpus)
    if len(best := sorted(filter(None, found))[:count]) < count:
        return None
    return Assignment(
        tuple(node.info.gpus[position].id for position in sorted(each.position for each in best)),
        tuple({worker.id: worker for each in best for worker in each.evict}.values()),
        any(each.is_guest for each in best),
    )


def has_stay(worker: WorkerState, now_s: float) -> bool:
    """Whether a worker keeps its devices for now, since it has a backlog and has just loaded."""
    if worker.gpu is None or worker.request.backlog == 1:
        return False
    return now_s - worker.gpu.since_s < STAY_STARTS * worker.request.cold_s


def surplus(node: NodeState, gpu: Gpu, now_s: float) -> list[WorkerState]:
    """The idle workers to evict from a shared device that has turned out to be too full."""
    workers, excess = holders(node, gpu), load(node, gpu) - FULL
    if excess <= 0 or any(worker.gpu and worker.gpu.is_guest for worker in workers):
        return []
    # The one that was used last stays, even if it alone is too much.
    workers.sort(key=lambda worker: (not worker.request.is_prewarm, worker.since_s))
    idle = [each for each in workers[:-1] if not (each.calls or each.holds_components)]
    return _cheapest(node, gpu, idle, excess, None, now_s)


def _option(
    node: NodeState,
    position: int,
    request: Request,
    gone: Collection[int],
    hosts: Collection[int],
    now_s: float,
) -> _Option | None:
    gpu, is_whole = node.info.gpus[position], request.kind.gpus >= 1
    present = holders(node, gpu)
    foreign = _foreign_share(node, gpu, present)
    workers = [worker for worker in present if worker.id not in gone]
    taken = _shares(gpu, workers) + foreign
    excess = math.inf if is_whole else taken + share(gpu, request) - FULL
    if any(worker.request.kind.gpus >= 1 for worker in workers):
        excess = math.inf
    idle = [worker for worker in workers if _may_evict(worker, request, now_s)]
    evict = _cheapest(node, gpu, idle, excess, request, now_s)
    staying = {worker.id for worker in workers} - {worker.id for worker in evict}
    # With no worker left to wait for, it gets its try beside whatever else is there.
    is_guest = bool(staying) and _shares(gpu, evict) < excess
    if is_guest and not all(worker_id in hosts for worker_id in staying):
        return None
    is_crowded = foreign > CROWDED_SHARE if is_whole else _shares(gpu, evict) < excess
    return _Option(
        is_guest,
        is_crowded,
        any(worker.for_min_warm for worker in evict),
        sum(_lost_s(node, worker, request, now_s) for worker in evict),
        len(evict),
        foreign if is_whole or is_crowded else -taken,
        position,
        tuple(evict),
    )


def _may_evict(worker: WorkerState, request: Request, now_s: float) -> bool:
    if worker.calls or worker.holds_components:
        return False
    if request.is_prewarm:
        is_sibling = worker.request.kind.version == request.kind.version
        return _is_replaced(worker, request) or not (worker.for_min_warm or is_sibling)
    return not has_stay(worker, now_s)


def _is_replaced(worker: WorkerState, request: Request) -> bool:
    """Whether the request is a release's, and the worker is of that function's old version."""
    old, new = worker.request, request
    is_same = (old.namespace, old.kind.function) == (new.namespace, new.kind.function)
    return new.is_prewarm and is_same and old.kind.version != new.kind.version


def _lost_s(node: NodeState, worker: WorkerState, request: Request | None, now_s: float) -> float:
    return 0.0 if request and _is_replaced(worker, request) else saving_s(node, worker, now_s)


def _cheapest(
    node: NodeState,
    gpu: Gpu,
    idle: list[WorkerState],
    excess: float,
    request: Request | None,
    now_s: float,
) -> list[WorkerState]:
    """The idle workers that save least for their share, until `excess` is freed or all go."""

    def rank(worker: WorkerState) -> tuple[bool, float]:
        is_kept = worker.for_min_warm and not (request and _is_replaced(worker, request))
        return is_kept, _lost_s(node, worker, request, now_s) / max(1e-6, _shares(gpu, [worker]))

    chosen = []
    for worker in sorted(idle, key=rank):
        if excess > 0:
            chosen.append(worker)
            excess -= _shares(gpu, [worker])
    return chosen


def _shares(gpu: Gpu, workers: list[WorkerState]) -> float:
    return sum(share(gpu, worker.request, worker.gpu) for worker in workers)


def _foreign_share(node: NodeState, gpu: Gpu, workers: list[WorkerState]) -> float:
    """The part of a device that is known to be held by processes other than its workers."""
    report = report_of(node, gpu)
    if report.used_bytes is None or not gpu.memory_bytes:
        return 0.0
    measured = dict(report.worker_bytes)
    # Where NVML does not show a worker, its memory is among the rest and must not count twice.
    unseen = [each for each in workers if each.id not in measured and not each.starting]
    rest = (report.used_bytes - sum(measured.values())) / gpu.memory_bytes
    rest -= _shares(gpu, unseen)
    return max(0.0, rest - DRIVER_SHARE)
