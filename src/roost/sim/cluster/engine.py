"""One run: the scheduler's second shell, with simulated time, modelled nodes and no store."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost.model.errors import Busy
from roost.model.limits import MB
from roost.policy.nodes.scoring import Policy
from roost.policy.warmth.plan import Planner
from roost.scheduler import events
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.effects import Answer, Commit, Report, Send, SetTimer, Settle, WakeSoon
from roost.scheduler.scheduler import CHORES, Scheduler
from roost.scheduler.settings import SchedulerSettings
from roost.sim.cluster.clock import Clock, Device
from roost.sim.cluster.machine import BEATS_PER_S, Ledger, Machine
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.workload import Floats, Workload, arguments_of, number_of

STARTS = ("warm", "fork", "cold")
# Calls that are still waiting this long after the last minute are given up.
DRAIN_S = 600.0

_CHORES = [events.Chore(name) for name in CHORES]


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
        apps, self._submissions = workload.deploy()
        # As on a server, the limit for all functions is never below that for one.
        in_all = max(SchedulerSettings.max_queue_total, cluster.max_queue)
        settings = SchedulerSettings(
            node_policy, max_queue=cluster.max_queue, max_queue_total=in_all, seed=seed
        )
        self.scheduler = Scheduler(settings, apps, {})
        # The cluster begins empty, so it gets a minute to load what the first one wants.
        self._clock = clock = Clock(-60.0)
        self._end_s = 60.0 * workload.minutes
        self.ledger = Ledger(clock, self._end_s)
        self.machines: dict[str, Machine] = {}
        disk = None
        for name in (f"node-{number + 1}" for number in range(cluster.nodes)):
            if disk is None or not cluster.one_disk:
                disk = Device(clock, cluster.disk_mb_per_s * MB, math.inf)
            machine = Machine(name, cluster, workload, clock, self.ledger, disk, self._handle)
            self.machines[name] = machine
        self._workload = workload
        self._cluster = cluster
        self._planner = warmth.fork()
        self._on_minute = on_minute
        self._latency_s = np.full(len(workload.at_s), np.nan)
        self._start = np.full(len(workload.at_s), -1, np.int8)
        self._timer_s = math.inf

    def run(self) -> Run:
        clock, ledger, first = self._clock, self.ledger, self._workload.first_minute
        self._handle(events.MinutePlanned(first - 1, clock.now_s, [self._planner.wants()]))
        clock.at(clock.now_s, self._tick, round(clock.now_s * BEATS_PER_S))
        # Made first, these come before any call that arrives at the same instant.
        for minute in range(self._workload.minutes):
            clock.at(60.0 * minute, self._begin_minute, first + minute)
        self._expect(0)
        clock.run()
        ledger.change(0, 0)
        return Run(
            self._latency_s,
            self._start,
            sum(machine.loads for machine in self.machines.values()),
            self.scheduler.view.counters.evictions,
            ledger.held_byte_s,
            ledger.idle_byte_s,
            ledger.peak_bytes,
        )

    def _handle(self, *happened: events.Event) -> Any:
        """Hand events over, and carry out all that follows at once. Returns the last answer."""
        now_s, answer = self._clock.now_s, None
        since_midnight_s = 60.0 * self._workload.first_minute + now_s
        now = events.Now(now_s, since_midnight_s, since_midnight_s)
        inbox = [*happened, events.WAKE]
        while inbox:
            effects, inbox = self.scheduler.handle(inbox, now), []
            for effect in effects:
                if type(effect) is Send:
                    self.machines[effect.node].take(effect.message)
                elif type(effect) is Commit:
                    inbox.append(events.COMMITTED)
                elif type(effect) is WakeSoon:
                    inbox.append(events.WAKE)
                elif type(effect) is Settle:
                    for call in effect.calls:
                        self._reply(call)
                elif type(effect) is SetTimer:
                    self._timer_s = effect.at_s
                    self._clock.at(max(now_s, effect.at_s), self._ring, effect.at_s)
                elif type(effect) is Answer and effect.error is None:
                    answer = effect.value
                elif isinstance(effect, Answer | Report) and not isinstance(effect.error, Busy):
                    # A server would carry on, but figures from a broken run must not be shown.
                    raise RuntimeError("the scheduler failed") from effect.error
        return answer

    def _ring(self, at_s: float) -> None:
        if at_s == self._timer_s:
            self._timer_s = math.inf
            self._handle(events.TIMER)

    def _tick(self, number: int) -> None:
        now_s = self._clock.now_s
        due: list[events.Event] = [m.beat() for m in self.machines.values() if m.is_due(now_s)]
        if number % BEATS_PER_S == 0:
            due += _CHORES
            if now_s < self._end_s:
                due.append(events.LookAhead())
        if due:
            self._handle(*due)
        if now_s > self._end_s + DRAIN_S:
            self._handle(events.Stop())
        elif now_s < self._end_s or self.scheduler.view.calls:
            self._clock.at((number + 1) / BEATS_PER_S, self._tick, number + 1)

    def _begin_minute(self, minute: int) -> None:
        if (last := self._planner.minute) < minute:
            pasts = self.scheduler.view.activity.items()
            self._planner.observe({k: p.peaks[-1] for k, p in pasts if p.last_minute == last})
        ahead_min, _, self._planner.spare = self._handle(events.MinuteBegan(minute))
        # Only the planner knows the trace's history, so the scheduler may see no need to look on.
        wants = self._planner.wants_ahead(ahead_min or 1)
        self._handle(events.MinutePlanned(minute, self._clock.now_s, wants), events.LookAhead())
        self._on_minute()

    def _expect(self, number: int) -> None:
        if number < len(self._workload.at_s):
            self._clock.at(self._workload.at_s.item(number), self._arrive, number)

    def _arrive(self, number: int) -> None:
        self._expect(number + 1)
        what = self._submissions[self._workload.function.item(number)]
        self._handle(events.Submit(what, [arguments_of(number)]))

    def _reply(self, call: LiveCall) -> None:
        assert call.stored.arguments is not None
        number = number_of(call.stored.arguments)
        took_s = self._clock.now_s - self._workload.at_s.item(number)
        self._latency_s[number] = took_s + self._cluster.call_delay_s
        self._start[number] = STARTS.index(call.record.start)
