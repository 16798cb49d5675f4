"""A call as it is stored, and what one commit writes."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from roost.model.calls import (
    BatchPlace,
    EarlierAttempt,
    Encoding,
    Failure,
    HttpRequest,
    LogChunk,
    Payload,
    Start,
    Status,
    Timing,
    Transfer,
)
from roost.model.gpus import GpuUse
from roost.model.nodes import Placement
from roost.model.shares import Share
from roost.model.split.abacus import Move
from roost.model.usage import Usage
from roost.policy.nodes.profile import Profile
from roost.records.entities import Entity, Job
from roost.records.whisk import Activation

# What is said of an intermediate result.
NOT_KEPT = "its result was not kept: it went only to other calls, and its caller had let go of it"


class Holder(NamedTuple):
    # Names one run of the node's process.
    life: str
    worker: int
    dispatch: int


class Record(Struct, omit_defaults=True):
    """Stored as MessagePack by field name: a new field needs a default, and no migration."""

    id: int
    namespace: str
    # APP.FUNCTION
    function: str
    # Empty if no worker runs it: the controller itself carries out an OpenWhisk sequence.
    version: str
    created_at: float
    # The encoding in which the caller wants the result.
    reply: Encoding
    # `running` from the moment a node is chosen, since from then on it may have begun.
    status: Status = "queued"
    job: str | None = None
    parent: int | None = None
    depth: int = 0
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int = 0
    retry_backoff_s: float = 0.0
    max_concurrency: int | None = None
    keep_payloads: bool = True
    # The place of its input in its job.
    job_index: int | None = None
    # The firing that it is for.
    scheduled_at: float | None = None
    # The id of the invoke-only token that made it, which may read it.
    caller: str | None = None
    # Submitting it again under this key gives the same call, if the arguments' digest is the same.
    idempotency_key: str | None = None
    fingerprint: str | None = None
    attempts: int = 0
    # It has been asked to stop, and gets no further attempt.
    cancelling: bool = False
    # In a cluster, while it runs: enough for another controller to take its attempt over.
    holder: Holder | None = None
    # Its next attempt waits until then.
    not_before: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    failure: Failure | None = None
    earlier: tuple[EarlierAttempt, ...] = ()
    node: str | None = None
    start: Start | None = None
    start_reason: str | None = None
    # Why no worker was waiting for it.
    warmth_reason: str | None = None
    timing: Timing | None = None
    usage: Usage | None = None
    transfer: Transfer | None = None
    placement: Placement | None = None
    # The last decision that kept it, or the call ahead of it, waiting.
    held: Placement | None = None
    # The CPUs and memory nodes that its worker was pinned to.
    pin: tuple[str, str] | None = None
    # Its parent's function.
    called_by: str | None = None
    # The function whose worker called this one's directly, and those that this one called so.
    fused_into: str | None = None
    fused_callees: tuple[str, ...] = ()
    # Why it and its caller can never be fused.
    apart_reason: str | None = None
    share: Share | None = None
    # Its worker's when it ended, unless that was an ordinary process's.
    cpu_weight: float | None = None
    # If it hosts components: the latest moves that its node decided.
    moves: tuple[Move, ...] = ()
    # Its arguments may hold a key, and so stay in memory.
    secret_arguments: bool = False
    activation: Activation | None = None
    # It belongs to a job that outlasts its run, or was made by a call that does.
    detached: bool = False
    # It belongs to a job of `spawn_map` or with a key, which a full store does not cut into.
    kept: bool = False
    # If it hosts components: its program's classes that do not move by themselves, and why.
    staying: tuple[tuple[str, str], ...] = ()
    # A stored job's input refers to its result.
    is_referenced: bool = False
    # Its caller has passed its result on by reference, and no longer holds that.
    is_released: bool = False
    # Another client has found it by its id, so its caller's letting go does not count.
    is_found: bool = False
    # Its result went only to calls that have succeeded, and was never stored.
    is_intermediate: bool = False
    # Set as it is dispatched, so that another controller knows its worker's devices.
    gpu: GpuUse | None = None
    # How long its last attempt was paused for lack of memory.
    paused_s: float = 0.0
    # It sends a stream to a reader, and ends if that leaves.
    is_streamed: bool = False
    http: HttpRequest | None = None
    batch: BatchPlace | None = None
    # It was made with `delay_s`, and does not begin before this time.
    due_at: float | None = None
    # Until it is due: the options that its caller gave. The code that runs it sets the others.
    delayed_options: dict[str, float | int | str] | None = None
    # The name of the component that it hosts, if that has one.
    component: str | None = None
    # When a controller last found it queued in the store, after a restart or a failover.
    recovered_at: float | None = None

    @property
    def is_delayed(self) -> bool:
        return self.delayed_options is not None and not self.is_final

    @property
    def ready_at(self) -> float:
        """The time from which its wait counts."""
        return self.due_at or self.created_at

    @property
    def is_final(self) -> bool:
        return self.status not in ("queued", "running")


class StoredCall(Struct):
    """A record with its payloads. Queries leave out the arguments, which only a restart needs."""

    record: Record
    arguments: Payload | None = None
    # The result, or the pickled exception.
    value: Payload | None = None
    # The JSON view of a pickled result.
    view: bytes | None = None
    # Not stored: the request that made it is waiting to reply with its result.
    awaited: bool = False


class Hold(NamedTuple):
    """Keeps a finished call from being deleted to make room."""

    call: int
    # None for as long as its age allows. It lasts on while its job or its parent is in use.
    until: float | None
    # It also ends when the result has been read.
    until_read: bool


class JobInput(NamedTuple):
    """An input of a job that is no call of that job: it waits, or another job's call serves it."""

    namespace: str
    job: str
    place: int
    # With the idempotency key that its call is to have.
    arguments: Payload | None = None
    key: str | None = None
    # The other job's call, which has succeeded.
    call: int | None = None


class Batch(NamedTuple):
    """What one commit writes. Profiles are keyed by namespace and function."""

    calls: Sequence[StoredCall] = ()
    logs: Sequence[LogChunk] = ()
    profiles: Sequence[tuple[tuple[str, str], Profile]] = ()
    jobs: Sequence[Job] = ()
    entities: Sequence[Entity] = ()
    # It replaces something that should leave no trace in the store's files.
    scrub: bool = False
    inputs: Sequence[JobInput] = ()
    holds: Sequence[Hold] = ()
