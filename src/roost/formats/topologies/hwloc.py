"""hwloc's XML, versions 1 to 3.

In version 1 a NUMA node holds its CPUs. From version 2 it hangs beside them, and a node of memory
alone has the cpuset of the CPUs that are near it.
"""

from collections.abc import Iterator
from itertools import product
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from roost.model.cpusets import MAX_CPUS, MAX_NODES, parse_mask
from roost.model.errors import InvalidInput, TooLarge
from roost.policy.cores.topology import Place, Topology, name_cpus

# A machine with the most CPUs has about a fifth of these.
MAX_TAGS = 1_000_000

_INSTRUCTION_CACHE = "2"
_KIND_LATENCY = 4
# In place of the leading words of a set that never ends.
_ENDLESS = "0xf...f"


def read_hwloc(text: str) -> Topology:
    if text.count("<") > MAX_TAGS:
        raise TooLarge(f"the XML is over the limit of {MAX_TAGS:,} tags")
    try:
        root = fromstring(text)
    except ParseError as error:
        raise InvalidInput(f"the XML is broken or cut short ({error})") from None
    except DefusedXmlException:
        raise InvalidInput("the XML declares entities, which hwloc's never does") from None
    machine = root.find("object")
    if root.tag not in ("topology", "root") or machine is None:
        raise InvalidInput("this XML is not hwloc's; make that with `lstopo machine.xml`")
    if (version := root.get("version", "1")).partition(".")[0] not in ("1", "2", "3"):
        raise InvalidInput(f"hwloc XML {version[:20]} is unknown; versions 1 to 3 are read")
    nodes = {
        _number(each, "os_index", MAX_NODES): each
        for each in machine.iter("object")
        if each.get("type") in ("NUMANode", "Node")
    } or {0: machine}
    node_of = _node_of_cpus(nodes)
    places = {cpu: place._replace(node=node_of.get(cpu)) for cpu, place in _places(machine)}
    memory = _memory_bytes(nodes)
    distances = _distances(root, nodes) or _distances_v1(machine, list(nodes))
    online = _allowed(machine, "online_cpuset", set(places))
    topology = Topology(name_cpus({cpu: places[cpu] for cpu in online}), memory, distances)
    return topology.within(
        _allowed(machine, "allowed_cpuset", online),
        _allowed(machine, "allowed_nodeset", set(nodes)) or None,
    )


def _number(element: Element, name: str, limit: int = 2**64) -> int:
    text = element.get(name, "")
    if not (text.isdecimal() and len(text) <= 20 and int(text) < limit):
        kind = element.get("type", element.tag)
        raise InvalidInput(f"a {kind}'s {name} is {text[:40]!r}, not a number below {limit:,}")
    return int(text)


def _allowed(machine: Element, name: str, among: set[int]) -> set[int]:
    text = machine.get(name, _ENDLESS)
    listed = set(parse_mask(text.removeprefix(_ENDLESS)))
    endless_from = 32 * text.count(",") if text.startswith(_ENDLESS) else MAX_CPUS
    return {each for each in among if each in listed or each >= endless_from}


def _places(machine: Element) -> Iterator[tuple[int, Place]]:
    ahead = [(machine, Place())]
    while ahead:
        element, place = ahead.pop()
        match element.get("type"):
            case "PU":
                yield _number(element, "os_index", MAX_CPUS), place
            case "Core":
                place = place._replace(core=element)
            case "Package" | "Socket":
                place = place._replace(package=element)
            case "L3Cache":
                place = place._replace(l3=element)
            case "Cache" if element.get("depth") == "3":
                if element.get("cache_type") != _INSTRUCTION_CACHE:
                    place = place._replace(l3=element)
        ahead += [(child, place) for child in element.findall("object")]


def _node_of_cpus(nodes: dict[int, Element]) -> dict[int, int]:
    """Choose each CPU's node: ordinary memory before HBM, then the nearest, then the lowest."""
    cpus = {node: parse_mask(each.get("cpuset", "")) for node, each in nodes.items()}

    def rank(node: int) -> tuple[bool, int, int]:
        return nodes[node].get("subtype", "DRAM") != "DRAM", len(cpus[node]), node

    return {cpu: node for node in sorted(nodes, key=rank, reverse=True) for cpu in cpus[node]}


def _memory_bytes(nodes: dict[int, Element]) -> dict[int, int | None]:
    known = {n: _number(e, "local_memory") for n, e in nodes.items() if e.get("local_memory")}
    # hwloc leaves out a size of zero, and all sizes if it could not find them.
    return {node: known.get(node, 0) if any(known.values()) else None for node in sorted(nodes)}


def _distances(root: Element, nodes: dict[int, Element]) -> dict[tuple[int, int], int]:
    for matrix in root.findall("distances2[@type='NUMANode'][@indexing='os']"):
        order, values = _numbers(matrix, "indexes"), _numbers(matrix, "u64values")
        whole = set(order) >= nodes.keys() and len(values) == len(order) ** 2
        if whole and _number(matrix, "kind") & _KIND_LATENCY:
            pairs = zip(product(order, order), values, strict=True)
            return {(a, b): value for (a, b), value in pairs if a in nodes and b in nodes}
    return {}


def _numbers(matrix: Element, tag: str) -> list[int]:
    words = (word for part in matrix.findall(tag) for word in (part.text or "").split())
    return [int(word) for word in words if word.isdecimal() and len(word) <= 20]


def _distances_v1(machine: Element, order: list[int]) -> dict[tuple[int, int], int]:
    """Read version 1's distances, which are multiples of a base, in the document's order."""
    for matrix in machine.findall(f"distances[@nbobjs='{len(order)}']"):
        try:
            base = float(matrix.get("latency_base", ""))
            values = [round(base * float(each.get("value", ""))) for each in matrix]
            return dict(zip(product(order, order), values, strict=True))
        except (ValueError, OverflowError):
            raise InvalidInput("the matrix of distances is incomplete or not numbers") from None
    return {}
