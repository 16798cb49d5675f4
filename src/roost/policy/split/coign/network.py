"""A network profile: a message takes latency + bytes / bandwidth."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roost.model.errors import InvalidInput

_GIVEN = re.compile(
    r"(\d*\.?\d+) *([kmg]?)(bit|bps|b)(?:/s)? *[,; ] *(\d*\.?\d+) *(s|ms|us|µs)", re.IGNORECASE
)
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_UNITS_S = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
MAX_LATENCY_S = 60.0
MAX_BYTES_PER_S = 1e12


class Load(NamedTuple):
    messages: float = 0.0
    size_bytes: float = 0.0

    def plus(self, other: "Load", weight: float = 1.0) -> "Load":
        return Load(
            self.messages + weight * other.messages, self.size_bytes + weight * other.size_bytes
        )


@dataclass(frozen=True)
class Link:
    # One way.
    latency_s: float
    bytes_per_s: float

    def __post_init__(self) -> None:
        if not (0 <= self.latency_s <= MAX_LATENCY_S and 1 <= self.bytes_per_s <= MAX_BYTES_PER_S):
            raise InvalidInput("a link needs a latency of 0 to 60 s, and 1 B/s to 1,000 GB/s")

    def time_s(self, load: Load) -> float:
        return load.messages * self.latency_s + load.size_bytes / self.bytes_per_s


@dataclass(frozen=True)
class Network:
    # For sites that `links` lacks.
    default: Link
    links: list[tuple[str, str, Link]] = field(default_factory=list)

    def between(self, one: str, other: str) -> Link:
        return next((link for *ends, link in self.links if {*ends} == {one, other}), self.default)


GIGABIT = Network(Link(0.0005, 125e6))


def parse_link(text: str) -> Link | None:
    """Such as "100Mbit,2ms" or "12MB/s,2ms". None if it is not of that form."""
    if (found := _GIVEN.fullmatch(text.strip())) is None:
        return None
    rate, prefix, unit, latency, time_unit = found.groups()
    is_bytes = unit in ("B", "Bps")
    bytes_per_s = float(rate) * _PREFIXES[prefix.lower()] / (1 if is_bytes else 8)
    return Link(float(latency) * _UNITS_S.get(time_unit.lower(), 1e-6), bytes_per_s)


def fit_link(samples: Sequence[tuple[int, float]]) -> Link:
    """From (bytes, seconds). The line goes through the smallest message's time.

    A free intercept would be set by the noise of the large ones, and most messages are small.
    """
    least_bytes, latency_s = min(samples)
    spread = sum((size - least_bytes) ** 2 for size, _ in samples)
    slope = sum((size - least_bytes) * (time_s - latency_s) for size, time_s in samples) / spread
    return Link(latency_s, 1 / max(slope, 1 / MAX_BYTES_PER_S))
