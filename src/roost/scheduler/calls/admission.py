"""Creates calls: those that are submitted, begun by a fused worker, or run by the controller."""

from roost.bus.messages import Begun
from roost.model.apps import FunctionSpec, Version
from roost.model.errors import NotFound, Stopping, Unavailable
from roost.model.settings.options import CALL_OPTIONS
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
from roost.records.calls import Holder, Record, StoredCall
from roost.scheduler.apps import worker_kind
from roost.scheduler.calls import batches, dispatch, lifecycle, queue_limits, queues
from roost.scheduler.calls.call import LiveCall, Reservation
from roost.scheduler.calls.states import OPEN, RUNNING
from roost.scheduler.calls.submission import Submission
from roost.scheduler.events import Open, Submit
from roost.scheduler.state import State
from roost.scheduler.workers import cold_start_reasons, fusion


def submit(state: State, event: Submit) -> list[LiveCall]:
    """Accept as many of the submitted calls as there is room for, in order."""
    what = event.what
    if what.function.streams or what.is_streamed:
        what.check_fits_function()
    if what.delay_s is not None:
        return _delay(state, event, what.delay_s)
    cached = state.cached_grants.get((what.version.code.version, what.function.name))
    if (
        cached is None
        or (state.running or state.queued or state.backing_off or event.paused)
        or (what.job or what.parent or what.slo or what.memory_mb or what.delayed)
        or len(event.batch) > 1
        or (state.in_cluster and (event.batch[0].blob or event.batch[0].parts))
        or state.now.warmth_s >= cached.until_s
        or event.batch[0].refs
    ):
        return _queue(state, event)
    calls = _new_calls(state, event, cached.grant.lane.kind, 0, 1)
    try:
        dispatch.repeat(state, cached, calls)
    except Exception as error:
        lifecycle.crash(state, calls, error)
    return calls


def open_call(state: State, event: Open) -> LiveCall:
    check_open(state, nested=event.parent is not None)
    now = state.now.wall_s
    record = Record(
        state.take_ids(), event.namespace, event.function, "", now, "json", parent=event.parent,
        attempts=1, started_at=now,
    )  # fmt: skip
    call = LiveCall(StoredCall(record), record, WorkerKind("", event.function))
    call.move(OPEN)
    state.calls[record.id] = call
    state.journal.save(call)
    if (parent := state.calls.get(event.parent or 0)) is not None:
        _adopt(state, parent, [call])
    return call


def record_fused(state: State, begun: Begun, node: NodeState, worker: int) -> None:
    """Record a call that one fused worker has made of another, without a dispatch."""
    version = state.apps.versions.get(begun.version)
    if version is None or begun.call in state.calls:
        return
    spec = version.functions[begun.function]
    kind = kind_of(state, version, spec, spec.memory_mb)
    parent = state.calls.get(begun.parent)
    if parent is not None and parent.kind.version != version.id:
        parent = None
    began_at = state.now.wall_s - begun.age_s
    record = Record(
        begun.call, version.namespace, kind.function, version.id, began_at, "pickle",
        parent=begun.parent, depth=parent.record.depth + 1 if parent else 1,
        memory_mb=spec.memory_mb, timeout_s=begun.timeout_s, retries=begun.retries,
        retry_backoff_s=begun.retry_backoff_s, keep_payloads=spec.keep_payloads, attempts=1,
        holder=None if node.life is None else Holder(node.life, worker, 0), started_at=began_at,
        node=node.info.name, fused_into=parent.kind.function if parent else version.app,
    )  # fmt: skip
    call = state.calls[record.id] = LiveCall(
        StoredCall(record, begun.arguments), record, kind, begun.key, state.now_s, fusable=True,
        node=node, worker=worker, dispatched_s=state.now_s,
    )  # fmt: skip
    call.move(RUNNING)
    state.running += 1
    state.counters.fused_calls += 1
    state.journal.save(call)
    reservation = state.shares.for_fused(version, spec, state.now_s - begun.age_s)
    if reservation := reservation or state.shares.inherited(parent, spec):
        state.shares.enter(call, reservation)
    cold_start_reasons.note_use(state, kind, worker, 1)
    fusion.note_begun(state, worker, record.id)
    if parent is not None:
        if kind.function not in parent.record.fused_callees and not parent.record.is_final:
            parent.record.fused_callees += (kind.function,)
        _adopt(state, parent, [call])
    if record.id in state.early_children:
        _adopt_early_children(state, call)
    if begun.key in state.early_cancels:
        lifecycle.cancel(state, call)


def check_open(state: State, *, nested: bool) -> None:
    """Raise if the server takes no new calls now, because it is stopping, full or failing."""
    if state.journal.error is not None:
        raise Unavailable(str(state.journal.error))
    if state.stopped or (state.draining and not nested):
        raise Stopping
    # A cluster's calls wait instead, as they do while it has no node.
    if state.why_full is not None and not (nested or state.in_cluster):
        raise Unavailable(state.why_full)


def parent_of(state: State, what: Submission) -> LiveCall | None:
    parent = state.calls.get(what.parent or 0)
    return parent if parent and parent.record.namespace == what.version.namespace else None


def kind_of(
    state: State, version: Version, spec: FunctionSpec, memory_mb: int | None
) -> WorkerKind:
    key = (version.code.version, spec.name, memory_mb)
    return state.kinds.get(key) or state.kinds.keep(key, worker_kind(version, spec, memory_mb))


def _queue(state: State, event: Submit) -> list[LiveCall]:
    what = event.what
    version, spec = what.version, what.function
    parent = parent_of(state, what) if what.parent else None
    # A parent that the controller itself runs holds no worker, so its children need no priority.
    depth = parent.record.depth + 1 if parent and parent.record.version else 0
    kind = kind_of(state, version, spec, what.memory_mb or spec.memory_mb)
    if what.node is not None:
        # Checked here, since a node that leaves fails only the calls that are already its own.
        if what.node not in state.by_name:
            raise NotFound(f"no node {what.node!r:.80}; `roost nodes` lists them")
        kind = kind._replace(node=what.node)
    check_open(state, nested=parent is not None)
    count = queue_limits.room(state, what, kind, depth, len(event.batch))
    reservation = None
    if parent or what.slo or spec.slo or spec.min_cores or spec.min_mb_per_s:
        reservation = _reserve(state, what, parent, len(event.batch))
    calls = _new_calls(state, event, kind, depth, count)
    try:
        if reservation is not None:
            for call in calls:
                state.shares.enter(call, reservation)
        state.journal.save_all(calls, unacknowledged=parent is None and what.delayed is None)
        ready = []
        for call, arguments in zip(calls, event.batch, strict=False):
            if arguments.refs:
                queues.await_inputs(state, call)
            elif event.paused:
                queues.pause(state, call)
            else:
                ready.append(call)
        if ready:
            queues.enqueue(state, ready)
        if kind.batch:
            batches.note_arrivals(state, calls)
        if parent is not None:
            for call in calls if what.fusable else ():
                call.record.apart_reason = fusion.why_apart(state, parent, call)
                call.fusable = call.record.apart_reason is None
            _adopt(state, parent, calls)
        elif what.parent:
            state.early_children[what.parent].update(calls)
    except Exception as error:
        lifecycle.crash(state, calls, error)
    return calls


def _delay(state: State, event: Submit, delay_s: float) -> list[LiveCall]:
    """Accept calls that start later. They get no parent, since they outlast their caller."""
    what = event.what
    check_open(state, nested=parent_of(state, what) is not None)
    kind = kind_of(state, what.version, what.function, what.memory_mb or what.function.memory_mb)
    count = len(event.batch)
    if any(arguments.refs for arguments in event.batch):
        count = queue_limits.room(state, what, kind, 0, count)
    given = {name: getattr(what, name) for name in CALL_OPTIONS if name != "delay_s"}
    calls = _new_calls(state, event, kind, 0, count)
    try:
        for call in calls:
            record = call.record
            record.due_at, record.parent, record.detached = state.now.wall_s + delay_s, None, True
            record.delayed_options = {name: v for name, v in given.items() if v is not None}
            state.journal.save(call)
            lifecycle.enqueue_when_due(state, call)
    except Exception as error:
        lifecycle.crash(state, calls, error)
    return calls


def _new_calls(
    state: State, event: Submit, kind: WorkerKind, depth: int, count: int
) -> list[LiveCall]:
    what, spec = event.what, event.what.function
    retries = spec.retries if what.retries is None else what.retries
    backoff_s = spec.retry_backoff_s if what.retry_backoff_s is None else what.retry_backoff_s
    # A restart would create such a call again, so it is stored before it may begin.
    in_store = what.from_store or what.stored_first
    first_id, calls = state.take_ids(count), []
    for index in range(count):
        record = Record(
            first_id + index, what.version.namespace, kind.function, kind.version,
            state.now.wall_s, what.reply, "queued", what.job, what.parent, depth, kind.memory_mb,
            what.timeout_s or spec.timeout_s, retries, backoff_s, what.max_concurrency,
            spec.keep_payloads, what.indexes[index] if what.indexes else None, what.scheduled_at,
            what.caller, what.input_keys[index] if what.input_keys else what.idempotency_key,
            what.fingerprint,
        )  # fmt: skip
        if what.activation is not None or what.is_streamed:
            record.activation, record.secret_arguments = what.activation, what.secret_arguments
            record.is_streamed, record.http = what.is_streamed, what.http
        if what.component is not None:
            record.component, record.detached = what.component, True
        elif (delayed := what.delayed) is not None:
            record.id, record.created_at = delayed.id, delayed.created_at
            record.due_at, record.detached = delayed.due_at, True
        elif what.from_store or what.input_keys:
            record.detached, record.kept = what.from_store, True
        stored = StoredCall(record, event.batch[index])
        calls.append(LiveCall(stored, record, kind, what.key, state.now_s, in_store))
    # Registered last, so that an error above leaves no call that nothing will run.
    for call in calls:
        state.calls[call.record.id] = call
    return calls


def _reserve(
    state: State, what: Submission, parent: LiveCall | None, count: int
) -> Reservation | None:
    spec = what.function
    limits = (what.max_concurrency, spec.max_workers and spec.max_workers * spec.concurrency)
    slots = min(filter(None, limits), default=None)
    # A job that has been admitted is not cut short by a refusal of its children.
    may_refuse = what.may_refuse and not (parent and parent.deadline_s is not None)
    return state.shares.reserve(
        what.version, spec, what.slo, what.job, max(what.fanout or 0, count), slots, state.now_s,
        may_refuse=may_refuse,
    ) or state.shares.inherited(parent, spec)  # fmt: skip


def _adopt(state: State, parent: LiveCall, calls: list[LiveCall]) -> None:
    if not parent.in_store:
        state.journal.save(parent)
    if not parent.children:
        parent.children = set()
    parent.children.update(calls)
    for call in calls:
        call.record.called_by = parent.kind.function
        call.record.detached = parent.record.detached
    # Noted for every child, because a retried parent has a new worker and may have older children.
    queues.note_children(state, parent, waiting=True)
    is_cancelled = parent.record.cancelling or parent.record.status == "cancelled"
    if is_cancelled and not parent.shares_children:
        for call in calls:
            lifecycle.cancel(state, call)


def _adopt_early_children(state: State, parent: LiveCall) -> None:
    """Give a fused call the calls that it made before its node had reported it."""
    early = sorted(state.early_children.pop(parent.record.id), key=lambda call: call.record.id)
    if own := [call for call in early if call.record.namespace == parent.record.namespace]:
        _set_depth(state, own, parent.record.depth + 1)
        _adopt(state, parent, own)


def _set_depth(state: State, calls: list[LiveCall], depth: int) -> None:
    for call in calls:
        queues.change_depth(state, call, depth)
        state.journal.save(call)
        _set_depth(state, sorted(call.children or (), key=lambda each: each.record.id), depth + 1)
