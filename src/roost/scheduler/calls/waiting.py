"""The end of a call's wait for its inputs, which are the results of other calls."""

from roost.scheduler.calls import lifecycle, links, queues
from roost.scheduler.calls.states import WAITING
from roost.scheduler.events import InputFailed, InputsReady
from roost.scheduler.state import State


def on_ready(state: State, event: InputsReady) -> None:
    # It may have been cancelled or parked meanwhile.
    if (call := event.call).state is not WAITING:
        return
    for call_id, value in event.provisional.items():
        producer = state.provisional.get(call_id)
        if producer is None or producer.provisional is None or producer.provisional.value != value:
            # That provisional input is gone. The call keeps waiting, and its inputs are gathered
            # again.
            return
    queues.withdraw(state, call)
    call.stored.arguments, call.enqueued_s = event.arguments, state.now_s
    if event.provisional:
        links.of(call).storable_arguments = event.storable_arguments
    else:
        state.journal.save(call)
    lifecycle.enqueue_when_due(state, call)
    if call.lane is not None:
        state.turns.follow_up(call.lane)


def on_failed(state: State, event: InputFailed) -> None:
    if event.call.state is WAITING:
        queues.withdraw(state, event.call)
        lifecycle.close(state, event.call, event.exception, event.failure)
