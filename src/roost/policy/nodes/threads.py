"""How many threads a call's BLAS and OpenMP get, if its function leaves that to Roost.

The scheduler grants them for each call, since only it knows that more calls are coming. An
environment variable would be read once, and inherited by every child.
"""

import math

from roost.policy.nodes.admission import CPU_BOUND_CORES
from roost.policy.nodes.request import Request
from roost.policy.nodes.state import NodeState, WorkerState

# What is left of a core still counts as a core, unless this much of it is taken. A thread that
# shares its core holds up all the others, but a caller's brief bursts should not cost one.
TAKEN_CORES = 0.75


def granted_threads(node: NodeState, request: Request, waiting_calls: int) -> int:
    """The node's free cores, shared among the calls that wait for it, this one included."""
    if math.ceil(node.info.cores) < 2 * waiting_calls:
        return 1
    free_cores = count_free_cores(node)
    if pin := node.pin_of(request):
        free_cores = min(free_cores, len(pin))
    return max(1, free_cores // waiting_calls)


def count_free_cores(node: NodeState) -> int:
    """The node's whole free cores, which is negative if it has more work than cores."""
    taken_cores = sum(map(_held_cores, node.busy.values())) + sum(node.foreign_used)
    taken_cores += sum(worker.used_cores or 0.0 for worker in node.lent.values())
    return math.ceil(node.info.cores - taken_cores - (1 - TAKEN_CORES))


def _held_cores(worker: WorkerState) -> float:
    """The cores that a busy worker takes. Until measured, it uses all its threads when awake."""
    request = worker.request
    if worker.used_cores is not None:
        return request.usual_cores
    if worker.has_children:
        return 0.0
    if request.usual_cores < CPU_BOUND_CORES:
        return request.usual_cores * request.threads
    return max(request.usual_cores, request.threads)
