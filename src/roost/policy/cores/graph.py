"""The call graph: each service's use, and the traffic between services. Unknown is None."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

# What handling a message costs, in bytes of payload: about one Ethernet frame.
MESSAGE_BYTES = 1500


class Use(NamedTuple):
    cpu_cores: float | None = None
    memory_bytes: float | None = None
    io_bytes_per_s: float | None = None


class Traffic(NamedTuple):
    """Totals over the graph's period."""

    bytes: float | None = None
    messages: float | None = None

    @property
    def weight(self) -> float:
        return (self.bytes or 0) + MESSAGE_BYTES * (self.messages or 0)


@dataclass(frozen=True)
class Graph:
    # Every end of an edge is here too.
    services: Mapping[str, Use]
    # By caller and callee, where the source knows which is which. Never from a service to itself.
    edges: Mapping[tuple[str, str], Traffic]
    # None where the source does not say.
    period_s: float | None = None
    # Weights without a unit, as a METIS file gives them: the same number for every service, each
    # to be balanced. They stand in for use.
    weights: Mapping[str, tuple[float, ...]] | None = None
    # What the reader had to assume or leave out, in sentences for the user.
    notes: tuple[str, ...] = ()
