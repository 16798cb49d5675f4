"""The small things that a store keeps beside calls. All are stored as JSON by field name."""

from dataclasses import dataclass, field
from typing import Literal

from roost.model.calls import Payload
from roost.model.settings.variables import Variables
from roost.records.whisk import Action, Alarm, Package, Quota, Rule, Trigger

Scope = Literal["invoke", "full"]
# Of a named component, with its checkpoint.
NAMED_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Namespace:
    name: str
    created_at: float
    # Its part of a CPU or link that tenants compete for.
    weight: float = 1.0
    openwhisk: Quota = field(default_factory=Quota)

    @property
    def namespace(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Token:
    namespace: str
    # Its id. The token itself is shown once and not kept.
    name: str
    sha256: str
    scope: Scope
    created_at: float
    note: str = ""
    # The only app that it can invoke, if there is one.
    app: str | None = None


@dataclass(frozen=True, slots=True)
class Secret:
    namespace: str
    name: str
    value: str = field(repr=False)
    updated_at: float


@dataclass(frozen=True, slots=True)
class VersionVariables:
    """The environment variables of one version's functions."""

    namespace: str
    # The version's id.
    name: str
    shared: Variables
    # Each function's `env=`.
    by_function: dict[str, dict[str, bytes]] = field(repr=False)


@dataclass(slots=True)
class ScheduleState:
    namespace: str
    # APP.FUNCTION
    name: str
    expression: str
    timezone: str
    # Every firing up to this instant has been dealt with.
    through: float
    last_call: int | None = None
    skipped: int = 0


@dataclass(frozen=True, slots=True)
class Activity:
    """In which minutes a function was in use."""

    namespace: str
    # APP.FUNCTION
    name: str
    # Counted from the Unix epoch.
    last_minute: int
    # A little-endian number, deflated by zlib, whose bit n stands for n minutes before that.
    minutes: bytes
    # The most workers that it used at once in its latest minutes, the last one last.
    peaks: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class PlannedMinutes:
    """What was planned for a function's latest minutes, and how many calls it had had by each."""

    namespace: str
    # APP.FUNCTION
    name: str
    # The entries of `controller/warmth/forecast_history.py`, deflated by zlib.
    entries: bytes


@dataclass(frozen=True, slots=True)
class RecentBegins:
    """The attempts that count towards a function's rate limit."""

    namespace: str
    # APP.FUNCTION
    name: str
    # Times since the Unix epoch, each with the number of attempts that had just begun by then.
    begun: tuple[tuple[float, int], ...]
    # These had been sent to a node, and may begin at any time.
    sent: int


@dataclass(frozen=True, slots=True)
class Identity:
    """What all of a cluster's controllers share."""

    # Part of the names of its streams and subjects, so that clusters can share a NATS server.
    id: str
    # Credentials and the links' keys are derived from it.
    secret: str = field(repr=False)
    # The server's token, unless it is given another.
    token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Ticket:
    # Its id. The ticket itself is shown once and not kept.
    name: str
    sha256: str
    created_at: float
    expires_at: float
    namespace: str = ""


@dataclass(frozen=True, slots=True)
class Member:
    """A node that has joined."""

    name: str
    # Its credential is derived from this, so a later node of the same name has another.
    nonce: str
    joined_at: float
    ticket: str | None = None
    draining: bool = False
    namespace: str = ""


@dataclass(slots=True)
class Job:
    namespace: str
    id: str
    function: str
    version: str
    created_at: float
    parent: int | None = None
    # How many inputs it has. While it is open, that is its caller's guess, if there is one.
    total: int | None = None
    max_concurrency: int | None = None
    cancelled: bool = False
    retry_of: str | None = None
    retried_as: str | None = None
    # Its caller has yet to say that it has sent all its inputs.
    open: bool = False
    # While it is open: its caller was seen to go, so a restarted server does not wait for it.
    caller_left: bool = field(default=False, kw_only=True)
    # Under this key it skips the inputs that have succeeded before.
    key: str | None = None
    # The id of the invoke-only token that made it.
    caller: str | None = None
    # Its inputs are stored, and the controller makes its calls: `spawn_map`, or a retry. It goes
    # on when the run that made it ends.
    stored: bool = False
    # If it is stored: how many of its inputs have yet to become calls, the least index that those
    # can have, and the settings for those calls.
    waiting: int = 0
    next_index: int = 0
    options: dict[str, float | int | str | bool] = field(default_factory=dict)
    # Likewise: how many of its results an earlier job made with other code.
    from_older_code: int = 0

    @property
    def is_feeding(self) -> bool:
        """Whether more of its stored inputs are to become calls."""
        return self.waiting > 0 and not self.cancelled


@dataclass(frozen=True, slots=True)
class Holding:
    """A worker that keeps components between its calls. If it ends, they are lost."""

    namespace: str
    # The worker's id.
    name: str
    version: str
    # APP.FUNCTION
    function: str


@dataclass(frozen=True, slots=True)
class NamedComponent:
    namespace: str
    name: str
    # These three are those of `Named`.
    key: str = field(repr=False)
    kind: str
    methods: dict[str, bool]
    # The code that it was made with, which it keeps.
    app: str
    version: str
    created_at: float
    # The label or name of the nodes on which it may run.
    anchor: str | None
    # Those of each of its hosts' calls: its class, and what it was made from.
    arguments: Payload = field(repr=False)
    # The call of its host, while it has one.
    host: int | None = None
    # Its `__init__` has returned.
    is_made: bool = False
    # Its host may have state that is newer than its checkpoint.
    is_in_use: bool = False
    checkpoint: Payload | None = field(default=None, repr=False)
    checkpoint_at: float | None = None
    # Why its host could not take the latest.
    checkpoint_error: str | None = None
    losses: int = 0
    # What callers are told of the latest loss, and whether any has been.
    loss: str | None = None
    is_loss_told: bool = True
    format: int = NAMED_FORMAT

    @property
    def is_lost(self) -> bool:
        """Whether it can never run again."""
        return self.losses > 0 and self.checkpoint is None


@dataclass(frozen=True, slots=True)
class BlobPlace:
    """Where in S3 the store's blobs are. Only a store that has been given S3 has one."""

    # None while they are not in S3.
    url: str | None
    # The store's own, under that URL.
    folder: str
    # The latest that it has put into the folder to show that it owns it, newest first.
    marks: tuple[str, ...] = ()
    namespace: str = ""
    name: str = "s3"


@dataclass(frozen=True, slots=True)
class WebPort:
    namespace: str
    # APP.FUNCTION
    name: str
    port: int


# Each has a namespace, and a name that is unique among its kind there. Those of the whole
# cluster have an empty namespace.
Entity = (
    Namespace | Token | Secret | VersionVariables | ScheduleState | Activity | Ticket | Member
    | Action | Package | Trigger | Rule | Alarm | Holding | BlobPlace | RecentBegins | WebPort
    | NamedComponent
    | PlannedMinutes
)  # fmt: skip

KINDS: dict[type, str] = {
    Namespace: "namespace",
    Token: "token",
    Secret: "secret",
    VersionVariables: "variables",
    ScheduleState: "schedule",
    Activity: "activity",
    PlannedMinutes: "minutes",
    RecentBegins: "begins",
    Ticket: "ticket",
    Member: "member",
    Action: "action",
    Package: "package",
    Trigger: "trigger",
    Rule: "rule",
    Alarm: "alarm",
    Holding: "holding",
    BlobPlace: "blob_place",
    WebPort: "web_port",
    NamedComponent: "component",
}
