"""The controller's limits and choices."""

from dataclasses import dataclass, field

from roost.policy.nodes.scoring import Happiness, Policy


@dataclass(frozen=True)
class ControllerSettings:
    policy: Policy = field(default_factory=Happiness)
    # Waiting calls of one function, and of all together.
    max_queue: int = 10_000
    max_queue_total: int = 100_000
    retention_s: float = 7 * 86400
    max_records: int = 1_000_000
    max_store_bytes: int = 20 * 2**30
    seed: int | None = None
    # Started for one command. It leaves the queued calls of deployed apps for `roost serve`.
    embedded: bool = False
