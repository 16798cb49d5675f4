"""What a call asks of a node: its kind of worker, its predicted use, and its large values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roost.model.settings.rate_limit import RateLimit


class WorkerKind(NamedTuple):
    """Workers of one kind can run each other's calls."""

    version: str
    function: str
    memory_mb: int | None = None
    cpu_cores: int = 1
    forks: bool = True
    # What its zygote has loaded, if that is more than the version.
    image: str | None = None
    concurrency: int = 1
    max_workers: int | None = None
    labels: tuple[str, ...] = ()
    needs_docker: bool = False
    # Set for a host of components, which runs on that node for as long as its program does.
    node: str | None = None
    # The label of the nodes where its input lives, and its size if that was declared.
    input_at: str | None = None
    input_bytes: float | None = None
    rate_limit: RateLimit | None = None
    # Each of its calls is granted threads by the cores that are free.
    follows_free_cores: bool = False
    gpus: float = 0
    # The most items in one of its batches.
    batch: int | None = None
    # Its calls last as long as their readers like, so none is sent to wait behind another.
    streams: bool = False
    is_web: bool = False


class Value(NamedTuple):
    """A large value that a call needs."""

    size_bytes: int
    # By the name of each node that has it or is fetching it: when it should be there.
    holders: Mapping[str, float]


@dataclass(slots=True)
class Request:
    """What one call is predicted to need."""

    kind: WorkerKind
    # The most that it has wanted, which scores use; and its average, which admission uses.
    cpu_cores: float = 1.0
    usual_cores: float = 1.0
    io_bytes_per_s: float = 0.0
    net_bytes_per_s: float = 0.0
    run_s: float = 0.1
    memory_bytes: int = 0
    fork_s: float = 0.0
    cold_s: float = 0.0
    explore: bool = False
    nested: bool = False
    # Its function has had nothing running for too long.
    overdue: bool = False
    # False when its function has all the workers that it may have.
    may_start: bool = True
    # The request is for a worker that is started ahead of need, and not for a call.
    is_prewarm: bool = False
    # What its zygote takes, on a node that has none.
    zygote_bytes: int = 0
    # The call has minimum rates, so best-effort calls yield to it.
    urgent: bool = False
    # How many calls like it are waiting, itself included.
    backlog: int = 1
    namespace: str = ""
    # The nodes whose disks have just had no room for its arguments, each with its reason.
    no_room_on: dict[str, str] | None = None
    # Its large values. Empty where all nodes read them from one folder.
    values: Sequence[Value] = ()
    # The threads that the call is granted, once it has a node.
    threads: int = 1
    # The most memory that a worker of its function has held on a GPU, if one has been measured.
    gpu_bytes: int | None = None
    # The workers that hold GPUs while they wait for calls that need GPUs.
    gpu_hosts: frozenset[int] = frozenset()
    # Its memory was predicted from its input.
    is_fitted: bool = False

    @property
    def assumed_cores(self) -> float:
        """p* for this one decision. Exploring changes neither the profile nor the node's load."""
        return float(self.kind.cpu_cores) if self.explore else self.cpu_cores
