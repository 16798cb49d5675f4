"""`roost.current_call()`"""

from typing import NamedTuple

from roost.sdk.context import context


class CurrentCall(NamedTuple):
    # The same for each attempt.
    id: str
    # Counted from 1.
    attempt: int
    # The id of the map that it is part of, and its input's place there.
    job: str | None
    job_index: int | None


def current_call() -> CurrentCall | None:
    """Return the `id`, `attempt`, `job` and `job_index` of the running call, or None outside one.

    Attempts count from 1. The id stays the same through `retries`, so use it to make a write safe
    to repeat. `roost retry` makes new calls in a new job, with the same indexes.
    """
    from roost.model.calls import format_id

    if (call_id := context.task_call_id.get() or context.call_id) is None:
        return None
    attempt, index, padded = context.task_attempt.get() or context.attempt
    job = padded.rstrip(b"\0").decode() or None
    return CurrentCall(format_id(call_id), attempt, job, None if index < 0 else index)
