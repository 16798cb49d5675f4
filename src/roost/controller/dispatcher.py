"""Carries out the node policy: keeps its lanes filled and turns its grants into dispatches."""

import asyncio
import math
import time
from bisect import insort
from collections.abc import Callable
from functools import partial

from roost.bus.messages import Attempt, Cancel, Dispatch
from roost.bus.transport import Bus
from roost.controller.causes import Causes
from roost.controller.cluster import Cluster
from roost.controller.counts import Counts
from roost.controller.fleet import Fleet
from roost.controller.journal import Journal
from roost.controller.live import Ids, LiveCall
from roost.controller.profiles import Profiles
from roost.controller.shares import Shares
from roost.model.errors import Unavailable
from roost.model.limits import KB
from roost.policy.nodes.line import Line
from roost.policy.nodes.profile import TINY_RUN_S, UNKNOWN_RUN_S, expected_run_s
from roost.policy.nodes.state import NodeState, Request, WorkerKind
from roost.policy.nodes.turns import BATCH_S, Cap, Grant, Lane, Turns, Urgency, gathers
from roost.store.records import Holder

# A whole batch must fit in a worker's inbox.
MAX_BATCH_BYTES = 64 * KB
RECONSIDER_S_PER_NODE = 0.0001
TINY_WAIT_S = 0.05


class Dispatcher:
    # Fails calls after an error in Roost. The calls' lifecycle sets it.
    crash: Callable[[list[LiveCall], Exception], None]

    def __init__(
        self,
        turns: Turns[LiveCall],
        cluster: Cluster,
        fleet: Fleet,
        profiles: Profiles,
        causes: Causes,
        shares: Shares,
        journal: Journal,
        bus: Bus,
        ids: Ids,
        counts: Counts,
    ) -> None:
        self.turns = turns
        self.queued = self.running = 0
        # While the server drains, only calls that should be over by then may start.
        self.start_until_s = math.inf
        self.stopped = False
        self._cluster = cluster
        self._fleet = fleet
        self._profiles = profiles
        self._causes = causes
        self._shares = shares
        self._journal = journal
        self._bus = bus
        self._ids = ids
        self._counts = counts
        self._loop = asyncio.get_running_loop()
        self._line: Line[LiveCall] = Line()
        self._now_s = 0.0
        self._last_tried: Lane[LiveCall] | None = None
        self._scheduled = False
        self._gathering: asyncio.TimerHandle | None = None
        self._parents: dict[int, set[LiveCall]] = {}

    def waiting(self, kind: WorkerKind, depth: int, cap: Cap | None) -> int:
        lanes = (self.turns.lanes.get((kind, depth, cap, urgency)) for urgency in Urgency)
        return sum(len(lane.calls) for lane in lanes if lane)

    @property
    def nodes(self) -> list[NodeState]:
        return self._cluster.nodes

    def check_disks(self) -> None:
        """Raise Unavailable if no node takes calls, because all their disks are full."""
        if self._cluster.why_full is not None:
            raise Unavailable(self._cluster.why_full)

    def versions_in_use(self) -> set[str]:
        return {lane.kind.version for lane in self.turns.lanes.values()}

    def enqueue(self, call: LiveCall, *, first: bool = False) -> None:
        lane = call.lane = self._lane_of(call)
        if call.deadline_s is not None:
            insort(lane.calls, call, key=lambda each: each.deadline_s or math.inf)
        elif first:
            lane.calls.appendleft(call)
        else:
            lane.calls.append(call)
        self.queued += 1
        self.schedule()

    def enqueue_all(self, calls: list[LiveCall]) -> None:
        """Those of one submission, which share a lane."""
        if calls[0].ticket is not None:
            for call in calls:
                self.enqueue(call)
            return
        lane = self._lane_of(calls[0])
        for call in calls:
            call.lane = lane
        lane.calls.extend(calls)
        self.queued += len(calls)
        self.schedule()

    async def let_tiny_ones_start(self, last: LiveCall) -> None:
        """Before they are acknowledged, which spares storing them as queued."""
        profile = self._profiles.by_key.get((last.record.namespace, last.record.function))
        if profile is not None and profile.run_s is not None and profile.run_s < TINY_RUN_S:
            until_s = time.monotonic() + TINY_WAIT_S
            await asyncio.sleep(0)
            while last.record.status == "queued" and time.monotonic() < until_s:
                await asyncio.sleep(0.001)

    def withdraw(self, call: LiveCall) -> None:
        """Take a waiting call out of its lane."""
        if call.lane is not None:
            call.lane.calls.remove(call)
            self.queued -= 1
            self.turns.settle(call.lane, 0, time.monotonic())
            call.lane = None

    def release(self, call: LiveCall, now_s: float) -> None:
        """Its node no longer has it."""
        assert call.node is not None
        if call.children:
            self.note_children(call, waiting=False)
        node, worker, lane = call.node, call.worker, call.lane
        self.running -= 1
        call.node, call.worker, call.lane, call.record.holder = None, 0, None, None
        # A fused call has no lane, and its worker stays lent.
        if lane is not None:
            self.turns.settle(lane, 1, now_s)
            if lane.calls:
                self._line.stirred[lane] = None
            self._fleet.release(node, worker, awaited=bool(lane.calls))

    def note_fused(self, call: LiveCall, node: NodeState, worker: int) -> None:
        """It has begun there, without a dispatch."""
        record = call.record
        call.node, call.worker, call.dispatched_s = node, worker, call.enqueued_s
        record.status, record.started_at, record.node = "running", record.created_at, node.info.name
        record.attempts = 1
        record.holder = None if node.life is None else Holder(node.life, worker, 0)
        self.running += 1
        self._causes.note_use(call.kind, worker, 1)

    def take_over(self, call: LiveCall, node: NodeState) -> None:
        """An earlier controller had put it on that node."""
        record, now_s = call.record, time.monotonic()
        assert record.holder is not None
        call.lane = self._lane_of(call)
        call.lane.running += 1
        self.running += 1
        call.node, (_, call.worker, call.dispatch) = node, record.holder
        call.dispatched_s = call.enqueued_s + max(0.0, (record.started_at or 0) - record.created_at)
        request = self._profiles.predict(
            record.namespace, call.kind, now_s, nested=record.depth > 0
        )
        request.urgent = bool(call.lane.urgency)
        # Which secrets its worker has is not known, so that takes no further call.
        node.occupy(call.worker, request, 1, now_s).outdated = True
        node.started(call.worker)
        if call.children:
            self.note_children(call, waiting=True)

    def note_children(self, call: LiveCall, *, waiting: bool) -> None:
        # A worker that runs several calls can have several parents among them.
        parents = self._parents.pop(call.worker, set()) - {call} | ({call} if waiting else set())
        if parents and call.node is not None:
            self._parents[call.worker] = parents
        if call.node is not None and (worker := call.node.busy.get(call.worker)) is not None:
            worker.has_children, worker.used_cores = bool(parents), None

    def cancel(self, call: LiveCall) -> None:
        assert call.node is not None
        # By way of the journal, so that it cannot overtake the call's dispatch.
        message = Cancel(call.worker, call.record.id)
        self._journal.after_commit(partial(self._bus.to_node, call.node.info.name, message))

    def schedule(self) -> None:
        """Place what can be placed, once everything that has already arrived has been seen."""
        if self.queued and not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self.dispatch)

    def reconsider(self) -> None:
        """After a heartbeat. Trying every node for each node's heartbeat would be quadratic."""
        if time.monotonic() - self._now_s > len(self._cluster.nodes) * RECONSIDER_S_PER_NODE:
            self.schedule()

    def dispatch(self) -> None:
        self._scheduled = False
        if self.stopped:
            return
        self._now_s = time.monotonic()
        more, self._last_tried = True, None
        try:
            while more:
                lanes = self._line.to_try(self.turns.lanes.values(), self._now_s)
                nodes = self._cluster.nodes
                for grant in self.turns.grants(nodes, self._predict, self._now_s, lanes):
                    self._grant(grant)
                more = self._line.note(lanes, self._now_s)
        except Exception as error:
            # Each try that raises ends one call, so the queue behind it moves on.
            suspects = (self._last_tried, *self.turns.lanes.values())
            self.crash([lane.calls[0] for lane in suspects if lane and lane.calls][:1], error)

    def _lane_of(self, call: LiveCall) -> Lane[LiveCall]:
        record, urgency = call.record, Urgency.BEST_EFFORT
        if call.ticket is not None:
            urgency = Urgency.MINIMUM if call.deadline_s is None else Urgency.DEADLINE
        cap = job_cap(record.job, record.max_concurrency)
        lane = self.turns.lane(call.kind, record.depth, time.monotonic(), cap, urgency=urgency)
        self._line.stirred[lane] = None
        return lane

    def _predict(self, lane: Lane[LiveCall]) -> Request | None:
        self._last_tried = lane
        namespace = lane.calls[0].record.namespace
        if lane.running and self._gathers(namespace, lane):
            return None
        request = self._profiles.predict(namespace, lane.kind, self._now_s, nested=lane.depth > 0)
        if (search := lane.calls[0].room_search) is not None:
            request.no_room_on = search.avoided(self._now_s)
        if self.start_until_s != math.inf and not request.nested:
            known = request.run_s != UNKNOWN_RUN_S
            if not known or self._now_s + 2 * request.run_s > self.start_until_s:
                return None
        return request

    def _gathers(self, namespace: str, lane: Lane[LiveCall]) -> bool:
        profile = self._profiles.by_key.get((namespace, lane.kind.function))
        if not gathers(lane, expected_run_s(profile) if profile else None, self._now_s):
            return False
        # That batch may be slower than its like, so the wait for it has an end.
        self._line.stirred[lane] = None
        if self._gathering is None:
            self._gathering = self._loop.call_later(BATCH_S, self._end_gathering)
        return True

    def _end_gathering(self) -> None:
        self._gathering = None
        self.schedule()

    def _grant(self, grant: Grant[LiveCall]) -> None:
        lane, _, node, room, _, max_calls = grant
        calls = _take_batch(lane, max_calls)
        self.queued -= len(calls)
        self.running += len(calls)
        lane.running += len(calls)
        worker = room.worker.id if room.worker else self._ids.next()
        calls_before = room.worker.calls if room.worker else 0
        try:
            self._send(grant, calls, worker)
        except Exception as error:
            self.running -= len(calls)
            self.turns.settle(lane, len(calls), self._now_s)
            for call in calls:
                call.node = call.lane = None
            if room.worker is None:
                node.forget(worker)
            else:
                node.release(worker, room.worker.calls - calls_before)
            for victim in room.evict:
                self._fleet.evict(node, victim)
            self.crash(calls, error)

    def _send(self, grant: Grant[LiveCall], calls: list[LiveCall], worker: int) -> None:
        lane, request, node, room, placement, _ = grant
        self._counts.placements += len(calls)
        if room.worker is not None and room.worker.request.ahead_of_need:
            self._counts.prewarm_hits += 1
        spec = None
        victims: tuple[int, ...] = ()
        if room.worker is None:
            spec = self._fleet.spec(lane.kind)
            calls[0].record.warmth_reason = self._causes.why_not_warm(
                lane.kind, spec, request.urgent
            )
        if room.evict or room.unload:
            self._causes.note_evictions(room, lane.kind)
            victims = self._fleet.make_room(node, room)
        state = node.occupy(worker, request, len(calls), self._now_s)
        state.single_use |= spec is not None and spec.keep_alive_s == 0
        self._fleet.trim(lane.kind)
        self._causes.note_use(lane.kind, worker, lane.running)

        claim = self._shares.claim(calls[0], self._fleet.function(lane.kind), node)
        attempts = []
        dispatch = 0 if node.life is None else self._ids.next()
        holder = None if node.life is None else Holder(node.life, worker, dispatch)
        # A node that outlives this controller gets nothing that the next one will not know of.
        in_store = holder is not None
        now = time.time()
        for call in calls:
            record = call.record
            call.node, call.worker, call.dispatched_s = node, worker, self._now_s
            record.status, record.started_at, record.node = "running", now, node.info.name
            record.attempts += 1
            call.dispatch, record.holder = dispatch, holder
            record.placement = placement
            if lane.held_at_s >= call.enqueued_s and lane.held is not None:
                record.held = lane.held
                self._counts.note_hold(lane.held)
            in_store |= call.in_store or record.idempotency_key is not None
            assert call.stored.arguments is not None
            attempts.append(
                Attempt(
                    record.id, call.stored.arguments, record.reply, record.timeout_s, call.caller,
                    record.attempts, record.job, record.job_index,
                )
            )  # fmt: skip
        self._journal.save_all(calls, untold=not in_store)
        message = Dispatch(worker, attempts, spec, victims, room.unload, dispatch, claim)
        # After a crash, a record that still said `queued` would run the call a second time, as
        # would a client that sends it again and finds no record. And calls that join a worker must
        # not overtake the message that starts it.
        if in_store or lane.kind.concurrency > 1:
            self._journal.after_commit(partial(self._send_stored, node, message, calls))
        else:
            self._bus.to_node(node.info.name, message)

    def _send_stored(self, node: NodeState, message: Dispatch, calls: list[LiveCall]) -> None:
        try:
            self._bus.to_node(node.info.name, message)
        except Exception as error:
            self.crash([call for call in calls if call.worker == message.worker], error)
            if message.spec is not None:
                node.forget(message.worker)


def job_cap(job: str | None, max_concurrency: int | None) -> Cap | None:
    return (job, max_concurrency) if job and max_concurrency else None


def _take_batch(lane: Lane[LiveCall], max_calls: int) -> list[LiveCall]:
    calls = [lane.calls.popleft()]
    if max_calls == 1:
        return calls
    size_bytes = _inline_bytes(calls[0])
    while len(calls) < max_calls and not (calls[0].alone or lane.calls[0].alone):
        size_bytes += _inline_bytes(lane.calls[0])
        if size_bytes > MAX_BATCH_BYTES:
            break
        calls.append(lane.calls.popleft())
    return calls


def _inline_bytes(call: LiveCall) -> int:
    if (arguments := call.stored.arguments) is None:
        return 0
    # Encrypted ones wait in the worker's inbox too, as a file in memory.
    return arguments.size_bytes if arguments.is_encrypted else len(arguments.data)
