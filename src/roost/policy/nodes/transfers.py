"""What it takes to bring a call's large values to a node, or to wait for a node that has them."""

import math
from collections.abc import Sequence

from roost.policy.nodes.request import Request, Value
from roost.policy.nodes.state import NodeState, WorkerState


def held_bytes(values: Sequence[Value]) -> dict[str, int]:
    """How much of the values each node holds, by the names of those that hold any."""
    held: dict[str, int] = {}
    for size_bytes, holders in values:
        for name in holders:
            held[name] = held.get(name, 0) + size_bytes
    return held


def homes(values: Sequence[Value]) -> set[str]:
    """The names of the nodes that hold the most of the values. Empty if no node holds any."""
    held = held_bytes(values)
    most_bytes = max(held.values(), default=0)
    return {name for name, size_bytes in held.items() if size_bytes == most_bytes}


def transfer_s(node: NodeState, values: Sequence[Value]) -> float:
    """missing bytes / bandwidth. A value on its way to the node is not missing."""
    name = node.info.name
    return sum(size for size, holders in values if name not in holders) / node.net_bytes_per_s


def transfer_slowdown(node: NodeState, request: Request) -> float:
    """ln(1 + transfer time / run time)."""
    return math.log1p(transfer_s(node, request.values) / request.run_s)


def arrival_s(node: NodeState, values: Sequence[Value]) -> float:
    """When the last of the values that are on their way to the node should be there."""
    return max(holders.get(node.info.name, -math.inf) for _, holders in values)


def first_room_s(workers: Sequence[WorkerState], arrived_s: float, now_s: float) -> float:
    """min |run time − time run so far| over a node's busy workers.

    A call that has outlived its expectation is taken to go on for as long again. The time until
    `arrived_s` does not count: a second copy would share the sender's link with the first.
    """
    return min(
        abs(worker.request.run_s - max(0.0, now_s - max(worker.since_s, arrived_s)))
        for worker in workers
    )


def calls_at_once(node: NodeState, workers: Sequence[WorkerState], request: Request) -> float:
    """min(busy workers, cores / cores a call): how many calls a full node ends in one run time."""
    by_cpu = node.info.cores / request.usual_cores if request.usual_cores else math.inf
    return min(len(workers), by_cpu)
