"""Cutting a machine into nodes along its domains, then its cores, and last its SMT siblings."""

from collections.abc import Sequence
from itertools import chain

from roost.policy.cores.topology import Domain, Topology

Cpus = tuple[int, ...]


def slice_cpus(topology: Topology, count: int) -> list[Cpus]:
    """The CPUs of each of `count` nodes, which is at most the number of CPUs."""
    domains = topology.domains
    if count <= len(domains):
        return _runs([domain.cpus for domain in domains], count)
    parts = [1] * len(domains)
    for _ in range(count - len(domains)):
        # To the domain whose nodes would stay largest, among those with a whole core to spare.
        ranks = [
            (len(domain.cores) > own, len(domain.cpus) / (own + 1))
            for domain, own in zip(domains, parts, strict=True)
        ]
        parts[ranks.index(max(ranks))] += 1
    return list(chain.from_iterable(map(_cut, domains, parts)))


def _cut(domain: Domain, count: int) -> list[Cpus]:
    pieces = list(domain.cores)
    while len(pieces) < count:
        at = pieces.index(largest := max(pieces, key=len))
        pieces[at : at + 1] = largest[: len(largest) // 2], largest[len(largest) // 2 :]
    return _runs(pieces, count)


def _runs(pieces: Sequence[Cpus], count: int) -> list[Cpus]:
    runs = (pieces[n * len(pieces) // count : (n + 1) * len(pieces) // count] for n in range(count))
    return [tuple(sorted(chain.from_iterable(run))) for run in runs]
