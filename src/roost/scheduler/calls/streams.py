"""Passes on the pieces that running calls send to their readers."""

from msgspec.structs import replace

from roost.bus.messages import Outcome, Piece
from roost.model.calls import HttpRequest
from roost.scheduler.calls import lifecycle
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.effects import Deliver
from roost.scheduler.state import State
from roost.wire import streams, web

# The most that one request counts for in its web app's profile.
MAX_LEARNED_RUN_S = 1.0


def pass_on(state: State, call: LiveCall, piece: Piece) -> None:
    record, call.has_streamed = call.record, True
    if not record.is_streamed:
        return
    if call.answered_s is None and piece.kind != streams.CREDIT:
        call.answered_s = state.now_s
        if record.http is not None:
            record.http = HttpRequest(*record.http[:2], web.status_in(piece.data))
        # An open stream would otherwise count as work that later calls must wait for.
        if call.reservation is not None:
            has_failed = record.http is not None and (record.http.status or 0) >= 500
            state.shares.leave(call, state.now_s, has_succeeded=not has_failed)
    if not call.in_store:
        state.journal.save(call)
    # Delivered after the commit, so that nobody hears of a call that a crash could still erase.
    state.journal.after_commit(Deliver(piece))


def cut(state: State, call: LiveCall) -> None:
    """End a stream that may have lost pieces, and cancel its call."""
    call.has_streamed = True
    state.journal.after_commit(Deliver(Piece(call.record.id, streams.CUT, b"")))
    lifecycle.cancel(state, call)


def as_learned(call: LiveCall, outcome: Outcome) -> Outcome:
    """The outcome to learn from. A long connection is cut short, or it would skew the profile."""
    run_s, usage = outcome.run_s or 0.0, outcome.usage
    if run_s <= MAX_LEARNED_RUN_S or usage is None or not is_mostly_stream(call, run_s):
        return outcome
    return replace(outcome, run_s=MAX_LEARNED_RUN_S, usage=usage.scaled(MAX_LEARNED_RUN_S / run_s))


def is_mostly_stream(call: LiveCall, run_s: float) -> bool:
    """Whether the call ran on long after its first piece, which is what its SLO measures."""
    return call.answered_s is not None and run_s > 2 * (call.answered_s - call.dispatched_s)
