"""The order in which waiting calls are placed, such that no function starves.

Each kind of worker has a lane of its own, first come first served, and lanes take turns. Nested
calls have lanes apart and go first, because their parents hold workers until they finish. A lane
with nothing running becomes overdue: it then passes the CPU gate, and if it lacks memory it
reserves a node, so that smaller calls cannot overtake it for ever. Within a lane, a call
overtakes another if its data is on a node with room (`near_data`), or by its size within a job.

Calls with an SLO have lanes of their own, which go by their deadlines and before best effort.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from random import Random
from typing import Generic, NamedTuple, TypeVar

from roost.model.nodes import Candidate, Placement
from roost.policy.nodes.admission import Room
from roost.policy.nodes.near_data import NearData
from roost.policy.nodes.place import GPUS_ONLY, Decision, place
from roost.policy.nodes.request import Request, Value, WorkerKind
from roost.policy.nodes.scoring import Policy
from roost.policy.nodes.state import NodeState, workers_of
from roost.policy.shares.deadlines import queue_key

OVERDUE_AFTER_S = 1.0

# Short calls travel to a worker together, in batches of about this much work.
BATCH_S = 0.005
MAX_BATCH_CALLS = 128
# Sharing less work than this among cores costs more in wake-ups than it saves.
UNSPLIT_BATCH_S = 0.002

T = TypeVar("T")
Cap = tuple[str, int]


class Urgency(IntEnum):
    BEST_EFFORT = 0
    MINIMUM = 1
    DEADLINE = 2


@dataclass(slots=True, eq=False)
class Lane(Generic[T]):
    """The queue of the calls that can run on one kind of worker."""

    kind: WorkerKind
    depth: int
    # Since when it has had calls waiting and none running.
    neglected_since_s: float
    # A job with a limit on its running calls has a lane to itself: its id, and the limit.
    cap: Cap | None = None
    urgency: Urgency = Urgency.BEST_EFFORT
    calls: deque[T] = field(default_factory=deque)
    running: int = 0
    turn: int = 0
    # When it last had a turn, or its first waiting call came.
    served_s: float = 0.0
    # When it last had a turn on a node of the controller's own, from which answers come at once.
    sent_nearby_s: float = -math.inf
    # The last decision that left its first call waiting.
    held: Placement | None = None
    held_at_s: float = -math.inf
    # The first call, if it has stayed back for a node that holds its data, and since when.
    staying: tuple[T, float] | None = None
    # A job's largest call, if it went first while nothing predicted its memory.
    probe: T | None = None

    def bring_forward(self, position: int) -> None:
        """Make the call at that place the first."""
        self.calls.appendleft(self.calls[position])
        del self.calls[position + 1]


class Grant(NamedTuple, Generic[T]):
    """Permission to send up to `max_calls` of a lane's calls to a node."""

    lane: Lane[T]
    request: Request
    node: NodeState
    room: Room
    placement: Placement
    max_calls: int


class Turns(Generic[T]):
    """All lanes, and the order in which they get their turns."""

    def __init__(
        self,
        policy: Policy,
        rng: Random,
        deadline_s: Callable[[T], float | None] = lambda _: None,
        values_of: Callable[[T], Sequence[Value] | None] = lambda _: None,
    ) -> None:
        """`values_of` gives a call's large values, or None if the call may not overtake others."""
        self.policy = policy
        self.lanes: dict[tuple[WorkerKind, int, Cap | None, Urgency], Lane[T]] = {}
        self._deadline_s = deadline_s
        self._values_of = values_of
        self._rng = rng
        self._turn = 0
        self._last_chosen = -1

    def lane(
        self,
        kind: WorkerKind,
        depth: int,
        now_s: float,
        cap: Cap | None = None,
        *,
        urgency: Urgency = Urgency.BEST_EFFORT,
    ) -> Lane[T]:
        lane = self.lanes.get(key := (kind, depth, cap, urgency))
        if lane is None:
            # A new lane joins at the back, or one that keeps emptying would always be first.
            lane = self.lanes[key] = Lane(kind, depth, now_s, cap, urgency, turn=self._turn)
        if not lane.calls:
            lane.served_s = now_s
        return lane

    def follow_up(self, lane: Lane[T]) -> None:
        """Give the next turn to a lane whose call takes a result that has just been made.

        A chain then runs depth first. It is one turn, so a long lane cannot starve the others.
        """
        lane.turn = -1

    def settle(self, lane: Lane[T], stopped: int, now_s: float) -> None:
        """Note that some of a lane's calls have stopped running or waiting."""
        lane.running -= stopped
        if lane.running == 0:
            if stopped:
                lane.neglected_since_s = now_s
            if not lane.calls:
                self.lanes.pop((lane.kind, lane.depth, lane.cap, lane.urgency), None)

    def grants(
        self,
        nodes: Sequence[NodeState],
        predict: Callable[[Lane[T]], Request | None],
        now_s: float,
        among: Iterable[Lane[T]] | None = None,
    ) -> Iterator[Grant[T]]:
        """Propose placements until every lane, or each of those named, is empty or held.

        Before asking for the next, the caller takes at least one call from the lane, adds it to
        `running` and occupies the node. A lane for which `predict` gives None is passed over.
        """
        waiting = [lane for lane in (self.lanes.values() if among is None else among) if lane.calls]
        if len(waiting) > 1:
            waiting.sort(key=lambda lane: (-lane.depth, lane.turn))
        line = deque(waiting)
        by_deadline = len(line) > 1 and any(lane.urgency for lane in line)
        reservations: dict[str, str] = {}
        while line:
            lane = min(line, key=lambda each: self._rank(each, now_s)) if by_deadline else line[0]
            line.remove(lane)
            request = predict(lane)
            if request is None:
                continue
            request.urgent, request.backlog = bool(lane.urgency), len(lane.calls)
            if lane.cap is not None and lane.running >= lane.cap[1]:
                full = Candidate(
                    "its job",
                    limit="max_concurrency",
                    reason=f"{lane.running} of its calls are running",
                )
                lane.held = Placement(self.policy.name, [full], request.cpu_cores, request.run_s)
                lane.held_at_s = now_s
                continue
            request.may_start = lane.kind.max_workers is None or _may_start(nodes, request)
            request.overdue = _is_overdue(lane, now_s)
            placement, chosen = place(
                self.policy, nodes, request, now_s, self._rng, self._last_chosen, reservations
            )
            if request.values and chosen is not None and self.policy.follows_data:
                request, (placement, chosen) = self._follow_data(
                    lane, nodes, request, Decision(placement, chosen), now_s, reservations
                )
            if chosen is None:
                lane.held, lane.held_at_s = placement, now_s
                if request.overdue:
                    _reserve(nodes, placement, request, reservations)
                continue
            self._last_chosen, room = chosen
            self._turn += 1
            lane.turn, lane.served_s = self._turn, now_s
            if nodes[self._last_chosen].life is None:
                lane.sent_nearby_s = now_s
            size = _batch_size(lane, request.run_s, room, nodes)
            yield Grant(lane, request, nodes[self._last_chosen], room, placement, size)
            if lane.calls:
                line.append(lane)

    def _follow_data(
        self,
        lane: Lane[T],
        nodes: Sequence[NodeState],
        request: Request,
        decision: Decision,
        now_s: float,
        reservations: dict[str, str],
    ) -> tuple[Request, Decision]:
        """Review the choice for a lane's first call. A call that overtakes it is put in front."""
        first, calls = lane.calls[0], lane.calls
        since_s = lane.staying[1] if lane.staying and lane.staying[0] is first else now_s
        position, request, decision = NearData(
            nodes,
            now_s,
            reservations,
            lambda position: self._values_of(calls[position]),
            lambda other: place(self.policy, nodes, other, now_s, self._rng, -1, reservations),
        ).choose(request, decision, since_s)
        lane.staying = (first, since_s) if position or decision.chosen is None else None
        if position:
            lane.bring_forward(position)
        return request, decision

    def _rank(self, lane: Lane[T], now_s: float) -> tuple[int, float]:
        return queue_key(self._deadline_s(lane.calls[0]), lane.served_s, now_s)


def waits_for_batch(lane: Lane[T], run_s: float | None, now_s: float) -> bool:
    """Whether a lane's tiny calls should follow the running batch, and wake no other worker."""
    return (
        run_s is not None
        and lane.running > 0
        and (lane.running + len(lane.calls)) * run_s < UNSPLIT_BATCH_S
        and now_s - lane.sent_nearby_s < BATCH_S
        and not (lane.urgency or lane.depth or lane.kind.concurrency > 1 or lane.kind.streams)
    )


def _is_overdue(lane: Lane[T], now_s: float) -> bool:
    if lane.kind.node is not None:
        # The hosts that are running are other programs', and may never end.
        return now_s - lane.served_s > OVERDUE_AFTER_S
    return not lane.running and now_s - lane.neglected_since_s > OVERDUE_AFTER_S


def _reserve(
    nodes: Sequence[NodeState], held: Placement, request: Request, reservations: dict[str, str]
) -> None:
    full = {each.node for each in held.candidates if each.limit in ("memory", "workers")}
    names = [(node.info.memory_bytes, node.info.name) for node in nodes if node.info.name in full]
    if names:
        reservations.setdefault(max(names)[1], request.kind.function)
    elif taken := [each.node for each in held.candidates if each.limit == "gpu_room"]:
        reservations.setdefault(min(taken) + GPUS_ONLY, request.kind.function)


def _may_start(nodes: Sequence[NodeState], request: Request) -> bool:
    workers = [worker for _, worker in workers_of(nodes, request.kind)]
    if len(workers) < (request.kind.max_workers or math.inf):
        return True
    if request.nested and all(worker.has_children for worker in workers):
        # They may all be waiting for this very call.
        return True
    # An idle one with another memory limit or class, or on a full disk, cannot take the call, and
    # makes way.
    idle = [(node, worker) for node, worker in workers_of(nodes, request.kind) if not worker.calls]
    fit = (
        worker.request.kind == request.kind and worker.serves(request.urgent)
        for node, worker in idle
        if not (node.report.disk_full or node.info.name in (request.no_room_on or ()))
    )
    return bool(idle) and not any(fit)


def _batch_size(lane: Lane[T], run_s: float, room: Room, nodes: Sequence[NodeState]) -> int:
    # Under a rate limit each call is let through by itself.
    backlog = 1 if lane.kind.rate_limit else len(lane.calls)
    if lane.cap is not None:
        # A batch's calls count as running while they wait for each other.
        backlog = min(backlog, lane.cap[1] - lane.running, 1 + lane.cap[1] // MAX_BATCH_CALLS)
    if lane.kind.concurrency > 1 or lane.kind.streams:
        free_slots = lane.kind.concurrency - (room.worker.calls if room.worker else 0)
        return min(MAX_BATCH_CALLS, backlog, free_slots)
    if backlog == 1 or run_s > BATCH_S / 2:
        return 1
    fair = math.ceil(backlog / sum(node.info.cores for node in nodes))
    fair = max(fair, int(UNSPLIT_BATCH_S / run_s))
    return min(MAX_BATCH_CALLS, int(BATCH_S / run_s), fair, backlog)
