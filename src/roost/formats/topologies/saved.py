"""The JSON of `roost topology --json`, and the short form of it that has only `domains`."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from roost.formats.documents import shaped
from roost.model.cpusets import MAX_CPUS, MAX_NODES, format_cpuset, parse_cpuset
from roost.model.errors import InvalidInput
from roost.policy.cores.topology import Place, Topology, name_cpus

VERSION = 1

_NodeId = Annotated[int, Meta(ge=0, lt=MAX_NODES)]
_Amount = Annotated[int, Meta(ge=0)]


class _Domain(Struct):
    cpus: str | int
    mems: str | int = ""


class _Cpu(Struct):
    id: Annotated[int, Meta(ge=0, lt=MAX_CPUS)]
    core: int
    l3: int | None
    node: _NodeId | None
    package: int


class _Node(Struct):
    id: _NodeId
    memory_bytes: _Amount | None = None
    # To each node, in the order of the list.
    distances: list[_Amount] | None = None


class _Saved(Struct):
    domains: list[_Domain]
    l3_caches: int | None = 0
    cpus: list[_Cpu] | None = None
    nodes: list[_Node] = []


def topology_json(topology: Topology) -> dict[str, Any]:
    nodes = sorted(topology.node_memory_bytes)
    distances = topology.node_distances
    return {
        "version": VERSION,
        **topology.counts._asdict(),
        "domains": [
            {"cpus": format_cpuset(domain.cpus), "mems": format_cpuset(domain.mems)}
            for domain in topology.domains
        ],
        "nodes": [
            {
                "id": node,
                "memory_bytes": topology.node_memory_bytes[node],
                "distances": [distances[node, other] for other in nodes] if distances else None,
            }
            for node in nodes
        ],
        "cpus": [cpu._asdict() for cpu in topology.cpus],
    }


def read_saved(document: dict[str, Any]) -> Topology:
    if (version := document.get("version", VERSION)) != VERSION:
        raise InvalidInput(f"version {str(version)[:20]} is unknown; this Roost reads {VERSION}")
    saved = shaped(document, _Saved, "the output of `roost topology --json`")
    domains = [(parse_cpuset(str(d.cpus)), parse_cpuset(str(d.mems))) for d in saved.domains]
    if saved.cpus is None:
        return _from_domains(domains)
    memory = {cpu.node: None for cpu in saved.cpus if cpu.node is not None} | {
        node.id: node.memory_bytes for node in saved.nodes
    }
    distances = {
        (node.id, other.id): distance
        for node in saved.nodes
        for other, distance in zip(saved.nodes, node.distances or (), strict=False)
    }
    topology = Topology(
        name_cpus({cpu.id: Place(cpu.core, cpu.l3, cpu.node, cpu.package) for cpu in saved.cpus}),
        memory,
        distances if len(distances) == len(memory) ** 2 else {},
        caches_known=saved.l3_caches is not None,
    )
    if sorted(domains) != sorted((domain.cpus, domain.mems) for domain in topology.domains):
        raise InvalidInput('"domains" and "cpus" disagree; to set domains by hand, remove "cpus"')
    return topology


def _from_domains(domains: list[tuple[tuple[int, ...], tuple[int, ...]]]) -> Topology:
    places: dict[int, Place] = {}
    for number, (cpus, mems) in enumerate(domains):
        if twice := places.keys() & cpus:
            raise InvalidInput(f"CPU {min(twice)} is in two domains")
        places |= dict.fromkeys(cpus, Place(l3=number, node=mems[0] if len(mems) == 1 else None))
    nodes = sorted({node for _, mems in domains for node in mems})
    note = "Only domains are given, so each CPU counts as a core, and all as one package."
    return Topology(name_cpus(places), dict.fromkeys(nodes), notes=(note,))
