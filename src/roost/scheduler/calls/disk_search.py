"""Calls whose large arguments did not fit a node's disk: where each goes next, and when it fails.

Such a call tries each node that could run it, and then rests outside the queue, so that it holds
up no other call.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from roost.bus.messages import NoRoom
from roost.model.calls import Failure
from roost.model.nodes import Candidate
from roost.policy.nodes.admission import unfit
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.state import NodeState

FIRST_REST_S = 0.5
LONGEST_REST_S = 4.0
# If the other nodes are busy for this long, one that had no room is worth another try.
AVOIDED_S = 4.0
PATIENCE_S = 600.0


@dataclass(slots=True)
class DiskSearch:
    """The nodes that have refused one call for lack of disk space."""

    since_s: float
    # Each node's latest refusal, by the node's name.
    refusals: dict[str, NoRoom] = field(default_factory=dict)
    # The nodes that have refused it since its last rest, and when.
    tried_at_s: dict[str, float] = field(default_factory=dict)
    rest_s: float = 0.0

    def note(self, node: str, refusal: NoRoom, now_s: float) -> None:
        self.refusals[node], self.tried_at_s[node] = refusal, now_s

    def avoided(self, now_s: float) -> dict[str, str]:
        """The nodes to which the call should not be sent now, each with its reason."""
        recent = (name for name, at_s in self.tried_at_s.items() if now_s < at_s + AVOIDED_S)
        return {name: self.refusals[name].reason for name in recent}

    def is_hopeless(self, nodes: Iterable[NodeState], kind: WorkerKind) -> bool:
        """Whether every node that could run it, now or after a drain, has too small a disk."""
        return all(
            (refusal := self.refusals.get(node.info.name)) is not None and refusal.is_for_good
            for node in nodes
            if (why := unfit(node, Request(kind))) is None or why.limit == "draining"
        )

    def next_rest_s(self, nodes: Iterable[NodeState], kind: WorkerKind) -> float:
        """How long the call pauses: 0 while a node is left to try, then doubling each round."""
        untried = (node for node in nodes if node.info.name not in self.tried_at_s)
        if any(not (node.report.disk_full or unfit(node, Request(kind))) for node in untried):
            return 0.0
        self.tried_at_s.clear()
        self.rest_s = min(LONGEST_REST_S, 2 * self.rest_s or FIRST_REST_S)
        return self.rest_s

    def candidates(self) -> list[Candidate]:
        return [
            Candidate(name, limit="disk_full", reason=refusal.reason)
            for name, refusal in self.refusals.items()
        ]

    def failure(self, node: str) -> Failure:
        why = f"no node has room for its arguments; on {node}, {self.refusals[node].reason}"
        return Failure("crash", f"it was not started, since {why}", is_retryable=False)
