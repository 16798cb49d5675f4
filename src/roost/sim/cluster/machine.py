"""A modelled node: it takes an invoker's messages, and answers with what one would measure."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from roost.bus.messages import (
    Attempt,
    Dispatch,
    Evict,
    Heartbeat,
    Outcome,
    Preload,
    Progress,
    Ready,
    Release,
    ToNode,
    Unload,
)
from roost.model.calls import Start
from roost.model.limits import MB
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.model.usage import Rates, Usage
from roost.policy.nodes.admission import SILENT_AFTER_S
from roost.policy.nodes.profile import WORKER_BYTES
from roost.sim.cluster.clock import Clock, Device
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.workload import App, Workload, number_of

# A call's phases, in order.
NET, CPU, DISK, WAIT = range(4)
# An invoker's pace while it is busy.
BEATS_PER_S = 5
# A call that has been in one phase for this long, and is not slowed, is sampled only this often.
STEADY_S = 0.9
# A node with nothing to say speaks only often enough not to be taken for silent.
QUIET_S = SILENT_AFTER_S - 2 / BEATS_PER_S
# As on an invoker, a call that runs for this long sends the rest of its batch back.
SLOW_BATCH_S = 0.05


@dataclass(slots=True, eq=False)
class Zygote:
    app: App
    waiting: list["Worker"] = field(default_factory=list)
    workers: int = 0
    calls: int = 0


@dataclass(slots=True, eq=False)
class Worker:
    id: int
    zygote: Zygote
    # How its current call found it.
    start: Start
    ready: bool = False
    memory_bytes: int = WORKER_BYTES
    # Its current call and the rest of its batch.
    attempts: deque[Attempt] = field(default_factory=deque)
    # For each phase of the current call, in bytes or seconds.
    work: tuple[float, ...] = ()
    # When it was given its batch.
    given_s: float = 0.0
    began_s: float = 0.0
    phase: int = 0
    phase_began_s: float = 0.0
    phase_began_served: float = 0.0
    cpu_wait_s: float = 0.0
    # When its call was last sampled, and its bytes, CPU, bytes and CPU wait then.
    sample: tuple[float, ...] = ()


class Ledger:
    """The whole cluster's memory over time, from 0 until `end_s`."""

    def __init__(self, clock: Clock, end_s: float) -> None:
        self.held_bytes = self.working_bytes = self.peak_bytes = 0
        self.held_byte_s = self.idle_byte_s = 0.0
        self._clock = clock
        self._end_s = end_s
        self._since_s = 0.0

    def change(self, held_bytes: int, working_bytes: int) -> None:
        """Memory is working if it is a worker's with a call, or a zygote's with such a worker."""
        now_s = min(self._clock.now_s, self._end_s)
        if now_s > self._since_s:
            self.held_byte_s += self.held_bytes * (now_s - self._since_s)
            self.idle_byte_s += (self.held_bytes - self.working_bytes) * (now_s - self._since_s)
            self.peak_bytes = max(self.peak_bytes, self.held_bytes)
            self._since_s = now_s
        self.held_bytes += held_bytes
        self.working_bytes += working_bytes


class Machine:
    def __init__(
        self,
        name: str,
        cluster: Cluster,
        workload: Workload,
        clock: Clock,
        ledger: Ledger,
        disk: Device,
        send: Callable[[Ready | Progress], object],
    ) -> None:
        self.info = NodeInfo(
            name,
            tuple(range(cluster.cores)),
            float(cluster.cores),
            cluster.memory_mb * MB,
            cluster.max_workers,
            cluster.disk_mb_per_s * MB,
            cluster.net_mb_per_s * MB,
        )
        self.zygotes: dict[str, Zygote] = {}
        self.workers: dict[int, Worker] = {}
        self.loads = 0
        self._running: dict[int, Worker] = {}
        # When something last happened that a heartbeat would show.
        self._changed_s = self._reported_s = -math.inf
        self._cluster = cluster
        self._workload = workload
        self._clock = clock
        self._ledger = ledger
        self._send = send
        self._cpu = Device(clock, cluster.cores, 1.0)
        network = Device(clock, self.info.net_bytes_per_s, math.inf)
        self._devices = (network, self._cpu, disk)
        self._fallen_idle: dict[int, Worker] = {}
        self._loaded: dict[str, int] = {}

    def take(self, message: ToNode) -> None:
        """Act on a message. Any answer comes from a later event of the clock."""
        match message:
            case Dispatch():
                self._dispatch(message)
            case Evict():
                self._stop(message.worker)
            case Preload():
                self._zygote(message.spec.code.version)
            case Release():
                self._unload(self.zygotes.keys() - {*message.spared, *message.kept})
            case Unload():
                self._unload(message.images)
            case _:
                raise NotImplementedError(f"a modelled node takes no {type(message).__name__}")

    def is_due(self, now_s: float) -> bool:
        """Whether to send a heartbeat. Those that would say nothing new are left out, for speed."""
        if self._running:
            # A change shows in part in the first interval, and in full in the second.
            is_unsettled = self._changed_s > self._reported_s - 1 / BEATS_PER_S
            return is_unsettled or now_s - self._reported_s >= STEADY_S
        return self._changed_s >= self._reported_s or now_s - self._reported_s >= QUIET_S

    def beat(self) -> Heartbeat:
        """Make a heartbeat, without the workers that have not changed."""
        self._reported_s = self._clock.now_s
        steady_s = self._reported_s - STEADY_S
        reports = [
            self._sample(worker)
            for worker in self._running.values()
            if worker.phase_began_s > steady_s
            or worker.sample[0] <= steady_s
            or (worker.phase < WAIT and self._devices[worker.phase].is_crowded())
        ]
        for worker in self._fallen_idle.values():
            if not worker.attempts:
                reports.append(WorkerReport(worker.id, None, None, worker.memory_bytes))
        self._fallen_idle.clear()
        return Heartbeat(self.info, NodeReport(tuple(reports), tuple(self._loaded.items())))

    def _dispatch(self, message: Dispatch) -> None:
        for victim in message.evict:
            self._stop(victim)
        self._unload(message.unload)
        if message.spec is not None:
            self._fork(message.worker, self._zygote(message.spec.code.version))
        worker = self.workers[message.worker]
        assert not worker.attempts
        worker.attempts += message.attempts
        worker.given_s = self._clock.now_s
        if worker.attempts:
            self._next_call(worker)

    def _zygote(self, name: str) -> Zygote:
        """The app's zygote, which begins to load if there is none."""
        if (zygote := self.zygotes.get(name)) is None:
            zygote = self.zygotes[name] = Zygote(self._workload.apps[name])
            self.loads += 1
            self._ledger.change(zygote.app.zygote_bytes, 0)
            self._cpu.add(zygote.app.load_cpu_s, self._end_load, zygote)
        return zygote

    def _end_load(self, zygote: Zygote) -> None:
        self._loaded[zygote.app.name] = zygote.app.zygote_bytes
        self._changed_s = self._clock.now_s
        for worker in zygote.waiting:
            self._cpu.add(self._cluster.fork_cpu_s, self._end_fork, worker)
        zygote.waiting.clear()

    def _unload(self, names: Iterable[str]) -> None:
        """Unload a zygote, unless it is loading or has workers."""
        for name in names:
            if name in self._loaded and not self.zygotes[name].workers:
                del self.zygotes[name]
                self._ledger.change(-self._loaded.pop(name), 0)
                self._changed_s = self._clock.now_s

    def _fork(self, worker_id: int, zygote: Zygote) -> None:
        is_loaded = zygote.app.name in self._loaded
        self.workers[worker_id] = worker = Worker(
            worker_id, zygote, "fork" if is_loaded else "cold"
        )
        zygote.workers += 1
        self._ledger.change(worker.memory_bytes, 0)
        if is_loaded:
            self._cpu.add(self._cluster.fork_cpu_s, self._end_fork, worker)
        else:
            zygote.waiting.append(worker)

    def _end_fork(self, worker: Worker) -> None:
        worker.ready = True
        self._changed_s = self._clock.now_s
        if worker.attempts:
            self._begin(worker)
        else:
            self._fallen_idle[worker.id] = worker
        self._send(Ready(self.info.name, worker.id))

    def _stop(self, worker_id: int) -> None:
        worker = self.workers.pop(worker_id)
        assert worker.ready and not worker.attempts
        worker.zygote.workers -= 1
        self._fallen_idle.pop(worker_id, None)
        self._ledger.change(-worker.memory_bytes, 0)

    def _next_call(self, worker: Worker) -> None:
        calls, number = self._workload, number_of(worker.attempts[0].arguments)
        worker.work = (
            calls.net_bytes.item(number),
            calls.cpu_s.item(number) + self._cluster.call_cpu_s,
            calls.disk_bytes.item(number),
            calls.wait_s.item(number),
        )
        zygote, memory_bytes = worker.zygote, calls.memory_bytes.item(number)
        shared_bytes = 0 if zygote.calls else zygote.app.zygote_bytes
        zygote.calls += 1
        self._ledger.change(memory_bytes - worker.memory_bytes, memory_bytes + shared_bytes)
        worker.memory_bytes = memory_bytes
        if worker.ready:
            worker.start = "warm"
            self._begin(worker)

    def _begin(self, worker: Worker) -> None:
        worker.began_s, worker.phase, worker.cpu_wait_s = self._clock.now_s, -1, 0.0
        worker.sample = (worker.began_s, 0.0, 0.0, 0.0, 0.0)
        self._running[worker.id] = worker
        if len(worker.attempts) > 1:
            slow = (worker, worker.attempts[0])
            self._clock.at(worker.began_s + SLOW_BATCH_S, self._return_rest, slow)
        self._next_phase(worker)

    def _return_rest(self, slow: tuple[Worker, Attempt]) -> None:
        worker, attempt = slow
        if worker.attempts and worker.attempts[0] is attempt:
            rest = [each.call for each in worker.attempts][1:]
            worker.attempts = deque([attempt])
            self._send(Progress(self.info.name, worker.id, returned=rest))

    def _next_phase(self, worker: Worker) -> None:
        work, phase = worker.work, worker.phase + 1
        now_s = self._changed_s = self._clock.now_s
        if worker.phase == CPU:
            worker.cpu_wait_s = max(0.0, now_s - worker.phase_began_s - work[CPU])
        # Even a call with no work at all ends in an event of its own, not inside its dispatch.
        while phase <= WAIT and phase != CPU and not work[phase]:
            phase += 1
        worker.phase, worker.phase_began_s = phase, now_s
        if phase < WAIT:
            device = self._devices[phase]
            worker.phase_began_served = device.add(work[phase], self._next_phase, worker)
        elif phase == WAIT:
            self._clock.at(now_s + work[WAIT], self._next_phase, worker)
        else:
            self._end_call(worker)

    def _end_call(self, worker: Worker) -> None:
        zygote = worker.zygote
        zygote.calls -= 1
        shared_bytes = 0 if zygote.calls else zygote.app.zygote_bytes
        self._ledger.change(0, -worker.memory_bytes - shared_bytes)
        self._fallen_idle[worker.id] = self._running.pop(worker.id)
        net_bytes, cpu_s, disk_bytes, _ = worker.work
        delay_s = worker.began_s - worker.given_s
        outcome = Outcome(
            worker.attempts.popleft().call,
            worker.start,
            delay_s,
            0.0 if worker.start == "warm" else delay_s,
            self._clock.now_s - worker.began_s,
            Usage(cpu_s, worker.cpu_wait_s, int(disk_bytes), int(net_bytes), worker.memory_bytes),
        )
        if worker.attempts:
            self._next_call(worker)
        self._send(Progress(self.info.name, worker.id, [outcome]))

    def _sample(self, worker: Worker) -> WorkerReport:
        now_s, phase, cpu_wait_s = self._clock.now_s, worker.phase, worker.cpu_wait_s
        done = [*worker.work[:phase], 0.0, 0.0, 0.0]
        if phase < WAIT:
            done[phase] = self._devices[phase].served() - worker.phase_began_served
        if phase == CPU:
            cpu_wait_s = now_s - worker.phase_began_s - done[CPU]
        then_s, then_net, then_cpu, then_disk, then_wait = worker.sample
        worker.sample = (now_s, done[NET], done[CPU], done[DISK], cpu_wait_s)
        rates = None
        if (interval_s := now_s - then_s) > 0:
            rates = Rates(
                interval_s,
                max(0.0, done[CPU] - then_cpu) / interval_s,
                max(0.0, cpu_wait_s - then_wait) / interval_s,
                max(0.0, done[DISK] - then_disk) / interval_s,
                max(0.0, done[NET] - then_net) / interval_s,
            )
        return WorkerReport(worker.id, now_s - worker.began_s, rates, worker.memory_bytes)
