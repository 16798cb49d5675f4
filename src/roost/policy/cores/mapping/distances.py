"""How far apart domains are, and the hierarchy that follows from it."""

from dataclasses import dataclass

import numpy as np

from roost.policy.cores.mapping.problem import Floats, Ints
from roost.policy.cores.plans import Distances
from roost.policy.cores.topology import Domain, Topology

# Where the firmware gives none: what it reports on a two-socket EPYC, with local memory as 1.
TYPICAL = Distances(1.0, 1.6, 3.2)
LOCAL_LATENCY = 10
# Some firmware calls another package local, or has one node for all packages.
LEAST_OTHER_PACKAGE = 2.0
# Sub-NUMA clusters of one L3 are nearer than two L3s of one node, which the firmware cannot say.
SHARED_L3 = 0.5


def distance_matrix(topology: Topology, given: Distances | None) -> Floats:
    domains = topology.domains
    matrix = np.zeros((len(domains), len(domains)))
    for i, one in enumerate(domains):
        for j, other in enumerate(domains[:i]):
            distance = _level(one, other, given) if given else _measured(one, other, topology)
            matrix[i, j] = matrix[j, i] = distance
    return matrix


def _level(one: Domain, other: Domain, distances: Distances) -> float:
    if one.package != other.package:
        return distances.other_package
    return distances.same_node if one.node == other.node else distances.same_package


def _measured(one: Domain, other: Domain, topology: Topology) -> float:
    if one.l3 is not None and one.l3 == other.l3:
        return SHARED_L3
    if one.node is None or other.node is None:
        return _level(one, other, TYPICAL)
    there = topology.node_distances.get((one.node, other.node))
    back = topology.node_distances.get((other.node, one.node), there)
    if not there or not back:
        return _level(one, other, TYPICAL)
    least = TYPICAL.same_node if one.package == other.package else LEAST_OTHER_PACKAGE
    return max(least, (there + back) / 2 / LOCAL_LATENCY)


@dataclass(frozen=True)
class Cluster:
    """Domains that are near each other, halved again and again down to single ones."""

    domains: Ints
    halves: tuple["Cluster", ...]
    # Between its halves, on average.
    distance: float

    def walk(self) -> list["Cluster"]:
        return [self, *(each for half in self.halves for each in half.walk())]


def hierarchy(distances: Floats, domains: Ints | None = None) -> Cluster:
    domains = np.arange(len(distances)) if domains is None else domains
    if len(domains) == 1:
        return Cluster(domains, (), 0.0)
    islands = _islands(distances[np.ix_(domains, domains)])
    names = np.unique(islands)
    first = islands < names[len(names) // 2]
    halves = hierarchy(distances, domains[first]), hierarchy(distances, domains[~first])
    between = distances[np.ix_(domains[first], domains[~first])].mean()
    return Cluster(np.append(halves[0].domains, halves[1].domains), halves, float(between))


def _islands(distances: Floats) -> Ints:
    """Labels the groups that remain when the longest links are cut, until there are two or more."""
    size = len(distances)
    for longest in np.unique(distances)[::-1]:
        linked = (distances < longest) | np.eye(size, dtype=bool)
        labels = np.arange(size)
        while ((spread := np.where(linked, labels, size).min(axis=1)) != labels).any():
            labels = spread
        if labels.any():
            break
    return labels
