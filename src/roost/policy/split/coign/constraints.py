"""Where classifications must be, and which must be together: from the user and from the runs.

Everything can run at the client, so a constraint that cannot be met gives way. Only the user's own
can conflict.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from roost.model.components import CLIENT, MAIN
from roost.model.errors import InvalidInput
from roost.model.split.classifiers import DEFAULT_CLASSIFIER, DEFAULT_DEPTH, Classifier
from roost.model.split.orders import is_named, short_name
from roost.model.split.paths import EVERYTHING
from roost.policy.split.coign.graph import Graph, Vertex
from roost.policy.split.coign.network import GIGABIT, Network


@dataclass(frozen=True)
class SplitOptions:
    """The user's constraints and options for a plan."""

    classifier: Classifier = DEFAULT_CLASSIFIER
    depth: int = DEFAULT_DEPTH
    # The site of a class, function or module, or of `main`. It overrules what the runs did.
    at: dict[str, str] = field(default_factory=dict)
    together: list[list[str]] = field(default_factory=list)
    # The site of all files, and of the parts that use them.
    storage: str | None = None
    network: Network = GIGABIT
    # The sites of files and folders.
    data: dict[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> dict[str, str]:
        return ({EVERYTHING: self.storage} if self.storage else {}) | self.data


class Rank(IntEnum):
    """Of two pins in one group, the first here wins."""

    START, USER, NEED, STORAGE = range(4)


class Pin(NamedTuple):
    rank: Rank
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
    # The user's pins that had to give way, each with the chain that held it.
    unmet: list[tuple[Pin, str]]


class Conflict(InvalidInput):
    """The user's own constraints, which no placement meets."""


_Bonds = defaultdict[str, dict[str, str]]


def constrain(
    graph: Graph, options: SplitOptions, lifted: Collection[str | Rank] = ()
) -> Constraints:
    """Without the bonds and pins whose reasons or ranks are `lifted`. Raises Conflict."""
    for name in options.at.keys() - {MAIN}:
        _named(graph, name)
    pins = {
        key: sorted(pin for pin in _pins(vertex, options) if not {pin.why, pin.rank} & set(lifted))
        for key, vertex in graph.vertices.items()
    }
    bonds = _bonds(graph, options, lifted)
    found = Constraints([Group([key], site) for key, site in graph.places.items()], {}, [])
    seen = set[str]()
    # A search that begins at the strongest pin finds the shortest chain from it.
    for start in sorted(pins, key=lambda key: pins[key][0].rank if pins[key] else len(Rank)):
        if start not in seen:
            _add_group(graph, start, pins, bonds, found)
            seen.update(found.groups[-1].members)
    return found


def _pins(vertex: Vertex, options: SplitOptions) -> Iterator[Pin]:
    if vertex.kind == MAIN:
        yield Pin(Rank.START, CLIENT, "it is where the program starts")
        return
    asked = [(name, site) for name, site in options.at.items() if is_named(vertex.kind, name)]
    # What is said of a class goes before what is said of its module.
    own_name = short_name(vertex.kind).removesuffix("()")
    own = [each for each in asked if each[0].removesuffix("()").endswith(own_name)]
    yield from (Pin(Rank.USER, site, f"--at {name}={site}") for name, site in own or asked)
    if vertex.anchor is not None:
        yield Pin(Rank.USER, vertex.anchor, "it is anchored")
    yield from (Pin(Rank.NEED, site, why) for why, site in vertex.needs.items())
    if vertex.file_use is not None:
        why, site = f"it uses files ({vertex.file_use[0]})", vertex.file_use[1]
        if site == options.storage:
            yield Pin(Rank.STORAGE, site, why)
        elif not options.paths:
            # With no word of where the files are, they are where it was.
            yield Pin(Rank.STORAGE, min(vertex.homes), why)


def _bonds(graph: Graph, options: SplitOptions, lifted: Collection[str | Rank]) -> _Bonds:
    bonds: _Bonds = defaultdict(dict)
    pairs = {pair: why for pair, why in graph.bonds.items() if why not in lifted}
    for names in options.together:
        keys = [key for name in names for key in _named(graph, name)]
        pairs |= {(keys[0], key): f"--together {','.join(names)}" for key in keys[1:] or keys}
    for (one, other), why in pairs.items():
        bonds[one][other] = bonds[other][one] = why
    return bonds


def _named(graph: Graph, name: str) -> list[str]:
    found = [k for k, v in graph.vertices.items() if k != MAIN and is_named(v.kind, name)]
    if name == MAIN:
        return [MAIN]
    if not found:
        known = sorted({short_name(v.kind) for v in graph.vertices.values()} - {MAIN})
        raise InvalidInput(
            f"the profile has no instance of {name!r:.80}; it has {', '.join(known) or 'none':.400}"
        )
    return found


def _add_group(
    graph: Graph, start: str, pins: dict[str, list[Pin]], bonds: _Bonds, found: Constraints
) -> None:
    first = next(iter(pins[start]), None)
    chains = _chains(start, bonds)
    asked = [(key, pin) for key in chains for pin in pins[key] if pin.rank == Rank.USER]
    for key, pin in asked:
        if pin.site != asked[0][1].site:
            steps = _explain(graph, _chains(asked[0][0], bonds)[key], asked[0][1], pin, bonds)
            raise Conflict(f"the constraints conflict: {steps}. Change one of these")
    if asked and first is not None and asked[0][1].site != first.site:
        key, pin = asked[0]
        found.unmet.append((pin, _explain(graph, chains[key], first, pin, bonds)))
    for key, chain in chains.items():
        if pins[key] and first is not None and pins[key][0].site == first.site:
            found.reasons[key] = pins[key][0].why
        elif others := bonds.get(key):
            other = chain[-2] if len(chain) > 1 else next(iter(others))
            found.reasons[key] = f"it stays with {graph.vertices[other].name}: {others[other]}"
    found.groups.append(Group(list(chains), first.site if first else None))


def _chains(start: str, bonds: _Bonds) -> dict[str, list[str]]:
    """All that is bound to it, each with the shortest way there."""
    chains, waiting = {start: [start]}, deque([start])
    while waiting:
        key = waiting.popleft()
        for other in [other for other in bonds.get(key, ()) if other not in chains]:
            chains[other] = [*chains[key], other]
            waiting.append(other)
    return chains


def _explain(graph: Graph, chain: list[str], first: Pin, last: Pin, bonds: _Bonds) -> str:
    names = {key: graph.vertices[key].name for key in chain}
    steps = [f"{names[chain[0]]} must be at {first.site}, as {first.why}"]
    steps += [f"{names[b]} must be with it, as {bonds[a][b]}" for a, b in pairwise(chain)]
    steps.append(f"but {names[chain[-1]]} must be at {last.site}, as {last.why}")
    return "; ".join(steps).replace("as --", "by --")
