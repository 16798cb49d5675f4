"""The order of a queue: TailGuard's fanout-aware deadlines, and best effort that is never starved.

A job that waits for many tasks has a longer tail even on idle nodes, so it can afford less queueing
than a small job with the same SLO.
"""

from roost.model.settings.slo import Slo

# Best-effort work that has had no turn for this long gets the next one.
PATIENCE_S = 1.0

# Waits lengthen a large job's tail more than a small one's, which TailGuard's own 1 leaves out.
LOADED_TAIL = 1.4

_OVERDUE, _DEADLINE, _BEST_EFFORT = range(3)


def start_by_s(
    arrived_s: float, slo: Slo, unloaded_tail_s: float, stretch: float = LOADED_TAIL
) -> float:
    """When a job's tasks must begin: arrival + SLO − stretch × its tail without queueing.

    Never before its arrival, or a stream of hopeless jobs could overtake all that are waiting.
    """
    return arrived_s + max(slo.latency_s - stretch * unloaded_tail_s, 0.0)


def queue_key(deadline_s: float | None, since_s: float, now_s: float) -> tuple[int, float]:
    """A lane's rank in the queue, lowest first. `deadline_s` is None for best effort.

    `since_s` is when a lane last had a turn, or began to wait if that is later. From its oldest
    call's arrival instead, a whole backlog of batch work would go ahead of every deadline.
    """
    if deadline_s is not None:
        return _DEADLINE, deadline_s
    return _OVERDUE if now_s - since_s >= PATIENCE_S else _BEST_EFFORT, since_s
