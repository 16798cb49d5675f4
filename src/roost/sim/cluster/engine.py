"""One run: a workload on a cluster, under one node policy and one warmth policy."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from roost.policy.nodes.admission import Room, admit
from roost.policy.nodes.scoring import Policy
from roost.policy.nodes.state import NodeState, Request, WorkerKind
from roost.policy.nodes.turns import Lane, Turns
from roost.policy.warmth.plan import Planner
from roost.sim.cluster.clock import Clock
from roost.sim.cluster.fleet import HEARTBEAT_S, Fleet
from roost.sim.cluster.machine import Call, Worker
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.warming import Warming
from roost.sim.cluster.workload import Floats, Workload

STARTS = ("warm", "fork", "cold")
# The cluster begins empty, so it gets this long to load what the first minute wants.
FILL_S = 60.0
# Calls that are still waiting this long after the last minute are given up.
DRAIN_S = 600.0

# The server tries every waiting function on every node at every event, which under overload would
# take longer to simulate than to live through. So of the functions that have nothing running, only
# the first few in line are tried so often, and the others after this fraction of their wait.
EAGER_STARVED_LANES = 4
STARVED_RETRY_FRACTION = 0.1


@dataclass(frozen=True)
class Run:
    # For each call: from arrival to reply, and an index into STARTS. NaN and -1 if it never ran.
    latency_s: Floats
    start: NDArray[np.int8]
    # Of zygotes, for a call or ahead of one.
    loads: int
    # Of idle workers, to make room.
    evictions: int
    # Within the workload's minutes, over all nodes.
    held_byte_s: float
    idle_byte_s: float
    peak_bytes: int


class Simulation:
    def __init__(
        self,
        workload: Workload,
        cluster: Cluster,
        node_policy: Policy,
        warmth: Planner,
        seed: int = 0,
        on_minute: Callable[[], None] = lambda: None,
    ) -> None:
        rng = Random(seed)
        self.clock = Clock(-FILL_S)
        self.fleet = Fleet(workload, cluster, self.clock, rng, self._on_ready, self._on_done)
        self._workload = workload
        self._cluster = cluster
        self._on_minute = on_minute
        self._turns: Turns[int] = Turns(node_policy, rng)
        self._warming = Warming(warmth, self.fleet, self.clock, rng)
        self._latency_s = np.full(len(workload.at_s), np.nan)
        self._start = np.full(len(workload.at_s), -1, np.int8)
        self._end_s = 60.0 * workload.minutes
        self._queued = 0
        # What each lane last asked for, until that is granted.
        self._asked: dict[WorkerKind, Request] = {}

    def run(self) -> Run:
        self._warming.fill()
        self.clock.at(-FILL_S, self._beat, None)
        # Made first, these come before any call that arrives at the same instant.
        for minute in range(self._workload.minutes):
            self.clock.at(60.0 * minute, self._begin_minute, minute)
        self._expect(0)
        self.clock.run()
        ledger = self.fleet.ledger
        ledger.change(0, 0)
        return Run(
            self._latency_s,
            self._start,
            self.fleet.loads,
            self.fleet.evictions,
            ledger.held_byte_s,
            ledger.idle_byte_s,
            ledger.peak_bytes,
        )

    def _begin_minute(self, minute: int) -> None:
        if minute:
            self._warming.end_minute()
        self._warming.begin_minute(is_last=minute + 1 == self._workload.minutes)
        self._on_minute()

    def _beat(self, _: None) -> None:
        now_s = self.clock.now_s
        if now_s > self._end_s + DRAIN_S:
            for lane in self._turns.lanes.values():
                lane.calls.clear()
            self._queued = 0
        self.fleet.hear()
        self._dispatch(self.fleet.nodes)
        if now_s < self._end_s or self._queued:
            self.clock.at(now_s + HEARTBEAT_S, self._beat, None)

    def _expect(self, number: int) -> None:
        if number < len(self._workload.at_s):
            self.clock.at(self._workload.at_s.item(number), self._arrive, number)

    def _arrive(self, number: int) -> None:
        self._expect(number + 1)
        function = self._workload.function.item(number)
        if self._queued >= self._cluster.max_queue_total:
            return
        lane = self._turns.lane(self.fleet.kinds[function], 0, self.clock.now_s)
        if len(lane.calls) < self._cluster.max_queue:
            lane.calls.append(number)
            self._queued += 1
            if len(lane.calls) == 1:
                self._dispatch([])

    def _on_ready(self, worker: Worker) -> None:
        self.fleet.ready(worker)
        self._dispatch([self.fleet.states[worker.machine]])
        self._warming.prewarm()

    def _on_done(self, worker: Worker) -> None:
        assert worker.call is not None
        now_s, number = self.clock.now_s, worker.call.number
        at_s = self._workload.at_s.item(number)
        self._latency_s[number] = now_s - at_s + self._cluster.call_delay_s
        self._start[number] = STARTS.index(worker.start)
        self.fleet.release(worker, worker.given_s - at_s)
        self._warming.note_busy(worker.function, -1)
        self._turns.settle(self._turns.lane(self.fleet.kinds[worker.function], 0, now_s), 1, now_s)
        self._dispatch([self.fleet.states[worker.machine]])

    def _dispatch(self, changed: list[NodeState]) -> None:
        """Place what can be placed, now that these nodes may have more room than they had."""
        if not self._queued:
            return
        now_s, fleet, gate_cpu = self.clock.now_s, self.fleet, self._turns.policy.gates_cpu
        starved = 0

        def is_worth_trying(lane: Lane[int], asked: Request) -> bool:
            nonlocal starved
            if asked.overdue:
                # It may hold a reservation, which lasts only for one round.
                starved += 1
                pause_s = STARVED_RETRY_FRACTION * (now_s - lane.neglected_since_s)
                return starved <= EAGER_STARVED_LANES or now_s - lane.held_at_s > pause_s
            return changed is fleet.nodes or any(
                isinstance(admit(node, asked, now_s, gate_cpu=gate_cpu, reserved_for=None), Room)
                for node in changed
            )

        def predict(lane: Lane[int]) -> Request | None:
            asked = self._asked.get(lane.kind)
            if asked is not None and not is_worth_trying(lane, asked):
                return None
            request = self._asked[lane.kind] = fleet.predict(lane.kind)
            return request

        for lane, request, node, room, _, _ in self._turns.grants(fleet.nodes, predict, now_s):
            del self._asked[lane.kind]
            lane.running += 1
            self._queued -= 1
            number = lane.calls.popleft()
            function = self._workload.function.item(number)
            worker = fleet.occupy(function, node, room, request)
            worker.machine.give(worker, self._call(number))
            self._warming.note_busy(function, 1)

    def _call(self, number: int) -> Call:
        calls = self._workload
        work = (
            calls.net_bytes.item(number),
            calls.cpu_s.item(number) + self._cluster.call_cpu_s,
            calls.disk_bytes.item(number),
            calls.wait_s.item(number),
        )
        return Call(number, work, calls.memory_bytes.item(number))
