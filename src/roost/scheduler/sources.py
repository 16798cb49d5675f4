"""Chooses the node from which another fetches a value, so that no sender serves them all.

A node asks as its fetch begins, and passes bytes on while it receives them. Each source is
therefore already at work, and those who want one value form a chain or a tree:

    cost = ((1 + times it was chosen for this value) × size + hops behind a whole copy × HOP_BYTES)
           / its bandwidth

Large values go along a chain, where each node sends once. Small ones branch, to stay shallow.

Naming the source at the fetch, and not in the dispatch, also keeps grants fresh and dispatches
small, and lets a failed source be replaced. It costs one request on a kept connection.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from roost.model.calls import Part
from roost.model.latest import Latest
from roost.model.limits import MB
from roost.policy.nodes.state import NodeState
from roost.scheduler.values import ValueLocations
from roost.wire.cluster.peers import PeerPort

# What a link carries in the time that a hop adds: a handshake, and the wait for a first piece.
HOP_BYTES = MB
# For a value that is forgotten while it spreads, a second tree begins.
MAX_TREES = 1024


@dataclass(slots=True)
class _Branch:
    # The node that it receives from. None for the controller, and once it has the whole value.
    parent: str | None = None
    times_chosen: int = 0


class Sources:
    def __init__(self, locations: ValueLocations, nodes: Mapping[str, NodeState]) -> None:
        # The ports of the nodes that serve their values.
        self.ports: dict[str, PeerPort] = {}
        self._locations = locations
        self._nodes = nodes
        # By digest and by node's name.
        self._trees: Latest[str, dict[str, _Branch]] = Latest(MAX_TREES)
        self._choices = 0
        self._last_choice: dict[str, int] = {}

    def note_port(self, node: str, port: PeerPort | None) -> None:
        """Note where a node serves its values. None means that it serves nothing, or has gone."""
        if port is None:
            self.ports.pop(node, None)
            self._last_choice.pop(node, None)
        else:
            self.ports[node] = port

    def choose(self, asker: str, value: Part, shunned: Collection[str], now_s: float) -> str | None:
        """The node to fetch from, or None for the controller. The asker becomes a source too."""
        if asker not in self._nodes:
            return None
        if asker in self._locations.holders(value.blob):
            self._locations.drop(asker, [value.blob])
        self._locations.expect(self._nodes[asker], [value], now_s)
        tree = self._current_tree(value)
        hops = _hops(tree, asker)

        def rank(name: str) -> tuple[float, int]:
            cost_bytes = (1 + tree[name].times_chosen) * value.size_bytes + hops[name] * HOP_BYTES
            cost_s = cost_bytes / self._nodes[name].info.net_bytes_per_s
            # Holders of many values take turns.
            return cost_s, self._last_choice.get(name, 0)

        usable = (name for name in hops if name in self.ports and name not in shunned)
        if (source := min(usable, key=rank, default=None)) is not None:
            tree[source].times_chosen += 1
            self._choices += 1
            self._last_choice[source] = self._choices
        tree.setdefault(asker, _Branch()).parent = source
        return source

    def check(self) -> None:
        """Raise AssertionError if a lost node serves values, or nodes wait for each other."""
        assert self.ports.keys() <= self._nodes.keys(), "a lost node serves values"
        for tree in self._trees.values():
            for name in tree:
                above: str | None = name
                for _ in tree:
                    above = tree[above].parent if above is not None and above in tree else None
                assert above not in tree, "nodes fetch a value from each other in a circle"

    def _current_tree(self, value: Part) -> dict[str, _Branch]:
        """The nodes that have the value or have begun to fetch it."""
        tree = self._trees.renew(value.blob, dict)
        ((_, known),) = self._locations.locate([value])
        for name in tree.keys() - known.keys():
            del tree[name]
        for name in self._locations.holders(value.blob):
            tree.setdefault(name, _Branch()).parent = None
        return tree


def _hops(tree: Mapping[str, _Branch], asker: str) -> dict[str, int]:
    """How far each node is from its root, leaving out the asker and all who receive through it."""
    hops: dict[str, int | None] = {asker: None}
    for name in tree:
        path: list[str] = []
        above: str | None = name
        while above is not None and above in tree and above not in hops:
            path.append(above)
            above = tree[above].parent
        count = -1 if above is None else hops.get(above, -1)
        for each in reversed(path):
            count = hops[each] = None if count is None else count + 1
    return {name: count for name, count in hops.items() if count is not None}
