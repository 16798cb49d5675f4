"""Where classifications must be, and which must be together: from the user, records and code."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from roost.model.components import CLIENT, MAIN
from roost.model.errors import InvalidInput
from roost.model.split.classifiers import DEFAULT_CLASSIFIER, DEFAULT_DEPTH, Classifier
from roost.model.split.orders import FILES, GUI, TERMINAL, is_named, short_name
from roost.policy.split.coign.graph import Graph, Vertex
from roost.policy.split.coign.network import GIGABIT, Network


@dataclass(frozen=True)
class Wishes:
    classifier: Classifier = DEFAULT_CLASSIFIER
    depth: int = DEFAULT_DEPTH
    # The site of a class or module. It overrules what the code suggests.
    at: dict[str, str] = field(default_factory=dict)
    together: list[list[str]] = field(default_factory=list)
    # The site of the files. None: where they were used with no plan.
    storage: str | None = None
    network: Network = GIGABIT


class Pin(NamedTuple):
    site: str
    why: str


class Group(NamedTuple):
    """Classifications that share a site, which may be fixed."""

    members: list[str]
    site: str | None


class Constraints(NamedTuple):
    groups: list[Group]
    # Why a classification is not free to move by itself.
    reasons: dict[str, str]


class Conflict(InvalidInput):
    """Constraints that no placement meets."""


_Bonds = defaultdict[str, dict[str, str]]


def constrain(graph: Graph, wishes: Wishes) -> Constraints:
    """Raises Conflict."""
    for name in wishes.at:
        _named(graph, name)
    pins = {key: list(_pins(vertex, wishes)) for key, vertex in graph.vertices.items()}
    bonds = _bonds(graph, wishes)
    groups, seen = [], set[str]()
    # A search that begins at a pin finds the shortest chain from it.
    for start in sorted(graph.vertices, key=lambda key: not pins[key]):
        if start not in seen:
            groups.append(_group(graph, start, pins, bonds))
            seen.update(groups[-1].members)
    reasons = {
        key: f"it stays with {graph.vertices[other].name}: {why}"
        for key, others in bonds.items()
        for other, why in others.items()
    }
    return Constraints(groups, reasons | {key: each[0].why for key, each in pins.items() if each})


def _pins(vertex: Vertex, wishes: Wishes) -> Iterator[Pin]:
    if vertex.kind == MAIN:
        yield Pin(CLIENT, "it is where the program starts")
        return
    asked = [(name, site) for name, site in wishes.at.items() if is_named(vertex.kind, name)]
    # What is said of a class goes before what is said of its module.
    own = [each for each in asked if each[0].endswith(short_name(vertex.kind))]
    yield from (Pin(site, f"--at {name}={site}") for name, site in own or asked)
    if vertex.anchor is not None:
        yield Pin(vertex.anchor, "it is anchored")
    if asked or vertex.anchor is not None:
        return
    for tie, evidence in vertex.ties.items():
        for home in sorted(vertex.homes):
            site = CLIENT if tie in (GUI, TERMINAL) else home
            if tie == FILES and home == CLIENT:
                site = wishes.storage or CLIENT
            yield Pin(site, f"it uses {tie} ({evidence})")


def _bonds(graph: Graph, wishes: Wishes) -> _Bonds:
    bonds: _Bonds = defaultdict(dict)
    pairs = dict(graph.bonds)
    for names in wishes.together:
        keys = [key for name in names for key in _named(graph, name)]
        pairs |= {(keys[0], key): f"--together {','.join(names)}" for key in keys[1:] or keys}
    for (one, other), why in pairs.items():
        bonds[one][other] = bonds[other][one] = why
    return bonds


def _named(graph: Graph, name: str) -> list[str]:
    found = [k for k, v in graph.vertices.items() if k != MAIN and is_named(v.kind, name)]
    if not found:
        known = sorted({short_name(v.kind) for v in graph.vertices.values()} - {MAIN})
        raise InvalidInput(
            f"the profile has no instance of {name!r:.80}; it has {', '.join(known):.400}"
        )
    return found


def _group(graph: Graph, start: str, pins: dict[str, list[Pin]], bonds: _Bonds) -> Group:
    first = next(iter(pins[start]), None)
    chains, waiting = {start: [start]}, deque([start])
    while waiting:
        key = waiting.popleft()
        for pin in pins[key]:
            if first is not None and pin.site != first.site:
                raise Conflict(_explain(graph, chains[key], first, pin, bonds))
        for other in [other for other in bonds.get(key, ()) if other not in chains]:
            chains[other] = [*chains[key], other]
            waiting.append(other)
    return Group(list(chains), first.site if first else None)


def _explain(graph: Graph, chain: list[str], first: Pin, last: Pin, bonds: _Bonds) -> str:
    names = {key: graph.vertices[key].name for key in chain}
    steps = [f"{names[chain[0]]} must be at {first.site}, as {first.why}"]
    steps += [f"{names[b]} must be with it, as {bonds[a][b]}" for a, b in pairwise(chain)]
    steps.append(f"but {names[chain[-1]]} must be at {last.site}, as {last.why}")
    kind = short_name(graph.vertices[chain[-1]].kind)
    remedy = f"Change one of these, or choose a site with --at {kind}=SITE"
    if any(graph.vertices[key].instances > 1 for key in chain):
        remedy += "; a finer --classifier or more --depth may also tell the instances apart"
    return f"the constraints conflict: {'; '.join(steps)}. {remedy}".replace("as --", "by --")
