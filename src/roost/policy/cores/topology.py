"""A machine's online CPUs, and the domains that they form.

Real machines have sparse node numbers and repeat core ids in each package, so a core and an L3
cache are named by their lowest CPU. Only a NUMA node keeps its own number, which cpusets need.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple


class Cpu(NamedTuple):
    id: int
    core: int
    # None where the machine has no such thing for this CPU, or the source does not say.
    l3: int | None
    node: int | None
    package: int


class Place(NamedTuple):
    """Where a source puts a CPU, in its own labels: CPUs with equal labels share that part."""

    # None for a core of its own.
    core: Hashable = None
    l3: Hashable = None
    node: int | None = None
    package: Hashable = None


def name_cpus(places: Mapping[int, Place]) -> tuple[Cpu, ...]:
    """Give CPUs the same names whatever the source. Packages count from 0 by lowest CPU."""
    cores: dict[Hashable, int] = {}
    caches: dict[Hashable, int] = {}
    packages: dict[Hashable, int] = {}
    return tuple(
        Cpu(
            id=cpu,
            core=cpu if place.core is None else cores.setdefault(place.core, cpu),
            l3=None if place.l3 is None else caches.setdefault(place.l3, cpu),
            node=place.node,
            package=packages.setdefault(place.package, len(packages)),
        )
        for cpu, place in sorted(places.items())
    )


class Counts(NamedTuple):
    packages: int
    numa_nodes: int | None
    l3_caches: int | None
    cores: int
    threads: int


@dataclass(frozen=True)
class Domain:
    """CPUs that share an L3 cache and a NUMA node; without an L3, a package and a node."""

    # Each core's SMT siblings.
    cores: tuple[tuple[int, ...], ...]
    l3: int | None
    node: int | None
    # The first, where the cache spans several: some Arm kernels call each cluster a package.
    package: int
    # Empty if no memory node is known, and then none is set.
    mems: tuple[int, ...]

    @cached_property
    def cpus(self) -> tuple[int, ...]:
        return tuple(sorted(cpu for core in self.cores for cpu in core))


@dataclass(frozen=True)
class Topology:
    # Sorted by id.
    cpus: tuple[Cpu, ...]
    # Every online NUMA node, also those without CPUs, with its memory where that is known.
    node_memory_bytes: Mapping[int, int | None] = field(default_factory=dict)
    # The firmware's relative latencies, from node to node; 10 is local. Empty if unknown.
    node_distances: Mapping[tuple[int, int], int] = field(default_factory=dict)
    # False if the source is silent on caches, which is not the same as having no L3.
    caches_known: bool = True
    # What the reader had to assume, in sentences for the user.
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def counts(self) -> Counts:
        caches = {cpu.l3 for cpu in self.cpus} - {None}
        return Counts(
            packages=len({cpu.package for cpu in self.cpus}),
            numa_nodes=len(self.node_memory_bytes) or None,
            l3_caches=len(caches) if self.caches_known else None,
            cores=len({cpu.core for cpu in self.cpus}),
            threads=len(self.cpus),
        )

    @cached_property
    def domains(self) -> tuple[Domain, ...]:
        """The machine's domains, ordered by package, node and lowest CPU."""
        groups: dict[tuple[int, int | None, int | None], dict[int, list[int]]] = {}
        packages: dict[tuple[int | None, int], int] = {}
        for cpu in self.cpus:
            package = cpu.package
            if cpu.l3 is not None:
                package = packages.setdefault((cpu.node, cpu.l3), package)
            cores = groups.setdefault((package, cpu.node, cpu.l3), {})
            cores.setdefault(cpu.core, []).append(cpu.id)
        domains = [
            Domain(tuple(map(tuple, cores.values())), l3, node, package, self._mems(node))
            for (package, node, l3), cores in groups.items()
        ]
        domains.sort(key=lambda d: (d.package, -1 if d.node is None else d.node, d.cpus[0]))
        return tuple(domains)

    def within(self, cpus: Collection[int], mems: Collection[int] | None = None) -> "Topology":
        """The part of the machine with these CPUs. Nodes outside `mems` have no memory."""
        allowed = set(cpus)
        memory = {
            node: size_bytes if mems is None or node in mems else 0
            for node, size_bytes in self.node_memory_bytes.items()
        }
        kept = tuple(cpu for cpu in self.cpus if cpu.id in allowed)
        return replace(self, cpus=kept, node_memory_bytes=memory)

    def _mems(self, node: int | None) -> tuple[int, ...]:
        usable = sorted(n for n, size_bytes in self.node_memory_bytes.items() if size_bytes != 0)
        if node in usable:
            return (node,)
        # The kernel refuses a node without memory, so its CPUs get the nearest that have some.
        if node is None or not usable:
            return tuple(usable)
        distances = {other: self.node_distances.get((node, other), 0) for other in usable}
        return tuple(other for other in usable if distances[other] == min(distances.values()))
