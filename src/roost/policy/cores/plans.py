"""What is asked of the planner, and what it answers. This module loads no NumPy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from roost.model.errors import InvalidInput

# How far over its fair share a domain may be. METIS's own default for k-way partitions.
TOLERANCE = 0.03
# How much of a domain's CPUs and memory a plan fills by default. The rest is headroom for peaks.
FILL = 0.75
MAX_DISTANCE = 1e6

Method = Literal["hierarchical", "flat", "round-robin"]


class Distances(NamedTuple):
    """The distances between two different domains. Within a domain the distance is 0."""

    same_node: float
    same_package: float
    other_package: float


def parse_distances(text: str) -> Distances:
    try:
        distances = Distances(*map(float, text.split(":")))
    except (TypeError, ValueError):
        distances = Distances(math.nan, math.nan, math.nan)
    if not all(0 <= each <= MAX_DISTANCE for each in distances):
        raise InvalidInput(
            f"distances are three numbers from 0 to {MAX_DISTANCE:,.0f}, such as 1:10:100, "
            f"not {text[:80]!r}"
        )
    return distances


@dataclass(frozen=True)
class PinOptions:
    """The user's constraints and options for a plan."""

    # The number of domains to balance over. None means as few as the load fits.
    domains: int | None = None
    # None means the machine's own distances.
    distances: Distances | None = None
    # The CPUs that services have now. Names and CPUs that are gone are ignored.
    previous: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Services that get exactly these CPUs.
    fixed: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Each set of services gets one cpuset.
    together: tuple[tuple[str, ...], ...] = ()
    # No two services of a set share a domain.
    apart: tuple[tuple[str, ...], ...] = ()
    # Give each of the plan's groups one cpuset.
    coalesce: bool = False
    method: Method = "hierarchical"
    # Search for up to seconds, where the default takes up to about a tenth of one.
    thorough: bool = False


class Pin(NamedTuple):
    cpus: tuple[int, ...]
    # Empty if the machine's memory nodes are unknown.
    mems: tuple[int, ...]


class Score(NamedTuple):
    # Σ traffic × distance, over each pair of services once. Traffic is `Traffic.weight`, or calls
    # in a graph without bytes.
    cost: float
    # The fraction of all traffic that leaves its domain. None if there is no traffic.
    cross_domain: float | None
    # The fullest domain's load over its fair share, in the worst resource. 1 is even.
    balance: float
    # The busiest domain's CPU use over its CPUs. None if use is unknown.
    fullest_cpu: float | None
    domains: int


class Group(NamedTuple):
    """Services worth merging into one container."""

    # Callers before those that they call.
    services: tuple[str, ...]
    # The fraction of all traffic that runs between them.
    traffic: float


@dataclass(frozen=True)
class PinPlan:
    services: Mapping[str, Pin]
    score: Score
    groups: tuple[Group, ...]
    # Services whose CPUs differ from their previous ones.
    moved: tuple[str, ...]
    # Sentences for the user.
    notes: tuple[str, ...]
