"""Background sampling: what each worker, Roost itself and everything else on the node is using."""

import math
import time
from collections.abc import Iterable

from roost.host.cgroups.quota import cpu_quota
from roost.host.machine import MachineProbe
from roost.host.network.sockets import SocketTable
from roost.host.processes import process_cpu_s
from roost.invoker.context import NodeContext
from roost.invoker.workers.source import WorkerSource
from roost.invoker.workers.worker import Worker
from roost.model.nodes import NodeReport, WorkerReport
from roost.model.usage import Sample, rates_between
from roost.policy.nodes.quota import taken_cores

# A worker without a call can still have threads and children at work.
IDLE_SAMPLE_EVERY_S = 2.0
# The kernel counts a CPU's busy time in hundredths of a second, so one interval alone is noisy.
SMOOTHING_S = 1.0


class Profiler:
    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._machine = MachineProbe(node.info.cpus)
        self._last_machine = self._machine.sample()
        self._quota = cpu_quota() if node.info.cores < len(node.info.cpus) else None
        self._last_quota_s = self._quota.used_s() if self._quota else None
        self._last_own_cpu_s = time.process_time()
        self._last_zygote_cpu_s: dict[int, float] = {}
        # By worker: its totals as they were last read.
        self.samples: dict[int, Sample] = {}
        # What workers have used since the last report: CPU seconds, disk bytes, network bytes.
        self._accounted = [0.0, 0.0, 0.0]
        self._smoothed: dict[str, float] = {}

    def forget(self, worker: Worker) -> None:
        """Count an ended worker's last use, which would otherwise pass for someone else's load."""
        last = self.samples.pop(worker.id, None)
        before_s = (last and last.cpu_s) or 0.0
        self._accounted[0] += max(0.0, (worker.exit_cpu_s or 0.0) - before_s)

    def report(self, workers: Iterable[Worker], source: WorkerSource) -> NodeReport:
        sockets = SocketTable()
        reports = tuple(filter(None, (self._sample(worker, sockets) for worker in workers)))
        loaded = tuple(source.loaded_bytes().items())
        overhead, foreign, io, net = self._other_load(source)
        return NodeReport(reports, loaded, overhead, foreign, io, net, obstacle=source.obstacle)

    def _sample(self, worker: Worker, sockets: SocketTable) -> WorkerReport | None:
        # Also for a container: the Engine's figures come too late to tell its load from others'.
        counted = self._count(worker, sockets)
        if (interval := worker.sandbox.interval()) is None:
            return counted
        rates, memory_bytes, ended_s = interval
        if worker.is_idle or not worker.is_ready:
            return WorkerReport(worker.id, None, rates, memory_bytes)
        if worker.spec.function.overlaps:
            return WorkerReport(worker.id, rates.interval_s, rates, memory_bytes)
        call, started_s = worker.board.running()
        if call and started_s <= ended_s - rates.interval_s:
            return WorkerReport(worker.id, time.monotonic() - started_s, rates, memory_bytes)
        # The interval began before the call did, so the container's counters say more about it.
        return counted

    def _count(self, worker: Worker, sockets: SocketTable) -> WorkerReport | None:
        old = self.samples.get(worker.id) or Sample.zero(worker.created_s)
        resting = worker.is_idle and worker.used_at_s < old.at_s
        if worker.probe is None or (resting and time.monotonic() - old.at_s < IDLE_SAMPLE_EVERY_S):
            return None
        call_start = worker.probe.call_start()
        new = worker.probe.sample(sockets)
        if new is None:
            return None
        self.samples[worker.id] = new
        if (whole := rates_between(old, new)) is not None:
            used = (whole.cpu_cores, whole.io_bytes_per_s, whole.net_bytes_per_s)
            for index, rate in enumerate(used):
                self._accounted[index] += (rate or 0.0) * whole.interval_s
        is_shared = worker.spec.function.overlaps and not worker.is_idle
        if whole is not None and (is_shared or worker.is_lent):
            # Its calls come and go, and what counts is the load of them all.
            return WorkerReport(worker.id, whole.interval_s, whole, new.memory_bytes)
        if call_start is None:
            return WorkerReport(worker.id, None, whole, new.memory_bytes)
        # The time before a call began says nothing about the call.
        rates = rates_between(call_start, new) if call_start.at_s > old.at_s else whole
        running_s = new.at_s - call_start.at_s
        return WorkerReport(
            worker.id, running_s, rates, new.memory_bytes, is_runnable=new.is_runnable
        )

    def _other_load(self, source: WorkerSource) -> list[float | None]:
        """Roost's own cores; then the cores, disk and network of processes that are not Roost's."""
        machine = self._machine.sample()
        total = rates_between(self._last_machine, machine)
        if total is None:
            return [None] * 4
        self._last_machine = machine
        own_s, zygote_s = time.process_time(), self._zygote_cpu_s(source)
        overhead_s = (own_s - self._last_own_cpu_s) * self._node.overhead_share + zygote_s
        self._last_own_cpu_s = own_s
        cpu_s, io_bytes, net_bytes = self._accounted
        self._accounted = [0.0, 0.0, 0.0]

        def smooth(name: str, rate: float | None, less: float = 0.0) -> float | None:
            if rate is None:
                return None
            new = rate - less / total.interval_s
            old = self._smoothed.get(name, 0.0)
            # Errors of timing cancel only if a negative figure is kept, but only for a moment:
            # loopback traffic, which the machine's counters leave out, would build up a debt.
            floor = -0.25 if name in ("foreign", "in quota") else 0.0
            weight = 1 - math.exp(-total.interval_s / SMOOTHING_S)
            self._smoothed[name] = max(floor, old + weight * (new - old))
            return max(0.0, self._smoothed[name])

        info = self._node.info
        foreign_cores = smooth("foreign", total.cpu_cores, cpu_s + overhead_s)
        in_quota_cores = smooth("in quota", self._quota_cores(total.interval_s), cpu_s + overhead_s)
        if foreign_cores is None:
            foreign_cores = in_quota_cores
        else:
            foreign_cores = taken_cores(len(info.cpus), info.cores, foreign_cores, in_quota_cores)
        return [
            smooth("overhead", overhead_s / total.interval_s),
            foreign_cores,
            smooth("io", total.io_bytes_per_s, io_bytes),
            smooth("net", total.net_bytes_per_s, net_bytes),
        ]

    def _quota_cores(self, interval_s: float) -> float | None:
        """What was used of this node's part of the quota. The rest is the server's other nodes'."""
        if self._quota is None:
            return None
        before_s, self._last_quota_s = self._last_quota_s, self._quota.used_s()
        if before_s is None or self._last_quota_s is None:
            return None
        other_nodes_cores = max(0.0, self._quota.cores - self._node.info.cores)
        return (self._last_quota_s - before_s) / interval_s - other_nodes_cores

    def _zygote_cpu_s(self, source: WorkerSource) -> float:
        before = self._last_zygote_cpu_s
        now = {pid: process_cpu_s(pid) or 0.0 for pid in source.own_pids()}
        self._last_zygote_cpu_s = now
        return sum(max(0.0, cpu_s - before.get(pid, 0.0)) for pid, cpu_s in now.items())
