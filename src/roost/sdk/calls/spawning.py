"""`Function.spawn_map`: sending all of a job's inputs to be stored."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from roost.model.errors import Busy, RoostError
from roost.model.limits import MAX_CALLS_PER_REQUEST
from roost.sdk.calls.inputs import Inputs
from roost.sdk.calls.target import Target
from roost.sdk.connection.retrying import MAX_BACKOFF_S
from roost.sdk.inline import InlineCalls
from roost.sdk.job import Job


def spawn_map(target: Target, iterables: tuple[Iterable[Any], ...], **how: Any) -> Job[Any]:
    inputs, outcomes = Inputs(target, iterables, star=False, stored=True, **how), []
    try:
        while not inputs.is_complete:
            if inputs.has_more and not inputs.unsent:
                _gather(inputs)
            try:
                outcomes += inputs.send(MAX_CALLS_PER_REQUEST)[1].outcomes
            except Busy:
                time.sleep(MAX_BACKOFF_S)
    except BaseException:
        # Its caller gets no handle, so nothing of it goes on.
        if inputs.is_begun and target.inline is None:
            with suppress(RoostError):
                Job(inputs.job_id).cancel()
        raise
    finally:
        inputs.close()
    if InlineCalls.current is not None and target.inline is not None:
        InlineCalls.current.jobs[inputs.job_id] = outcomes
    return Job(inputs.job_id)


def _gather(inputs: Inputs) -> None:
    while inputs.has_more and not inputs.unsent:
        for item in inputs.gather(MAX_CALLS_PER_REQUEST):
            if isinstance(item.outcome, Exception):
                inputs.blame(item.outcome, item)
                raise item.outcome
    if inputs.error is not None:
        raise inputs.error
