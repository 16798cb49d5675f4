"""A request for calls, as the scheduler takes it from any route."""

from collections.abc import Sequence
from dataclasses import dataclass

from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Encoding
from roost.records.whisk import Activation


@dataclass(slots=True)
class Submission:
    """What the calls of one request share. Settings left as None are the function's own."""

    version: Version
    function: FunctionSpec
    reply: Encoding
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int | None = None
    retry_backoff_s: float | None = None
    key: str | None = None
    job: str | None = None
    parent: int | None = None
    max_concurrency: int | None = None
    # Of the calls' inputs within their job.
    indexes: Sequence[int | None] = ()
    caller: str | None = None
    idempotency_key: str | None = None
    fingerprint: str | None = None
    # Each call's own idempotency key, in a job that has a key.
    input_keys: Sequence[str | None] = ()
    job_key: str | None = None
    # The arguments are a job's stored inputs, which were accepted before.
    from_store: bool = False
    # A restart would make these calls again, so they are stored before they may begin.
    stored_first: bool = False
    # The firing that it is for.
    scheduled_at: float | None = None
    activation: Activation | None = None
    # With an activation: its arguments may hold a key, and so stay in memory.
    secret_arguments: bool = False
    # For calls that nobody could send again later.
    past_queue_limit: bool = False
    fusable: bool = False
    # It is one call, whose caller waits for the result.
    awaited: bool = False
    slo: str | None = None
    # The only node on which it may run.
    node: str | None = None
    # Of its whole job, where that is more than these calls.
    fanout: int | None = None
    # False if nobody is there to hear that its SLO cannot be met.
    may_refuse: bool = True
    # Its caller waits on its connection for as long as the call takes.
    held_open: bool = False
