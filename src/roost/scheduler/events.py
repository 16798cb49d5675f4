"""What a shell tells the scheduler, beside the nodes' own messages.

An event that is refused, or that has a result, gets an `Answer` from the same `handle`. `Flush`
and `WarmVersion` may get theirs from a later one.
"""

from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from roost.bus.messages import Heartbeat, Hello, Left, Progress, Ready
from roost.model.apps import Manifest, Version
from roost.model.calls import Failure, Key, LogChunk, Part, Payload
from roost.policy.nodes.profile import Profile
from roost.records.calls import JobInput, StoredCall
from roost.records.entities import Activity, Entity, Job, RecentBegins
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission

if TYPE_CHECKING:
    from roost.policy.warmth.plan import Want

# When each schedule and alarm next calls its function.
Firings = Sequence[tuple[Key, float | None]]


class Now(Struct, gc=False):
    monotonic_s: float
    # Since the Unix epoch. It may jump either way.
    wall_s: float
    # Wall time by the warmth policy's clock, which a test can set.
    warmth_s: float


class ShellEvent(Struct):
    pass


# Time.


class Wake(ShellEvent):
    """All pending events have been handled. Only this event places calls and begins commits."""

    # True if the timer of the last `SetTimer` has fired.
    by_timer: bool = False


WAKE, TIMER = Wake(), Wake(by_timer=True)


class Chore(ShellEvent):
    """Do one of the periodic tasks in `scheduler.CHORES`. Each is due once a second."""

    name: str


# Starting and stopping.


class Recover(ShellEvent):
    """Load what an earlier controller stored. This must be the first event."""

    last_id: int = 0
    unfinished: Sequence[StoredCall] = ()
    profiles: Mapping[Key, Profile] = {}
    activities: Sequence[Activity] = ()
    begins: Sequence[RecentBegins] = ()


class Drain(ShellEvent):
    """Refuse new calls, and start only queued calls that should end by `until_s`."""

    until_s: float


class Stop(ShellEvent):
    """Start no more calls."""


# Calls.


class Submit(ShellEvent):
    """Make calls. The answer has those that found room. Flush before telling anyone their ids."""

    what: Submission
    batch: Sequence[Payload]
    # There is no room for their results yet.
    paused: bool = False


class Open(ShellEvent):
    """Make a record for work that the controller itself runs, such as a sequence, until `Close`."""

    namespace: str
    function: str
    parent: int | None


class Close(ShellEvent):
    """End a call made by `Open`. With neither a value nor a failure, it was cancelled."""

    call: LiveCall
    value: Payload | None
    failure: Failure | None = None


class InputsReady(ShellEvent):
    call: LiveCall
    # The call's arguments, now with the results that they referred to.
    arguments: Payload
    # The provisional ones among those, by call, and the arguments that still refer to them.
    provisional: dict[int, Payload] = {}
    storable_arguments: Payload | None = None


class WantResult(ShellEvent):
    """Somebody waits for this call's final record."""

    call: LiveCall


class InputFailed(ShellEvent):
    call: LiveCall
    failure: Failure
    # The failed input's exception, pickled.
    exception: Payload | None = None


class Annotate(ShellEvent):
    """Set fields of a record that no decision reads."""

    call: LiveCall
    fields: dict[str, Any]


class CancelCalls(ShellEvent):
    calls: Sequence[LiveCall]


class EndDelayed(ShellEvent):
    """End a delayed call that has been read from the store. With no failure, it is cancelled."""

    stored: StoredCall
    failure: Failure | None = None


class ExpectCancelled(ShellEvent):
    """A worker has cancelled a submission, which may be a fused call that is yet to be reported."""

    key: str


class HoldBack(ShellEvent):
    """Pause the calls of these groups, and resume all others."""

    # Namespace, job and `keep_payloads`.
    groups: Set[tuple[str, str | None, bool]]


# Jobs.


class InputsSent(ShellEvent):
    """Inputs of the job were accepted. With `total`, they were its last."""

    job: Job
    total: int | None


class CallerSeen(ShellEvent):
    """The caller of an open job has left, or has come back."""

    job: Job
    has_left: bool


class StoreInputs(ShellEvent):
    """Store a job's next inputs, skipping those that it has. Flush before acknowledging them."""

    job: Job
    inputs: Sequence[JobInput]


class SubmitInputs(ShellEvent):
    """Make a call for each input that has none yet. Answered with `jobs.Served`."""

    job: Job
    # For the inputs that have no call.
    what: Submission
    inputs: Sequence[JobInput]
    # By input's key: the call's id, whether it is another job's, and whether it ran other code.
    serving: Mapping[str, tuple[int, bool, bool]] = {}
    paused: bool = False


class InputsLost(ShellEvent):
    """The store has lost `count` of the job's waiting inputs, so the job ends as incomplete."""

    job: Job
    count: int


class CancelJob(ShellEvent):
    job: Job
    # If False, the job keeps its status, and only stray calls are cancelled.
    is_unfinished: bool = True


class RetryJob(ShellEvent):
    """`count` of the job's inputs have been copied to a new job, which retries them."""

    job: Job
    successor: Job
    count: int


class ResumeJob(ShellEvent):
    """Queue the calls of a job that an embedded server has left for `roost serve`."""

    job_id: str


# The store.


class Save(ShellEvent):
    """Write an entity, a job or a chunk of output with the next commit."""

    item: Entity | Job | LogChunk


class Flush(ShellEvent):
    """Commit now. Answered once everything so far is stored, or else with Unavailable."""


class Committed(ShellEvent):
    """The last `Commit` has ended. One that failed may have been stored all the same."""

    error: Exception | None = None


COMMITTED = Committed()


# Nodes and workers.


class SendFailed(ShellEvent):
    node: str
    message: object
    error: Exception


class DrainNode(ShellEvent):
    name: str
    draining: bool


class FindSource(ShellEvent):
    """A node begins to fetch a value. Answered with the name and port of its source, if any."""

    node: str
    value: Part
    # The peers that it will not fetch from.
    shunned: Set[str]


class Imported(ShellEvent):
    """A node has imported a new version."""

    node: str
    version: str
    manifest: Manifest
    import_s: float | None


class WarmVersion(ShellEvent):
    """Start the workers that a staged version should begin with.

    Answered with the functions for which no node had room, or with the error of a failed start.
    """

    version: Version
    old: Version | None


class SecretChanged(ShellEvent):
    namespace: str
    name: str


class ForgetFunction(ShellEvent):
    key: Key


class MinuteBegan(ShellEvent):
    """A minute has begun. Answered with a `warmth.Horizon`, from which the shell makes a plan."""

    minute: int


class MinutePlanned(ShellEvent):
    minute: int
    began_s: float
    # For the minute itself, then for those after it if nothing is called.
    wants: "list[dict[Key, Want]]"
    why_unloaded: dict[Key, str] = {}
    firings: Firings = ()


class LookAhead(ShellEvent):
    """Load the apps and workers that the plan or a schedule is about to need."""

    firings: Firings = ()


class HostsStarted(ShellEvent):
    """These calls host the components of their parent's worker."""

    hosts: Sequence[LiveCall]


class HoldsComponents(ShellEvent):
    """Whether the worker of a call that is ending still has components."""

    call: LiveCall
    holds: bool


Event = ShellEvent | Hello | Left | Heartbeat | Ready | Progress
