"""A modelled node: what really happens on it, and what its invoker would measure of that."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from roost.model.calls import Start
from roost.model.limits import MB
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.model.usage import Rates, Usage
from roost.policy.nodes.profile import WORKER_BYTES
from roost.sim.cluster.clock import Clock, Device
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.workload import App

# A call's phases, in order.
NET, CPU, DISK, WAIT = range(4)
# A call that has been in one phase for this long, and is not slowed, is sampled only this often.
STEADY_S = 0.9


class Call(NamedTuple):
    number: int
    # For each phase, in bytes or seconds.
    work: tuple[float, float, float, float]
    memory_bytes: int


@dataclass(slots=True, eq=False)
class Zygote:
    app: App
    loaded: bool = False
    waiting: list["Worker"] = field(default_factory=list)
    workers: int = 0
    calls: int = 0


@dataclass(slots=True, eq=False)
class Worker:
    id: int
    function: int
    machine: "Machine"
    zygote: Zygote
    # How its current call found it.
    start: Start
    ready: bool = False
    memory_bytes: int = WORKER_BYTES
    call: Call | None = None
    # When it was given its current call, or else started.
    given_s: float = 0.0
    began_s: float = 0.0
    phase: int = 0
    phase_began_s: float = 0.0
    phase_began_served: float = 0.0
    cpu_wait_s: float = 0.0
    # When its call was last sampled, and its bytes, CPU, bytes and CPU wait then.
    sample: tuple[float, ...] = ()

    def usage(self) -> Usage:
        """Of its call, which has just ended."""
        assert self.call is not None
        net_bytes, cpu_s, disk_bytes, _ = self.call.work
        return Usage(cpu_s, self.cpu_wait_s, int(disk_bytes), int(net_bytes), self.memory_bytes)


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
        clock: Clock,
        ledger: Ledger,
        disk: Device,
        on_ready: Callable[[Worker], None],
        on_done: Callable[[Worker], None],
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
        self.running: dict[int, Worker] = {}
        # When something last happened that a heartbeat would show.
        self.changed_s = self.reported_s = -math.inf
        self._clock = clock
        self._ledger = ledger
        self._fork_cpu_s = cluster.fork_cpu_s
        self._cpu = Device(clock, cluster.cores, 1.0)
        network = Device(clock, self.info.net_bytes_per_s, math.inf)
        self._devices = (network, self._cpu, disk)
        self._on_ready = on_ready
        self._on_done = on_done
        self._fallen_idle: dict[int, Worker] = {}
        self._loaded: dict[str, int] = {}

    def load(self, app: App) -> Zygote:
        zygote = self.zygotes[app.name] = Zygote(app)
        self._ledger.change(app.zygote_bytes, 0)
        self._cpu.add(app.load_cpu_s, self._end_load, zygote)
        return zygote

    def unload(self, name: str) -> bool:
        """A zygote stays while it is loading or has workers."""
        zygote = self.zygotes.get(name)
        if zygote is None or zygote.workers or not zygote.loaded:
            return False
        del self.zygotes[name], self._loaded[name]
        self._ledger.change(-zygote.app.zygote_bytes, 0)
        self.changed_s = self._clock.now_s
        return True

    def start_worker(self, worker_id: int, function: int, zygote: Zygote) -> Worker:
        worker = Worker(worker_id, function, self, zygote, "fork" if zygote.loaded else "cold")
        worker.given_s = self._clock.now_s
        zygote.workers += 1
        self._ledger.change(worker.memory_bytes, 0)
        if zygote.loaded:
            self._cpu.add(self._fork_cpu_s, self._end_fork, worker)
        else:
            zygote.waiting.append(worker)
        return worker

    def stop_worker(self, worker: Worker) -> None:
        assert worker.ready and worker.call is None
        worker.zygote.workers -= 1
        self._fallen_idle.pop(worker.id, None)
        self._ledger.change(-worker.memory_bytes, 0)

    def give(self, worker: Worker, call: Call) -> None:
        assert worker.call is None
        zygote = worker.zygote
        shared_bytes = 0 if zygote.calls else zygote.app.zygote_bytes
        zygote.calls += 1
        grown_bytes = call.memory_bytes - worker.memory_bytes
        self._ledger.change(grown_bytes, call.memory_bytes + shared_bytes)
        worker.call, worker.memory_bytes = call, call.memory_bytes
        worker.given_s = self._clock.now_s
        if worker.ready:
            worker.start = "warm"
            self._begin(worker)

    def report(self) -> NodeReport:
        """It leaves out the workers of which there is nothing new to say."""
        self.reported_s = self._clock.now_s
        steady_s = self.reported_s - STEADY_S
        reports = [
            self._sample(worker)
            for worker in self.running.values()
            if worker.phase_began_s > steady_s
            or worker.sample[0] <= steady_s
            or (worker.phase < WAIT and self._devices[worker.phase].is_crowded())
        ]
        for worker in self._fallen_idle.values():
            if worker.call is None:
                reports.append(WorkerReport(worker.id, None, None, worker.memory_bytes))
        self._fallen_idle.clear()
        return NodeReport(tuple(reports), tuple(self._loaded.items()))

    def _end_load(self, zygote: Zygote) -> None:
        zygote.loaded = True
        self._loaded[zygote.app.name] = zygote.app.zygote_bytes
        self.changed_s = self._clock.now_s
        for worker in zygote.waiting:
            self._cpu.add(self._fork_cpu_s, self._end_fork, worker)
        zygote.waiting.clear()

    def _end_fork(self, worker: Worker) -> None:
        worker.ready = True
        self.changed_s = self._clock.now_s
        if worker.call is None:
            self._fallen_idle[worker.id] = worker
        else:
            self._begin(worker)
        self._on_ready(worker)

    def _begin(self, worker: Worker) -> None:
        worker.began_s, worker.phase, worker.cpu_wait_s = self._clock.now_s, -1, 0.0
        worker.sample = (worker.began_s, 0.0, 0.0, 0.0, 0.0)
        self.running[worker.id] = worker
        self._next_phase(worker)

    def _next_phase(self, worker: Worker) -> None:
        assert worker.call is not None
        work, phase = worker.call.work, worker.phase + 1
        now_s = self.changed_s = self._clock.now_s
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
        self._fallen_idle[worker.id] = self.running.pop(worker.id)
        self._on_done(worker)

    def _sample(self, worker: Worker) -> WorkerReport:
        assert worker.call is not None
        now_s, phase, cpu_wait_s = self._clock.now_s, worker.phase, worker.cpu_wait_s
        done = [*worker.call.work[:phase], 0.0, 0.0, 0.0]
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
