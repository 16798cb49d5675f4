"""The memory nodes that each cpuset prefers.

A pin never narrows `cpuset.mems`, because the kernel kills a process whose nodes are full, and new
pages follow the CPU anyway.
"""

from collections import defaultdict
from collections.abc import Sequence

from roost.policy.cores.plans import FILL
from roost.policy.cores.topology import Topology


def memory_nodes(
    topology: Topology, cpusets: Sequence[tuple[int, ...]], memory_bytes: Sequence[float]
) -> tuple[dict[tuple[int, ...], tuple[int, ...]], list[int]]:
    """Each cpuset's own nodes, with the nearest others where those lack headroom; and the nodes
    that lack it."""
    local = {cpu: domain.mems for domain in topology.domains for cpu in domain.cpus}
    own = {cpus: {node for cpu in cpus for node in local[cpu]} for cpus in set(cpusets)}
    used: dict[int, float] = defaultdict(float)
    for cpus, use_bytes in zip(cpusets, memory_bytes, strict=True):
        for node in own[cpus]:
            used[node] += use_bytes / len(own[cpus])
    pools = {node: _pool(topology, node, used) for node in used}
    mems = {
        cpus: tuple(sorted({each for node in nodes for each in pools[node]}))
        for cpus, nodes in own.items()
    }
    return mems, sorted(node for node, pool in pools.items() if len(pool) > 1)


def _pool(topology: Topology, node: int, used: dict[int, float]) -> list[int]:
    sizes = topology.node_memory_bytes
    packages = {domain.node: domain.package for domain in topology.domains}

    def farness(other: int) -> tuple[int, ...]:
        distance = topology.node_distances.get((node, other), 0)
        return other != node, distance, packages.get(other) != packages.get(node), other

    pool, spare_bytes = [], 0.0
    for other in sorted((each for each in sizes if sizes[each] != 0), key=farness):
        pool.append(other)
        spare_bytes += FILL * (sizes[other] or float("inf")) - used.get(other, 0)
        if spare_bytes >= 0:
            break
    return pool
