"""Nodes, the tickets with which they join, and the server's health."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from roost.api.schemas.fields import FunctionName, Instant, doc, object_of, stated
from roost.model import gpus
from roost.model.usage import Rates

NodeStatus = Literal["ready", "silent", "draining", "drained", "disk_full"]

Gpu: Any = object_of(
    gpus.Gpu,
    "Gpu",
    used_bytes=int | None,
    busy_fraction=float | None,
    taken_fraction=Annotated[float, doc("What is charged to workers and to other processes.")],
)


class Domain(TypedDict):
    """CPUs that share an L3 cache and a NUMA node, and their memory nodes, in cpuset syntax."""

    cpus: str
    mems: str


class Pin(Domain):
    """A function whose workers are pinned now. The others use all of the node's CPUs."""

    namespace: str
    function: FunctionName


class Worker(TypedDict):
    function: FunctionName
    state: Literal["starting", "busy", "idle"]
    memory_bytes: int
    gpus: tuple[str, ...]
    holds_components: bool
    usage: Rates | None


class NodeLoad(TypedDict):
    name: str
    status: NodeStatus
    obstacle: Annotated[str | None, doc("Why it takes no calls, or can start no worker.")]
    sandbox: Literal["process", "docker"]
    labels: tuple[str, ...]
    cpus: tuple[int, ...]
    domains: list[Domain]
    gpus: list[Gpu]
    cores: float
    available_cores: Annotated[float, doc("Its cores less Roost's overhead.")]
    desired_cores: Annotated[float, doc("What all its jobs want.")]
    overhead_cores: float | None
    foreign_cores: Annotated[float | None, doc("What processes that are not Roost's take.")]
    happiness: Annotated[float, doc("The geometric mean of CPU given over CPU desired.")]
    io_bytes_per_s: float
    net_bytes_per_s: float
    memory_bytes: int
    free_memory_bytes: int
    memory_limits_by: str
    running: int
    max_workers: int
    heartbeat_age_s: float


class Node(NodeLoad):
    pins: list[Pin]
    workers: list[Worker]


class Nodes(TypedDict):
    policy: str
    nodes: list[Node]
    absent: Annotated[list[str], doc("Members that are not connected.")]
    controllers: Annotated[tuple[str, ...], doc("A cluster's, the leader first.")]


class RemovedNode(TypedDict):
    name: str


class Drain(TypedDict):
    name: str
    draining: bool


class Ticket(TypedDict):
    id: str
    created_at: Instant
    expires_at: Instant


class NewTicket(Ticket):
    ticket: Annotated[str, doc("Shown only in this reply.")]


class Health(TypedDict):
    status: Annotated[Any, stated(const="ok")]
    slow_readers: NotRequired[Annotated[int, doc("Clients that have stopped reading replies.")]]
    disk_full: NotRequired[Annotated[str, doc("A node whose disk is too full, and the cause.")]]
