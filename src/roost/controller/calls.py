"""The ways in which a call comes to be: submitted, begun by a fused worker, or opened here."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from roost.bus.messages import Begun, Progress
from roost.controller.catalog import Catalog
from roost.controller.counts import Counts
from roost.controller.dispatcher import Dispatcher
from roost.controller.fleet import worker_kind
from roost.controller.fusion import Fusion
from roost.controller.journal import Journal
from roost.controller.lifecycle import Lifecycle
from roost.controller.live import Ids, LiveCall, Ticket
from roost.controller.profiles import Profiles
from roost.controller.queue_limits import QueueLimits
from roost.controller.room import Asking, Room
from roost.controller.settings import ControllerSettings
from roost.controller.shares import Shares
from roost.controller.submission import Submission
from roost.controller.unkept import Unkept
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Payload
from roost.model.errors import Busy, Stopping, Unavailable
from roost.model.latest import Latest
from roost.policy.nodes.state import NodeState, WorkerKind
from roost.store.records import Record, StoredCall

MAX_REMEMBERED_KINDS = 4096


class Calls(Lifecycle):
    def __init__(
        self,
        settings: ControllerSettings,
        catalog: Catalog,
        dispatcher: Dispatcher,
        profiles: Profiles,
        journal: Journal,
        ids: Ids,
        unkept: Unkept,
        fusion: Fusion,
        shares: Shares,
        counts: Counts,
        store_room: Room,
    ) -> None:
        super().__init__(settings, dispatcher, profiles, journal, unkept, fusion, shares, counts)
        self.draining = False
        # By tenant, the queued calls that are in no lane until there is room for their results.
        self.paused: defaultdict[str, set[LiveCall]] = defaultdict(set)
        self._max_paused = settings.max_queue
        self._in_cluster = settings.meeting is not None
        self._catalog = catalog
        self._ids = ids
        self._store_room = store_room
        self._limits = QueueLimits(settings, dispatcher, profiles, self.resting)
        self._kinds = Latest[tuple[str, str, int | None], WorkerKind](MAX_REMEMBERED_KINDS)

    def submit(self, what: Submission, batch: Sequence[Payload]) -> list[LiveCall]:
        """Accept as many as there is room for, in order. Commit before telling anyone their ids."""
        version, spec = what.version, what.function
        parent = self._parent(what)
        # A parent that holds no worker cannot be what its children wait for.
        depth = parent.record.depth + 1 if parent and parent.record.version else 0
        memory_mb = what.memory_mb or spec.memory_mb
        kind = self._kind(version, spec, memory_mb)
        if what.node is not None:
            kind = kind._replace(node=what.node)
        self._check_open(nested=parent is not None)
        if version.namespace in self._store_room.tight:
            self._check_store(what, batch, parent)
        if self._store_room.is_behind and not (parent or what.past_queue_limit):
            raise Busy("the server's disk is nearly full, and old records are being deleted")
        is_held_up = version.namespace in self._unkept.full and self._check_unkept(what)
        room = self._limits.room(what, kind, depth, len(batch))
        ticket = self._ticket(what, parent, len(batch))
        first_backoff_s = (
            spec.retry_backoff_s if what.retry_backoff_s is None else what.retry_backoff_s
        )
        now, now_s = time.time(), time.monotonic()
        calls = []
        for index, arguments in enumerate(batch[:room]):
            record = Record(
                self._ids.next(),
                version.namespace,
                kind.function,
                version.id,
                now,
                what.reply,
                job=what.job,
                parent=what.parent,
                depth=depth,
                memory_mb=memory_mb,
                timeout_s=what.timeout_s or spec.timeout_s,
                retries=spec.retries if what.retries is None else what.retries,
                retry_backoff_s=first_backoff_s,
                max_concurrency=what.max_concurrency,
                keep_payloads=spec.keep_payloads,
                job_index=what.indexes[index] if what.indexes else None,
                caller=what.caller,
                idempotency_key=what.input_keys[index] if what.input_keys else what.idempotency_key,
                fingerprint=what.fingerprint,
                detached=what.from_store,
                kept=what.from_store or bool(what.input_keys),
            )
            call = LiveCall(StoredCall(record, arguments), record, kind, what.key, enqueued_s=now_s)
            # A restart would make it again of its input, so it is stored before it may begin.
            call.in_store = what.from_store
            if ticket is not None:
                self._shares.enter(call, ticket)
            if parent is not None and what.fusable:
                record.apart_reason = self._fusion.why_apart(parent, call)
                call.fusable = record.apart_reason is None
            calls.append(call)
        # Only now, so that an error above leaves no call that nothing will run.
        for call in calls:
            self.live[call.record.id] = call
        try:
            self._journal.save_all(calls, untold=parent is None)
            if is_held_up:
                self.paused[version.namespace].update(calls)
            else:
                self._dispatcher.enqueue_all(calls)
            if parent is not None:
                self._adopt(parent, calls)
        except Exception as error:
            self.crash(calls, error)
        return calls

    def check_room(self, what: Submission) -> None:
        """Raises if a call with no parent would be refused now."""
        self.check_accepting(what.version.namespace, (), Asking())
        kind = self._kind(what.version, what.function, what.function.memory_mb)
        self._limits.room(what, kind, 0, 1)

    def check_accepting(
        self, namespace: str, inputs: Sequence[Payload] = (), asking: Asking | None = None
    ) -> None:
        """Raise unless this namespace may store more. Without `asking`, they are stored already."""
        self._check_open(nested=False)
        if asking is not None:
            self._store_room.check(namespace, inputs, asking)

    def refuse_if_paused(self, ids: Sequence[int], *, stored_too: bool = False) -> None:
        """Raise StoreFull if all these calls are paused, so that a map does not wait for them."""
        for call_id in ids:
            record = call.record if (call := self.live.get(call_id)) else None
            if record is None or record.status != "queued" or (record.detached and not stored_too):
                return
            if not self._store_room.is_paused(record):
                return
        if ids:
            with suppress(Busy):
                self._store_room.check(self.live[ids[0]].record.namespace, (), Asking())

    def open(self, namespace: str, function: str, parent_id: int | None) -> LiveCall:
        """A record of something that the controller itself carries out, until `close`."""
        self._check_open(nested=parent_id is not None)
        if parent_id is None:
            self._store_room.check(namespace, (), Asking())
        now = time.time()
        record = Record(
            self._ids.next(), namespace, function, "", now, "json", "running", parent=parent_id,
            attempts=1, started_at=now,
        )  # fmt: skip
        call = self.live[record.id] = LiveCall(StoredCall(record), record, WorkerKind("", function))
        self._journal.save(call)
        if (parent := self.live.get(parent_id or 0)) is not None:
            self._adopt(parent, [call])
        return call

    def on_progress(self, message: Progress, node: NodeState) -> None:
        for begun in message.begun:
            self._record_fused(begun, node, message.worker, time.monotonic())
        super().on_progress(message, node)

    def _record_fused(self, begun: Begun, node: NodeState, worker: int, now_s: float) -> None:
        version = self._catalog.versions.get(begun.version)
        if version is None or begun.call in self.live:
            return
        spec = version.functions[begun.function]
        kind = self._kind(version, spec, spec.memory_mb)
        parent = self.live.get(begun.parent)
        if parent is not None and parent.kind.version != version.id:
            parent = None
        record = Record(
            begun.call, version.namespace, kind.function, version.id, time.time() - begun.age_s,
            "pickle", parent=begun.parent, depth=parent.record.depth + 1 if parent else 1,
            memory_mb=spec.memory_mb, timeout_s=begun.timeout_s, retries=begun.retries,
            retry_backoff_s=begun.retry_backoff_s, keep_payloads=spec.keep_payloads,
            fused_into=parent.kind.function if parent else version.app,
        )  # fmt: skip
        stored = StoredCall(record, begun.arguments)
        call = LiveCall(stored, record, kind, begun.key, enqueued_s=now_s, fusable=True)
        self.live[record.id] = call
        ticket = self._shares.for_fused(version, spec, now_s - begun.age_s)
        if ticket := ticket or self._shares.inherited(parent, spec):
            self._shares.enter(call, ticket)
        self._dispatcher.note_fused(call, node, worker)
        self._fusion.note_begun(worker, record.id)
        self._counts.fused_calls += 1
        self._journal.save(call)
        if parent is not None:
            if kind.function not in parent.record.fused_callees and not parent.record.is_final:
                parent.record.fused_callees += (kind.function,)
            self._adopt(parent, [call])
        if self._fusion.was_cancelled(begun.key):
            self.cancel(call)

    def _kind(self, version: Version, spec: FunctionSpec, memory_mb: int | None) -> WorkerKind:
        key = (version.code.version, spec.name, memory_mb)
        return self._kinds.get(key) or self._kinds.keep(key, worker_kind(version, spec, memory_mb))

    def _parent(self, what: Submission) -> LiveCall | None:
        parent = self.live.get(what.parent) if what.parent else None
        if parent is not None and parent.record.namespace != what.version.namespace:
            return None
        return parent

    def _ticket(self, what: Submission, parent: LiveCall | None, count: int) -> Ticket | None:
        spec = what.function
        if not (parent or what.slo or spec.slo or spec.min_cores or spec.min_mb_per_s):
            return None
        limits = (what.max_concurrency, spec.max_workers and spec.max_workers * spec.concurrency)
        slots = min(filter(None, limits), default=None)
        # A job that has been admitted is not cut short by a refusal of its children.
        may_refuse = what.may_refuse and not (parent and parent.deadline_s is not None)
        return self._shares.ticket(
            what.version, spec, what.slo, what.job, max(what.fanout or 0, count), slots,
            may_refuse=may_refuse,
        ) or self._shares.inherited(parent, spec)  # fmt: skip

    def _check_store(
        self, what: Submission, batch: Sequence[Payload], parent: LiveCall | None
    ) -> None:
        """Work that has been accepted is not refused however full the store is, but may pause."""
        if what.from_store and what.job:
            namespace = what.version.namespace
            if reason := self._store_room.why_paused(namespace, what.job, what.job_key):
                raise Busy(reason)
        ancestor = parent
        while ancestor is not None and not ancestor.record.kept:
            ancestor = self.live.get(ancestor.record.parent or 0)
        is_awaited_child = parent is not None and what.awaited
        if not (what.from_store or what.past_queue_limit or ancestor or is_awaited_child):
            is_begun = bool(what.indexes and what.indexes[0])
            asking = Asking(what.job, what.job_key, is_begun, parent is not None)
            self._store_room.check(what.version.namespace, batch, asking)

    def _check_unkept(self, what: Submission) -> bool:
        """For a tenant that is full of unread results. Returns whether the calls begin paused."""
        if what.function.keep_payloads or what.past_queue_limit:
            return False
        namespace = what.version.namespace
        is_held_up = self._unkept.is_held_up(namespace, what.job)
        is_held_up &= not (what.awaited or what.held_open)
        can_pause = not is_held_up or len(self.paused.get(namespace, ())) < self._max_paused
        self._unkept.check(namespace, what.job, can_pause=can_pause)
        return is_held_up

    def _check_open(self, *, nested: bool) -> None:
        if self._journal.error is not None:
            raise Unavailable(str(self._journal.error))
        if self._dispatcher.stopped or (self.draining and not nested):
            raise Stopping
        # A cluster's calls wait instead, as they do while it has no node.
        if not (nested or self._in_cluster):
            self._dispatcher.check_disks()

    def _adopt(self, parent: LiveCall, calls: list[LiveCall]) -> None:
        if not parent.in_store:
            self._journal.save(parent)
        if not parent.children:
            parent.children = set()
        parent.children.update(calls)
        for call in calls:
            call.caller = call.record.called_by = parent.kind.function
            call.record.detached = parent.record.detached
        # Every time: a retried parent has a new worker, though it may have children from before.
        self._dispatcher.note_children(parent, waiting=True)
        if parent.cancelling:
            for call in calls:
                self.cancel(call)
