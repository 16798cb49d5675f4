"""The agent of one node: it does what the controller sends, and sends heartbeats."""

import asyncio
import shutil
import time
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
)
from roost.bus.supervision import chore, report
from roost.bus.tasks import first_of
from roost.host.packages.uv import abort_uv
from roost.invoker.context import NodeContext
from roost.invoker.decisions.call_sampler import CallSampler
from roost.invoker.decisions.components import MoveAdviser
from roost.invoker.decisions.compute import ComputeController
from roost.invoker.decisions.memory_guard import MemoryGuard
from roost.invoker.decisions.pinning import Pinner
from roost.invoker.decisions.profiler import Profiler
from roost.invoker.gpus import GpuSampler
from roost.invoker.process.zygotes import Zygotes
from roost.invoker.values.argument_prefetch import ArgumentPrefetch, ForWorker
from roost.invoker.values.disk import why_full
from roost.invoker.values.provisional_results import ProvisionalResults
from roost.invoker.workers.failures import NODE_STOPPED
from roost.invoker.workers.fusion import Fusion, fusion_of, is_fusible
from roost.invoker.workers.pool import WorkerPool
from roost.invoker.workers.source import WorkerSource
from roost.invoker.workers.temporary_files import clear_temporary_files
from roost.invoker.workers.worker import Worker
from roost.model.apps import Requirements
from roost.model.calls import Failure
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
        self._source = source or Zygotes(node, self.beat)
        self._profiler = Profiler(node)
        self._pinner = Pinner(node, self._profiler.samples)
        self._pool = WorkerPool(
            node, self._source, self._provisional, self._pinner, self._on_worker_end
        )
        self._workers = self._pool.workers
        workers = self._workers.values()
        self._memory = MemoryGuard(node, workers, self._source.loaded_bytes, self.beat)
        self._sampler = CallSampler(node, workers, self._memory)
        self._gpus = GpuSampler(node, workers, self.beat)
        self._compute = ComputeController(node, workers)
        self._adviser = MoveAdviser(node, self._workers)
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
        self._pool.drop_successors()
        self._provisional.save_all(for_good=True)
        hurry = hurry or asyncio.Event()
        if not hurry.is_set():
            await first_of(self._pool.retire_all(), hurry.wait())
        self._source.stop()
        abort_uv()
        while self._node.tasks:
            await asyncio.wait(self._node.tasks)
        shutil.rmtree(self._node.scratch, ignore_errors=True)

    async def _vacate(self, version: str) -> None:
        await self._pool.retire_all(lambda worker: worker.spec.code.version == version)
        self._node.send(Vacated(self._node.info.name, version))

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
                self._pool.sweep()
            case Deployed():
                self._source.keep_files_of(message.apps)
            case Reset():
                self._provisional.save_all()
                self._pool.drop_successors()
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
        if message.spec is None:
            # It was unloaded while the calls were on their way.
            self._give_back(message, is_gone=True)
        elif (worker := self._pool.start(message, message.spec)) is not None:
            self._compute.claim(worker, message.claim)

    def _on_worker_end(self, worker: Worker) -> None:
        self._profiler.forget(worker)
        self._active = True
        if self._source.obstacle is not None:
            # Or the calls that it gave back would be sent here again.
            self.beat()

    def _tick(self) -> None:
        began_s, name = time.monotonic(), self._node.info.name
        with chore("invoker", f"unloading on {name}"):
            self._pool.sweep()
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
