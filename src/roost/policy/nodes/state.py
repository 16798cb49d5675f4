"""The picture of a node that decisions read: its last heartbeat, plus every placement since.

A call is charged what its profile predicts from the moment it is placed until a heartbeat has
measured it. Otherwise a burst would see one stale picture and pile onto one node.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from roost.model.cpusets import parse_cpuset
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.policy.nodes.happiness import Job, desired_cores, isolated_cores
from roost.policy.nodes.request import Request, WorkerKind

# Shorter stretches are dominated by the granularity of the kernel's counters.
MIN_MEASURED_S = 0.05
# However busy Roost itself is, the kernel still gives its workers a share.
MIN_AVAILABLE_FRACTION = 0.25
LOAD_SLACK_S = 5.0


@dataclass(slots=True)
class GpuHold:
    """A worker's devices, and its memory on all of them together."""

    devices: tuple[str, ...]
    since_s: float
    # It shares them with workers that would otherwise have them to themselves.
    is_guest: bool = False
    memory_bytes: int | None = None
    peak_bytes: int | None = None
    # It has been measured after a call, and so with what it loads.
    is_loaded: bool = False
    # Since it last fell idle: its most memory, and the sum and count of its devices' busy parts.
    call_bytes: int | None = None
    busy_sum: float = 0.0
    busy_samples: int = 0


@dataclass(slots=True)
class WorkerState:
    id: int
    # The request of its current or last call. Heartbeats correct its figures.
    request: Request
    memory_bytes: int = 0
    starting: bool = True
    calls: int = 0
    since_s: float = 0.0
    # The cores in use. None until the current call has been measured.
    used_cores: float | None = None
    # Its call has unfinished children, and presumably waits for them.
    has_children: bool = False
    # Kept for `min_warm`.
    for_min_warm: bool = False
    # It takes no more calls, since one of its secrets has changed.
    outdated: bool = False
    # Its keep-alive is 0, so it goes as soon as no call waits for it.
    single_use: bool = False
    # The chance of being used in this minute, if it has been idle since that was forecast.
    chance: float | None = None
    # Components that it has made would end with it, so it is not unloaded.
    holds_components: bool = False
    gpu: GpuHold | None = None

    @property
    def stays(self) -> bool:
        """Whether the worker stays however long it is idle."""
        return self.for_min_warm or self.holds_components

    def remaining_s(self, now_s: float) -> float:
        """The time left in its call. One that has overrun is expected to overrun as much again."""
        return abs(self.request.run_s - (now_s - self.since_s))

    def serves(self, urgent: bool) -> bool:
        """Whether the worker may run such a call. Without root, a lowered priority is for ever."""
        request = self.request
        return request.urgent == urgent or request.is_prewarm or self.holds_components


@dataclass(slots=True)
class NodeState:
    info: NodeInfo
    heard_at_s: float = 0.0
    # When a worker last had to go to make room.
    evicted_at_s: float = -math.inf
    # Names one run of its process, if it is on another machine.
    life: str | None = None
    # It finishes what it has and takes nothing more.
    draining: bool = False
    report: NodeReport = field(default_factory=NodeReport)
    available_cores: float = 0.0
    # By NAMESPACE/APP.FUNCTION.
    pins: dict[str, frozenset[int]] = field(default_factory=dict)
    # Processes that are not Roost's, as jobs of at most one core each.
    foreign_used: list[float] = field(default_factory=list)
    foreign_demands: list[float] = field(default_factory=list)
    disk_bytes_per_s: float = 0.0
    net_bytes_per_s: float = 0.0
    loaded: dict[str, int] = field(default_factory=dict)
    # Zygotes that no heartbeat has shown yet: their memory, and until when they are awaited.
    loading: dict[str, tuple[int, float]] = field(default_factory=dict)
    # By image: the chance of a call that would start cold without it, times that start's length.
    zygote_savings_s: dict[str, float] = field(default_factory=dict)
    workers: dict[int, WorkerState] = field(default_factory=dict)
    busy: dict[int, WorkerState] = field(default_factory=dict)
    # Both in the order in which the workers fell idle.
    idle: dict[int, WorkerState] = field(default_factory=dict)
    idle_by_kind: dict[WorkerKind, dict[int, WorkerState]] = field(default_factory=dict)
    # Neither busy nor idle: fused with another worker, whose calls alone they take.
    lent: dict[int, WorkerState] = field(default_factory=dict)
    starts_by_version: Counter[str] = field(default_factory=Counter)
    worker_bytes: int = 0
    zygote_bytes: int = 0

    def __post_init__(self) -> None:
        self.available_cores = self.info.cores
        self.disk_bytes_per_s = self.info.disk_bytes_per_s
        self.net_bytes_per_s = self.info.net_bytes_per_s

    @property
    def free_bytes(self) -> int:
        return self.info.memory_bytes - self.worker_bytes - self.zygote_bytes

    @property
    def has_zygotes(self) -> bool:
        """Whether the node forks workers. In the Docker sandbox each one imports its app."""
        return self.info.sandbox != "docker"

    def warm_worker(self, kind: WorkerKind, urgent: bool = False) -> WorkerState | None:
        """The idle worker used last, so that the others age out, or else one with a free slot."""
        if workers := self.idle_by_kind.get(kind):
            for worker in reversed(workers.values()):
                if worker.serves(urgent):
                    return worker
        if kind.concurrency == 1:
            return None
        open_workers = [
            worker
            for worker in self.busy.values()
            if worker.calls < kind.concurrency
            and worker.request.kind == kind
            and worker.serves(urgent)
            and not worker.outdated
        ]
        return min(open_workers, key=lambda worker: worker.calls, default=None)

    def has_loaded(self, kind: WorkerKind) -> bool:
        return kind.forks and (kind.image or kind.version) in self.loaded

    def lacks_zygote(self, kind: WorkerKind) -> bool:
        image = kind.image or kind.version
        there = image in self.loaded or image in self.loading
        return kind.forks and self.has_zygotes and not there

    def missing_zygote_bytes(self, request: Request) -> int:
        return request.zygote_bytes if self.lacks_zygote(request.kind) else 0

    def expect_zygote(self, request: Request, now_s: float) -> None:
        if self.lacks_zygote(request.kind):
            size_bytes = request.zygote_bytes
            until_s = now_s + LOAD_SLACK_S + 2 * request.cold_s
            self.loading[request.kind.image or request.kind.version] = (size_bytes, until_s)
            self.zygote_bytes += size_bytes

    def demands(self, urgent: bool = False) -> list[float]:
        """The cores that each job desires. With `urgent`, only jobs that would not yield to it."""
        return [cores for cores, _ in self._wanting(urgent) if cores > 0] + self.foreign_demands

    def jobs(self, urgent: bool = False) -> list[Job]:
        """Like `demands`, with each job's pin."""
        own = [(cores, self.pin_of(each)) for cores, each in self._wanting(urgent) if cores > 0]
        return [*own, *((cores, None) for cores in self.foreign_demands)]

    def pin_of(self, request: Request) -> frozenset[int] | None:
        return self.pins.get(f"{request.namespace}/{request.kind.function}")

    def finishing_workers(self) -> list[WorkerState]:
        """The busy workers whose calls will end. A host of components may run for ever."""
        return [worker for worker in self.busy.values() if worker.request.kind.node is None]

    def io_load(self) -> float:
        own = sum(worker.request.io_bytes_per_s for worker in self.busy.values())
        return own + (self.report.foreign_io_bytes_per_s or 0.0)

    def net_load(self) -> float:
        own = sum(worker.request.net_bytes_per_s for worker in self.busy.values())
        return own + (self.report.foreign_net_bytes_per_s or 0.0)

    def calls_in_flight(self) -> int:
        return sum(worker.calls for worker in self.busy.values())

    def occupy(self, worker_id: int, request: Request, calls: int, now_s: float) -> WorkerState:
        """Give calls to a worker, or to a new one if the id is new. It keeps `request` itself."""
        worker = self.workers.get(worker_id)
        if worker is not None and worker_id in self.busy:
            worker.calls += calls
            return worker
        if worker is None:
            worker = self.workers[worker_id] = WorkerState(worker_id, request)
            self.starts_by_version[request.kind.version] += 1
            self.expect_zygote(request, now_s)
        else:
            self._leave_idle(worker)
        worker.request = request
        worker.calls = calls
        worker.since_s = now_s
        worker.used_cores = worker.chance = None
        worker.has_children = False
        if request.memory_bytes > worker.memory_bytes:
            self._charge(worker, request.memory_bytes)
        self.busy[worker_id] = worker
        return worker

    def started(self, worker_id: int) -> None:
        worker = self.workers.get(worker_id)
        if worker is not None and worker.starting:
            self._end_start(worker)
            kind = worker.request.kind
            if kind.forks and self.has_zygotes:
                self.loaded.setdefault(kind.image or kind.version, 0)

    def release(self, worker_id: int, calls: int = 1) -> WorkerState | None:
        """Take so many calls off a busy worker. Returns it if that leaves it idle."""
        if (worker := self.busy.get(worker_id)) is None:
            return None
        worker.calls -= calls
        if worker.calls > 0:
            return None
        del self.busy[worker_id]
        self.idle[worker_id] = worker
        self.idle_by_kind.setdefault(worker.request.kind, {})[worker_id] = worker
        return worker

    def lend(self, worker_id: int, *, urgent: bool) -> None:
        worker = self.lent[worker_id] = self.idle[worker_id]
        self._leave_idle(worker)
        worker.calls, worker.used_cores, worker.chance = 1, None, None
        worker.request.urgent, worker.request.is_prewarm = urgent, False

    def take_back(self, worker_id: int) -> bool:
        """Make a lent worker idle. False if it was not lent."""
        if (worker := self.lent.pop(worker_id, None)) is not None:
            self.busy[worker_id] = worker
            self.release(worker_id)
        return worker is not None

    def note_peak(self, worker_id: int, peak_bytes: int) -> None:
        """Charge a worker its call's peak memory, until a heartbeat says that it has freed it."""
        worker = self.busy.get(worker_id)
        if worker is not None and peak_bytes > worker.memory_bytes:
            self._charge(worker, peak_bytes)

    def forget(self, worker_id: int) -> None:
        worker = self.workers.pop(worker_id, None)
        if worker is None:
            return
        if worker.starting:
            self._end_start(worker)
        if (self.busy.pop(worker_id, None) or self.lent.pop(worker_id, None)) is None:
            self._leave_idle(worker)
        self._charge(worker, 0)

    def unload(self, image: str) -> None:
        self.zygote_bytes -= self.loaded.pop(image, 0) + self.loading.pop(image, (0, 0.0))[0]

    def observe(self, report: NodeReport, now_s: float) -> list[tuple[WorkerState, WorkerReport]]:
        """Take in a heartbeat. Returns the busy workers whose current call it measured."""
        self.heard_at_s = now_s
        if report.pins != self.report.pins:
            self.pins = {pin.service: frozenset(parse_cpuset(pin.cpus)) for pin in report.pins}
        self.report = report
        self.loaded = dict(report.loaded)
        self.loading = {
            image: coming
            for image, coming in self.loading.items()
            if image not in self.loaded and now_s < coming[1]
        }
        self.zygote_bytes = sum(self.loaded.values()) + sum(b for b, _ in self.loading.values())
        self.available_cores = max(
            self.info.cores - (report.overhead_cores or 0.0),
            self.info.cores * MIN_AVAILABLE_FRACTION,
        )
        measured = []
        for seen in report.workers:
            worker = self.workers.get(seen.worker)
            if worker is not None and self._measure(worker, seen, now_s):
                measured.append((worker, seen))
        self._infer_demands(measured)
        # A device is at least as fast as it has been seen to be.
        rates = [seen.rates for seen in report.workers if seen.rates is not None]
        io = sum(each.io_bytes_per_s or 0.0 for each in rates)
        net = sum(each.net_bytes_per_s or 0.0 for each in rates)
        self.disk_bytes_per_s = max(self.info.disk_bytes_per_s, 0.99 * self.disk_bytes_per_s, io)
        self.net_bytes_per_s = max(self.info.net_bytes_per_s, 0.99 * self.net_bytes_per_s, net)
        return measured

    def _wanting(self, urgent: bool) -> list[tuple[float, Request]]:
        own = [
            (w.request.cpu_cores, w.request)
            for w in self.busy.values()
            if w.request.urgent >= urgent and not _awaits_children(w)
        ]
        if self.lent:
            lent = (w for w in self.lent.values() if w.request.urgent >= urgent)
            own += [(w.used_cores or 0.0, w.request) for w in lent]
        return own

    def _measure(self, worker: WorkerState, seen: WorkerReport, now_s: float) -> bool:
        request, rates = worker.request, seen.rates
        if seen.memory_bytes is not None:
            is_busy = worker.id in self.busy
            floor_bytes = max(request.memory_bytes, seen.wanted_bytes) if is_busy else 0
            self._charge(worker, max(seen.memory_bytes, floor_bytes))
        if worker.id in self.lent and rates is not None and rates.cpu_cores is not None:
            worker.used_cores = isolated_cores(rates.cpu_cores, rates.cpu_wait_cores, 1.0)
        if (
            worker.id not in self.busy
            or seen.running_s is None
            # The report was made during an earlier call.
            or seen.running_s > now_s - worker.since_s + 0.001
            or rates is None
            or rates.cpu_cores is None
            or rates.interval_s < MIN_MEASURED_S
        ):
            return False
        worker.used_cores = rates.cpu_cores
        cores = isolated_cores(rates.cpu_cores, rates.cpu_wait_cores, 1.0)
        if seen.is_runnable:
            # The wait that is under way looks like sleep, so a starved loop would pass for a
            # sleeper. Only a call that is seen asleep can lower its estimate below one core.
            cores = max(cores, min(1.0, request.usual_cores))
        request.cpu_cores = request.usual_cores = cores
        if rates.io_bytes_per_s is not None:
            request.io_bytes_per_s = rates.io_bytes_per_s
        if rates.net_bytes_per_s is not None:
            request.net_bytes_per_s = rates.net_bytes_per_s
        return True

    def _infer_demands(self, measured: list[tuple[WorkerState, WorkerReport]]) -> None:
        """Guess the desired cores of the jobs whose CPU wait was not measured."""
        foreign_cores = self.report.foreign_cores or 0.0
        jobs = math.ceil(foreign_cores) if foreign_cores >= 0.02 else 0
        self.foreign_used = [foreign_cores / jobs for _ in range(jobs)]
        used = [worker.used_cores or 0.0 for worker, _ in measured] + self.foreign_used
        desired = desired_cores(used, self.available_cores)
        self.foreign_demands = desired[len(measured) :]
        for (worker, seen), cores in zip(measured, desired, strict=False):
            if seen.rates is not None and seen.rates.cpu_wait_cores is None:
                worker.request.cpu_cores = worker.request.usual_cores = cores

    def _charge(self, worker: WorkerState, memory_bytes: int) -> None:
        self.worker_bytes += memory_bytes - worker.memory_bytes
        worker.memory_bytes = memory_bytes

    def _end_start(self, worker: WorkerState) -> None:
        worker.starting = False
        version = worker.request.kind.version
        self.starts_by_version[version] -= 1
        if not self.starts_by_version[version]:
            del self.starts_by_version[version]

    def _leave_idle(self, worker: WorkerState) -> None:
        del self.idle[worker.id]
        peers = self.idle_by_kind[worker.request.kind]
        del peers[worker.id]
        if not peers:
            del self.idle_by_kind[worker.request.kind]


def workers_of(nodes: Sequence[NodeState], kind: WorkerKind) -> list[tuple[NodeState, WorkerState]]:
    """All workers of that version of the function, whatever their memory limits."""
    return [
        (node, worker)
        for node in nodes
        for worker in node.workers.values()
        if worker.request.kind[:2] == kind[:2]
    ]


def _awaits_children(worker: WorkerState) -> bool:
    return worker.has_children and worker.used_cores is None
