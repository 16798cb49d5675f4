"""Which calls may start while an earlier one waits for memory, without making it wait longer.

This is EASY backfilling, as batch schedulers do it for processors.
"""

from collections.abc import Sequence
from typing import NamedTuple

from roost.policy.nodes.admission import unfit
from roost.policy.nodes.request import Request
from roost.policy.nodes.state import NodeState


class Gap(NamedTuple):
    """The memory that lies unused on a node until a waiting call fits there."""

    lasts_s: float
    free_bytes: int
    # The part that the waiting call will not need even then.
    spare_bytes: int

    def takes(self, memory_bytes: int, run_s: float) -> bool:
        is_in_time = run_s <= self.lasts_s
        return memory_bytes <= (self.free_bytes if is_in_time else self.spare_bytes)


def gap_before(nodes: Sequence[NodeState], request: Request, now_s: float) -> Gap | None:
    """The gap on the node where the call will fit first. None if it fits somewhere now."""
    gaps = []
    for node in nodes:
        if unfit(node, request):
            continue
        # Idle workers are evicted for a call.
        free_bytes = node.free_bytes + sum(worker.memory_bytes for worker in node.idle.values())
        if free_bytes >= request.memory_bytes:
            return None
        if gap := _gap(node, free_bytes, request.memory_bytes, now_s):
            gaps.append(gap)
    return min(gaps, default=None)


def _gap(node: NodeState, free_bytes: int, need_bytes: int, now_s: float) -> Gap | None:
    ends = sorted((each.remaining_s(now_s), each.memory_bytes) for each in node.finishing_workers())
    spare_bytes = free_bytes - need_bytes
    for remaining_s, freed_bytes in ends:
        spare_bytes += freed_bytes
        if spare_bytes >= 0:
            return Gap(remaining_s, free_bytes, min(free_bytes, spare_bytes))
    return None
