"""The controller's limits and choices."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from roost.scheduler.settings import SchedulerSettings


@dataclass(frozen=True)
class Meeting:
    """What a node needs to know to reach a cluster's bus."""

    cluster_id: str
    bus: tuple[str, ...] = field(repr=False)
    # The certificates that vouch for the controllers and for NATS, in PEM.
    ca: str | None
    # The cluster's own certificate, in PEM.
    certificate: str


@dataclass(frozen=True)
class ControllerSettings(SchedulerSettings):
    # The warmth policy's clock.
    clock: Callable[[], float] = time.time
    retention_s: float = 7 * 86400
    max_records: int = 1_000_000
    max_store_bytes: int = 20 * 2**30
    # None unless other machines can join.
    meeting: Meeting | None = None
    # The domain under which web apps have host names. Without one they have ports.
    web_domain: str | None = None

    def clock_min(self) -> float:
        return self.clock() / self.minute_s
