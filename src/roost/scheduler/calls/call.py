"""A call from its acceptance until its final record has been committed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from roost.model.calls import Failure, Part, Payload, format_id
from roost.model.shares import Share
from roost.policy.nodes.state import NodeState, WorkerKind
from roost.policy.nodes.turns import Lane
from roost.policy.shares.budget import NOTHING, Budget, Rates, Task
from roost.policy.shares.measured import Attainment, Latency
from roost.records.calls import Record, StoredCall
from roost.scheduler.calls.disk_search import DiskSearch
from roost.scheduler.calls.states import (
    DONE,
    NEW,
    STATUS,
    TRANSITIONS,
    CallState,
    IllegalTransition,
)


@dataclass(slots=True, eq=False)
class Reservation:
    """What the calls of one job share, if it has an SLO or minimum rates."""

    share: Share
    # Reserved for each running task, and for how many.
    rates: Rates = NOTHING
    at_once: int = 0
    # For its calls to begin.
    deadline_s: float | None = None
    budget: tuple[Budget, Task] | None = None
    # Where its latency is to be counted, and what has been so far.
    attainment: Attainment | None = None
    latency: Latency | None = None
    function: tuple[str, str] | None = None
    arrived_s: float = 0.0
    unfinished: int = 0
    finished: int = 0
    # It is expected to miss its SLO, so it yields to the jobs that can still meet theirs.
    is_late: bool = False

    @property
    def reserved(self) -> Rates:
        return Rates(*(rate * min(self.at_once, self.unfinished) for rate in self.rates))


@dataclass(slots=True, eq=False)
class Provisional:
    """A result that only the node that made it has, under a name that no record refers to."""

    node: str
    name: str
    value: Payload
    made_s: float
    is_being_saved: bool = False


@dataclass(slots=True, eq=False)
class Links:
    """A call's part in a pipeline."""

    # The unfinished calls whose results it takes, and those that take its own, in their order.
    makers: "dict[LiveCall, None]" = field(default_factory=dict)
    takers: "dict[LiveCall, None]" = field(default_factory=dict)
    was_taken: bool = False
    # Somebody needs its result stored.
    is_wanted: bool = False
    provisional: Provisional | None = None
    was_provisional: bool = False
    # While its arguments hold provisional inputs: the same with references, for the store.
    storable_arguments: Payload | None = None
    # A provisional input has failed to reach its node, so it takes no more such.
    needs_stored_inputs: bool = False


@dataclass(slots=True, eq=False)
class LiveCall:
    stored: StoredCall
    record: Record
    kind: WorkerKind
    # The name that its client gave the submission.
    key: str | None = None
    enqueued_s: float = 0.0
    # Whether a restart could run it, from its record or from whatever made it.
    in_store: bool = False
    state: CallState = NEW
    # It came back from a batch that was slower than expected, so it now travels by itself.
    alone: bool = False
    # Set once a node's disk has had no room for its arguments.
    disk_search: DiskSearch | None = None
    # The large values by which it is placed, once they have been needed.
    priced: tuple[Part, ...] | None = None
    # What its time and memory are predicted from, likewise.
    features: dict[str, float] | None = None
    # Its caller waits for it, and could have made it without the controller if they were fused.
    fusable: bool = False
    # It has made short calls that fusion would have sped up.
    awaits_fusion: bool = False
    reservation: Reservation | None = None
    # Set while it is queued, and while it counts among its lane's running calls.
    lane: "Lane[LiveCall] | None" = None
    # Set while it backs off.
    due_s: float | None = None
    # Set while a node has it.
    node: NodeState | None = None
    worker: int = 0
    dispatch: int = 0
    dispatched_s: float = 0.0
    # It has exchanged something with its reader, and so cannot be tried again.
    has_streamed: bool = False
    # When its stream began.
    answered_s: float | None = None
    children: "set[LiveCall] | None" = None
    links: Links | None = None
    # The shell's own: what wakes those who wait for it. The scheduler sees only whether any do.
    waiters: "list[Callable[[LiveCall], object]]" = field(default_factory=list)

    def move(self, to: CallState) -> None:
        """Change its state, and with it the status in its record unless that is to be final."""
        if to not in TRANSITIONS[self.state]:
            name = format_id(self.record.id)
            raise IllegalTransition(f"call {name} went from {self.state.name} to {to.name}")
        self.state = to
        if to in STATUS:
            self.record.status = STATUS[to]

    @property
    def is_done(self) -> bool:
        return self.state is DONE

    @property
    def provisional(self) -> Provisional | None:
        return self.links.provisional if self.links else None

    @property
    def storable_arguments(self) -> Payload | None:
        return (self.links and self.links.storable_arguments) or self.stored.arguments

    @property
    def shares_children(self) -> bool:
        """Whether its children are also those of other calls, which run in one batch with it."""
        return self.node is not None and (self.record.batch or (1,))[0] > 1

    @property
    def deadline_s(self) -> float | None:
        return self.reservation.deadline_s if self.reservation else None

    @property
    def priority_deadline_s(self) -> float | None:
        """The deadline by which it goes before other functions' calls. A late job has none."""
        reservation = self.reservation
        return reservation.deadline_s if reservation and not reservation.is_late else None

    def mark_crashed(self, failure: Failure) -> None:
        """Make its record say that it failed through an error in Roost, and drop its result."""
        self.record.status, self.record.failure = "failed", failure
        self.stored.value = self.stored.view = None
