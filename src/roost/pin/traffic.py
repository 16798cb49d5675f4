"""Adding packets up into the traffic between services."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from roost.formats.graphs.history import Edge
from roost.host.network.packets import Packets, address_key, port_key, read_packets
from roost.host.network.tap import Frames

# Leaves room for `port_key` beside a service's number.
_PORT_BITS = 24


class Tally:
    """Counts traffic by pair of services. Frames wait for `settle`, as bulk reads are cheaper."""

    def __init__(self) -> None:
        self.held_packets = 0
        self.seen_packets = 0
        self.dropped_packets = 0
        self._numbers: dict[str, int] = {}
        # The container and the service's number, by address.
        self._owners: dict[int, tuple[str, int]] = {}
        self._served: set[int] = set()
        # The receiver's number, how many packets each frame stands for, and the frames.
        self._held: list[tuple[int, float, Frames]] = []
        self._strangers: list[tuple[NDArray[np.int64], NDArray[np.float64], Frames]] = []
        # Bytes and messages, by caller and callee.
        self._totals: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0, 0.0])

    def set_addresses(self, container: str, service: str, addresses: Collection[str]) -> None:
        """Note a container's addresses. First `receive` waiting frames, or they are miscounted."""
        keys = set(map(address_key, addresses))
        lost = {key for key, (owner, _) in self._owners.items() if owner == container} - keys
        if lost:
            self.settle()
        for key in lost:
            del self._owners[key]
        self._owners |= dict.fromkeys(keys, (container, self._number(service)))

    def add_ports(self, service: str, ports: Iterable[tuple[int, int]]) -> None:
        """Note the protocols and ports that a service serves. Whoever uses those is the caller."""
        self._served |= {self._number(service) << _PORT_BITS | port_key(*each) for each in ports}

    def receive(self, service: str, taken: list[Frames], dropped: int) -> None:
        """Take in a service's frames. Dropped packets are assumed to be like those that came."""
        count = sum(map(len, taken))
        self._held += [(self._number(service), 1 + dropped / count, each) for each in taken]
        self.held_packets += count
        self.seen_packets += count
        self.dropped_packets += dropped

    def settle(self) -> None:
        held, self._held, self.held_packets = self._held, [], 0
        for earlier in self._strangers:
            self._count(*earlier)
        self._strangers = []
        if not held:
            return
        receivers, weights, frames = zip(*held, strict=True)
        lengths = list(map(len, frames))
        batch = (np.repeat(receivers, lengths), np.repeat(weights, lengths), np.concatenate(frames))
        # A container can send before the engine has told of its start, so they get another try.
        if (unknown := ~self._count(*batch)).any():
            self._strangers = [(batch[0][unknown], batch[1][unknown], batch[2][unknown])]

    def edges(self) -> list[Edge]:
        """The traffic between each pair of services, heaviest first."""
        self.settle()
        names = list(self._numbers)
        edges = [
            Edge(names[caller], names[callee], round(moved_bytes), round(messages))
            for (caller, callee), (moved_bytes, messages) in self._totals.items()
            if moved_bytes or messages
        ]
        return sorted(edges, key=lambda edge: (-edge.bytes, edge.caller, edge.callee))

    def _number(self, service: str) -> int:
        return self._numbers.setdefault(service, len(self._numbers))

    def _count(
        self, receivers: NDArray[np.int64], weights: NDArray[np.float64], frames: Frames
    ) -> NDArray[np.bool_]:
        """Add frames to the totals, and return which of them came from a known address."""
        packets = read_packets(frames)
        senders = self._senders(packets.source)
        known = senders >= 0
        between = known & (senders != receivers)
        senders, receivers, weights = senders[between], receivers[between], weights[between]
        packets = Packets._make(column[between] for column in packets)
        is_request = self._is_request(senders, receivers, packets)
        callers = np.where(is_request, senders, receivers)
        callees = np.where(is_request, receivers, senders)
        pairs, pair_of = np.unique(callers * len(self._numbers) + callees, return_inverse=True)
        moved_bytes = np.bincount(pair_of, weights * packets.payload_bytes)
        messages = np.bincount(pair_of, weights * packets.ends_message)
        for pair, more_bytes, more_messages in zip(
            pairs.tolist(), moved_bytes.tolist(), messages.tolist(), strict=True
        ):
            total = self._totals[divmod(pair, len(self._numbers))]
            total[0] += more_bytes
            total[1] += more_messages
        return known

    def _senders(self, sources: NDArray[np.uint64]) -> NDArray[np.int64]:
        """The number of the service at each source address, or -1 if it is unknown."""
        distinct, source_of = np.unique(sources, return_inverse=True)
        numbers = [self._owners.get(key, ("", -1))[1] for key in distinct.tolist()]
        return np.array(numbers, np.int64)[source_of]

    def _is_request(
        self, senders: NDArray[np.int64], receivers: NDArray[np.int64], packets: Packets
    ) -> NDArray[np.bool_]:
        """Whether each packet goes to the served port, or if that is unclear, to the lower port."""
        sources = senders << _PORT_BITS | packets.source_port
        self._served.update(np.unique(sources[packets.accepts]).tolist())
        served = np.fromiter(self._served, np.int64)
        from_served = np.isin(sources, served)
        to_served = np.isin(receivers << _PORT_BITS | packets.target_port, served)
        to_lower = packets.target_port <= packets.source_port
        return np.where(from_served == to_served, to_lower, to_served)
