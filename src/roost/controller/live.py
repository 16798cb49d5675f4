"""A call from its acceptance until its final record has been committed."""

import asyncio
import time
from dataclasses import dataclass, field

from roost.controller.no_room import RoomSearch
from roost.model.calls import Failure
from roost.model.shares import Share
from roost.policy.nodes.state import NodeState, WorkerKind
from roost.policy.nodes.turns import Lane
from roost.policy.shares.budget import NOTHING, Budget, Rates, Task
from roost.policy.shares.measured import Attainment, Latency
from roost.store.records import Record, StoredCall


class Ids:
    """Rising ids for calls, log chunks and workers: the time in nanoseconds, never repeated."""

    def __init__(self, last: int = 0) -> None:
        self.last = last

    def next(self) -> int:
        self.last = max(self.last + 1, time.time_ns())
        return self.last

    def lease(self, count: int) -> int:
        """The first of that many."""
        first = self.next()
        self.last += count
        return first


@dataclass(slots=True, eq=False)
class Ticket:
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
class LiveCall:
    stored: StoredCall
    record: Record
    kind: WorkerKind
    # The name that its client gave the submission.
    key: str | None = None
    # Whether the store may hold a record of it, from which a restart would run it.
    in_store: bool = False
    # Its final record is committed.
    settled: bool = False
    cancelling: bool = False
    # It came back from a batch that was slower than expected, so it now travels by itself.
    alone: bool = False
    # Set once a node's disk has had no room for its arguments.
    room_search: RoomSearch | None = None
    # Its parent's function.
    caller: str | None = None
    # Its caller waits for it, and could have made it by a line.
    fusable: bool = False
    # It has made short calls that could have gone by a line, and did not.
    awaits_fusion: bool = False
    ticket: Ticket | None = None
    lane: "Lane[LiveCall] | None" = None
    enqueued_s: float = 0.0
    # Set while it waits for its next attempt.
    timer: asyncio.TimerHandle | None = None
    # Set while a node has it.
    node: NodeState | None = None
    worker: int = 0
    dispatch: int = 0
    dispatched_s: float = 0.0
    children: "set[LiveCall] | None" = None
    waiters: list[asyncio.Future[None]] = field(default_factory=list)

    @property
    def deadline_s(self) -> float | None:
        return self.ticket.deadline_s if self.ticket else None

    @property
    def priority_deadline_s(self) -> float | None:
        """The deadline by which it goes before other functions' calls. A late job has none."""
        return self.ticket.deadline_s if self.ticket and not self.ticket.is_late else None

    def spoil(self, failure: Failure) -> None:
        """Make its record say that it failed through an error in Roost, and drop its result."""
        self.record.status, self.record.failure = "failed", failure
        self.stored.value = self.stored.view = None

    def wake_waiters(self) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
