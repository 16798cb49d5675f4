"""A request for calls, as the scheduler takes it from any route."""

from collections.abc import Sequence
from dataclasses import dataclass

from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Encoding, HttpRequest
from roost.model.errors import InvalidInput, not_callable
from roost.records.calls import Record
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
    # The position of each call's input within its job.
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
    # The time of the schedule's firing that made the call.
    scheduled_at: float | None = None
    activation: Activation | None = None
    # Its arguments may hold a key, and so stay in memory.
    secret_arguments: bool = False
    # Accept the calls even if the queue is full, because nobody could send them again later.
    past_queue_limit: bool = False
    fusable: bool = False
    # It is one call, whose caller waits for the result.
    awaited: bool = False
    slo: str | None = None
    # The only node on which it may run.
    node: str | None = None
    # The named component that it hosts.
    component: str | None = None
    # The number of calls in the whole job, if that is more than are in this request.
    fanout: int | None = None
    # False if nobody is there to hear a refusal for a missed SLO.
    may_refuse: bool = True
    # Its caller waits on its connection for as long as the call takes.
    held_open: bool = False
    # It is one call, whose caller reads its stream.
    is_streamed: bool = False
    http: HttpRequest | None = None
    delay_s: float | None = None
    # The record of the delayed call that this is, now that it is due.
    delayed: Record | None = None

    def check_fits_function(self) -> None:
        """Raise InvalidInput if the function cannot be called this way, as a stream or not."""
        spec, name = self.function, f"{self.version.app}.{self.function.name}"
        if (spec.web and not self.http) or (spec.generator and not self.is_streamed):
            raise not_callable(name, is_web=spec.web is not None)
        if self.is_streamed and self.delay_s is not None:
            raise InvalidInput("a stream needs its reader now, so it cannot have a delay")
        if self.is_streamed and not spec.streams:
            raise InvalidInput(f"{name} is no generator, so it has no stream; use .remote()")
