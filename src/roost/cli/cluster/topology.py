"""`roost topology`"""

import sys
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.tree import Tree

from roost.cli.printing import JsonFlag, print_json, print_rich, size
from roost.model.cpusets import format_cpuset
from roost.model.text import counted, one_line

if TYPE_CHECKING:
    from roost.policy.cores.topology import Domain, Topology

_CORES_A_LINE = 8


def topology(
    source: Annotated[
        Path | None,
        typer.Argument(
            help="A sysfs dump as folder or archive, hwloc XML, the output of `lscpu -p` or "
            "`lscpu -e`, or this command's JSON; - for standard input. Default: this machine.",
            show_default=False,
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a machine's packages, NUMA nodes, L3 caches and cores.

    A domain is the CPUs that share an L3 cache and a NUMA node. Of this machine, only the CPUs
    on which Roost may run are shown.

    \b
    Example:
      roost topology
      ssh big-host lscpu -p | roost topology -
    """
    from roost.formats.topologies import read_topology
    from roost.formats.topologies.saved import topology_json
    from roost.host.topology import this_machine

    machine = this_machine() if source is None else read_topology(source)
    for note in machine.notes:
        print(one_line(note), file=sys.stderr)
    if as_json:
        print_json(topology_json(machine))
        return
    print_rich(_tree(machine))


def _counted(count: int | None, noun: str) -> str:
    return f"unknown {noun}s" if count is None else counted(count, noun)


def _summary(machine: "Topology") -> str:
    nouns = ("package", "NUMA node", "L3 cache", "core", "thread")
    parts = ", ".join(map(_counted, machine.counts, nouns))
    return f"{parts}: {_counted(len(machine.domains), 'domain')}"


def _tree(machine: "Topology") -> Tree:
    tree, package_of = Tree(_summary(machine)), {cpu.id: cpu.package for cpu in machine.cpus}
    for _, group in groupby(enumerate(machine.domains), lambda each: each[1].package):
        domains = list(group)
        spanned = {package_of[cpu] for _, domain in domains for cpu in domain.cpus}
        package = tree.add(f"Package{'s' * (len(spanned) > 1)} {format_cpuset(spanned)}")
        for node, inside in groupby(domains, lambda each: each[1].node):
            branch = package.add(_node(machine, node))
            for number, domain in inside:
                branch.add(_domain(machine, number, domain)).add(_cores(domain))
    for node in sorted(machine.node_memory_bytes.keys() - {cpu.node for cpu in machine.cpus}):
        tree.add(f"{_node(machine, node)}, no CPUs")
    return tree


def _node(machine: "Topology", node: int | None) -> str:
    if node is None:
        return "No known NUMA node"
    if (memory_bytes := machine.node_memory_bytes.get(node)) is None:
        return f"NUMA node {node}"
    return f"NUMA node {node}, {size(memory_bytes) if memory_bytes else 'no usable memory'}"


def _domain(machine: "Topology", number: int, domain: "Domain") -> str:
    label = f"Domain {number}: CPUs {format_cpuset(domain.cpus)}"
    if domain.mems and domain.mems != (domain.node,):
        label += f"; memory from node {format_cpuset(domain.mems)}"
    sharers = [
        n for n, other in enumerate(machine.domains) if other.l3 == domain.l3 and n != number
    ]
    if domain.l3 is None:
        label += "; no L3" if machine.caches_known else ""
    elif sharers:
        label += f"; shares its L3 with domain{'s' * (len(sharers) > 1)} {format_cpuset(sharers)}"
    return label


def _cores(domain: "Domain") -> str:
    cores = [f"[{format_cpuset(core)}]" for core in domain.cores]
    title = f"{_counted(len(cores), 'core')}: "
    rows = (" ".join(cores[at : at + _CORES_A_LINE]) for at in range(0, len(cores), _CORES_A_LINE))
    return title + f"\n{' ' * len(title)}".join(rows)
