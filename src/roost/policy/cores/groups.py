"""Which services to merge into one container: those along the hottest call paths."""

import re

import numpy as np

from roost.policy.cores.demand import Demand
from roost.policy.cores.mapping.problem import Ints, sums
from roost.policy.cores.plans import FILL, Group
from roost.policy.cores.scoring import cpu_counts
from roost.policy.cores.topology import Topology
from roost.policy.cores.units import Units

# The hot edges are the heaviest that carry this much of all traffic between them.
HOT_TRAFFIC = 0.8
# Merging two services is work, which less of the traffic than this does not repay.
LEAST_TRAFFIC = 0.01

# A graph has only names to tell stores by. They keep state, and scale and fail on their own.
_STORE = re.compile(
    r"mongo|mysql|mariadb|postgres|redis|valkey|memcache|cassandra|scylla|cockroach|clickhouse"
    r"|couch(?:db|base)|elasticsearch|opensearch|influx|dynamo(?:db|\b)|rabbitmq|kafka|zookeeper"
    r"|database|mssql|sqlserver|neo4j|(?<![a-z])(?:pg|sql|etcd|minio|nats|mmc)(?![a-z])|db(?![a-z])"
)


def is_store(name: str) -> bool:
    return _STORE.search(name.lower()) is not None


def propose_groups(demand: Demand, topology: Topology, units: Units) -> tuple[Group, ...]:
    """Merge services along hot edges, heaviest first, while a group fits one domain."""
    tails, heads, weights = demand.edges
    total = weights.sum() / 2
    hot = np.flatnonzero((tails < heads) & (weights >= LEAST_TRAFFIC * total))
    hot = hot[np.argsort(-weights[hot], kind="stable")]
    hot = hot[weights[hot].cumsum() - weights[hot] < HOT_TRAFFIC * total]
    sizes = [size for size in topology.node_memory_bytes.values() if size]
    most_cores, most_bytes = FILL * cpu_counts(topology).max(), FILL * max(sizes, default=np.inf)

    groups = np.arange(len(demand.names))
    # Services that must be together come along onto the cpuset, so they count towards its load.
    bound = units.labels.copy()
    for ends in zip(tails[hot].tolist(), heads[hot].tolist(), strict=True):
        members = (bound == bound[ends[0]]) | (bound == bound[ends[1]])
        held = set(units.labels[members].tolist())
        if (
            not any(is_store(demand.names[end]) for end in ends)
            and demand.cpu_cores[members].sum() <= most_cores
            and demand.memory_bytes[members].sum() <= most_bytes
            and held.isdisjoint(units.fixed)
            and all(len(held.intersection(apart)) < 2 for apart in units.apart)
        ):
            bound[members] = bound[ends[0]]
            groups[groups == groups[ends[1]]] = groups[ends[0]]

    inner = sums(groups[tails], weights * (groups[tails] == groups[heads]), len(groups)) / 2
    found = [
        Group(_in_call_order(demand, np.flatnonzero(groups == group)), float(inner[group] / total))
        for group in np.flatnonzero(inner)
    ]
    return tuple(sorted(found, key=lambda group: (-group.traffic, group.services)))


def _in_call_order(demand: Demand, members: Ints) -> tuple[str, ...]:
    inside = np.isin(demand.callers, members) & np.isin(demand.callees, members)
    calls = list(zip(demand.callers[inside].tolist(), demand.callees[inside].tolist(), strict=True))
    waiting, ordered = members.tolist(), []
    while waiting:
        called = {callee for caller, callee in calls if caller in waiting}
        ordered.append(next((each for each in waiting if each not in called), waiting[0]))
        waiting.remove(ordered[-1])
    return tuple(demand.names[member] for member in ordered)
