"""Apps, with their functions, jobs, schedules and components."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from roost.api.schemas.fields import UNSTABLE, FunctionName, Id, Instant, doc, object_of, stated
from roost.controller.jobs.status import JobStatus
from roost.model.apps import FunctionSpec
from roost.model.calls import Status
from roost.model.shares import Share
from roost.policy.nodes import profile

# The fields of a profile and of a function's settings that are not shown.
PRIVATE_PROFILE_FIELDS = (
    "recent_peaks_bytes", "samples", "memory_fit", "time_fit", "refit_at_calls", "attainments",
)  # fmt: skip
NOT_OPTIONS = (
    "name", "signature", "summary", "setup_is_async", "follows_free_cores", "streams", "by_value",
    "imports",
)  # fmt: skip


class BatchTime(TypedDict):
    """How long a batch of this size takes. With batch=, a profile's other times are a batch's."""

    items: float
    run_s: float


Profile: Any = object_of(
    profile.Profile,
    "Profile",
    without=PRIVATE_PROFILE_FIELDS,
    calls="How many were measured. The other figures are moving averages unless said.",
    cpu_cores="Desired CPU: the recent maximum.",
    peak_memory_bytes="The 90th percentile of the last 20 calls' peaks.",
    cold_starts="Calls that waited for an import.",
    forks="Calls that waited for a fork.",
    partial="The usage fields that may fall short of the truth.",
    memory_follows=Annotated[str | None, doc("What in a call's input predicts its memory.")],
    time_follows=Annotated[str | None, doc("What in a call's input predicts its run time.")],
    batch_times=list[BatchTime],
)
Options: Any = object_of(
    FunctionSpec,
    "Options",
    without=NOT_OPTIONS,
    retry_on="The exception classes that are retried. Null for all.",
    env=Annotated[list[str], doc("Only the names.")],
    utility=str | list[Any],
    web=Annotated[str | None, stated(enum=["asgi", "wsgi", None])],
)
Grant: Any = Annotated[object_of(Share, "Grant") | None, UNSTABLE]


class Attainment(TypedDict):
    slo: str
    jobs: int
    refused: int
    latency_s: Annotated[float | None, doc("Of the latest 1,000 jobs, at the SLO's percentile.")]
    percent_in_time: Annotated[float | None, doc("A job that failed is not in time.")]
    met: bool | None
    target_s: float
    grant: NotRequired[Grant]


class Function(TypedDict):
    name: FunctionName
    namespace: str
    version: Annotated[str | None, doc("Null if it is not deployed but has a profile.")]
    signature: str | None
    summary: str | None
    options: Options | None
    fork_hazard: Annotated[str | None, doc("Why its workers cannot start by fork.")]
    queued: int
    running: int
    warm_workers: int
    idle_memory_bytes: Annotated[int, doc("Its idle workers, and its share of idle zygotes.")]
    cold_percent: float | None
    next_call_at: Annotated[Instant | None, doc("Its next firing, or when a call is likely.")]
    profile: Profile | None
    slos: list[Attainment | None]


class Job(TypedDict):
    """The calls of one map, counted by status."""

    id: str
    function: FunctionName
    version: str
    parent: Annotated[Id | None, doc("The call that made it.")]
    status: Annotated[JobStatus, doc("An incomplete job lacks inputs, and its caller has gone.")]
    paused: Annotated[str | None, doc("Why a running job starts no calls for now.")]
    created_at: Instant
    total: Annotated[int | None, doc("How many inputs it has, if that is known.")]
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    missing: Annotated[int | None, doc("How many inputs never arrived, if that is known.")]
    max_concurrency: int | None
    retry_of: Annotated[str | None, doc("The job whose calls it runs again.")]
    retried_as: Annotated[str | None, doc("The job that ran its calls again.")]
    already_succeeded: NotRequired[Annotated[int, doc("From a retry: inputs done under its key.")]]


class LastCall(TypedDict):
    """A schedule's latest call. Its status and time are null once its record has expired."""

    id: Id
    status: Status | None
    scheduled_at: Instant | None


_Firing = Annotated[str, stated(format="date-time")]


class Schedule(TypedDict):
    function: FunctionName
    schedule: Annotated[str, doc("A cron expression.")]
    timezone: str
    next: Annotated[list[_Firing], doc("The coming firings, with the zone's offset.")]
    last_call: LastCall | None
    skipped: Annotated[int, doc("Firings that came while the last call was unfinished.")]


class Version(TypedDict):
    app: str
    version: str
    functions: list[FunctionName]
    fork_hazard: Annotated[str | None, doc("Why its workers cannot start by fork.")]
    urls: NotRequired[Annotated[dict[str, str], doc("Those of its web apps, by their names.")]]


class KeptVersion(TypedDict):
    version: str
    created_at: Instant


class App(Version):
    previous: Annotated[str | None, doc("The version that a rollback goes to.")]
    versions: Annotated[list[KeptVersion], doc("Newest first.")]


class Release(Version):
    environment: Annotated[str | None, stated(enum=["built", "reused", None])]
    not_warmed: Annotated[list[str], doc("The functions that no node had room to warm.")]


class Undeployed(Release):
    cancelled_delayed_calls: int


ComponentStatus = Literal["starting", "running", "stopped", "lost"]
Component = TypedDict(
    "Component",
    {
        "name": str,
        "class": str,
        "app": str,
        "version": Annotated[str, doc("The code that it was made with, and keeps.")],
        "status": Annotated[ComponentStatus, doc("A stopped one resumes at its next call.")],
        "node": str | None,
        "call": Annotated[str | None, doc("The call of its host, which has its output.")],
        "created_at": Instant,
        "checkpoint_at": Instant | None,
        "checkpoint_bytes": int | None,
        "checkpoint_error": Annotated[str | None, doc("Why the latest checkpoint failed.")],
        "losses": Annotated[int, doc("How often its host has ended without a last checkpoint.")],
        "last_loss": Annotated[str | None, doc("What its callers were told.")],
    },
)
