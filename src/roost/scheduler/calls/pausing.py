"""Keeps calls out of the queue while there is no room for their results."""

from roost.scheduler.calls import lifecycle, queues
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import PAUSED, QUEUED
from roost.scheduler.events import HoldBack
from roost.scheduler.state import State


def hold_back(state: State, event: HoldBack) -> None:
    # By tenant and job. A call that has no job is a group of its own.
    groups: dict[tuple[str, str | int], list[LiveCall]] = {}
    going_on = []
    for call in state.calls.values():
        record = call.record
        # Nobody is to read the result of a schedule's firing, or of a host of components.
        can_wait = record.scheduled_at is None and call.kind.node is None
        if can_wait and (record.namespace, record.job, record.keep_payloads) in event.groups:
            groups.setdefault((record.namespace, record.job or record.id), []).append(call)
        else:
            going_on.append(call)
    for calls in groups.values():
        waiting = [call for call in calls if call.state in (QUEUED, PAUSED)]
        # A reader that waits for a call with none under way cannot read on until one runs.
        is_starved = len(waiting) == len(calls) and any(call.waiters for call in waiting)
        # Reading results that are kept makes no room.
        if is_starved and not calls[0].record.kept:
            going_on.append(waiting.pop(0))
        for call in waiting:
            if call.state is QUEUED:
                queues.withdraw(state, call)
                queues.pause(state, call)
    paused = [call for call in going_on if call.state is PAUSED]
    for call in sorted(paused, key=lambda call: call.record.id):
        queues.withdraw(state, call)
        lifecycle.enqueue_when_due(state, call)
