"""Delayed calls, which leave memory once the store has them. The shell submits each when it is due.

One whose arguments refer to other calls first waits for their results, since those might not be
kept until its time.
"""

from roost.policy.nodes.request import WorkerKind
from roost.scheduler.calls import lifecycle, links
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import DELAYED
from roost.scheduler.effects import Delayed
from roost.scheduler.events import EndDelayed
from roost.scheduler.state import State


def forget_stored(state: State) -> None:
    """Drop from memory the delayed calls that the last commit has stored in their latest state."""
    stored = [call for call in state.delaying if call.record.id not in state.journal.changed]
    for call in stored:
        if call.links is not None:
            links.leave(state, call)
        call.move(DELAYED)
        del state.delaying[call], state.calls[call.record.id]
    if stored:
        state.effects.append(Delayed(stored))


def end(state: State, event: EndDelayed) -> None:
    record = event.stored.record
    kind = WorkerKind(record.version, record.function)
    call = state.calls[record.id] = LiveCall(event.stored, record, kind, None, state.now_s, True)
    lifecycle.close(state, call, None, event.failure)
