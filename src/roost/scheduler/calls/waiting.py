"""The end of a call's wait for its inputs, which are the results of other calls."""

from roost.scheduler.calls import lifecycle, queues
from roost.scheduler.calls.states import WAITING
from roost.scheduler.events import InputFailed, InputsReady
from roost.scheduler.state import State


def on_ready(state: State, event: InputsReady) -> None:
    # It may have been cancelled or parked meanwhile.
    if (call := event.call).state is WAITING:
        queues.withdraw(state, call)
        call.stored.arguments, call.enqueued_s = event.arguments, state.now_s
        state.journal.save(call)
        queues.enqueue(state, [call])


def on_failed(state: State, event: InputFailed) -> None:
    if event.call.state is WAITING:
        queues.withdraw(state, event.call)
        lifecycle.close(state, event.call, event.exception, event.failure)
