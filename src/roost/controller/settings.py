"""The controller's limits and choices."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from roost.policy.nodes.scoring import Happiness, Policy
from roost.policy.warmth.choice import Choice, Forecast

# For what the warmth policy does not look after: runs, and everything on an embedded server.
UNPLANNED_KEEP_ALIVE_S = 600.0


@dataclass(frozen=True)
class Meeting:
    """What a node needs to know to reach a cluster's bus."""

    cluster_id: str
    bus: tuple[str, ...] = field(repr=False)
    # The certificates that vouch for the controllers and for NATS, in PEM.
    ca: str | None
    # The cluster's own, in PEM.
    certificate: str


@dataclass(frozen=True)
class ControllerSettings:
    policy: Policy = field(default_factory=Happiness)
    warmth: Choice = field(default_factory=Forecast)
    # For functions without one of their own. None leaves them to the warmth policy.
    keep_alive_s: float | None = None
    # The warmth policy's clock, and how long its minutes are.
    clock: Callable[[], float] = time.time
    minute_s: float = 60.0
    # Waiting calls of one function, and of all together.
    max_queue: int = 10_000
    max_queue_total: int = 100_000
    retention_s: float = 7 * 86400
    max_records: int = 1_000_000
    max_store_bytes: int = 20 * 2**30
    # Every commit waits for the disk, also one that only records results already delivered.
    fsync: bool = False
    seed: int | None = None
    # None unless other machines can join.
    meeting: Meeting | None = None
    # Started for one command. It leaves the queued calls of deployed apps for `roost serve`.
    embedded: bool = False

    def clock_min(self) -> float:
        return self.clock() / self.minute_s

    def default_keep_alive_s(self, *, ephemeral: bool) -> float | None:
        if self.keep_alive_s is None and (ephemeral or self.embedded):
            return UNPLANNED_KEEP_ALIVE_S
        return self.keep_alive_s
