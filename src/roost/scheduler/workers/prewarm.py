"""Starts workers ahead of their calls: for a release, for `min_warm` and for the warmth policy."""

from roost.bus.messages import Dispatch, Preload
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Failure, Start, describe_failure
from roost.model.components import HOST_FUNCTION
from roost.model.errors import LoadFailed, Stopping
from roost.model.limits import MB
from roost.policy.nodes.admission import Room
from roost.policy.nodes.place import place
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.scoring import Happiness
from roost.policy.nodes.state import NodeState, WorkerState, workers_of
from roost.scheduler.apps import worker_kind
from roost.scheduler.effects import Answer
from roost.scheduler.events import WarmVersion
from roost.scheduler.state import Prewarm, Rollout, State
from roost.scheduler.workers import gpus, pool

# After a start has failed, `min_warm` leaves the function alone for this long.
RETRY_AFTER_S = 10.0
# For this long after an eviction a node's room is not spare: filling it would bring on the next.
CROWDED_MIN = 1 / 6
# A release replaces this many of a function's warm workers at most; more follow on demand.
MAX_CARRIED_OVER = 8
# An app of unknown size, as after a restart, is loaded ahead beside others that are loading only
# if there is this much room for each of those.
UNKNOWN_ZYGOTE_BYTES = 1024 * MB


def warm_version(state: State, event: WarmVersion) -> None:
    wanted = [
        (spec, for_min_warm)
        for spec in event.version.defined.values()
        for for_min_warm in _missing_workers(state, event.version, spec, event.old)
    ]
    _roll_out(state, Rollout(event, wanted))


def keep_minimums(state: State) -> None:
    if state.settings.embedded or state.draining:
        return
    failed = state.prewarm_failed_s.items()
    state.prewarm_failed_s = {k: at_s for k, at_s in failed if state.now_s - at_s < RETRY_AFTER_S}
    for version in state.apps.current.values():
        for spec in version.functions.values():
            if spec.min_warm:
                _keep_minimum(state, version, spec)


def start_ahead(
    state: State, kind: WorkerKind, among: list[NodeState] | None = None
) -> tuple[NodeState, WorkerState] | None:
    """Start a worker for a call that is expected, if there is room to spare."""
    if kind in state.prewarm_failed_s or (found := _spare_room(state, kind, among)) is None:
        return None
    node, request, room = found
    return node, _launch(state, node, request, Room("cold", gpu=room.gpu), for_min_warm=False)


def preload(state: State, version: Version, spec: FunctionSpec) -> bool:
    """Load the function's zygote on some node. Returns False if none has room to spare."""
    kind = worker_kind(version, spec, spec.memory_mb)
    if any(node.has_loaded(kind) or version.id in node.loading for node in state.nodes):
        return True
    if (found := _spare_room(state, kind)) is None:
        return False
    node, request, _ = found
    if (worker_spec := pool.worker_spec(state, kind)).obstacle is not None:
        return False
    if node.has_zygotes:
        _count(state, "zygote", node, kind)
        node.expect_zygote(request, state.now_s)
        state.send(node, Preload(worker_spec))
    return True


def on_ready(state: State, worker_id: int) -> None:
    if (start := state.prewarms.get(worker_id)) is None:
        return
    if version := state.apps.versions.get(start.kind.version):
        key = (version.namespace, start.kind.function)
        state.profiles.learn_start(key, start.how, state.now_s - start.began_s)
    if (idle := start.node.release(worker_id, start.kind.concurrency)) is not None:
        pool.tidy(state, start.node, idle)
    if start.rollout is not None:
        start.rollout.starting -= 1
        _roll_out(state, start.rollout)
    del state.prewarms[worker_id]


def on_gone(state: State, worker_id: int, failure: Failure | None) -> None:
    if (start := state.prewarms.pop(worker_id, None)) is None:
        return
    failure = failure or Failure("crash", "its worker ended before it was ready")
    name = start.kind.function
    if any(version.id == start.kind.version for version in state.apps.current.values()):
        state.log("warning", "prewarm_failed", failure.message, function=name)
    state.prewarm_failed_s[start.kind] = state.now_s
    if (rollout := start.rollout) is not None and not rollout.is_over:
        rollout.is_over = True
        error: Exception = LoadFailed(f"starting {name} failed:\n{describe_failure(failure)}")
        if failure.kind == "node_lost":
            error = Stopping(f"a node was stopped while it started {name}")
        state.effects.append(Answer(rollout.asked, error=error))


def on_node_lost(state: State, node: NodeState) -> None:
    for worker_id in [key for key, start in state.prewarms.items() if start.node is node]:
        on_gone(state, worker_id, Failure("node_lost", f"{node.info.name} was lost"))


def _roll_out(state: State, rollout: Rollout) -> None:
    """Start as many of a new version's workers as fit, and answer once none is starting."""
    version = rollout.asked.version
    # A deploy that is given up takes its version with it.
    if rollout.is_over or version.id not in state.apps.staged:
        return
    wanted, rollout.wanted = rollout.wanted, []
    for spec, for_min_warm in wanted:
        found = _place(state, worker_kind(version, spec, spec.memory_mb))
        # Workers give up their GPUs one at a time, so that the others go on serving.
        if found is None or (rollout.starting and _takes_gpu(found[2])):
            rollout.wanted.append((spec, for_min_warm))
        else:
            state.prewarms[_launch(state, *found, for_min_warm=for_min_warm).id].rollout = rollout
            rollout.starting += 1
            rollout.started.add(spec.name)
    if not rollout.starting:
        rollout.is_over = True
        names = {spec.name for spec, _ in rollout.wanted} - rollout.started
        state.effects.append(Answer(rollout.asked, sorted(f"{version.app}.{n}" for n in names)))


def _missing_workers(
    state: State, version: Version, spec: FunctionSpec, old: Version | None
) -> list[bool]:
    """One entry for each worker that a new version lacks: True if it is for `min_warm`."""
    found = workers_of(state.nodes, worker_kind(version, spec, None))
    usable = [each for _, each in found if not each.outdated]
    for_min_warm = max(0, spec.min_warm - sum(each.for_min_warm for each in usable))
    in_use = 0
    if old is not None and spec.name in old.functions and spec.name != HOST_FUNCTION:
        in_use = len(workers_of(state.nodes, worker_kind(old, spec, None)))
    # A setup or a web app's lifespan gets one worker, so that a broken one is found before the
    # switch.
    count = max(spec.min_warm, min(in_use, MAX_CARRIED_OVER), int(bool(spec.setup or spec.web)))
    others = min(count, spec.max_workers or count) - len(usable) - for_min_warm
    return [True] * for_min_warm + [False] * others


def _keep_minimum(state: State, version: Version, spec: FunctionSpec) -> None:
    kind = worker_kind(version, spec, spec.memory_mb)
    workers = workers_of(state.nodes, kind)
    missing = spec.min_warm - sum(each.for_min_warm and not each.outdated for _, each in workers)
    if spec.max_workers is not None:
        missing = min(missing, spec.max_workers - len(workers))
    for _ in range(0 if kind in state.prewarm_failed_s else missing):
        # Evicting for this could go round in circles with the function that was evicted.
        if (found := _place(state, kind)) is None or found[2].evict or found[2].unload:
            return
        _launch(state, *found, for_min_warm=True)


def _spare_room(
    state: State, kind: WorkerKind, among: list[NodeState] | None = None
) -> tuple[NodeState, Request, Room] | None:
    request = _predict(state, kind)
    # Full nodes are left out first. What finds no room is tried again every second, and placing
    # it would work out on each of them what to evict.
    since_s = state.now_s - CROWDED_MIN * state.settings.minute_s
    calm = (node for node in among or state.nodes if node.evicted_at_s < since_s)
    nodes = [node for node in calm if _has_spare_room(node, request)]
    found = _choose(state, request, nodes) if nodes else None
    return None if found is None or _takes_gpu(found[2]) else found


def _takes_gpu(room: Room) -> bool:
    """Whether taking this room evicts another worker from a GPU."""
    return room.gpu is not None and any(victim.gpu for victim in room.evict)


def _has_spare_room(node: NodeState, request: Request) -> bool:
    need_bytes = request.memory_bytes
    if node.lacks_zygote(request.kind):
        need_bytes += request.zygote_bytes or len(node.loading) * UNKNOWN_ZYGOTE_BYTES
    return node.free_bytes >= need_bytes and len(node.workers) < node.info.max_workers


def _place(state: State, kind: WorkerKind) -> tuple[NodeState, Request, Room] | None:
    return _choose(state, _predict(state, kind), state.nodes)


def _predict(state: State, kind: WorkerKind) -> Request:
    namespace = state.apps.versions[kind.version].namespace
    request = state.profiles.predict(namespace, kind, state.now_s, nested=False)
    request.is_prewarm = True
    return request


def _choose(
    state: State, request: Request, nodes: list[NodeState]
) -> tuple[NodeState, Request, Room] | None:
    # The node policy in force is for calls only.
    chosen = place(Happiness(), nodes, request, state.now_s, state.rng).chosen
    return None if chosen is None else (nodes[chosen[0]], request, chosen[1])


def _launch(
    state: State, node: NodeState, request: Request, room: Room, *, for_min_warm: bool
) -> WorkerState:
    kind = request.kind
    how: Start = "fork" if node.has_loaded(kind) else "cold"
    spec = pool.worker_spec(state, kind, for_min_warm=for_min_warm)
    pool.make_room(state, node, room)
    victims = tuple(victim.id for victim in room.evict)
    # The worker counts as full until it is ready, so that no call waits for it needlessly.
    worker = node.occupy(state.take_ids(), request, kind.concurrency, state.now_s)
    worker.for_min_warm, worker.single_use = for_min_warm, spec.keep_alive_s == 0
    if kind.gpus:
        spec = gpus.give(state, worker, room, spec)
    _count(state, "worker", node, kind)
    state.prewarms[worker.id] = Prewarm(node, kind, how, state.now_s)
    state.send(node, Dispatch(worker.id, [], spec, victims, room.unload))
    return worker


def _count(state: State, what: str, node: NodeState, kind: WorkerKind) -> None:
    state.counters.prewarms[what] += 1
    state.log("debug", "prewarmed", function=kind.function, node=node.info.name, what=what)
