"""The life of an accepted call: queued, running, perhaps queued again, and final exactly once."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial
from random import Random

from roost.bus.messages import NoRoom, Outcome, Progress
from roost.bus.supervision import report, reported
from roost.controller.counts import Counts
from roost.controller.dispatcher import Dispatcher
from roost.controller.fusion import Fusion
from roost.controller.journal import Journal
from roost.controller.live import LiveCall
from roost.controller.no_room import FIRST_REST_S, PATIENCE_S, RoomSearch
from roost.controller.profiles import Profiles
from roost.controller.settings import ControllerSettings
from roost.controller.shares import Shares
from roost.controller.unkept import Unkept
from roost.model.calls import Failure, Payload, Status, Timing
from roost.model.latest import Latest
from roost.model.limits import KB
from roost.policy.nodes.state import NodeState, WorkerKind
from roost.policy.retries import backoff_s, longest_backoff_s
from roost.store.records import StoredCall

MAX_EARLIER_MESSAGE_CHARS = 200
# A map's small results stay in memory for its next request, which spares reading them back.
MAX_UNCOLLECTED = 4096


class Lifecycle:
    def __init__(
        self,
        settings: ControllerSettings,
        dispatcher: Dispatcher,
        profiles: Profiles,
        journal: Journal,
        unkept: Unkept,
        fusion: Fusion,
        shares: Shares,
        counts: Counts,
    ) -> None:
        self.live: dict[int, LiveCall] = {}
        self.uncollected = Latest[int, StoredCall](MAX_UNCOLLECTED)
        # Those that wait for their next attempt.
        self.resting: Counter[WorkerKind] = Counter()
        self._dispatcher = dispatcher
        self._profiles = profiles
        self._journal = journal
        self._unkept = unkept
        self._fusion = fusion
        self._shares = shares
        self._counts = counts
        self._rng = Random(settings.seed)
        dispatcher.crash = self.crash

    def on_progress(self, message: Progress, node: NodeState) -> None:
        now_s = time.monotonic()
        for outcome in message.outcomes:
            if (call := self._attempted(outcome.call, message)) is not None:
                self._end_attempt(call, outcome, now_s)
        for call_id in reversed(message.returned):
            if (call := self._attempted(call_id, message)) is not None:
                self._dispatcher.release(call, now_s)
                call.record.attempts -= 1
                call.alone = not message.worker_gone
                if message.no_room and call_id in message.no_room:
                    self._seek_room(call, node.info.name, message.no_room[call_id], now_s)
                else:
                    self._requeue(call, first=True)
        if message.aborted is not None:
            for call in [call for call in self.live.values() if call.worker == message.worker]:
                self._dispatcher.release(call, now_s)
                self.fail(call, message.aborted)
        if message.worker_gone:
            node.forget(message.worker)
        if message.worker_gone or message.parted:
            self._fusion.on_parted(message.worker, None if message.worker_gone else message.parted)
        self._dispatcher.schedule()

    def crash_reported(self, message: Progress, error: Exception) -> None:
        """End the calls of a message whose handling has raised, but for those already seen to."""
        named = {each.call for each in message.outcomes} | {each.call for each in message.begun}
        named.update(message.returned)
        self.crash(
            [
                call
                for call_id, call in self.live.items()
                if (call.worker == message.worker and (call_id in named or message.aborted))
                # It was between its worker and its next state.
                or (call_id in named and not (call.node or call.lane or call.timer))
            ],
            error,
        )

    def crash(self, calls: Iterable[LiveCall], error: Exception) -> None:
        """Fail calls for good after an error in the controller, whatever state that left."""
        failure = report("controller", error)
        for call in calls:
            if call.record.is_final:
                continue
            with reported("controller"):
                if call.node is not None:
                    self._dispatcher.release(call, time.monotonic())
                self.withdraw(call)
            call.node, call.worker, call.record.holder = None, 0, None
            call.spoil(failure)
            with reported("controller"):
                self._cancel_children(call)
            self.finalize(call, "failed")
        self._dispatcher.schedule()

    def on_node_lost(self, node: NodeState, why: str, undelivered_from: int | None) -> None:
        """Calls whose dispatch has the id `undelivered_from`, or a higher one, never reached it."""
        held = [call for call in self.live.values() if call.node is node]
        try:
            self._fusion.on_node_lost(node)
            for call in held:
                self._dispatcher.release(call, time.monotonic())
                if undelivered_from is not None and call.dispatch >= undelivered_from:
                    call.record.attempts -= 1
                    self._requeue(call, first=True)
                else:
                    self.fail(call, Failure("node_lost", why))
        except Exception as error:
            self.crash(held, error)
        for call in [call for call in self.live.values() if call.kind.node == node.info.name]:
            if call.record.status == "queued":
                self.withdraw(call)
                self.fail(call, Failure("node_lost", why))

    def cancel(self, call: LiveCall) -> None:
        """A running call is final once its node has stopped it, or if it finishes first."""
        if call.record.is_final or call.cancelling:
            return
        call.cancelling = True
        if call.record.status == "running":
            call.record.cancelling = True
            self._journal.save(call)
        if call.node is not None:
            self._dispatcher.cancel(call)
        elif call.record.status != "running":
            # One that is running is an orphan, and is stopped once its node says hello.
            self.withdraw(call)
            self.finalize(call, "cancelled")
        self._cancel_children(call)

    def close(self, call: LiveCall, value: Payload | None, failure: Failure | None = None) -> None:
        """With neither, it was cancelled."""
        call.stored.value, call.record.failure = value, failure
        self.finalize(call, "failed" if failure else "succeeded" if value else "cancelled")

    def fail(self, call: LiveCall, failure: Failure) -> None:
        record = call.record
        record.holder = None
        if failure.kind not in ("exception", "bad_result"):
            # It was cut short, so it could not cancel what it was waiting for.
            self._cancel_children(call)
        # A result that cannot be sent would be the same next time.
        is_retryable = failure.is_retryable and failure.kind != "bad_result"
        if record.attempts > record.retries or call.cancelling or not is_retryable:
            record.failure = failure
            self.finalize(call, "failed")
            return
        message = f"{failure.type}: {failure.message}" if failure.type else failure.message
        self._counts.retries += 1
        record.earlier += ((record.node, failure.kind, message[:MAX_EARLIER_MESSAGE_CHARS]),)
        record.start = record.start_reason = record.timing = record.usage = record.held = None
        call.stored.value = None
        call.enqueued_s = time.monotonic()
        if record.retry_backoff_s:
            wait_s = backoff_s(record.retry_backoff_s, record.attempts, self._rng)
            record.not_before = time.time() + wait_s
        self._requeue(call, first=False)

    def enqueue_when_due(self, call: LiveCall, *, first: bool = False) -> None:
        record, now = call.record, time.time()
        if (
            record.not_before
            and record.attempts
            and record.retry_backoff_s
            and not call.room_search
        ):
            # The clock may have been set back since the attempt failed.
            longest_s = longest_backoff_s(record.retry_backoff_s, record.attempts)
            record.not_before = min(record.not_before, now + longest_s)
        wait_s = (record.not_before or 0.0) - now
        if call.stored.arguments is None:
            why = "the server stopped before it ran, and its arguments were too secret to store"
            self.close(call, None, Failure("node_lost", why))
        elif wait_s > 0:
            self.resting[call.kind] += 1
            call.timer = asyncio.get_running_loop().call_later(wait_s, self._end_rest, call)
        else:
            call.record.not_before = None
            self._dispatcher.enqueue(call, first=first)

    def withdraw(self, call: LiveCall) -> None:
        self._dispatcher.withdraw(call)
        if call.timer is not None:
            call.timer.cancel()
            call.timer = None
            self.resting -= Counter([call.kind])

    def finalize(self, call: LiveCall, status: Status) -> None:
        record = call.record
        record.status = status
        record.finished_at = max(time.time(), record.started_at or record.created_at)
        if record.timing is None and record.started_at is None:
            record.timing = Timing(time.monotonic() - call.enqueued_s)
        try:
            if call.ticket is not None:
                self._shares.leave(call)
            parent = self.live.get(record.parent) if record.parent else None
            if parent is not None and parent.children:
                parent.children.discard(call)
                if not parent.children:
                    self._dispatcher.note_children(parent, waiting=False)
            if record.version:
                self._counts.note_final(record, record.finished_at - record.created_at)
        except Exception as error:
            call.spoil(report("controller", error))
        self._journal.save(call)
        # The caller of a fused call usually has the result already, so one commit serves a chain.
        value = call.stored.value
        answered = record.fused_into and status == "succeeded" and value and not value.blob
        self._journal.after_commit(
            partial(self._settle, call), lazily=bool(answered) and not call.waiters
        )

    def _cancel_children(self, call: LiveCall) -> None:
        for child in list(call.children or ()):
            self.cancel(child)

    def _attempted(self, call_id: int, message: Progress) -> LiveCall | None:
        """None if that worker's attempt is stale, and so may change nothing."""
        call = self.live.get(call_id)
        if call is None or call.worker != message.worker:
            return None
        return (
            call
            if message.dispatches is None or message.dispatches[call_id] == call.dispatch
            else None
        )

    def _end_attempt(self, call: LiveCall, outcome: Outcome, now_s: float) -> None:
        record, call.room_search = call.record, None
        key = (record.namespace, record.function)
        queue_s = call.dispatched_s - call.enqueued_s + outcome.delay_s - outcome.start_s
        if call.ticket is not None or not self._profiles.passes_over(key, outcome, now_s):
            self._learn(call, outcome, now_s)
            self._profiles.learn(key, outcome, queue_s, now_s)
        self._dispatcher.release(call, now_s)
        if record.started_at is not None:
            record.started_at += outcome.delay_s
        record.start, record.start_reason = outcome.start, outcome.start_reason
        record.timing = Timing(queue_s, outcome.start_s, outcome.run_s)
        record.usage, record.pin, record.cpu_weight = outcome.usage, outcome.pin, outcome.cpu_weight
        call.stored.value, call.stored.view = outcome.value, outcome.view
        if outcome.failure is not None:
            self.fail(call, outcome.failure)
        elif outcome.cancelled:
            self.finalize(call, "cancelled")
        else:
            if call.fusable and (parent := self.live.get(record.parent or 0)) is not None:
                self._fusion.note_success(parent, call, outcome.run_s or 0.0)
            self.finalize(call, "succeeded")

    def _learn(self, call: LiveCall, outcome: Outcome, now_s: float) -> None:
        if call.node is not None and outcome.usage is not None:
            call.node.note_peak(call.worker, outcome.usage.peak_memory_bytes or 0)
            if not outcome.cancelled and (not outcome.failure or outcome.failure.kind == "timeout"):
                self._shares.learn(call, call.node, outcome, now_s)

    def _seek_room(self, call: LiveCall, node: str, refusal: NoRoom, now_s: float) -> None:
        """Queue a call again whose arguments did not fit that node's disk, or give up on it."""
        search = call.room_search = call.room_search or RoomSearch(now_s)
        search.note(node, refusal, now_s)
        nodes, call.alone = self._dispatcher.nodes, True
        is_overdue = now_s > search.since_s + PATIENCE_S
        if is_overdue and any(_takes_disk(each, now_s) for each in self.live.values()):
            # The end of those calls will make room.
            search.since_s, is_overdue = now_s, False
        if (is_overdue or search.is_hopeless(nodes, call.kind)) and not call.cancelling:
            call.record.started_at = call.record.node = call.record.placement = None
            self.fail(call, search.failure(node))
            return
        if rest_s := search.next_rest_s(nodes, call.kind):
            # So that calls which did not fit together do not all come back together.
            call.record.not_before = time.time() + backoff_s(rest_s, 1, self._rng)
        if call.record.placement is not None:
            call.record.held = call.record.placement._replace(candidates=search.candidates())
        self._requeue(call, first=False)

    def _requeue(self, call: LiveCall, *, first: bool) -> None:
        record = call.record
        record.status = "queued"
        record.started_at = record.node = record.placement = record.warmth_reason = None
        record.pin, record.fused_into, record.fused_callees = None, None, ()
        if call.cancelling:
            self.finalize(call, "cancelled")
        else:
            self._journal.save(call)
            self.enqueue_when_due(call, first=first)

    def _end_rest(self, call: LiveCall) -> None:
        try:
            self.withdraw(call)
            call.record.not_before, call.enqueued_s = None, time.monotonic()
            self._dispatcher.enqueue(call)
        except Exception as error:
            self.crash([call], error)

    def _settle(self, call: LiveCall) -> None:
        del self.live[call.record.id]
        call.settled = True
        # They run on a later turn of the loop, and so see the rest done.
        if call.waiters:
            call.wake_waiters()
        if not call.record.keep_payloads:
            self._unkept.hold(call)
        elif call.record.secret_arguments:
            self._unkept.drop_arguments(call)
        elif call.record.job and _is_small(call.stored):
            self.uncollected.keep(call.record.id, call.stored)


def _takes_disk(call: LiveCall, now_s: float) -> bool:
    """Whether a node holds the call's large arguments, and is not just about to refuse them."""
    arguments = call.stored.arguments
    may_return = call.room_search is not None and now_s < call.dispatched_s + FIRST_REST_S
    return call.node is not None and not may_return and bool(arguments and arguments.blob)


def _is_small(call: StoredCall) -> bool:
    arguments, value = call.arguments, call.value
    size_bytes = len(arguments.data if arguments else b"") + len(value.data if value else b"")
    return call.record.failure is None and size_bytes + len(call.view or b"") < KB
