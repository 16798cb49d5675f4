"""Keeps a node's workers within its memory: follows their growth, and pauses or kills calls."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from math import inf

from roost.invoker.context import NodeContext
from roost.invoker.workers.calls import PendingCall
from roost.invoker.workers.failures import over_budget
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.model.components import HOST_FUNCTION
from roost.model.limits import KB, MB
from roost.model.nodes import NodeReport, WorkerReport
from roost.policy.nodes.memory_pressure import NOTABLE_FRACTION, STALLED_S, Use, relieve
from roost.policy.nodes.profile import charge_for

# A call is growing if it has gained this part of its size within the last quarter of its run,
GROWTH_FRACTION, RECENT_FRACTION = 1 / 32, 1 / 4
# or within this time.
RECENT_S = 0.25
# Below these a call is only polling, as for a lock or a result.
WORKING_CORES, WORKING_BYTES_PER_S = 0.02, 64 * KB


@dataclass(slots=True)
class _Growth:
    """How one call's memory has grown. `grew_s` and `worked_s` leave out the time it was paused."""

    call: PendingCall
    charged_bytes: int
    # Its size when it last counted as having grown.
    mark_bytes: int
    used_bytes: int = 0
    peak_bytes: int = 0
    grew_s: float = 0.0
    worked_s: float = 0.0
    paused_at_s: float = inf
    has_children: bool = False

    def ran_s(self, now_s: float) -> float:
        return now_s - self.call.received_s - self.call.paused_s

    def note(self, used_bytes: int, now_s: float) -> None:
        self.used_bytes, self.peak_bytes = used_bytes, max(self.peak_bytes, used_bytes)
        if used_bytes > MB + self.mark_bytes * (1 + GROWTH_FRACTION):
            self.mark_bytes = used_bytes
            self.grew_s = self.worked_s = self.ran_s(now_s)
        self.mark_bytes = min(self.mark_bytes, used_bytes)
        if not self.is_growing(now_s):
            self.paused_at_s = inf

    def is_growing(self, now_s: float) -> bool:
        ran_s = self.ran_s(now_s)
        is_recent = ran_s - self.grew_s < max(RECENT_S, RECENT_FRACTION * ran_s)
        return is_recent and ran_s - self.worked_s < STALLED_S


class MemoryGuard:
    def __init__(
        self,
        node: NodeContext,
        workers: Collection[Worker],
        loaded_bytes: Callable[[], dict[str, int]],
        beat: Callable[[], None],
    ) -> None:
        """`loaded_bytes` gives the zygotes' memory, and `beat` sends a heartbeat."""
        self._budget_bytes = node.info.memory_bytes
        self._workers = workers
        self._loaded_bytes = loaded_bytes
        self._beat = beat
        self._growths: dict[Worker, _Growth] = {}
        # By worker, for the calls that are outgrowing their charge.
        self._wanted_bytes: dict[int, int] = {}
        # By version and function: the largest call that has ended while others were too large.
        self._peaks_bytes: dict[str, int] = {}

    @property
    def is_alert(self) -> bool:
        """Whether a call is outgrowing its charge, or is paused."""
        return bool(self._wanted_bytes)

    def look(self) -> None:
        """Check the node's memory. Call this every few tens of milliseconds while calls run."""
        now_s = time.monotonic()
        self._follow(now_s)
        if any(each.used_bytes > each.charged_bytes for each in self._growths.values()):
            self._relieve(now_s)
        else:
            self._peaks_bytes.clear()
            if self._wanted_bytes:
                self._wanted_bytes = {}
                self._set_paused((), now_s)

    def observe(self, report: NodeReport) -> NodeReport:
        """Note which calls are at work, and add to a heartbeat what the others must leave free."""
        now_s, by_id = time.monotonic(), {w.id: each for w, each in self._growths.items()}
        for seen in report.workers:
            if seen.worker in by_id and _is_working(seen):
                by_id[seen.worker].worked_s = by_id[seen.worker].ran_s(now_s)
        if not self._wanted_bytes:
            return report
        paused = tuple(worker.id for worker in self._workers if worker.pause.call is not None)
        workers = tuple(
            replace(
                seen,
                # Or its function would be taken for one that sleeps.
                running_s=None if seen.worker in paused else seen.running_s,
                wanted_bytes=self._wanted_bytes.get(seen.worker, 0),
            )
            for seen in report.workers
        )
        return replace(report, workers=workers, paused=paused)

    def note_parents(self, ids: Collection[int]) -> None:
        for worker, growth in self._growths.items():
            growth.has_children = worker.id in ids

    def _follow(self, now_s: float) -> None:
        before, self._growths = self._growths, {}
        for worker in self._workers:
            worker.pause.count(now_s)
            if worker.ending or not worker.calls.pending:
                continue
            call, used_bytes = worker.calls.pending[0], _held_bytes(worker)
            if worker in before and before[worker].call is call:
                growth = before.pop(worker)
            else:
                # One that is expected to be too large gets its try, but no promise of more.
                charged_bytes = min(call.attempt.charged_bytes or used_bytes, self._budget_bytes)
                growth = _Growth(call, charged_bytes, used_bytes)
            growth.note(used_bytes, now_s)
            self._growths[worker] = growth
        for worker, ended in before.items():
            if ended.peak_bytes > max(ended.charged_bytes, self._peaks_bytes.get(_key(worker), 0)):
                self._peaks_bytes[_key(worker)] = ended.peak_bytes
        if any(each.peak_bytes > NOTABLE_FRACTION * self._budget_bytes for each in before.values()):
            # Until a heartbeat, the scheduler takes a worker to have kept what its call used.
            self._beat()

    def _relieve(self, now_s: float) -> None:
        uses = [self._use(worker, growth, now_s) for worker, growth in self._growths.items()]
        uses.sort(key=lambda use: use.began_s)
        self._wanted_bytes = {use.worker: use.wanted_bytes for use in uses if use.is_outgrowing}
        if not self._wanted_bytes:
            self._set_paused((), now_s)
            return
        others = {each: _held_bytes(each) for each in self._workers if each not in self._growths}
        idle = {each: size for each, size in others.items() if each.ending or _may_drop(each)}
        idle_bytes = sum(idle.values())
        fixed_bytes = sum(self._loaded_bytes().values()) + sum(others.values()) - idle_bytes
        relief = relieve(self._budget_bytes, fixed_bytes, idle_bytes, uses)
        self._set_paused(relief.paused, now_s)
        _drop(idle, relief.short_bytes)
        for worker, growth in self._growths.items():
            if worker.id == relief.victim and worker.calls.is_first(growth.call.attempt.call):
                rest_bytes = fixed_bytes + sum(each.used_bytes for each in uses) - growth.used_bytes
                is_shared = worker.spec.function.overlaps
                failure = over_budget(growth.used_bytes, rest_bytes, self._budget_bytes, is_shared)
                worker.guarded(_kill, worker, failure)

    def _use(self, worker: Worker, growth: _Growth, now_s: float) -> Use:
        spec, expected_bytes = worker.spec, growth.charged_bytes
        is_host = spec.function.name == HOST_FUNCTION or worker.holds_components
        # The others have calls, or callers, whose clocks could not be stopped.
        is_plain = not spec.function.overlaps and spec.code.action is None
        if growth.used_bytes > expected_bytes:
            peak_bytes = self._peaks_bytes.get(_key(worker))
            known_bytes = charge_for(peak_bytes) if peak_bytes else (spec.memory_mb or 0) * MB
            expected_bytes = max(expected_bytes, known_bytes)
        return Use(
            worker.id,
            growth.used_bytes,
            growth.charged_bytes,
            expected_bytes,
            growth.is_growing(now_s),
            growth.call.received_s,
            growth.ran_s(now_s) - growth.worked_s,
            growth.paused_at_s,
            _key(worker),
            may_pause=is_plain and not (is_host or worker.is_lent),
            may_kill=spec.memory_mb is None and not is_host,
            will_end=not (is_host or growth.has_children),
        )

    def _set_paused(self, ids: Collection[int], now_s: float) -> None:
        has_changed = False
        for worker in list(self._workers):
            growth = self._growths.get(worker) if worker.id in ids else None
            if worker.pause.call is (growth and growth.call):
                continue
            has_changed = True
            if worker.pause.call is not None:
                worker.guarded(worker.resume, now_s)
            if growth is not None:
                growth.paused_at_s = min(growth.paused_at_s, now_s)
                worker.guarded(worker.pause_first, now_s)
        if has_changed:
            self._beat()


def _key(worker: Worker) -> str:
    return f"{worker.spec.code.version}:{worker.spec.function.name}"


def _held_bytes(worker: Worker) -> int:
    return worker.probe.rough_bytes() if worker.probe is not None else 0


def _is_working(seen: WorkerReport) -> bool:
    rates = seen.rates
    if rates is None or rates.cpu_cores is None:
        return False
    wanted_cores = rates.cpu_cores + (rates.cpu_wait_cores or 0.0)
    bytes_per_s = (rates.io_bytes_per_s or 0.0) + (rates.net_bytes_per_s or 0.0)
    return wanted_cores > WORKING_CORES or bytes_per_s > WORKING_BYTES_PER_S


def _may_drop(worker: Worker) -> bool:
    return worker.is_ready and not (worker.holds_components or worker.is_lent)


def _kill(worker: Worker, failure: Failure) -> None:
    if worker.is_ready:
        worker.mode.kill_call(worker.calls.first.call, failure)
    else:
        worker.kill_starting(failure)


def _drop(idle: dict[Worker, int], short_bytes: int) -> None:
    """As a rule the controller has evicted them by now, and has known better which."""
    for worker in sorted(idle, key=lambda each: (not each.ending, -idle[each])):
        if short_bytes > 0 and not worker.ending:
            worker.guarded(worker.dismiss)
        short_bytes -= idle[worker]
