"""Tracks which unfinished calls read the results of which others."""

from heapq import heappush

from roost.scheduler.calls.call import Links, LiveCall
from roost.scheduler.calls.states import COMMITTING
from roost.scheduler.state import State


def of(call: LiveCall) -> Links:
    if call.links is None:
        call.links = Links()
    return call.links


def join(state: State, consumer: LiveCall) -> None:
    """Link a call with the unfinished calls that its arguments refer to."""
    for call_id in consumer.stored.arguments.refs if consumer.stored.arguments else ():
        if (producer := state.calls.get(call_id)) is not None and producer.state < COMMITTING:
            of(consumer).producers[producer] = of(producer).consumers[consumer] = None
            of(producer).was_consumed = True


def leave(state: State, call: LiveCall) -> None:
    """Unlink a call whose record has become final, or which now waits in the store."""
    links = of(call)
    for producer in links.producers:
        del of(producer).consumers[call]
        if call.record.status == "succeeded":
            review_at(state, producer, state.now_s)
        else:
            want(state, producer)
            keep_for_retry(state, producer, call)
    for consumer in links.consumers:
        del of(consumer).producers[call]
        if links.was_provisional:
            keep_for_retry(state, call, consumer)
    links.producers, links.consumers = {}, {}
    restore_references(call)


def want(state: State, call: LiveCall) -> None:
    """Have a call's result stored as soon as it exists."""
    of(call).is_wanted = True
    review_at(state, call, state.now_s)


def review_at(state: State, call: LiveCall, at_s: float) -> None:
    """Have `provisional.review` look at the call's result at that time, if it is provisional."""
    if call.provisional is not None:
        heappush(state.reviews_due, (at_s, call.record.id))


def restore_references(call: LiveCall) -> None:
    """Take the provisional inputs out of a call's arguments."""
    call.stored.arguments, call.priced = call.storable_arguments, None
    of(call).storable_arguments = None


def keep_for_retry(state: State, producer: LiveCall, consumer: LiveCall) -> None:
    """Keep an input of a job's call, since retrying the job may need to read it again."""
    if consumer.record.job is not None:
        producer.record.is_referenced = True
        state.journal.save(producer)
