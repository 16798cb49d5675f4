"""What any assignment of CPUs costs. A service on several domains is taken to run on each in
proportion to the CPUs that it has there."""

from collections.abc import Sequence

import numpy as np

from roost.policy.cores.demand import CPU, Demand
from roost.policy.cores.mapping.problem import Floats, product, sums
from roost.policy.cores.plans import Score
from roost.policy.cores.topology import Topology


def cpu_counts(topology: Topology) -> Floats:
    return np.array([len(domain.cpus) for domain in topology.domains], dtype=np.float64)


def shares_of(cpusets: Sequence[tuple[int, ...]], topology: Topology) -> Floats:
    """Each cpuset's fraction on each domain. One with no CPU of this machine runs anywhere."""
    homes = {cpu: at for at, domain in enumerate(topology.domains) for cpu in domain.cpus}
    rows = {}
    for cpus in set(cpusets):
        found = [homes[cpu] for cpu in cpus if cpu in homes] or list(homes.values())
        rows[cpus] = np.bincount(found, minlength=len(topology.domains)) / len(found)
    return np.array([rows[cpus] for cpus in cpusets]).reshape(-1, len(topology.domains))


def score_of(
    demand: Demand, topology: Topology, distances: Floats, cpusets: Sequence[tuple[int, ...]]
) -> Score:
    """Score an assignment. `cpusets` is in the order of the demand's names."""
    numbers = {cpus: at for at, cpus in enumerate(dict.fromkeys(cpusets))}
    kinds = np.array([numbers[cpus] for cpus in cpusets], dtype=np.intp)
    shares = shares_of(list(numbers), topology)
    tails, heads, weights = demand.edges
    pairs, index = np.unique(kinds[tails] * len(numbers) + kinds[heads], return_inverse=True)
    ones, others = np.divmod(pairs, max(len(numbers), 1))
    traffic = sums(index, weights, len(pairs)) / 2
    cost = (traffic * (product(shares, distances)[ones] * shares[others]).sum(axis=1)).sum()
    crossing = (traffic * (1 - (shares[ones] * shares[others]).sum(axis=1))).sum()

    cpus, used = cpu_counts(topology), shares.any(axis=0)
    fullness = {
        resource: (sums(kinds, use, len(numbers))[:, None] * shares).sum(axis=0) / cpus
        for resource, use in demand.loads.items()
    }
    ratios = [
        float(fullness[resource].max() * cpus[used].sum() / use.sum())
        for resource, use in demand.loads.items()
        if use.any()
    ]
    return Score(
        float(cost),
        float(crossing / traffic.sum()) if traffic.any() else None,
        max(ratios, default=1.0),
        float(fullness[CPU].max()) if CPU in fullness else None,
        int(used.sum()),
    )
