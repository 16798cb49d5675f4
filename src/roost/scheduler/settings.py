"""The scheduler's limits and choices."""

from dataclasses import dataclass, field

from roost.policy.nodes.scoring import Happiness, Policy
from roost.policy.warmth.choice import Choice, Forecast

# For what the warmth policy does not look after: runs, and everything on an embedded server.
UNPLANNED_KEEP_ALIVE_S = 600.0


@dataclass(frozen=True)
class SchedulerSettings:
    policy: Policy = field(default_factory=Happiness)
    warmth: Choice = field(default_factory=Forecast)
    # The keep-alive of functions that set none. None leaves them to the warmth policy.
    keep_alive_s: float | None = None
    # How long the warmth policy's minutes are.
    minute_s: float = 60.0
    # Waiting calls of one function, and of all together.
    max_queue: int = 10_000
    max_queue_total: int = 100_000
    # Every commit waits for the disk, also one that only records results already delivered.
    fsync: bool = False
    seed: int | None = None
    # The server was started for one command, and leaves deployed apps' queued calls for `roost
    # serve`.
    embedded: bool = False

    def default_keep_alive_s(self, *, ephemeral: bool) -> float | None:
        if self.keep_alive_s is None and (ephemeral or self.embedded):
            return UNPLANNED_KEEP_ALIVE_S
        return self.keep_alive_s
