"""Decides what to do when the best node with room lacks data that another node holds.

In order of preference: a call from further back takes the room, since its own data is there; the
first call waits for its data's node, if that is sooner than moving the data; or the data moves.
The first two have time limits, so a wrong prediction delays a call but cannot starve it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from roost.model.nodes import Candidate, Placement
from roost.policy.nodes.admission import Refusal, admit
from roost.policy.nodes.locality import TEMPORARY_LIMITS
from roost.policy.nodes.place import Decision
from roost.policy.nodes.request import Request, Value
from roost.policy.nodes.state import NodeState, WorkerState
from roost.policy.nodes.transfers import (
    arrival_s,
    calls_at_once,
    first_room_s,
    held_bytes,
    homes,
    transfer_s,
)

# A dispatch takes about this long, so saving less is not worth a look along the lane.
NEGLIGIBLE_S = 0.001
# A lane can hold thousands of calls. So many at its front are looked at, and as many of the rest.
LOOKED_AT_CALLS = 32
# Each is a whole placement.
MAX_OVERTAKERS_TRIED = 4
# No node idles while a call is overtaken, so that may go on for longer than a wait: this long,
# plus the time that it saves, plus two run times, in which a full node ends all its calls.
OVERTAKEN_S = 1.0


class Choice(NamedTuple):
    # The place in the lane of the call that it is for.
    position: int
    request: Request
    decision: Decision


class _Queued(NamedTuple):
    """A call behind the first, which stands for `weight` calls of the lane."""

    position: int
    weight: float
    values: Sequence[Value]
    homes: set[str]


@dataclass(slots=True)
class NearData:
    """Chooses for one lane at one instant, and changes neither the lane nor the nodes."""

    nodes: Sequence[NodeState]
    now_s: float
    reservations: Mapping[str, str]
    # The large values of the call at a place in the lane. None if that call may not overtake.
    values_at: Callable[[int], Sequence[Value] | None]
    place: Callable[[Request], Decision]

    def choose(self, request: Request, decision: Decision, since_s: float) -> Choice:
        """Review the node chosen for the lane's first call, which has waited since `since_s`."""
        assert decision.chosen is not None
        chosen = self.nodes[decision.chosen[0]]
        closer = self._closer(request, chosen)
        if not closer:
            return Choice(0, request, decision)
        names = {node.info.name for node, _ in closer}
        queued = list(self._look_along(request.backlog))
        rivals = sum(each.weight for each in queued if each.homes and each.homes <= names)
        moving_s = transfer_s(chosen, request.values)
        saved_s = moving_s - min(transfer_s(node, request.values) for node, _ in closer)
        arrived_s = min(arrival_s(node, request.values) for node, _ in closer)
        stayed_s = self.now_s - max(since_s, arrived_s)

        waiting_s, holder = self._waiting_s(request, closer, rivals)
        # Having waited as long as moving takes, it moves: so it loses at most that time again.
        waits = waiting_s < moving_s and stayed_s < saved_s
        if stayed_s < OVERTAKEN_S + saved_s + 2 * request.run_s:
            for each in islice(self._overtakers(request, queued, names), MAX_OVERTAKERS_TRIED):
                own = replace(request, values=each.values, no_room_on=None)
                if (other := self.place(own)).chosen is not None:
                    name = self.nodes[other.chosen[0]].info.name
                    if waits or name in each.homes or not each.homes:
                        return Choice(each.position, own, other)
        if waits:
            reason = (
                f"moving its data would take {moving_s:.3g} s, "
                f"and waiting for {holder} {waiting_s:.3g} s"
            )
            decision = Decision(_held(decision.placement, reason), None)
        return Choice(0, request, decision)

    def _closer(
        self, request: Request, chosen: NodeState
    ) -> list[tuple[NodeState, list[WorkerState]]]:
        """The nodes that hold more of the call's data, each with the workers to wait for there."""
        held = held_bytes(request.values)
        least_bytes = held.get(chosen.info.name, 0) + NEGLIGIBLE_S * chosen.net_bytes_per_s
        closer: list[tuple[NodeState, list[WorkerState]]] = []
        if max(held.values(), default=0) <= least_bytes:
            return closer
        for node in self.nodes:
            if held.get(node.info.name, 0) > least_bytes:
                if (limit := self._limit(node, request)) is None:
                    closer.append((node, []))
                elif workers := _in_the_way(node, request, limit):
                    closer.append((node, workers))
        return closer

    def _waiting_s(
        self, request: Request, closer: list[tuple[NodeState, list[WorkerState]]], rivals: float
    ) -> tuple[float, str]:
        """first room + rivals × run time / calls at once + the rest's transfer, and on which node.

        That is the wait of the last call that wants these nodes, so a long backlog spills over.
        """
        full = [(node, workers) for node, workers in closer if workers]
        if not full:
            return math.inf, ""
        at_once = sum(calls_at_once(node, workers, request) for node, workers in full)
        first_s, name = min(
            (
                first_room_s(workers, arrival_s(node, request.values), self.now_s)
                + transfer_s(node, request.values),
                node.info.name,
            )
            for node, workers in full
        )
        return first_s + rivals * request.run_s / at_once, name

    def _look_along(self, backlog: int) -> Iterator[_Queued]:
        for position, weight in looked_at(backlog):
            if (values := self.values_at(position)) is not None:
                yield _Queued(position, weight, values, homes(values))

    def _overtakers(
        self, request: Request, queued: list[_Queued], wanted: set[str]
    ) -> Iterator[_Queued]:
        """The calls whose data is on no node, or on one with room that the first does not want."""
        untried = {node.info.name: node for node in self.nodes if node.info.name not in wanted}
        for each in queued:
            nodes = [untried.pop(name) for name in each.homes if name in untried]
            if not each.homes or any(self._limit(node, request) is None for node in nodes):
                yield each

    def _limit(self, node: NodeState, request: Request) -> str | None:
        reserved_for = self.reservations.get(node.info.name)
        room = admit(node, request, self.now_s, gate_cpu=True, reserved_for=reserved_for)
        return room.limit if isinstance(room, Refusal) else None


def looked_at(backlog: int) -> list[tuple[int, float]]:
    """A sample of the places behind a lane's first call, each with the calls it stands for."""
    front = range(1, min(backlog, 1 + LOOKED_AT_CALLS))
    rest_calls = backlog - 1 - len(front)
    # From the end, so that the newest call is among them.
    rest = range(backlog - 1, len(front), -max(1, math.ceil(rest_calls / LOOKED_AT_CALLS)))
    return [(at, 1.0) for at in front] + [(at, rest_calls / len(rest)) for at in reversed(rest)]


def _in_the_way(node: NodeState, request: Request, limit: str) -> list[WorkerState]:
    """The busy workers whose calls' end would lift a node's refusal."""
    # A parent may be waiting for this very call.
    workers = [worker for worker in node.finishing_workers() if not worker.has_children]
    if limit == "max_workers":
        return [worker for worker in workers if worker.request.kind == request.kind]
    return workers if limit in TEMPORARY_LIMITS else []


def _held(placement: Placement, reason: str) -> Placement:
    """The placement with every node that had room rejected, and listed first."""
    passed = [
        Candidate(c.node, limit="data", reason=reason) for c in placement.candidates if not c.limit
    ]
    return placement._replace(candidates=passed + [c for c in placement.candidates if c.limit])
