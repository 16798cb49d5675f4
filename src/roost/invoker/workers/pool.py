"""A node's workers: when a new one may start, and when an idle one retires."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from roost.bus.messages import Dispatch, Outcome, Progress, WorkerSpec
from roost.bus.supervision import reported
from roost.invoker.context import NodeContext
from roost.invoker.decisions.pinning import Pinner
from roost.invoker.values.provisional_results import ProvisionalResults
from roost.invoker.workers.failures import NODE_STOPPED, no_worker
from roost.invoker.workers.modes.batching import Batching
from roost.invoker.workers.modes.overlapping import Overlapping
from roost.invoker.workers.modes.serial import Serial
from roost.invoker.workers.modes.streaming import Streaming
from roost.invoker.workers.parts import Mode
from roost.invoker.workers.source import WorkerSource
from roost.invoker.workers.watchdog import Watchdog
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.model.limits import RETIRE_GRACE_S


class WorkerPool:
    def __init__(
        self,
        node: NodeContext,
        source: WorkerSource,
        provisional: ProvisionalResults,
        pinner: Pinner,
        on_end: Callable[[Worker], None],
    ) -> None:
        """`on_end` is told of each worker that has left the pool."""
        self.workers: dict[int, Worker] = {}
        self._node = node
        self._source = source
        self._provisional = provisional
        self._pinner = pinner
        self._on_end = on_end
        # New workers that start once these others, whose place they take, have retired.
        self._successors: dict[Worker, list[Worker]] = {}
        # The latest workers to have ended because a call had spoiled them.
        self._spoiled: deque[Worker] = deque(maxlen=16)

    def start(self, message: Dispatch, spec: WorkerSpec) -> Worker | None:
        """Make a worker and give it the message's calls, or report why there can be none."""
        if spec.obstacle is not None:
            failure = Failure("crash", f"it was not started: {spec.obstacle}")
            self._report_failed_start(message, failure, len(message.attempts))
            return None
        try:
            worker = self._new_worker(message.worker, spec)
        except OSError as error:
            self._report_failed_start(message, no_worker(error.errno), 1)
            return None
        in_the_way = [each for each in self.workers.values() if is_in_the_way(each, spec)]
        for each in in_the_way:
            # The message that evicts it may have been overtaken, or lost.
            if each.is_idle and not each.ending:
                each.guarded(each.dismiss)
        self.workers[worker.id] = worker
        self._pinner.admit(worker)
        worker.assign(message.attempts)
        others = self.workers.values()
        if before := [each for each in others if each in in_the_way or _precedes(each, message)]:
            self._successors[worker] = before
        else:
            self._provide(worker)
        return worker

    def sweep(self) -> None:
        """Retire the idle workers that are no longer wanted, and unload what they leave unused."""
        now_s = time.monotonic()
        for worker in self.workers.values():
            retired = worker.spec.code.version in self._source.retired
            keep_alive_s = worker.spec.keep_alive_s
            expired = (
                keep_alive_s is not None
                and not worker.holds_components
                and (worker.is_ready or worker.had_calls)
                and now_s - worker.used_at_s > keep_alive_s
            )
            if worker.is_idle and not (worker.ending or worker.is_lent) and (retired or expired):
                worker.retire()
        self._source.sweep()

    async def retire_all(self, is_chosen: Callable[[Worker], bool] = lambda _: True) -> None:
        """Retire idle workers, and those that become idle meanwhile. Returns when they are gone."""
        with suppress(TimeoutError):
            # Each has a timer of its own, which is to come first.
            async with asyncio.timeout(RETIRE_GRACE_S + 1):
                while leaving := [
                    worker
                    for worker in self.workers.values()
                    if is_chosen(worker) and worker.is_ready and (worker.is_idle or worker.ending)
                ]:
                    for worker in leaving:
                        worker.guarded(worker.dismiss)
                    for worker in leaving:
                        await worker.gone.wait()

    def drop_successors(self) -> None:
        """End the new workers that are still waiting for others to retire."""
        while self._successors:
            worker, _ = self._successors.popitem()
            worker.guarded(worker.end, NODE_STOPPED)

    def _report_failed_start(self, message: Dispatch, failure: Failure, failing: int) -> None:
        """Fail the message's first `failing` calls, and give back the rest."""
        name, calls = self._node.info.name, [attempt.call for attempt in message.attempts]
        failed = [Outcome(call, "cold", 0.0, 0.0, failure=failure) for call in calls[:failing]]
        self._node.send(Progress(name, message.worker, failed, calls[failing:], True, failure))

    def _new_worker(self, worker_id: int, spec: WorkerSpec) -> Worker:
        """Make a worker with its sandbox and mode. Raises OSError if descriptors have run out."""
        sandbox, note_call = self._source.sandbox(worker_id, spec), self._pinner.note_call
        try:
            worker = Worker(
                self._node, worker_id, spec, sandbox, self._provisional, note_call,
                self._on_worker_end,
            )  # fmt: skip
        except Exception:
            with reported("invoker"):
                sandbox.close()
            raise
        worker.mode = _mode_of(worker)
        worker.watch = Watchdog(worker).watch
        if spec.code.action is not None:
            self._source.equip(worker)
        return worker

    def _provide(self, worker: Worker) -> None:
        self._source.provide(worker)
        for other in (*self._spoiled, *self.workers.values()):
            if other.spoiled_by is not None and _is_alike(other.spec, worker.spec):
                worker.start_reason = f"a call spoiled the worker before it: it {other.spoiled_by}"
                other.spoiled_by = None
                return

    def _on_worker_end(self, worker: Worker) -> None:
        if self.workers.pop(worker.id, None) is None:
            return
        self._successors.pop(worker, None)
        if worker.spoiled_by is not None:
            self._spoiled.append(worker)
        for successor, before in list(self._successors.items()):
            if successor in self._successors and all(each.has_ended for each in before):
                del self._successors[successor]
                successor.guarded(self._provide, successor)
        self._on_end(worker)


def _mode_of(worker: Worker) -> Mode:
    function = worker.spec.function
    if function.overlaps:
        return Overlapping(worker)
    if function.batch:
        return Batching(worker)
    return Streaming(worker) if function.streams else Serial(worker)


def _is_alike(one: WorkerSpec, other: WorkerSpec) -> bool:
    return (one.code.version, one.function.name) == (other.code.version, other.function.name)


def _precedes(worker: Worker, start: Dispatch) -> bool:
    """Whether a retiring worker still holds the memory, or the place, that a new one was given."""
    assert start.spec is not None
    is_capped = start.spec.function.max_workers is not None and _is_alike(worker.spec, start.spec)
    return worker.is_retiring and (is_capped or worker.id in start.evict)


def is_in_the_way(worker: Worker, new: WorkerSpec) -> bool:
    """Whether a worker must exit before the new one starts: only that frees its GPU's memory."""
    if not new.gpus or set(worker.spec.gpus).isdisjoint(new.gpus):
        return False
    is_whole = max(worker.spec.function.gpus, new.function.gpus) >= 1
    return worker.ending or (is_whole and not new.is_gpu_guest)
