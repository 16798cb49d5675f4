"""Why a call ran where and when it did."""

from typing import Annotated, Any, TypedDict

from roost.api.schemas.apps import Attainment, Grant, Profile
from roost.api.schemas.calls import Record, Timing
from roost.api.schemas.fields import UNSTABLE, Instant, doc, object_of
from roost.model import calls, nodes

Candidate: Any = object_of(
    nodes.Candidate,
    "Candidate",
    score="The sum of the terms. The highest wins.",
    limit="What rejected the node, such as cpu, memory or silent.",
    terms=Annotated[dict[str, float] | None, UNSTABLE],
    chosen=bool,
)
EarlierAttempt: Any = object_of(
    calls.EarlierAttempt,
    "EarlierAttempt",
    traceback="Its last 4,000 characters, for the latest five attempts.",
    backoff_s="The wait that followed it.",
    started_at=Instant | None,
    ended_at=Instant | None,
    timing=Timing,
    log_end=Annotated[str | None, doc("The cursor after which the next attempt's output begins.")],
)


class Placement(TypedDict):
    policy: str
    desired_cores: float
    expected_run_s: float
    explored: Annotated[bool, doc("The decision assumed that the call wants its cores in full.")]
    candidates: Annotated[list[Candidate], doc("At most the best 16.")]


class Cause(TypedDict):
    cause: Annotated[str, doc("As in a finding.")]
    text: str | None
    remedy: str


class Verdict(TypedDict):
    headline: str
    causes: Annotated[list[Cause], doc("Of its failure and of its waits.")]


class Cores(TypedDict):
    cpus: Annotated[str | None, doc("If its worker was pinned.")]
    mems: str | None
    fused_into: Annotated[str | None, doc("The function whose worker called this one directly.")]
    fused_callees: tuple[str, ...]
    apart_reason: Annotated[str | None, doc("Why it is never fused with its caller.")]


class Shares(TypedDict):
    grant: Grant
    cpu_weight: Annotated[float | None, doc("Null for an ordinary process's, which is 1.")]
    attained: Attainment | None


Step = TypedDict("Step", {"name": str, "from": str, "to": str, "moved": bool})


class Move(TypedDict):
    at: Instant
    reason: str
    components: list[Step]
    error: str | None
    predicted: Annotated[dict[str, Any], UNSTABLE]
    measured: Annotated[dict[str, Any], UNSTABLE]


class Staying(TypedDict):
    """A component that does not move by itself, and the state that holds it."""

    name: str
    reason: str


class Queue(TypedDict):
    waited_s: float
    calls_ahead: int | None
    retry_at: Annotated[Instant | None, doc("When its backoff ends.")]
    input: Annotated[str | None, doc("The first call whose result it waits for.")]


class Explanation(TypedDict):
    call: Record
    verdict: Verdict
    usual: Profile | None
    start_reason: str | None
    warmth_reason: Annotated[str | None, doc("Why no worker was warm.")]
    cores: Cores
    shares: Shares
    moves: Annotated[list[Move], doc("For a host of components: its node's last 100.")]
    staying: Annotated[list[Staying], doc("For a host of components: its program's first 100.")]
    placement: Placement | None
    held: Annotated[Placement | None, doc("The last decision that kept it waiting.")]
    queue: Annotated[Queue | None, doc("Set while it is queued.")]
    arguments: Annotated[str | None, doc("A short view of a failed call's arguments, for people.")]
    earlier_attempts: list[EarlierAttempt]
