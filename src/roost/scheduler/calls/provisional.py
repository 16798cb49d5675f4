"""Large results that stay on their node while other calls take them, and are stored only if needed.

The store has such a call as running. So if its node or the controller goes, it is recovered as any
running call is, and a node that begins a new session saves all that it has.
"""

import math
from heapq import heappop

from roost.bus.messages import DropResult, Outcome, SaveResult
from roost.model.calls import Failure, Payload
from roost.scheduler.calls import lifecycle, links, queues
from roost.scheduler.calls.call import LiveCall, Provisional
from roost.scheduler.calls.states import PROVISIONAL, RUNNING
from roost.scheduler.effects import ResultIsProvisional, Send
from roost.scheduler.events import WantResult
from roost.scheduler.state import State

# Time for the caller to pass a result to another call and drop its own reference.
GRACE_S = 0.25
# The loss of its node loses a provisional result, so even an intermediate one is stored after this.
LONGEST_S = 10.0


def begin(state: State, call: LiveCall, node: str, value: Payload) -> None:
    """Note that a call has returned a large result, which stays on its node for now."""
    assert value.blob is not None
    call.move(PROVISIONAL)
    links.of(call).provisional = Provisional(node, value.blob, value, state.now_s)
    links.of(call).was_provisional = True
    state.provisional[call.record.id] = call
    state.effects.append(ResultIsProvisional(call))
    links.review_at(state, call, state.now_s)


def on_wanted(state: State, event: WantResult) -> None:
    links.want(state, event.call)


def want_all(state: State, node: str | None = None) -> None:
    """Ask for all provisional results to be stored, or only those on one node."""
    for call in _on(state, node):
        links.want(state, call)


def review(state: State) -> None:
    while state.reviews_due and state.reviews_due[0][0] <= state.now_s:
        if (call := state.provisional.get(heappop(state.reviews_due)[1])) is not None:
            try:
                _review(state, call)
            except Exception as error:
                lifecycle.crash(state, [call], error)


def on_outcome(state: State, outcome: Outcome) -> None:
    """Finish a call whose node has stored its provisional result, or has failed to."""
    call = state.provisional.get(outcome.call)
    if call is None or (result := call.provisional) is None or result.name != outcome.provisional:
        return
    if outcome.failure is not None:
        _lose(state, call, outcome.failure)
        return
    assert outcome.value is not None and outcome.value.blob is not None
    if state.by_name[result.node].life is not None:
        state.locations.confirm(result.node, [outcome.value.blob])
    if not any(links.of(consumer).storable_arguments for consumer in links.of(call).consumers):
        state.effects.append(Send(result.node, DropResult(result.name)))
    _end(state, call)
    lifecycle.close(state, call, outcome.value, None)


def on_node_lost(state: State, node: str, why: str) -> None:
    for call in _on(state, node):
        _lose(state, call, Failure("node_lost", why))


def _on(state: State, node: str | None) -> list[LiveCall]:
    calls = state.provisional.values()
    return [call for call in calls if call.provisional and node in (None, call.provisional.node)]


def _review(state: State, call: LiveCall) -> None:
    record, own, result = call.record, links.of(call), call.provisional
    if result is None or result.is_being_saved:
        return
    is_leaving = state.draining or state.by_name[result.node].draining
    due_s = result.made_s + GRACE_S
    # The consumers of a call that was delayed were not linked to it while it was away.
    if own.is_wanted or record.is_referenced or record.fingerprint is not None or record.due_at:
        due_s = state.now_s
    elif record.is_released and own.consumers:
        due_s = result.made_s + (LONGEST_S if record.keep_payloads else math.inf)
    elif record.is_released and own.was_consumed:
        _drop(state, call, result)
        return
    if is_leaving or state.now_s >= due_s:
        result.is_being_saved = True
        state.effects.append(Send(result.node, SaveResult(result.name)))
    elif due_s < math.inf:
        links.review_at(state, call, due_s)


def _drop(state: State, call: LiveCall, result: Provisional) -> None:
    _end(state, call)
    call.record.is_intermediate = True
    lifecycle.finalize(state, call, "succeeded")
    # Until the store has the consumers' records, a restart could run them again.
    state.journal.after_commit(Send(result.node, DropResult(result.name)))


def _lose(state: State, call: LiveCall, failure: Failure) -> None:
    _end(state, call)
    for consumer in links.of(call).consumers:
        # A running reader may already have the value. If not, its node returns it.
        if consumer.state < RUNNING and links.of(consumer).storable_arguments is not None:
            queues.withdraw(state, consumer)
            links.restore_references(consumer)
            queues.await_inputs(state, consumer)
    lifecycle.fail(state, call, failure)


def _end(state: State, call: LiveCall) -> None:
    del state.provisional[call.record.id]
    links.of(call).provisional = call.record.holder = None
