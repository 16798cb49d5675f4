"""Whether a node can take a call now, and what making room for it would cost."""

import math
from typing import NamedTuple

from roost.model.calls import Start
from roost.model.limits import MB
from roost.policy.nodes import gpus
from roost.policy.nodes.eviction import free_up
from roost.policy.nodes.request import Request
from roost.policy.nodes.state import NodeState, WorkerState

SILENT_AFTER_S = 3.0

# A plain queue puts short calls behind long ones, which is worse than no queue. So a CPU-bound
# call competes for slots only with calls of about its own length.
SLOTS_PER_CORE = 2
SIZE_CLASS_FACTOR = 4
CPU_BOUND_CORES = 0.5

# The lower cap is per version, so that one slow import does not hold up other apps' starts.
VERSION_STARTS_PER_CORE = 4
NODE_STARTS_PER_CORE = 16


class Refusal(NamedTuple):
    limit: str
    reason: str


class Room(NamedTuple):
    """How a node would run a call: on which worker, and what must be evicted first."""

    start: Start
    worker: WorkerState | None = None
    evict: tuple[WorkerState, ...] = ()
    # The images of zygotes that go too.
    unload: tuple[str, ...] = ()
    # For a new worker that needs GPUs. Those that it evicts are among `evict`.
    gpu: gpus.Assignment | None = None


def admit(
    node: NodeState, request: Request, now_s: float, *, gate_cpu: bool, reserved_for: str | None
) -> Room | Refusal:
    """The room that the node has for a call now, or the reason why it has none."""
    kind = request.kind
    if (node.draining or kind.labels or kind.needs_docker or kind.node or kind.gpus) and (
        refusal := unfit(node, request)
    ):
        return refusal
    silent_s = now_s - node.heard_at_s
    if silent_s > SILENT_AFTER_S:
        return Refusal("silent", f"no heartbeat for {silent_s:.0f} s")
    if node.report.disk_full is not None:
        return Refusal("disk_full", f"takes no calls, since {node.report.disk_full}")
    if request.no_room_on and (reason := request.no_room_on.get(node.info.name)):
        return Refusal("disk_full", reason)
    if reserved_for is not None and not request.nested and _would_delay(node, request, now_s):
        # The function may be another tenant's, so its name is left out.
        return Refusal("turn", "is making room for a function that has waited longer")
    if node.report.paused and not request.nested and _has_paused(node, request):
        return Refusal("memory", "has paused calls of this function, which took more than expected")
    worker = None if request.is_prewarm else node.warm_worker(request.kind, request.urgent)
    if worker is not None and worker.calls:
        # A further call of a worker that is running anyway takes no slot of the node's.
        return Room("warm", worker)
    if worker is None and node.report.obstacle is not None:
        return Refusal("sandbox", f"can start no worker: {node.report.obstacle}")
    if worker is None and not request.may_start:
        return Refusal(
            "max_workers",
            f"all the workers of max_workers={kind.max_workers} are busy or elsewhere",
        )
    if gate_cpu and node.busy and not (request.overdue or request.is_prewarm or kind.node):
        refusal = _cpu_gate(node, request, now_s)
        if refusal is not None:
            return refusal
    if worker is None:
        refusal = _start_cap(node, request)
        if refusal is not None:
            return refusal
        if kind.gpus:
            return _make_room_on_gpus(node, request, now_s)
    return _make_room(node, request, worker, now_s)


def unfit(node: NodeState, request: Request) -> Refusal | None:
    """Why the node may not run such a call, however idle it is."""
    if request.kind.node not in (None, node.info.name):
        return Refusal("anchor", f"its components are on {request.kind.node}")
    if missing := [label for label in request.kind.labels if label not in node.info.labels]:
        return Refusal("labels", f"lacks the label {missing[0]}")
    if request.kind.needs_docker and node.info.sandbox != "docker":
        return Refusal("sandbox", "has no Docker sandbox, which image= and mounts= need")
    if request.kind.gpus > len(node.info.gpus):
        wanted, count = request.kind.gpus, len(node.info.gpus)
        return Refusal("gpus", f"has too few GPUs for gpus={wanted:g}: {count or 'none'}")
    # A parent that is still running there may have no other node for its children.
    if node.draining and not (request.nested and any(w.has_children for w in node.busy.values())):
        return Refusal("draining", "is being drained")
    return None


def _has_paused(node: NodeState, request: Request) -> bool:
    """Whether a call of the function is paused whose memory was as well known as this one's."""
    paused = filter(None, map(node.busy.get, node.report.paused))
    return any(
        worker.request.kind[:2] == request.kind[:2]
        and worker.request.is_fitted >= request.is_fitted
        for worker in paused
    )


def _cpu_gate(node: NodeState, request: Request, now_s: float) -> Refusal | None:
    slots = SLOTS_PER_CORE * node.info.cores
    # CPU weights decide between urgent and best-effort calls, so each class has its own slots.
    rivals = [worker for worker in node.busy.values() if worker.request.urgent == request.urgent]
    if request.usual_cores < CPU_BOUND_CORES:
        # Calls that mostly wait pass, short of so many that their CPU alone would fill the slots.
        cores = sum(
            worker.request.usual_cores
            for worker in rivals
            if not worker.has_children
            # Its own function's calls count also while they compute.
            if worker.request.usual_cores < CPU_BOUND_CORES
            or worker.request.kind.function == request.kind.function
        )
        if cores < slots:
            return None
        return Refusal("cpu", f"its mostly waiting calls together want {cores:.1f} cores")
    taken = 0
    for worker in rivals:
        other = worker.request
        if other.usual_cores < CPU_BOUND_CORES or worker.has_children:
            continue
        ratio = max(other.run_s, now_s - worker.since_s) / request.run_s
        if (
            other.kind.function == request.kind.function
            or 1 / SIZE_CLASS_FACTOR <= ratio <= SIZE_CLASS_FACTOR
        ):
            taken += max(1, round(min(other.usual_cores, node.info.cores)))
    if taken < slots:
        return None
    return Refusal(
        "cpu", f"CPU-bound calls of about this length hold all {math.ceil(slots)} of its slots"
    )


def _start_cap(node: NodeState, request: Request) -> Refusal | None:
    cores = math.ceil(node.info.cores)
    starts = node.starts_by_version
    if (
        starts[request.kind.version] >= VERSION_STARTS_PER_CORE * cores
        or starts.total() >= NODE_STARTS_PER_CORE * cores
    ):
        return Refusal("starts", f"is already starting {starts.total()} workers")
    return None


def _make_room(
    node: NodeState, request: Request, warm: WorkerState | None, now_s: float
) -> Room | Refusal:
    # Nested calls can leave more warm workers than the limit, which must not all be put to work.
    is_full = not request.nested and len(node.busy) >= node.info.max_workers
    if is_full and not _is_blocked_by_components(node, request):
        return Refusal("workers", f"all {node.info.max_workers} of its workers are busy")
    start: Start = "warm"
    need_bytes, need_workers = request.memory_bytes, 0
    if warm is not None:
        need_bytes -= warm.memory_bytes
    else:
        start = "fork" if node.has_loaded(request.kind) else "cold"
        need_bytes += node.missing_zygote_bytes(request)
        need_workers = 1
    free_bytes = node.free_bytes
    free_workers = node.info.max_workers - len(node.workers)
    if warm is not None and need_bytes <= max(0, free_bytes):
        return Room(start, warm)
    if request.nested:
        # Parents give up their places while they wait, or they would wait for ever.
        free_workers += sum(worker.has_children for worker in node.workers.values())
    if free_bytes >= need_bytes and free_workers >= need_workers:
        return Room(start, warm)

    evict, unload, freed_bytes = free_up(
        node, request, warm, need_bytes - free_bytes, need_workers - free_workers, now_s
    )
    free_bytes += freed_bytes
    free_workers += len(evict)
    if _is_blocked_by_components(node, request):
        return Room(start, warm, evict, unload)
    if need_workers > max(0, free_workers):
        return Refusal("workers", f"all {node.info.max_workers} of its workers are busy")
    # With nothing running that could free memory, waiting would not help: the call gets its try.
    if need_bytes > free_bytes and (
        (request.is_prewarm and len(evict) < len(node.idle))
        or any(not (request.nested and worker.has_children) for worker in node.busy.values())
        or any(worker.holds_components for worker in node.idle.values())
    ):
        need_mb, free_mb = math.ceil(need_bytes / MB), max(0, free_bytes // MB)
        return Refusal("memory", f"needs {need_mb:,} MB, has {free_mb:,}")
    return Room(start, warm, evict, unload)


def _make_room_on_gpus(node: NodeState, request: Request, now_s: float) -> Room | Refusal:
    room = _make_room(node, request, None, now_s)
    if isinstance(room, Refusal):
        return room
    if (found := gpus.assign(node, request, room.evict, now_s)) is None:
        taken = ", ".join(f"{gpus.load(node, gpu):.0%}" for gpu in node.info.gpus)
        return Refusal("gpu_room", f"has no room for gpus={request.kind.gpus:g}; taken: {taken}")
    return room._replace(evict=(*room.evict, *found.evict), gpu=found)


def _is_blocked_by_components(node: NodeState, request: Request) -> bool:
    """Whether only components take the room. They may stay for ever, so the call runs anyway.

    The call must be overdue, which it is only if no other node has had room. Another program's
    components do wait, or nothing would limit them.
    """
    return (
        request.overdue
        and (request.nested or request.kind.node is None)
        and all(request.nested and worker.has_children for worker in node.finishing_workers())
        and any(w.holds_components or w.request.kind.node for w in node.workers.values())
    )


def _would_delay(node: NodeState, request: Request, now_s: float) -> bool:
    """Whether a call would delay a reservation. One that ends well before it may pass."""
    awaited = node.finishing_workers()
    if request.kind.gpus:
        warm = node.warm_worker(request.kind, request.urgent)
        if warm is not None and (warm.holds_components or gpus.has_stay(warm, now_s)):
            # It cannot be evicted yet, so holding its calls back would only leave it idle.
            return False
        # A worker of several calls may never fall idle unless it is given no more.
        awaited = [each for each in awaited if each.gpu and each.request.kind.concurrency == 1]
    return 2 * request.run_s > max((worker.remaining_s(now_s) for worker in awaited), default=0.0)
