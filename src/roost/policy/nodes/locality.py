"""A function whose input lives on certain nodes: is it quicker to move the bytes, or to wait?"""

import math

from roost.policy.nodes.request import Request
from roost.policy.nodes.state import NodeState

# The reasons for a refusal that end when one of the node's calls does.
TEMPORARY_LIMITS = ("cpu", "memory", "workers", "starts")


def has_input(node: NodeState, request: Request) -> bool:
    return request.kind.input_at in node.info.labels


def moving_slowdown(node: NodeState, request: Request) -> float:
    """ln(1 + transfer time / run time). With no size known, the two are taken to be equal."""
    measured_bytes = (request.io_bytes_per_s + request.net_bytes_per_s) * request.run_s
    size_bytes = request.kind.input_bytes or measured_bytes
    if not size_bytes:
        return math.log(2)
    return math.log1p(size_bytes / node.net_bytes_per_s / request.run_s)


def waiting_slowdown(node: NodeState, request: Request, now_s: float) -> float:
    """ln(1 + wait / run time), for the last of the calls that are waiting with this one."""
    first_s = min((each.remaining_s(now_s) for each in node.finishing_workers()), default=0.0)
    others_s = (request.backlog - 1) * request.run_s * request.usual_cores / node.info.cores
    return math.log1p((first_s + others_s) / request.run_s)
