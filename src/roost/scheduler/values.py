"""Which nodes hold each large value, as dispatches, outcomes and heartbeats have shown.

The table is only a hint. A node fetches whatever it lacks, so a wrong entry costs time and never a
result, and a new controller can begin with none.
"""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence

from roost.model.calls import Part
from roost.policy.nodes.request import Value
from roost.policy.nodes.state import NodeState

# The most copies of values that are remembered. At about 400 bytes each, that is under 30 MB.
MAX_COPIES = 65_536
# A queued call is priced again and again, and can have thousands of values.
MAX_PRICED_VALUES = 64

# The time of arrival of a value that a node is known to have.
_ARRIVED_S = -math.inf
_NOWHERE: Mapping[str, float] = {}


class ValueLocations:
    """A table of which node holds which value. Past its limit it drops the least recently used."""

    def __init__(self, max_copies: int = MAX_COPIES) -> None:
        self._max_copies = max_copies
        self._copies = 0
        # By digest and by node's name: when the value should arrive there.
        self._arrivals_s: OrderedDict[str, dict[str, float]] = OrderedDict()

    def holders(self, blob: str) -> list[str]:
        """The names of the nodes that were seen to have a value, not those still fetching it."""
        arrivals_s = self._arrivals_s.get(blob, _NOWHERE)
        return [name for name, at_s in arrivals_s.items() if at_s == _ARRIVED_S]

    def locate(self, parts: Iterable[Part]) -> list[Value]:
        """The values as the node policy takes them."""
        return [Value(size, self._arrivals_s.get(blob, _NOWHERE)) for blob, size in parts]

    def missing_bytes(self, node: str, parts: Iterable[Part]) -> int:
        """The total size of the values that a node neither has nor is fetching."""
        return sum(size for size, holders in self.locate(set(parts)) if node not in holders)

    def expect(self, node: NodeState, parts: Sequence[Part], now_s: float) -> None:
        """Note that a node has been sent a call, and so will fetch the values that it lacks."""
        name = node.info.name
        at_s = now_s + self.missing_bytes(name, parts) / node.net_bytes_per_s
        for blob, _ in parts:
            self._keep(blob, name, self._arrivals_s.get(blob, _NOWHERE).get(name, at_s))

    def confirm(self, node: str, blobs: Iterable[str]) -> None:
        """Note that a call on a node has read or made these values."""
        for blob in blobs:
            self._keep(blob, node, _ARRIVED_S)

    def drop(self, node: str, blobs: Iterable[str]) -> None:
        """Note that a node does not have these values."""
        for blob in blobs:
            if (arrivals_s := self._arrivals_s.get(blob)) is not None and node in arrivals_s:
                self._copies -= 1
                del arrivals_s[node]
                if not arrivals_s:
                    del self._arrivals_s[blob]

    def forget_node(self, node: str) -> None:
        self.drop(node, [blob for blob, holders in self._arrivals_s.items() if node in holders])

    def check(self, nodes: Collection[str]) -> None:
        """Raise AssertionError if the table contradicts itself, or names other nodes than these."""
        tables = self._arrivals_s.values()
        assert self._copies == sum(map(len, tables)), "the count of values' copies is wrong"
        assert self._copies <= self._max_copies, "too many copies of values are remembered"
        assert all(tables), "a value that no node holds is remembered"
        assert all(name in nodes for each in tables for name in each), "a lost node holds a value"

    def _keep(self, blob: str, node: str, at_s: float) -> None:
        arrivals_s = self._arrivals_s.setdefault(blob, {})
        self._arrivals_s.move_to_end(blob)
        self._copies += node not in arrivals_s
        arrivals_s[node] = at_s
        while self._copies > self._max_copies:
            self._copies -= len(self._arrivals_s.popitem(last=False)[1])


def priced(parts: Iterable[Part]) -> tuple[Part, ...]:
    """A call's distinct values, or a sample of them whose sizes add up to the same.

    The values are laid end to end and cut into equal lengths. The value at each cut stands for
    that length, so none that is larger than one length is left out.
    """
    # Digests are as good as random, so the sample follows no pattern in the arguments.
    distinct = sorted(set(parts))
    if len(distinct) <= MAX_PRICED_VALUES:
        return tuple(distinct)
    total_bytes = max(1, sum(part.size_bytes for part in distinct))
    sample, end_bytes, taken_bytes = [], 0, 0
    for blob, size_bytes in distinct:
        end_bytes += size_bytes
        cut_bytes = end_bytes * MAX_PRICED_VALUES // total_bytes * total_bytes // MAX_PRICED_VALUES
        if cut_bytes > taken_bytes:
            sample.append(Part(blob, cut_bytes - taken_bytes))
            taken_bytes = cut_bytes
    return tuple(sample)
