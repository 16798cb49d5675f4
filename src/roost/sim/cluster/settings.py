"""What a simulation can be told. Importing this loads no NumPy."""

from dataclasses import dataclass

from roost.model.errors import InvalidInput
from roost.model.settings.flags import check_ranges

MAX_NODES = 1000
MAX_MINUTES = 14 * 1440
MAX_CALLS = 10_000_000
MAX_COMBINATIONS = 64

DEFAULT_MINUTES = 30
DEFAULT_NODE_POLICIES = ("happiness", "fewest-in-flight")
DEFAULT_WARMTH = ("fixed:10", "hybrid", "forecast")


@dataclass(frozen=True)
class Cluster:
    """Equal nodes. Their sizes and rates are each node's."""

    nodes: int = 8
    cores: int = 8
    memory_mb: int = 16_384
    disk_mb_per_s: float = 200.0
    net_mb_per_s: float = 125.0
    max_workers: int = 256
    # Waiting calls of one function, past which a call is refused.
    max_queue: int = 10_000
    # The nodes are slices of one machine.
    one_disk: bool = False
    # Roost's own costs, from docs/benchmarks.md. A lone call takes 1.7 ms, a quarter on its node.
    call_delay_s: float = 0.0013
    call_cpu_s: float = 0.0004
    fork_cpu_s: float = 0.004

    def __post_init__(self) -> None:
        check_ranges(
            vars(self),
            nodes=(1, MAX_NODES),
            cores=(1, 1024),
            memory_mb=(16, 2**26),
            disk_mb_per_s=(0.001, 10**6),
            net_mb_per_s=(0.001, 10**6),
            max_workers=(1, 4096),
            max_queue=(1, 10**7),
        )


@dataclass(frozen=True)
class Selection:
    """Which of a trace's calls are simulated. None leaves it to a default that is quick to run."""

    start_min: int | None = None
    minutes: int = DEFAULT_MINUTES
    # The fraction of apps.
    sample: float | None = None
    max_calls: int | None = None

    def __post_init__(self) -> None:
        check_ranges(
            vars(self),
            start_min=(0, 10**8),
            minutes=(1, MAX_MINUTES),
            sample=(0.000001, 1),
            max_calls=(1, MAX_CALLS),
        )

    def call_budget(self, nodes: int) -> int:
        if self.max_calls is not None:
            return self.max_calls
        # Every placement looks at every node, and the rest of a call costs about 15 such looks.
        return MAX_CALLS if self.sample is not None else 500_000 // (nodes + 15)


@dataclass(frozen=True)
class Assumptions:
    """What traces do not say. All that is drawn at random follows from the seed."""

    seed: int = 0
    # Fractions of the functions. The others mostly wait.
    cpu_bound: float = 0.5
    network_bound: float = 0.1
    disk_bound: float = 0.1
    # The median over apps of the CPU time to load one. Measured for an app that imports NumPy.
    cold_start_s: float = 0.22
    # The part of an app's median memory that its workers share through the zygote.
    zygote_share: float = 0.5
    duration_scale: float = 1.0
    # Medians for a trace that has none.
    duration_s: float = 0.5
    app_memory_mb: float = 170.0

    def __post_init__(self) -> None:
        check_ranges(
            vars(self),
            seed=(0, 2**63),
            cpu_bound=(0, 1),
            network_bound=(0, 1),
            disk_bound=(0, 1),
            cold_start_s=(0, 600),
            zygote_share=(0, 1),
            duration_scale=(0.001, 1000),
            duration_s=(0.001, 3600),
            app_memory_mb=(1, 2**20),
        )
        if self.waiting < -1e-9:
            raise InvalidInput(
                "--cpu-bound, --network-bound and --disk-bound must add up to at most 1, "
                f"not {1 - self.waiting:g}"
            )

    @property
    def waiting(self) -> float:
        return 1 - self.cpu_bound - self.network_bound - self.disk_bound
