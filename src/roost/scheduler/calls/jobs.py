"""Jobs: counting their inputs, turning those into calls, cancelling them and retrying them."""

from collections.abc import Sequence
from typing import NamedTuple

from roost.model.errors import Cancelled, InvalidInput
from roost.records.calls import JobInput
from roost.records.entities import Job
from roost.scheduler.calls import admission, lifecycle
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import (
    CallerSeen,
    CancelJob,
    InputsLost,
    InputsSent,
    RetryJob,
    StoreInputs,
    Submit,
    SubmitInputs,
)
from roost.scheduler.state import State


class Served(NamedTuple):
    """The calls that serve a job's next inputs, as far as there was room."""

    ids: list[int]
    # The calls among them that had to be created.
    new: list[LiveCall]
    # How many inputs are served by calls that ran older code.
    from_older_code: int = 0


def calls_of(state: State, job: Job) -> list[LiveCall]:
    calls = state.calls.values()
    return [c for c in calls if c.record.job == job.id and c.record.namespace == job.namespace]


def unreceived(job: Job, inputs: Sequence[JobInput]) -> list[JobInput]:
    """The inputs that a stored job does not have yet. Raises unless they are its next ones."""
    received = job.next_index + job.waiting
    new = [each for each in inputs if each.place >= received]
    if [each.place for each in new] != list(range(received, received + len(new))):
        raise InvalidInput(f"job {job.id} has {received:,} inputs, and takes the next in order")
    if new and not job.open:
        raise InvalidInput(f"job {job.id} has all its inputs")
    return new


def note_sent(state: State, event: InputsSent) -> None:
    if event.total is not None and event.job.open:
        event.job.open, event.job.total = False, event.total
    state.journal.save_job(event.job)


def note_caller(state: State, event: CallerSeen) -> None:
    event.job.caller_left = event.has_left
    state.journal.save_job(event.job)


def store_inputs(state: State, event: StoreInputs) -> None:
    new = unreceived(event.job, event.inputs)
    admission.check_open(state, nested=False)
    event.job.waiting += len(new)
    state.journal.save_inputs(new)
    state.journal.save_job(event.job)


def submit_inputs(state: State, event: SubmitInputs) -> Served:
    job, serving = event.job, event.serving
    if job.cancelled:
        raise Cancelled(f"job {job.id} was cancelled")
    batch = [each.arguments for each in event.inputs if each.key not in serving and each.arguments]
    new = admission.submit(state, Submit(event.what, batch, event.paused)) if batch else []
    made, ids, links, from_older_code = iter(new), [], [], 0
    for each in event.inputs:
        if each.key is not None and each.key in serving:
            call_id, is_borrowed, is_older = serving[each.key]
            if is_borrowed:
                links.append(JobInput(job.namespace, job.id, each.place, call=call_id))
                from_older_code += is_older
            ids.append(call_id)
        elif (call := next(made, None)) is not None:
            ids.append(call.record.id)
        else:
            break
    if links:
        state.journal.save_inputs(links)
    if event.what.from_store:
        # In the same commit as the calls, so that a restart neither repeats nor skips an input.
        job.waiting -= len(ids)
        job.next_index = event.inputs[len(ids) - 1].place + 1
        job.from_older_code += from_older_code
        state.journal.save_job(job)
    return Served(ids, new, from_older_code)


def lose_inputs(state: State, event: InputsLost) -> None:
    event.job.waiting -= event.count
    state.journal.save_job(event.job)


def cancel(state: State, event: CancelJob) -> None:
    """Cancel a job's calls and their children, its waiting inputs, and whatever is yet to come."""
    if event.is_unfinished:
        event.job.cancelled = True
        state.journal.save_job(event.job)
    for call in calls_of(state, event.job):
        lifecycle.cancel(state, call)


def retry(state: State, event: RetryJob) -> None:
    job, successor = event.job, event.successor
    successor.waiting, successor.retry_of, job.retried_as = event.count, job.id, successor.id
    state.journal.save_job(job)
    state.journal.save_job(successor)
