"""Releases the messages and answers that waited for a commit, or handles the commit's failure."""

from msgspec.structs import replace

from roost.bus.messages import Sync
from roost.model.errors import Unavailable
from roost.scheduler.calls import delays
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import DONE
from roost.scheduler.effects import Answer, Deliver, Send, Settle
from roost.scheduler.events import Committed, Flush
from roost.scheduler.state import State


def flush(state: State, event: Flush) -> None:
    if state.journal.error is not None:
        raise Unavailable(str(state.journal.error))
    state.journal.after_commit(event)


def on_committed(state: State, event: Committed) -> None:
    if event.error is not None:
        _on_failed(state, event.error)
        return
    if state.journal.error is not None:
        state.log("info", "store_recovered")
    settled, answers = [], []
    for deferred in state.journal.end():
        if isinstance(deferred, LiveCall):
            deferred.move(DONE)
            del state.calls[deferred.record.id]
            settled.append(deferred)
        elif isinstance(deferred, Flush):
            answers.append(Answer(deferred))
        elif isinstance(deferred, Deliver):
            state.effects.append(deferred)
        else:
            state.effects.append(_up_to_date(state, deferred))
    if settled:
        state.effects.append(Settle(settled))
    if state.delaying:
        delays.forget_stored(state)
    state.effects += answers


def _on_failed(state: State, error: Exception) -> None:
    state.cached_grants.clear()
    bug = None if isinstance(error, Unavailable) else state.report(error)
    cause = bug.message if bug else str(error)
    if state.journal.error is None:
        state.log("error", "store_failed", cause)
    for flushed in state.journal.fail(cause, bug, state.now_s):
        state.effects.append(Answer(flushed, error=Unavailable(cause)))


def _up_to_date(state: State, send: Send) -> Send:
    """Add to a `Sync` message the workers that were started while it waited for the commit."""
    if isinstance(send.message, Sync) and (node := state.by_name.get(send.node)) is not None:
        newer = tuple(node.workers.keys() - send.message.workers)
        return Send(send.node, replace(send.message, newer=newer))
    return send
