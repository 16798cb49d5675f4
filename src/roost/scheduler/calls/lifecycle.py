"""How an accepted call is tried again, cancelled or failed, and becomes final exactly once."""

from collections.abc import Iterable
from heapq import heappop

from roost.bus.messages import Cancel, Dispatch, SaveResult
from roost.model.calls import EarlierAttempt, Failure, Payload, Status, Timing, format_id
from roost.policy.nodes.state import NodeState
from roost.policy.retries import backoff_s, longest_backoff_s
from roost.records.calls import Record
from roost.scheduler.calls import links, queues
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.disk_search import LONGEST_REST_S
from roost.scheduler.calls.states import CANCELLING, COMMITTING, PROVISIONAL, RUNNING
from roost.scheduler.effects import Send
from roost.scheduler.journal import SOON_S
from roost.scheduler.state import State
from roost.scheduler.workers import fusion

MAX_EARLIER_MESSAGE_CHARS = 200
# Only a call's latest attempts keep their tracebacks, and only the ends of those.
MAX_EARLIER_TRACEBACKS, MAX_EARLIER_TRACEBACK_CHARS = 5, 4000


def finalize(state: State, call: LiveCall, status: Status) -> None:
    """Give a call its final record. Callers are told once that is committed."""
    record = call.record
    call.move(COMMITTING)
    record.status = status
    record.finished_at = max(state.now.wall_s, record.started_at or record.created_at)
    if record.timing is None and record.started_at is None:
        record.timing = Timing(state.now_s - call.enqueued_s)
    try:
        if call.reservation is not None and call.answered_s is None:
            state.shares.leave(call, state.now_s, has_succeeded=status == "succeeded")
        if call.links is not None:
            links.leave(state, call)
        if record.parent and (parent := state.calls.get(record.parent)) and parent.children:
            parent.children.discard(call)
            if not parent.children:
                queues.note_children(state, parent, waiting=False)
        if record.parent and record.parent in state.early_children:
            state.early_children[record.parent].discard(call)
            if not state.early_children[record.parent]:
                del state.early_children[record.parent]
    except Exception as error:
        call.mark_crashed(state.report(error))
    if record.failure is not None and record.version:
        # The failure's message is not logged, since it may quote arguments that operators should
        # not see.
        state.log_rationed(
            "warning", "call_failed", call=format_id(record.id), namespace=record.namespace,
            function=record.function, node=record.node, kind=record.failure.kind,
            type=record.failure.type, attempts=record.attempts,
        )  # fmt: skip
    value = call.stored.value
    # The caller of a fused call has the result already, so one commit can serve a whole chain.
    if record.fused_into and status == "succeeded" and value and not (value.blob or call.waiters):
        state.journal.finish(call, by_s=state.now_s + SOON_S)
    else:
        state.journal.finish(call)


def close(state: State, call: LiveCall, value: Payload | None, failure: Failure | None) -> None:
    """End a call that no worker runs. With neither a value nor a failure, it was cancelled."""
    call.stored.value, call.record.failure = value, failure
    finalize(state, call, "failed" if failure else "succeeded" if value else "cancelled")


def cancel(state: State, call: LiveCall) -> None:
    """Cancel a call. A running one ends when its node has stopped it, unless it finishes first."""
    if call.state is PROVISIONAL:
        # The call has already finished, but gets no further attempt if its result is lost.
        call.record.cancelling = True
        state.journal.save(call)
    elif call.state >= CANCELLING:
        return
    elif call.state < RUNNING:
        queues.withdraw(state, call)
        finalize(state, call, "cancelled")
    else:
        call.move(CANCELLING)
        call.record.cancelling = True
        state.journal.save(call)
        # An orphan has no node yet, and is stopped once that says hello.
        if call.node is not None:
            # Sent after the commit, so that the cancel cannot overtake the call's dispatch.
            message = Cancel(call.worker, call.record.id)
            state.journal.after_commit(Send(call.node.info.name, message))
    if not call.shares_children:
        _cancel_children(state, call)


def fail(state: State, call: LiveCall, failure: Failure) -> None:
    """End an attempt that has no node any more, and try again if the call has retries left."""
    record = call.record
    record.holder = None
    if failure.kind not in ("exception", "bad_result"):
        # The call was cut short, so it could not cancel its own children.
        _cancel_children(state, call)
    # A result that cannot be sent would be the same next time.
    is_retryable = failure.is_retryable and failure.kind != "bad_result"
    is_last = record.attempts > record.retries or record.cancelling or call.has_streamed
    if is_last or not is_retryable:
        record.failure = failure
        finalize(state, call, "failed")
        return
    state.counters.retries += 1
    wait_s = 0.0
    if record.retry_backoff_s:
        wait_s = backoff_s(record.retry_backoff_s, record.attempts, state.rng)
        record.not_before = state.now.wall_s + wait_s
    _keep_attempt(state, record, failure, wait_s)
    record.start = record.start_reason = record.timing = record.usage = record.held = None
    call.stored.value, record.transfer, record.paused_s = None, None, 0.0
    call.enqueued_s = state.now_s
    _requeue(state, call, first=False)


def _keep_attempt(state: State, record: Record, failure: Failure, wait_s: float) -> None:
    message = f"{failure.type}: {failure.message}" if failure.type else failure.message
    traceback, now = failure.traceback, state.now.wall_s
    if traceback and len(traceback) > MAX_EARLIER_TRACEBACK_CHARS:
        traceback = "…" + traceback[-MAX_EARLIER_TRACEBACK_CHARS:]
    attempt = EarlierAttempt(
        record.node, failure.kind, message[:MAX_EARLIER_MESSAGE_CHARS], traceback,
        record.started_at, now, record.timing, state.journal.end_log(now), wait_s,
    )  # fmt: skip
    attempts = [*record.earlier, attempt]
    if (oldest := len(attempts) - 1 - MAX_EARLIER_TRACEBACKS) >= 0:
        attempts[oldest] = attempts[oldest]._replace(traceback=None)
    record.earlier = tuple(attempts)


def give_back(state: State, call: LiveCall, *, first: bool = True) -> None:
    """Queue a call again that is known not to have begun, without spending a retry."""
    state.rate_limits.settle(call, None, state.now)
    queues.release(state, call)
    call.record.attempts -= 1
    _requeue(state, call, first=first)


def enqueue_when_due(state: State, call: LiveCall, *, first: bool = False) -> None:
    record, now = call.record, state.now.wall_s
    if record.not_before:
        # The clock may have been set back since the attempt failed, or found no room on a disk.
        longest_s = longest_backoff_s(LONGEST_REST_S, 1)
        if record.attempts and record.retry_backoff_s:
            longest_s = max(longest_s, longest_backoff_s(record.retry_backoff_s, record.attempts))
        record.not_before = min(record.not_before, now + longest_s)
    if call.stored.arguments is None:
        why = "the server stopped before it ran, and its arguments were too secret to store"
        close(state, call, None, Failure("node_lost", why))
    elif call.stored.arguments.refs:
        queues.await_inputs(state, call)
    elif record.is_delayed:
        queues.delay(state, call)
    elif record.not_before is not None and record.not_before > now:
        queues.back_off(state, call, record.not_before - now)
    else:
        record.not_before = None
        queues.enqueue(state, [call], first=first)


def end_backoffs(state: State) -> None:
    while state.retries_due and state.retries_due[0][0] <= state.now_s:
        due_s, call_id = heappop(state.retries_due)
        if (call := state.calls.get(call_id)) is not None and call.due_s == due_s:
            try:
                queues.withdraw(state, call)
                call.record.not_before, call.enqueued_s = None, state.now_s
                queues.enqueue(state, [call])
            except Exception as error:
                crash(state, [call], error)


def on_node_lost(state: State, node: NodeState, why: str, undelivered_from: int | None) -> None:
    """Fail or requeue a lost node's calls. Dispatches from `undelivered_from` on never arrived."""
    held = [call for call in state.calls.values() if call.node is node]
    # Drop the unsent dispatches, or a node that came back during the commit would run them twice.
    unsent = {
        (send.message.worker, attempt.call)
        for send in state.journal.drop_sends(node.info.name)
        if isinstance(send.message, Dispatch)
        for attempt in send.message.attempts
    }
    try:
        fusion.on_node_lost(state, node)
        for call in held:
            is_undelivered = undelivered_from is not None and call.dispatch >= undelivered_from
            if is_undelivered or (call.worker, call.record.id) in unsent:
                give_back(state, call)
            else:
                queues.release(state, call)
                fail(state, call, Failure("node_lost", why))
    except Exception as error:
        crash(state, held, error)
    # A host of components can run nowhere else.
    for call in [call for call in state.calls.values() if call.kind.node == node.info.name]:
        if call.state < RUNNING:
            queues.withdraw(state, call)
            close(state, call, None, Failure("node_lost", why))


def crash(state: State, calls: Iterable[LiveCall], error: Exception) -> None:
    """Fail calls for good after an error in the scheduler, whatever state that left."""
    failure = state.report(error)
    state.cached_grants.clear()
    for call in calls:
        if call.state >= COMMITTING:
            continue
        leave = queues.withdraw if call.node is None else queues.release
        for step in (leave, _cancel_children):
            try:
                step(state, call)
            except Exception as further:
                state.report(further)
        call.node, call.worker, call.lane, call.record.holder = None, 0, None, None
        if (result := call.provisional) is not None:
            # The result's node must stop keeping it, but other calls may be reading it, so have it
            # stored.
            state.effects.append(Send(result.node, SaveResult(result.name)))
            links.of(call).provisional = None
        state.provisional.pop(call.record.id, None)
        call.mark_crashed(failure)
        finalize(state, call, "failed")
    state.may_place = True


def _cancel_children(state: State, call: LiveCall) -> None:
    for child in sorted(call.children or (), key=lambda each: each.record.id):
        cancel(state, child)


def _requeue(state: State, call: LiveCall, *, first: bool) -> None:
    record = call.record
    record.started_at = record.node = record.placement = record.warmth_reason = None
    record.pin, record.gpu, record.fused_into, record.fused_callees = None, None, None, ()
    record.batch = None
    if record.cancelling:
        finalize(state, call, "cancelled")
    else:
        if call.links is not None:
            links.restore_references(call)
        state.journal.save(call)
        enqueue_when_due(state, call, first=first)
