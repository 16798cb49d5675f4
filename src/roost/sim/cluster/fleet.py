"""The modelled nodes, beside the controller's picture of them and of the functions.

Policies read only the picture, which is made of what the machines report.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from random import Random
from typing import cast

from roost.bus.messages import Outcome
from roost.model.limits import MB
from roost.model.nodes import WorkerReport
from roost.policy.nodes.admission import Room
from roost.policy.nodes.state import NodeState, Request, WorkerKind, WorkerState
from roost.scheduler.events import Key
from roost.scheduler.journal import Journal
from roost.scheduler.profiles import Profiles
from roost.sim.cluster.clock import Clock, Device
from roost.sim.cluster.machine import STEADY_S, Ledger, Machine, Worker, Zygote
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.workload import App, Workload

NAMESPACE = "default"
# The invoker's pace while it is busy.
HEARTBEAT_S = 0.2


class Fleet:
    def __init__(
        self,
        workload: Workload,
        cluster: Cluster,
        clock: Clock,
        rng: Random,
        on_ready: Callable[[Worker], None],
        on_done: Callable[[Worker], None],
    ) -> None:
        self.functions = workload.functions
        self.kinds = [WorkerKind(each.app.name, each.full_name) for each in self.functions]
        self.keys: list[Key] = [(NAMESPACE, kind.function) for kind in self.kinds]
        self.workers: list[dict[int, Worker]] = [{} for _ in self.functions]
        self.ledger = Ledger(clock, 60.0 * workload.minutes)
        self.zygotes_by_app: Counter[str] = Counter()
        self.loads = self.evictions = 0
        self.states: dict[Machine, NodeState] = {}
        disk = None
        for number in range(1, cluster.nodes + 1):
            if disk is None or not cluster.one_disk:
                disk = Device(clock, cluster.disk_mb_per_s * MB, math.inf)
            name = f"node-{number}"
            machine = Machine(name, cluster, clock, self.ledger, disk, on_ready, on_done)
            self.states[machine] = NodeState(machine.info, heard_at_s=math.inf)
        self.nodes = list(self.states.values())
        self.machines = {machine.info.name: machine for machine in self.states}
        self._by_id: dict[int, Worker] = {}
        self._clock = clock
        self._ids = itertools.count(1)
        # The journal is only for saving profiles, which nothing here does.
        self._profiles = Profiles(cast(Journal, None), rng)

    def predict(self, kind: WorkerKind) -> Request:
        return self._profiles.predict(NAMESPACE, kind, self._clock.now_s, nested=False)

    def cold_s(self, function: int) -> float:
        return self._profiles.cold_s(self.keys[function])

    def occupy(self, function: int, node: NodeState, room: Room, request: Request) -> Worker:
        """Make the room, and take or start its worker."""
        machine = self.machines[node.info.name]
        for victim in room.evict:
            self.stop(self._by_id[victim.id])
        self.evictions += len(room.evict)
        for image in room.unload:
            self.unload(machine, image)
        if room.worker is not None:
            worker = self._by_id[room.worker.id]
        else:
            app = self.functions[function].app
            zygote = machine.zygotes.get(app.name) or self.load(machine, app)
            worker = machine.start_worker(next(self._ids), function, zygote)
            self._by_id[worker.id] = self.workers[function][worker.id] = worker
        node.occupy(worker.id, request, 1, self._clock.now_s)
        return worker

    def ready(self, worker: Worker) -> None:
        node = self.states[worker.machine]
        node.started(worker.id)
        if worker.call is None:
            node.release(worker.id)
            start_s = self._clock.now_s - worker.given_s
            self._profiles.learn_start(self.keys[worker.function], worker.start, start_s)

    def release(self, worker: Worker, queue_s: float) -> None:
        """Its call has ended."""
        now_s, node = self._clock.now_s, self.states[worker.machine]
        node.note_peak(worker.id, worker.memory_bytes)
        node.release(worker.id)
        start_s = worker.began_s - worker.given_s
        outcome = Outcome(0, worker.start, start_s, start_s, now_s - worker.began_s, worker.usage())
        self._profiles.learn(self.keys[worker.function], outcome, queue_s, now_s)
        worker.call = None

    def stop(self, worker: Worker) -> None:
        self.states[worker.machine].forget(worker.id)
        worker.machine.stop_worker(worker)
        del self._by_id[worker.id], self.workers[worker.function][worker.id]

    def load(self, machine: Machine, app: App) -> Zygote:
        self.loads += 1
        self.zygotes_by_app[app.name] += 1
        return machine.load(app)

    def unload(self, machine: Machine, app: str) -> None:
        if machine.unload(app):
            self.zygotes_by_app[app] -= 1
            self.states[machine].unload(app)

    def hear(self) -> None:
        """Take a heartbeat from every node that has news."""
        now_s = self._clock.now_s
        for machine, node in self.states.items():
            # A change shows in part in the first interval, and in full in the second.
            unsettled = machine.changed_s > machine.reported_s - HEARTBEAT_S
            if machine.changed_s >= machine.reported_s or (
                machine.running and (unsettled or now_s - machine.reported_s >= STEADY_S)
            ):
                self._hear(machine, node, now_s)

    def _hear(self, machine: Machine, node: NodeState, now_s: float) -> None:
        running: dict[str, list[tuple[WorkerState, WorkerReport]]] = {}
        report = machine.report()
        self._profiles.zygote_bytes.update(report.loaded)
        for worker, seen in node.observe(report, now_s):
            running.setdefault(worker.request.kind.function, []).append((worker, seen))
        for function, calls in running.items():
            self._profiles.glimpse((NAMESPACE, function), calls, now_s)
        # Modelled nodes do not fail, and the heartbeats that are left out must not look like it.
        node.heard_at_s = math.inf
