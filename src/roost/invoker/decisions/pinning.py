"""Measures which of a node's functions talk, and keeps their workers where the policy says."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from roost.host.machine import idle_s_by_cpu
from roost.invoker.context import NodeContext
from roost.invoker.workers.worker import Worker
from roost.model import events
from roost.model.cpusets import format_cpuset
from roost.model.nodes import NodeReport, Pinned
from roost.model.usage import Sample, usage_between
from roost.policy.cores.graph import Graph, Traffic
from roost.policy.cores.plans import Pin
from roost.policy.cores.repin import PLAN_EVERY_S, Edge, Load, Proposal, Repinner, propose

# The planner shares the interpreter with the event loop, and gets about this much of it.
PLANNING_SHARE = 0.05
AFTER_FAILURE_S = 60.0
# Heartbeats can follow each other at once, and the kernel counts idle time in hundredths.
MIN_INTERVAL_S = 0.1


class Pinner:
    """Pins functions that talk to one domain. It does nothing on a node with only one."""

    def __init__(self, node: NodeContext, latest: Mapping[int, Sample]) -> None:
        """`latest` is a live view of each worker's totals, as the profiler last read them."""
        self._node = node
        self._latest = latest
        self._observed_s = self._plan_at_s = time.monotonic()
        self._policy: Repinner | None = None
        if node.topology is not None and len(node.topology.domains) > 1:
            self._policy = Repinner(node.topology, self._observed_s)
        # Since the last heartbeat: bytes, then calls.
        self._calls: dict[Edge, list[int]] = {}
        self._samples: dict[int, Sample] = {}
        self._idle_s: dict[int, float] = {}
        self._pins: dict[str, Pin] = {}
        self._shown: dict[str, Pinned] = {}
        self._planning: asyncio.Task[None] | None = None
        self._last_plan_cpu_s = 0.0

    def note_call(self, caller: str, callee: Worker, size_bytes: int) -> None:
        """A nested call has finished. `caller` is NAMESPACE/APP.FUNCTION."""
        if self._policy is not None:
            totals = self._calls.setdefault((caller, _service(callee)), [0, 0])
            totals[0] += size_bytes
            totals[1] += 1

    def admit(self, worker: Worker) -> None:
        if self._pins and (pin := self._pins.get(_service(worker))):
            worker.sandbox.pin(*pin)
            worker.pin = self._pin_of(worker)

    def _pin_of(self, worker: Worker) -> tuple[str, str] | None:
        shown = self._shown.get(_service(worker))
        return None if shown is None else (shown.cpus, shown.mems)

    def observe(
        self,
        workers: Iterable[Worker],
        report: NodeReport,
        fused: Iterable[tuple[Worker, Worker]],
    ) -> NodeReport:
        """Take in a heartbeat's report, and return it with the present pins."""
        if (policy := self._policy) is None:
            return report
        now_s = time.monotonic()
        if (interval_s := now_s - self._observed_s) >= MIN_INTERVAL_S:
            workers = list(workers)
            calls = {edge: Traffic(*totals) for edge, totals in self._calls.items()}
            self._calls.clear()
            loads = self._loads(workers, policy.of_interest(), interval_s)
            policy.observe(now_s, calls, loads, self._idle_cores(bool(policy.pins), interval_s))
            self._observed_s = now_s
            self._enforce(workers, policy.pins)
            is_due = self._planning is None and now_s >= self._plan_at_s
            if is_due and (graph := policy.graph()).edges:
                pairs = sorted({(_service(one), _service(other)) for one, other in fused})
                self._planning = self._node.start_task(self._plan(policy, graph, pairs))
        return replace(report, pins=tuple(self._shown.values())) if self._shown else report

    def _loads(self, workers: list[Worker], wanted: set[str], interval_s: float) -> dict[str, Load]:
        """Each wanted function's load over the interval. A report has only the running call's."""
        before, self._samples = self._samples, {}
        loads: dict[str, Load] = {}
        for worker in workers:
            old, new = before.get(worker.id), self._latest.get(worker.id)
            if (name := _service(worker)) not in wanted or new is None:
                continue
            self._samples[worker.id] = new
            is_newborn = worker.created_s >= self._observed_s
            used = usage_between(old or (Sample.zero(0.0) if is_newborn else new), new, None)
            total = loads.get(name, Load())
            loads[name] = Load(
                total.cpu_cores + (used.cpu_s or 0) / interval_s,
                total.cpu_wait_cores + (used.cpu_wait_s or 0) / interval_s,
                total.memory_bytes + (new.memory_bytes or 0),
                total.io_bytes_per_s + (used.io_bytes or 0) / interval_s,
            )
        return loads

    def _idle_cores(self, needed: bool, interval_s: float) -> dict[int, float]:
        before, self._idle_s = self._idle_s, idle_s_by_cpu() if needed else {}
        known = before.keys() & self._idle_s.keys() & set(self._node.info.cpus)
        return {cpu: (self._idle_s[cpu] - before[cpu]) / interval_s for cpu in known}

    def _enforce(self, workers: list[Worker], pins: dict[str, Pin]) -> None:
        if pins == self._pins:
            return
        self._pins = dict(pins)
        self._shown = {
            name: Pinned(name, format_cpuset(pin.cpus), format_cpuset(pin.mems))
            for name, pin in sorted(pins.items())
        }
        everywhere = Pin(self._node.info.cpus, ())
        for worker in workers:
            worker.sandbox.pin(*pins.get(_service(worker), everywhere))
            worker.pin = self._pin_of(worker)

    async def _plan(self, policy: Repinner, graph: Graph, fused: list[Edge]) -> None:
        topology, pins = self._node.topology, dict(policy.pins)
        assert topology is not None

        def work() -> tuple[Proposal | None, float]:
            began_s = time.thread_time()
            return propose(graph, topology, pins, fused), time.thread_time() - began_s

        try:
            proposal, cpu_s = await asyncio.to_thread(work)
            policy.consider(proposal)
            # One slow plan says little: the first has NumPy to load.
            rest_s = max(PLAN_EVERY_S, min(cpu_s, self._last_plan_cpu_s) / PLANNING_SHARE)
            self._last_plan_cpu_s = cpu_s
        except Exception as error:
            why = f"it keeps its pins, since planning failed: {error!r}"
            events.warning("pinning_failed", why, node=self._node.info.name)
            rest_s = AFTER_FAILURE_S
        self._planning, self._plan_at_s = None, time.monotonic() + rest_s


def _service(worker: Worker) -> str:
    spec = worker.spec
    return f"{spec.namespace}/{spec.code.app}.{spec.function.name}"
