"""Handles a node's reports on the calls that it was sent, or that its fused workers began."""

from roost.bus.messages import NoRoom, Outcome, Progress, SaveResult
from roost.model.calls import Timing
from roost.model.errors import Cancelled
from roost.policy.retries import backoff_s
from roost.scheduler.calls import (
    admission,
    batches,
    lifecycle,
    links,
    provisional,
    queues,
    streams,
    transfers,
)
from roost.scheduler.calls.by_input import features_of
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.disk_search import FIRST_REST_S, PATIENCE_S, DiskSearch
from roost.scheduler.calls.states import CANCELLING, RUNNING
from roost.scheduler.state import State
from roost.scheduler.workers import fusion, gpus, prewarm

_CANCELLED_TYPE = f"{Cancelled.__module__}.{Cancelled.__qualname__}"


def on_progress(state: State, message: Progress) -> None:
    if (node := state.by_name.get(message.node)) is None:
        return
    if message.outcomes or message.returned or message.worker_gone or not message.pieces:
        state.may_place = True
    try:
        for piece in message.pieces:
            if (call := _attempted(state, piece.call, message)) is not None:
                streams.pass_on(state, call, piece)
        for begun in message.begun:
            admission.record_fused(state, begun, node, message.worker)
        for outcome in message.outcomes:
            if (call := _attempted(state, outcome.call, message)) is not None:
                _end_attempt(state, call, outcome)
            elif outcome.provisional is not None:
                provisional.on_outcome(state, outcome)
        for outcome in message.provisional:
            call = _attempted(state, outcome.call, message)
            # An earlier controller may have known of consumers that have failed.
            if call is not None and call.state is RUNNING and not message.resent:
                _end_attempt(state, call, outcome, is_provisional=True)
            elif outcome.provisional is not None:
                state.send(node, SaveResult(outcome.provisional))
        if message.returned or message.aborted:
            _take_back(state, message)
    except Exception as error:
        _crash_named(state, message, error)
    if message.worker_gone:
        state.cached_grants.clear()
        node.forget(message.worker)
        fusion.on_parted(state, message.worker, None)
        prewarm.on_gone(state, message.worker, message.failure)
    elif message.parted:
        fusion.on_parted(state, message.worker, message.parted)


def _take_back(state: State, message: Progress) -> None:
    """Requeue the calls that a worker has returned, and fail those that its invoker gave up."""
    state.cached_grants.clear()
    for call_id in reversed(message.returned):
        if (call := _attempted(state, call_id, message)) is not None:
            call.alone = not message.worker_gone
            if call_id in message.lacking:
                links.of(call).needs_stored_inputs = True
                for producer in links.of(call).producers:
                    links.want(state, producer)
            if message.no_room and call_id in message.no_room:
                _seek_disk_space(state, call, message.node, message.no_room[call_id])
            else:
                lifecycle.give_back(state, call)
    if message.aborted is not None:
        for call in [call for call in state.calls.values() if call.worker == message.worker]:
            queues.release(state, call)
            lifecycle.fail(state, call, message.aborted)


def _attempted(state: State, call_id: int, message: Progress) -> LiveCall | None:
    """The call that a report is about, or None if the report concerns an earlier attempt."""
    call = state.calls.get(call_id)
    if call is None or call.worker != message.worker:
        return None
    is_current = message.dispatches is None or message.dispatches[call_id] == call.dispatch
    return call if is_current else None


def _end_attempt(
    state: State, call: LiveCall, outcome: Outcome, *, is_provisional: bool = False
) -> None:
    record, call.disk_search = call.record, None
    holder = record.holder
    key = (record.namespace, record.function)
    queue_s = call.dispatched_s - call.enqueued_s + outcome.delay_s - outcome.start_s
    queue_s += outcome.paused_s
    if record.batch is not None:
        if (whole := batches.whole_outcome(call, outcome)) is not None:
            _learn(state, call, whole)
            state.profiles.learn(key, whole, queue_s, state.now_s)
            state.profiles.learn_batch(key, record.batch.size, whole)
    elif call.reservation is not None or not state.profiles.counts_only(key, outcome, state.now_s):
        _learn(state, call, outcome)
        # The calls of one worker share its peak.
        features = features_of(call) if call.kind.concurrency == 1 and not record.http else None
        learned = streams.as_learned(call, outcome) if record.http else outcome
        state.profiles.learn(key, learned, queue_s, state.now_s, features)
    arguments, value = call.stored.arguments, outcome.value
    if (arguments and (arguments.blob or arguments.parts)) or (value and value.blob):
        transfers.note_outcome(state.locations, call, outcome)
    if call.kind.rate_limit:
        state.rate_limits.settle(call, state.now_s - (outcome.run_s or 0.0), state.now)
    if record.gpu is not None:
        gpus.note_outcome(call)
    queues.release(state, call)
    if record.started_at is not None:
        # A fused call is dated by when its report arrived, so the sum could lie in the future.
        record.started_at += min(outcome.delay_s, max(0.0, state.now.wall_s - record.started_at))
    record.start, record.start_reason = outcome.start, outcome.start_reason
    record.timing = Timing(queue_s, outcome.start_s, outcome.run_s)
    record.paused_s = outcome.paused_s
    record.usage, record.pin, record.cpu_weight = outcome.usage, outcome.pin, outcome.cpu_weight
    if is_provisional:
        assert record.node is not None and value is not None
        # Keep the holder in the record, so that a new controller can take the attempt over.
        record.holder = holder
        provisional.begin(state, call, record.node, value)
        return
    call.stored.value, call.stored.view = value, outcome.view
    if record.cancelling and outcome.failure and outcome.failure.type == _CANCELLED_TYPE:
        # The call saw its child's cancellation before its own arrived.
        call.stored.value = call.stored.view = None
        lifecycle.finalize(state, call, "cancelled")
    elif outcome.failure is not None:
        lifecycle.fail(state, call, outcome.failure)
    elif outcome.cancelled:
        lifecycle.finalize(state, call, "cancelled")
    else:
        if call.fusable and (parent := state.calls.get(record.parent or 0)) is not None:
            fusion.note_success(state, parent, call, outcome.run_s or 0.0)
        lifecycle.finalize(state, call, "succeeded")


def _learn(state: State, call: LiveCall, outcome: Outcome) -> None:
    state.cached_grants.clear()
    if call.node is not None and outcome.usage is not None:
        call.node.note_peak(call.worker, outcome.usage.peak_memory_bytes or 0)
        is_typical = not (outcome.cancelled or streams.is_mostly_stream(call, outcome.run_s or 0.0))
        if is_typical and (not outcome.failure or outcome.failure.kind == "timeout"):
            state.shares.learn(call, call.node, outcome, state.now_s)


def _seek_disk_space(state: State, call: LiveCall, node: str, refusal: NoRoom) -> None:
    """Requeue a call whose arguments did not fit that node's disk, or fail it if none will do."""
    record, now_s, call.alone = call.record, state.now_s, True
    search = call.disk_search = call.disk_search or DiskSearch(now_s)
    search.note(node, refusal, now_s)
    is_overdue = now_s > search.since_s + PATIENCE_S
    others = (each for each in state.calls.values() if each is not call)
    if is_overdue and any(_takes_disk(each, now_s) for each in others):
        # The end of those calls will make room.
        search.since_s, is_overdue = now_s, False
    if (is_overdue or search.is_hopeless(state.nodes, call.kind)) and not record.cancelling:
        queues.release(state, call)
        record.attempts -= 1
        record.started_at = record.node = record.placement = None
        lifecycle.fail(state, call, search.failure(node))
        return
    if rest_s := search.next_rest_s(state.nodes, call.kind):
        # So that calls which did not fit together do not all come back together.
        record.not_before = state.now.wall_s + backoff_s(rest_s, 1, state.rng)
    if record.placement is not None:
        record.held = record.placement._replace(candidates=search.candidates())
    lifecycle.give_back(state, call, first=False)


def _takes_disk(call: LiveCall, now_s: float) -> bool:
    """Whether a node holds the call's large arguments, and is not just about to refuse them."""
    arguments = call.stored.arguments
    may_return = call.disk_search is not None and now_s < call.dispatched_s + FIRST_REST_S
    return call.node is not None and not may_return and bool(arguments and arguments.blobs)


def _crash_named(state: State, message: Progress, error: Exception) -> None:
    """Fail the calls of a message whose handling has raised, except those already handled."""
    named = {each.call for each in message.outcomes} | {each.call for each in message.begun}
    named.update(message.returned, (each.call for each in message.provisional))
    calls = [
        call
        for call_id, call in state.calls.items()
        if (call.worker == message.worker and (call_id in named or message.aborted))
        # The call had left its worker, and had not yet reached its next state.
        or (call_id in named and call.state in (RUNNING, CANCELLING) and call.node is None)
    ]
    lifecycle.crash(state, calls, error)
