"""A read-only view of the scheduler's state, for its shell and the routes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from roost.model.calls import Key
from roost.model.errors import Unavailable
from roost.policy.nodes.profile import Profile
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
from roost.policy.nodes.turns import Lane
from roost.policy.shares.budget import Rates
from roost.policy.shares.measured import Attainment
from roost.records.entities import Job
from roost.scheduler.apps import worker_kind
from roost.scheduler.calls import admission, jobs, queue_limits
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission
from roost.scheduler.state import State
from roost.scheduler.workers import fusion
from roost.scheduler.workers.activity import Past


class View:
    def __init__(self, state: State) -> None:
        self._state = state
        # The calls that are not yet done, by id.
        self.calls: Mapping[int, LiveCall] = state.calls
        self.lanes: Collection[Lane[LiveCall]] = state.turns.lanes.values()
        # By tenant.
        self.paused: Mapping[str, Collection[LiveCall]] = state.paused
        self.backing_off: Mapping[WorkerKind, int] = state.backing_off
        self.nodes: Sequence[NodeState] = state.nodes
        self.nodes_by_name: Mapping[str, NodeState] = state.by_name
        self.profiles: Mapping[Key, Profile] = state.profiles.by_key
        self.activity: Mapping[Key, Past] = state.activities.pasts
        self.counters = state.counters

    @property
    def running(self) -> int:
        return self._state.running + len(self._state.provisional)

    @property
    def last_id(self) -> int:
        """The highest id so far. Every later call has a higher one, unless it is fused."""
        return self._state.last_id

    @property
    def is_draining(self) -> bool:
        return self._state.draining

    @property
    def why_full(self) -> str | None:
        """Why no node takes calls, while all their disks are full."""
        return self._state.why_full

    @property
    def store_error(self) -> Unavailable | None:
        """Why the last commit failed, until one succeeds."""
        return self._state.journal.error

    @property
    def store_failing_since_s(self) -> float | None:
        return self._state.journal.failing_since_s

    @property
    def is_stored(self) -> bool:
        """Whether the store has every change."""
        return self._state.journal.is_clean

    @property
    def reserved(self) -> Rates:
        return self._state.shares.reserved

    def disk_trouble(self) -> str | None:
        """What is wrong with the disk of one node, if any is too full for all calls or for some."""
        for node in self.nodes:
            if node.report.disk_trouble:
                return f"on {node.info.name}, {node.report.disk_trouble}"
        return None

    def queued_by_kind(self) -> Counter[WorkerKind]:
        """The calls whose status is `queued`: also those that back off, pause or lack an input."""
        counts = Counter(self.backing_off)
        counts.update(call.kind for calls in self.paused.values() for call in calls)
        for lane in self.lanes:
            counts[lane.kind] += len(lane.calls)
        for (_, kind, _), count in self._state.waiting.items():
            counts[kind] += count
        return +counts

    def attainments(self, key: Key) -> list[Attainment]:
        return self._state.shares.attainments(key)

    def calls_of(self, job: Job) -> list[LiveCall]:
        return jobs.calls_of(self._state, job)

    def parent_of(self, what: Submission) -> LiveCall | None:
        return admission.parent_of(self._state, what)

    def fused_pairs(self) -> list[tuple[WorkerKind, WorkerKind]]:
        return fusion.pairs(self._state)

    def is_unreported(self, call_id: int) -> bool:
        """Whether this may be a fused call whose own requests have overtaken its node's report."""
        return call_id not in self.calls and fusion.is_unreported(self._state, call_id)

    def awaits_outcome(self, call_id: int) -> bool:
        """Whether a node has yet to report the end of a fused call whose caller has its result."""
        call = self.calls.get(call_id)
        return self.is_unreported(call_id) if call is None else not call.record.is_final

    def check_open(self, *, nested: bool = False) -> None:
        """Raise if the server takes no new calls now, because it is stopping, full or failing."""
        admission.check_open(self._state, nested=nested)

    def check_queue(self, what: Submission) -> None:
        """Raise if the queue has no room for a call with no parent."""
        kind = worker_kind(what.version, what.function, what.function.memory_mb)
        queue_limits.room(self._state, what, kind, 0, 1)
