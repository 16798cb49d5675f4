"""What a program reports of its components, and what storage nodes answer.

Rates are per second of the window, so a share of time or of a core has no unit. `Move` is stored by
field name: a new field needs a default.
"""

from dataclasses import dataclass

# A larger program reports its busiest components, and the rest as one on each site.
MAX_PARTS = 256
MAX_FLOWS = 1024
MAX_SITES = 64
MAX_LINKS = 256
# In one plan.
MAX_STEPS = 48
MAX_KEPT_MOVES = 100
# Classes that are named as held by state outside them.
MAX_STAYING = 100
MAX_TEXT_CHARS = 256


@dataclass(frozen=True, slots=True)
class Part:
    id: str
    name: str
    site: str
    # Its own, without that of what it calls, at its site's speed.
    cpu_cores: float = 0.0
    # Both are known if it is mobile.
    memory_bytes: int | None = None
    state_bytes: int | None = None
    is_mobile: bool = False


@dataclass(frozen=True, slots=True)
class Flow:
    caller: str
    callee: str
    # Round trips, if the two are apart.
    calls_per_s: float
    bytes_per_s: float


@dataclass(frozen=True, slots=True)
class SiteLoad:
    name: str
    # Only its ratio to another site's has a meaning.
    speed: float
    cpus: int
    # Less than `cpus` under a quota.
    cores: float
    # What everything but this program wants of those CPUs.
    others_cores: float | None


@dataclass(frozen=True, slots=True)
class LinkSpeed:
    ends: tuple[str, str]
    # Of a call and its reply.
    latency_s: float
    bytes_per_s: float


@dataclass(frozen=True, slots=True)
class Report:
    window_s: float
    parts: tuple[Part, ...]
    flows: tuple[Flow, ...]
    sites: tuple[SiteLoad, ...]
    links: tuple[LinkSpeed, ...]


@dataclass(frozen=True, slots=True)
class Step:
    id: str
    name: str
    source: str
    target: str


@dataclass(frozen=True, slots=True)
class MovePlan:
    """The components of one program that one node wants moved together."""

    node: str
    steps: tuple[Step, ...]
    # The share of time that this program saves, and the sum of that for the node's others.
    gain: float
    others_gain: float
    cost_s: float
    horizon_s: float
    reason: str


@dataclass(frozen=True, slots=True)
class Pace:
    """What a group of components did in one window."""

    # Those from outside the group.
    calls_per_s: float
    bytes_per_s: float
    cpu_cores: float
    # The share of time that calls to and from them waited for the network.
    stall: float


@dataclass(frozen=True, slots=True)
class Move:
    """A plan, and what came of it."""

    # Counts the program's moves. A later account of one replaces the earlier.
    number: int
    at: float
    plan: MovePlan
    # How many of the plan's steps were made, and why the next was not.
    steps_made: int
    error: str | None
    held_s: float
    state_bytes: int
    before: Pace
    after: Pace | None = None
