"""Manages the pool of workers: what a new one is told, and which ones are evicted."""

from dataclasses import replace

from roost.bus.messages import Evict, Outdate, Release, Unload, WorkerSpec
from roost.model.apps import FunctionSpec, Version
from roost.policy.nodes import gpus
from roost.policy.nodes.admission import Room
from roost.policy.nodes.eviction import free_up
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState, WorkerState, workers_of
from roost.scheduler.state import State


def worker_spec(state: State, kind: WorkerKind, *, for_min_warm: bool = False) -> WorkerSpec:
    apps = state.apps
    stay_s = keep_alive_s(state, apps.versions[kind.version], apps.function(kind))
    return apps.worker_spec(kind, None if for_min_warm else stay_s)


def keep_alive_s(state: State, version: Version, function: FunctionSpec) -> float | None:
    """How long the function's idle workers stay. None if the warmth policy decides."""
    if function.keep_alive_s is not None:
        return function.keep_alive_s
    return state.settings.default_keep_alive_s(ephemeral=version.ephemeral)


def make_room(state: State, node: NodeState, room: Room) -> None:
    """Forget the workers and zygotes that must make room. The next dispatch tells the node."""
    state.cached_grants.clear()
    for victim in room.evict:
        _count_eviction(state, node, victim)
        node.forget(victim.id)
    for image in room.unload:
        node.unload(image)


def tidy(state: State, node: NodeState, worker: WorkerState, *, awaited: bool = False) -> None:
    """Evict a newly idle worker if it may not stay. `awaited` says that calls are queued for it."""
    if worker.outdated or (worker.single_use and not awaited):
        evict(state, node, worker)
    elif worker.request.kind.max_workers is not None:
        trim(state, worker.request.kind)


def trim(state: State, kind: WorkerKind) -> None:
    """Evict idle workers past `max_workers`, which nested calls and other limits can leave."""
    assert kind.max_workers is not None
    workers = workers_of(state.nodes, kind)
    idle = [(node, each) for node, each in workers if not each.calls]
    idle.sort(key=lambda pair: (pair[1].holds_components, pair[1].for_min_warm))
    for node, worker in idle[: max(0, len(workers) - kind.max_workers)]:
        evict(state, node, worker)


def relieve(state: State, node: NodeState) -> None:
    """Evict the least valuable idle workers and zygotes from a node that is over its memory."""
    for gpu in node.info.gpus:
        for worker in gpus.surplus(node, gpu, state.now_s):
            _count_eviction(state, node, worker)
            evict(state, node, worker)
    if node.free_bytes >= 0 or not node.workers:
        return
    # The most recently used worker stays, even if it alone is too much.
    latest = max(node.workers.values(), key=lambda w: (not w.request.is_prewarm, w.since_s))
    request = replace(latest.request, is_prewarm=True)
    freed = free_up(node, request, latest, -node.free_bytes, 0, state.now_s)
    for worker in freed.workers:
        _count_eviction(state, node, worker)
        evict(state, node, worker)
    for image in freed.images:
        node.unload(image)
    if freed.images:
        state.send(node, Unload(freed.images))


def empty(state: State, node: NodeState) -> None:
    """Unload what is idle on a node that is being drained."""
    for worker in list(node.idle.values()):
        evict(state, node, worker)
    if node.loaded:
        state.send(node, Release(tuple(state.apps.staged), ()))


def outdate(state: State, namespace: str, secret: str) -> None:
    """Replace the workers that have a secret's old value: idle ones now, others when done."""
    users = {
        (version.id, f"{version.app}.{function.name}")
        for version in state.apps.versions.values()
        if version.namespace == namespace
        for function in version.functions.values()
        if secret in function.secrets
    }
    for node in state.nodes:
        for worker in list(node.workers.values()):
            if worker.request.kind[:2] in users:
                retire(state, node, worker)
        state.send(node, Outdate(tuple({version for version, _ in users}), secret))


def retire(state: State, node: NodeState, worker: WorkerState) -> None:
    """Give a worker no more calls, and evict it as soon as it is idle."""
    worker.outdated = True
    if not worker.calls:
        evict(state, node, worker)


def evict(state: State, node: NodeState, worker: WorkerState) -> None:
    state.cached_grants.clear()
    node.forget(worker.id)
    state.may_place = True
    state.send(node, Evict(worker.id))


def _count_eviction(state: State, node: NodeState, worker: WorkerState) -> None:
    state.counters.evictions += 1
    node.evicted_at_s = state.now_s
    function = worker.request.kind.function
    state.log_rationed("info", "evicted", function=function, node=node.info.name)
