"""The agent of one node: it does what the controller sends, and sends heartbeats."""

import asyncio
import shutil
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from roost.bus.messages import (
    Addresses,
    Cancel,
    Consider,
    Deployed,
    Dispatch,
    DropResult,
    Evict,
    Feed,
    Fuse,
    Heartbeat,
    Keep,
    Load,
    Loaded,
    Outcome,
    Outdate,
    Parents,
    Part,
    Preload,
    Progress,
    Release,
    Renew,
    Reset,
    Retire,
    SaveResult,
    Sync,
    ToNode,
    Unload,
    Vacate,
    Vacated,
    WorkerSpec,
)
from roost.bus.supervision import chore, report, reported
from roost.bus.tasks import first_of
from roost.host.packages.uv import abort_uv
from roost.invoker.context import NodeContext
from roost.invoker.decisions.call_sampler import CallSampler
from roost.invoker.decisions.components import Adviser
from roost.invoker.decisions.compute import ComputeController
from roost.invoker.decisions.memory_guard import MemoryGuard
from roost.invoker.decisions.pinning import Pinner
from roost.invoker.decisions.profiler import Profiler
from roost.invoker.gpus import GpuSampler, is_in_the_way
from roost.invoker.process.zygotes import Zygotes
from roost.invoker.values.argument_prefetch import ArgumentPrefetch, ForWorker
from roost.invoker.values.disk import why_full
from roost.invoker.values.provisional_results import ProvisionalResults
from roost.invoker.workers.failures import NODE_STOPPED, no_worker
from roost.invoker.workers.fusion import Fusion, fusion_of, is_fusible
from roost.invoker.workers.modes.choice import mode_of
from roost.invoker.workers.source import WorkerSource
from roost.invoker.workers.temporary_files import clear_temporary_files
from roost.invoker.workers.watchdog import Watchdog
from roost.invoker.workers.worker import Worker
from roost.model.apps import Requirements
from roost.model.calls import Failure
from roost.model.limits import RETIRE_GRACE_S
from roost.model.nodes import NodeReport
from roost.wire.workers import temporary

BUSY_HEARTBEAT_S = 0.2
IDLE_HEARTBEAT_S = 1.0
# With hundreds of busy workers, heartbeats slow down so that sampling stays near this share.
SAMPLING_SHARE = 0.05


class Invoker:
    def __init__(self, node: NodeContext, source: WorkerSource | None = None) -> None:
        """Workers are forks of zygotes, unless another source is given."""
        # It wants no more calls, and its heartbeats say so.
        self.leaving = False
        self._node = node
        self._prefetch = ArgumentPrefetch(node, self._act, self._abort)
        self._provisional = ProvisionalResults(node)
        self._workers: dict[int, Worker] = {}
        # New workers that start once these others, whose place they take, have retired.
        self._successors: dict[Worker, list[Worker]] = {}
        # The latest workers to have ended because a call had spoiled them.
        self._spoiled: deque[Worker] = deque(maxlen=16)
        self._source = source or Zygotes(node, self.beat)
        self._profiler = Profiler(node)
        workers = self._workers.values()
        self._memory = MemoryGuard(node, workers, self._source.loaded_bytes, self.beat)
        self._sampler = CallSampler(node, workers, self._memory)
        self._gpus = GpuSampler(node, self._workers.values(), self.beat)
        self._pinner = Pinner(node)
        self._compute = ComputeController(node, self._workers.values())
        self._adviser = Adviser(node, self._workers)
        self._beat_at_s = 0.0
        self._active = True
        self._stopped = False

    @property
    def is_busy(self) -> bool:
        has_transfers = bool(self._prefetch.waiting or self._provisional.size_bytes)
        return has_transfers or not all(worker.is_idle for worker in self._workers.values())

    def start(self) -> None:
        # The calls of a node that was killed were killed with it.
        for notes in self._node.spool.glob(f"*{temporary.SUFFIX}"):
            clear_temporary_files(notes, was_killed=True)
        shutil.rmtree(self._node.scratch, ignore_errors=True)
        self._node.spool.mkdir(parents=True)
        self._tick()

    async def stop(self, hurry: asyncio.Event | None = None) -> None:
        """Retire the idle workers, unless hurried, and kill the rest.

        Calls that had begun end as `node_lost`, and others are returned.
        """
        self._ticker.cancel()
        self._gpus.stop()
        self._stopped = self.leaving = True
        # Or the calls that it gives back would be sent here again.
        self.beat()
        for worker_id in list(self._prefetch.waiting):
            self._prefetch.drop(worker_id)
        self._drop_successors()
        self._provisional.save_all(for_good=True)
        hurry = hurry or asyncio.Event()
        if not hurry.is_set():
            await first_of(self._retire_all(), hurry.wait())
        self._source.stop()
        abort_uv()
        while self._node.tasks:
            await asyncio.wait(self._node.tasks)
        shutil.rmtree(self._node.scratch, ignore_errors=True)

    async def _retire_all(self, is_chosen: Callable[[Worker], bool] = lambda _: True) -> None:
        """Retire idle workers, and those that become idle meanwhile. Returns when they are gone."""
        with suppress(TimeoutError):
            # Each has a timer of its own, which is to come first.
            async with asyncio.timeout(RETIRE_GRACE_S + 1):
                while leaving := [
                    worker
                    for worker in self._workers.values()
                    if is_chosen(worker) and worker.is_ready and (worker.is_idle or worker.ending)
                ]:
                    for worker in leaving:
                        worker.guarded(worker.dismiss)
                    for worker in leaving:
                        await worker.gone.wait()

    async def _vacate(self, version: str) -> None:
        await self._retire_all(lambda worker: worker.spec.code.version == version)
        self._node.send(Vacated(self._node.info.name, version))

    def _drop_successors(self) -> None:
        while self._successors:
            worker, _ = self._successors.popitem()
            worker.guarded(worker.end, NODE_STOPPED)

    def beat(self) -> None:
        self._beat_at_s = time.monotonic()
        # If measuring fails the figures are unknown, but the node is still there for its calls.
        figures = NodeReport(obstacle=self._source.obstacle)
        with chore("invoker", f"measuring {self._node.info.name}"):
            figures = self._profiler.report(self._workers.values(), self._source)
            figures = self._memory.observe(figures)
            fused = [
                (worker, callee.worker)
                for worker in self._workers.values()
                if isinstance(worker.fusion, Fusion)
                for callee in worker.fusion.callees
            ]
            # Their calls come with no message that would keep the heartbeats quick.
            self._active |= bool(fused)
            figures = self._pinner.observe(self._workers.values(), figures, fused)
            self._compute.observe(figures)
            self._adviser.observe(figures)
        if self._gpus.latest:
            figures = replace(figures, gpus=self._gpus.latest)
        disk_full, disk_short = why_full(self._node.scratch), self._prefetch.room.why_short()
        if disk_full or disk_short:
            figures = replace(figures, disk_full=disk_full, disk_short=disk_short)
        self._node.send(Heartbeat(self._node.info, figures, self.leaving))

    def requirements_in_use(self) -> list[Requirements]:
        return self._source.requirements_in_use()

    def receive(self, message: ToNode) -> None:
        self._active = True
        try:
            if type(message) is not Dispatch or self._stopped:
                self._handle(message)
            elif self._prefetch.holds(message):
                self._claim_early(message)
            else:
                self._dispatch(message)
        except Exception as error:
            failure = report("invoker", error)
            if isinstance(message, Dispatch | Cancel | Feed | Evict | Fuse | Renew | Part):
                self._abort(message.worker, failure)
            elif isinstance(message, Load):
                self._node.send(Loaded(message.code.version, failure=failure))

    def _abort(self, worker_id: int, failure: Failure) -> None:
        """End a worker and its calls, however far its start has come."""
        self._prefetch.waiting.pop(worker_id, None)
        if (worker := self._workers.get(worker_id)) is not None:
            worker.abort(failure)
        else:
            name = self._node.info.name
            self._node.send(Progress(name, worker_id, [], [], True, failure, aborted=failure))

    def _handle(self, message: ToNode) -> None:
        match message:
            case Dispatch():  # while it stops
                self._give_back(message, is_gone=True)
            case Load() if self._stopped:
                self._node.send(Loaded(message.code.version, failure=NODE_STOPPED))
            case Vacate():
                self._node.start_task(self._vacate(message.version))
            case _ if self._stopped:
                pass
            case Feed():
                if (fed := self._workers.get(message.worker)) is not None and not fed.has_ended:
                    fed.link.post_piece(message.piece)
            case Cancel() | Evict():
                if not self._prefetch.holds(message):
                    self._act(message)
            case Parents():
                self._memory.note_parents(message.workers)
            case SaveResult():
                self._provisional.save(message.name)
            case DropResult():
                self._provisional.drop(message.name)
            case Fuse() | Renew() | Part():
                self._change_loan(message)
            case Keep():
                for worker in self._workers.values():
                    worker.holds_components = worker.id in message.workers
            case Sync():
                self._provisional.save_all()
                self._sync(set(message.workers), {*message.workers, *message.newer})
            case Consider():
                self._adviser.consider(message)
            case Addresses():
                self._node.controllers.url = ",".join(message.urls) or self._node.controllers.url
                for worker in self._workers.values():
                    worker.board.set_urls(self._node.controllers.url)
            case Outdate():
                self._source.outdate(message.versions, message.secret)
            case Load():
                self._source.describe(message)
            case Preload():
                self._source.preload(message.spec)
            case Release():
                self._source.release(message.spared, message.kept)
            case Unload():
                self._source.unload(message.images)
            case Retire():
                self._source.retired.add(message.version)
                self._unload()
            case Deployed():
                self._source.keep_files_of(message.apps)
            case Reset():
                self._provisional.save_all()
                self._drop_successors()
                self._source.stop()

    def _act(self, message: ForWorker) -> None:
        if isinstance(message, Dispatch):
            self._dispatch(message)
        elif (worker := self._workers.get(message.worker)) is None:
            return
        elif isinstance(message, Cancel):
            worker.mode.cancel(message.call)
        else:
            worker.dismiss()

    def _claim_early(self, message: Dispatch) -> None:
        """Apply a call's claim while its arguments are being fetched, which takes CPU too."""
        if (worker := self._workers.get(message.worker)) is not None:
            worker.used_at_s = time.monotonic()
            self._compute.claim(worker, message.claim)

    def _change_loan(self, message: Fuse | Renew | Part) -> None:
        worker = self._workers.get(message.worker)
        if worker is None or not is_fusible(worker):
            # The controller is told of its end.
            return
        fusion = fusion_of(worker)
        if isinstance(message, Renew):
            fusion.renew(message.lease)
            if fusion.is_lent:
                self._compute.claim(worker, message.claim)
        elif isinstance(message, Part) and fusion.is_lent:
            fusion.shut()
        elif (
            isinstance(message, Fuse)
            and (caller := self._workers.get(message.caller)) is not None
            and is_fusible(caller)
            and fusion.lend(message, fusion_of(caller))
        ):
            self._compute.claim(worker, message.claim)
        else:
            self._node.send(Progress(self._node.info.name, worker.id, parted=message.loan))

    def _sync(self, expected: set[int], known: set[int]) -> None:
        for worker_id in self._prefetch.waiting.keys() - known:
            self._prefetch.drop(worker_id)
        for worker_id in self._workers.keys() - known:
            self._workers[worker_id].dismiss()
        for worker_id in expected - self._workers.keys() - self._prefetch.waiting.keys():
            self._node.send(Progress(self._node.info.name, worker_id, worker_gone=True))

    def _dispatch(self, message: Dispatch) -> None:
        for victim in message.evict:
            if victim in self._workers:
                self._workers[victim].dismiss()
        if message.unload:
            self._source.unload(message.unload)
        worker = self._workers.get(message.worker)
        for attempt in message.attempts:
            if worker is None or attempt.arguments.blob or attempt.arguments.parts:
                if why_full(self._node.scratch):
                    # The heartbeat goes first, or the calls would be sent here again.
                    self.beat()
                    self._give_back(message, is_gone=worker is None)
                    return
                break
        if worker is None:
            self._start_worker(message)
        else:
            worker.assign(message.attempts)
            self._compute.claim(worker, message.claim)
        if not self._sampler.is_on:
            self._sampler.start()

    def _give_back(self, message: Dispatch, *, is_gone: bool) -> None:
        calls = [attempt.call for attempt in message.attempts]
        self._node.send(Progress(self._node.info.name, message.worker, [], calls, is_gone))

    def _start_worker(self, message: Dispatch) -> None:
        name, calls = self._node.info.name, [attempt.call for attempt in message.attempts]
        if message.spec is None:
            # It was unloaded while the calls were on their way.
            self._give_back(message, is_gone=True)
            return
        if message.spec.obstacle is not None:
            failure = Failure("crash", f"it was not started: {message.spec.obstacle}")
            failed = [Outcome(call, "cold", 0.0, 0.0, failure=failure) for call in calls]
            self._node.send(Progress(name, message.worker, failed, [], True, failure))
            return
        try:
            worker = self._new_worker(message.worker, message.spec)
        except OSError as error:
            failure = no_worker(error.errno)
            failed = [Outcome(call, "cold", 0.0, 0.0, failure=failure) for call in calls[:1]]
            self._node.send(Progress(name, message.worker, failed, calls[1:], True, failure))
            return
        in_the_way = [each for each in self._workers.values() if is_in_the_way(each, worker.spec)]
        for each in in_the_way:
            # The message that evicts it may have been overtaken, or lost.
            if each.is_idle and not each.ending:
                each.guarded(each.dismiss)
        self._workers[worker.id] = worker
        self._pinner.admit(worker)
        worker.assign(message.attempts)
        others = self._workers.values()
        if before := [each for each in others if each in in_the_way or _precedes(each, message)]:
            self._successors[worker] = before
        else:
            self._provide(worker)
        self._compute.claim(worker, message.claim)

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
        worker.mode = mode_of(worker)
        worker.watch = Watchdog(worker).watch
        if spec.code.action is not None:
            self._source.equip(worker)
        return worker

    def _provide(self, worker: Worker) -> None:
        self._source.provide(worker)
        for other in (*self._spoiled, *self._workers.values()):
            if other.spoiled_by is not None and _is_alike(other.spec, worker.spec):
                worker.start_reason = f"a call spoiled the worker before it: it {other.spoiled_by}"
                other.spoiled_by = None
                return

    def _on_worker_end(self, worker: Worker) -> None:
        if self._workers.pop(worker.id, None) is None:
            return
        self._profiler.forget(worker)
        self._successors.pop(worker, None)
        if worker.spoiled_by is not None:
            self._spoiled.append(worker)
        for successor, before in list(self._successors.items()):
            if successor in self._successors and all(each.has_ended for each in before):
                del self._successors[successor]
                successor.guarded(self._provide, successor)
        self._active = True
        if self._source.obstacle is not None:
            # Or the calls that it gave back would be sent here again.
            self.beat()

    def _tick(self) -> None:
        began_s, name = time.monotonic(), self._node.info.name
        with chore("invoker", f"unloading on {name}"):
            self._unload()
        if self.leaving:
            self._provisional.save_all(for_good=True)
        with chore("invoker", f"the heartbeat of {name}"):
            busy = self.is_busy or self.leaving
            if self._node.info.gpus:
                self._gpus.sample()
            if busy or self._active or began_s - self._beat_at_s > IDLE_HEARTBEAT_S - 0.05:
                self._active = busy
                self.beat()
        rest_s = (time.monotonic() - began_s) / SAMPLING_SHARE
        delay_s = min(IDLE_HEARTBEAT_S, max(BUSY_HEARTBEAT_S, rest_s))
        self._ticker = self._node.loop.call_later(delay_s, self._tick)

    def _unload(self) -> None:
        now_s = time.monotonic()
        for worker in self._workers.values():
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


def _is_alike(one: WorkerSpec, other: WorkerSpec) -> bool:
    return (one.code.version, one.function.name) == (other.code.version, other.function.name)


def _precedes(worker: Worker, start: Dispatch) -> bool:
    """Whether a retiring worker still holds the memory, or the place, that a new one was given."""
    assert start.spec is not None
    is_capped = start.spec.function.max_workers is not None and _is_alike(worker.spec, start.spec)
    return worker.is_retiring and (is_capped or worker.id in start.evict)
