"""A call from its acceptance until its final record has been committed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from roost.model.calls import Failure, Part, Payload, format_id
from roost.model.shares import Share
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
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
    """The deadline and the minimum rates that the calls of one job share."""

    share: Share
    # The rates reserved for each running task, and the number of tasks that run at once.
    rates: Rates = NOTHING
    at_once: int = 0
    # The time by which the job's calls must begin.
    deadline_s: float | None = None
    budget: tuple[Budget, Task] | None = None
    # Where the job's latency is counted, and the entry that has been made for it so far.
    attainment: Attainment | None = None
    latency: Latency | None = None
    function: tuple[str, str] | None = None
    arrived_s: float = 0.0
    unfinished: int = 0
    finished: int = 0
    # The job is expected to miss its SLO, so it yields to jobs that can still meet theirs.
    is_late: bool = False

    @property
    def reserved(self) -> Rates:
        return Rates(*(rate * min(self.at_once, self.unfinished) for rate in self.rates))


@dataclass(slots=True, eq=False)
class Provisional:
    """A large result that is only on the node that made it, and not in the store.

    Its name is random and no record refers to it. An intermediate result is then never hashed or
    synced, and deleting it cannot harm an equal blob.
    """

    node: str
    name: str
    value: Payload
    made_s: float
    is_being_saved: bool = False


@dataclass(slots=True, eq=False)
class Links:
    """The calls whose results a call reads, and the calls that read its own."""

    # The unfinished calls whose results it takes, and those that take its own, in their order.
    producers: "dict[LiveCall, None]" = field(default_factory=dict)
    consumers: "dict[LiveCall, None]" = field(default_factory=dict)
    was_consumed: bool = False
    # Somebody needs this call's result to be stored.
    is_wanted: bool = False
    provisional: Provisional | None = None
    was_provisional: bool = False
    # While the arguments hold provisional inputs, the store gets this copy with references instead.
    # No record then names a blob that a crash can take.
    storable_arguments: Payload | None = None
    # A provisional input has failed to reach the call's node, so the call now waits for stored
    # ones.
    needs_stored_inputs: bool = False


@dataclass(slots=True, eq=False)
class LiveCall:
    """A call that the scheduler has in memory."""

    stored: StoredCall
    record: Record
    kind: WorkerKind
    # The name that its client gave the submission.
    key: str | None = None
    enqueued_s: float = 0.0
    # Whether a restart could run it, from its record or from whatever made it.
    in_store: bool = False
    state: CallState = NEW
    # The call came back from a batch that was slower than expected, so it now travels alone.
    alone: bool = False
    # Set once a node's disk has had no room for its arguments.
    disk_search: DiskSearch | None = None
    # The large values whose transfer the node score prices. Computed at first need.
    priced: tuple[Part, ...] | None = None
    # What its time and memory are predicted from. Computed at first need.
    features: dict[str, float] | None = None
    # Its caller waits for it, and could have made it without the controller if they were fused.
    fusable: bool = False
    # The call has made short calls that fusion would have sped up.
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
    # Callbacks that wake whoever waits for the call. The scheduler only checks whether there are
    # any.
    waiters: "list[Callable[[LiveCall], object]]" = field(default_factory=list)

    def move(self, to: CallState) -> None:
        """Change the call's state and its record's status. Only `finalize` sets a final status."""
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
        """Whether the call runs in a batch, whose calls all own the children that it makes."""
        return self.node is not None and (self.record.batch or (1,))[0] > 1

    @property
    def deadline_s(self) -> float | None:
        return self.reservation.deadline_s if self.reservation else None

    @property
    def priority_deadline_s(self) -> float | None:
        """The deadline by which the call overtakes other functions' calls. A late job has none."""
        reservation = self.reservation
        return reservation.deadline_s if reservation and not reservation.is_late else None

    def mark_crashed(self, failure: Failure) -> None:
        """Record that the call failed through an error in Roost, and drop its result."""
        self.record.status, self.record.failure = "failed", failure
        self.stored.value = self.stored.view = None
