"""Starts workers ahead of their calls: for a release, for `min_warm` and for the warmth policy."""

import asyncio
import time
from dataclasses import dataclass
from random import Random

from roost.bus.messages import Dispatch, Preload
from roost.bus.transport import Bus
from roost.controller.catalog import Catalog, describe_failure
from roost.controller.cluster import Cluster
from roost.controller.counts import Counts
from roost.controller.fleet import Fleet, worker_kind
from roost.controller.live import Ids
from roost.controller.profiles import Profiles
from roost.model import events
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Failure, Start
from roost.model.components import HOST_FUNCTION
from roost.model.errors import LoadFailed, Stopping
from roost.model.limits import MB
from roost.policy.nodes.admission import Room
from roost.policy.nodes.place import place
from roost.policy.nodes.scoring import Happiness
from roost.policy.nodes.state import NodeState, Request, WorkerKind, WorkerState, workers_of

# After a start has failed, `min_warm` leaves the function alone for this long.
RETRY_AFTER_S = 10.0
# A release replaces this many of a function's warm workers at most; more follow on demand.
MAX_CARRIED_OVER = 8
# An app of unknown size, as after a restart, is loaded ahead beside others that are loading only
# if there is this much room for each of those.
UNKNOWN_ZYGOTE_BYTES = 1024 * MB


@dataclass(slots=True)
class _Start:
    node: NodeState
    kind: WorkerKind
    # None once it is ready.
    failure: asyncio.Future[Failure | None]
    how: Start
    began_s: float


class Warmer:
    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        fleet: Fleet,
        profiles: Profiles,
        bus: Bus,
        ids: Ids,
        counts: Counts,
    ) -> None:
        self._cluster = cluster
        self._catalog = catalog
        self._fleet = fleet
        self._profiles = profiles
        self._bus = bus
        self._ids = ids
        self._counts = counts
        self._rng = Random(0)
        self._starts: dict[int, _Start] = {}
        self._failed_s: dict[WorkerKind, float] = {}

    async def warm(self, version: Version, old: Version | None) -> list[str]:
        """Start the workers that a version should begin with. Raises LoadFailed if one cannot.

        Returns the functions for which no node had room.
        """
        wanted = [
            (spec, pinned)
            for spec in version.functions.values()
            for pinned in self._missing_workers(version, spec, old)
        ]
        started: set[str] = set()
        under_way: dict[asyncio.Future[Failure | None], FunctionSpec] = {}
        while wanted or under_way:
            held = []
            for spec, pinned in wanted:
                kind = worker_kind(version, spec, spec.memory_mb)
                if (start := self._start(version, kind, pinned=pinned, evicting=True)) is None:
                    held.append((spec, pinned))
                else:
                    under_way[start] = spec
                    started.add(spec.name)
            wanted = held
            if not under_way:
                break
            done, _ = await asyncio.wait(under_way, return_when=asyncio.FIRST_COMPLETED)
            for start in done:
                name = f"{version.app}.{under_way.pop(start).name}"
                if (failure := start.result()) is not None:
                    if failure.kind == "node_lost":
                        raise Stopping(f"a node was stopped while it started {name}")
                    raise LoadFailed(f"starting {name} failed:\n{describe_failure(failure)}")
        return sorted(
            {f"{version.app}.{spec.name}" for spec, _ in wanted if spec.name not in started}
        )

    def keep_minimums(self) -> None:
        now_s = time.monotonic()
        self._failed_s = {k: at for k, at in self._failed_s.items() if now_s - at < RETRY_AFTER_S}
        for version in self._catalog.current.values():
            for spec in version.functions.values():
                if spec.min_warm:
                    self._keep_minimum(version, spec)

    def start_ahead(
        self, version: Version, spec: FunctionSpec, memory_mb: int | None
    ) -> tuple[NodeState, WorkerState] | None:
        """A worker for a call that is expected, if there is room to spare."""
        kind = worker_kind(version, spec, memory_mb)
        if kind in self._failed_s or (found := self._spare_room(version, kind)) is None:
            return None
        node, request = found
        return node, self._launch(node, request, Room("cold"), pinned=False)

    def start_on(self, node: NodeState, version: Version, kind: WorkerKind) -> None:
        """If that node has room to spare."""
        if kind not in self._failed_s and (found := self._spare_room(version, kind, [node])):
            self._launch(*found, Room("cold"), pinned=False)

    def preload(self, version: Version, spec: FunctionSpec) -> bool:
        """Have the function's zygote on some node. False if none has room to spare."""
        if self._catalog.obstacle(version, spec) is not None:
            return False
        kind = worker_kind(version, spec, spec.memory_mb)
        if any(n.has_loaded(kind) or version.id in n.loading for n in self._cluster.nodes):
            return True
        if (found := self._spare_room(version, kind)) is None:
            return False
        if found[0].has_zygotes:
            self._counts.note_prewarm("zygote", found[0], kind.function)
            found[0].expect_zygote(found[1], time.monotonic())
            self._bus.to_node(found[0].info.name, Preload(self._fleet.spec(kind)))
        return True

    def on_ready(self, worker_id: int) -> None:
        if (start := self._starts.pop(worker_id, None)) is not None:
            if version := self._catalog.versions.get(start.kind.version):
                key = (version.namespace, start.kind.function)
                self._profiles.learn_start(key, start.how, time.monotonic() - start.began_s)
            start.node.release(worker_id, start.kind.concurrency - 1)
            self._fleet.release(start.node, worker_id)
            start.failure.set_result(None)

    def on_gone(self, worker_id: int, failure: Failure | None) -> None:
        if (start := self._starts.pop(worker_id, None)) is not None:
            failure = failure or Failure("crash", "its worker ended before it was ready")
            if start.kind.version in {version.id for version in self._catalog.current.values()}:
                events.warning("prewarm_failed", failure.message, function=start.kind.function)
            self._failed_s[start.kind] = time.monotonic()
            start.failure.set_result(failure)

    def on_node_lost(self, node: NodeState) -> None:
        for worker_id in [key for key, start in self._starts.items() if start.node is node]:
            self.on_gone(worker_id, Failure("node_lost", f"{node.info.name} was lost"))

    def _missing_workers(
        self, version: Version, spec: FunctionSpec, old: Version | None
    ) -> list[bool]:
        """For each, whether it is for `min_warm`. A rollback may find some still there."""
        found = workers_of(self._cluster.nodes, worker_kind(version, spec, None))
        usable = [each for _, each in found if not each.outdated]
        pinned = max(0, spec.min_warm - sum(each.pinned for each in usable))
        others = self._first_workers(spec, old) - len(usable) - pinned
        return [True] * pinned + [False] * others

    def _first_workers(self, spec: FunctionSpec, old: Version | None) -> int:
        in_use = 0
        if old is not None and spec.name in old.functions and spec.name != HOST_FUNCTION:
            in_use = len(workers_of(self._cluster.nodes, worker_kind(old, spec, None)))
        # One for a setup, so that a broken one is found before the switch.
        count = max(spec.min_warm, min(in_use, MAX_CARRIED_OVER), int(spec.setup is not None))
        return min(count, spec.max_workers or count)

    def _keep_minimum(self, version: Version, spec: FunctionSpec) -> None:
        kind = worker_kind(version, spec, spec.memory_mb)
        workers = workers_of(self._cluster.nodes, kind)
        missing = spec.min_warm - sum(each.pinned and not each.outdated for _, each in workers)
        if spec.max_workers is not None:
            missing = min(missing, spec.max_workers - len(workers))
        for _ in range(0 if kind in self._failed_s else missing):
            # Evicting for this could go round in circles with the function that was evicted.
            if self._start(version, kind, pinned=True, evicting=False) is None:
                return

    def _start(
        self, version: Version, kind: WorkerKind, *, pinned: bool, evicting: bool
    ) -> asyncio.Future[Failure | None] | None:
        found = self._place(version, kind)
        if found is None or ((found[2].evict or found[2].unload) and not evicting):
            return None
        return self._starts[self._launch(*found, pinned=pinned).id].failure

    def _spare_room(
        self, version: Version, kind: WorkerKind, among: list[NodeState] | None = None
    ) -> tuple[NodeState, Request] | None:
        if (found := self._place(version, kind, among)) is None:
            return None
        node, request, room = found
        need_bytes = request.memory_bytes + node.missing_zygote_bytes(request)
        if node.lacks_zygote(kind) and not request.zygote_bytes:
            need_bytes += len(node.loading) * UNKNOWN_ZYGOTE_BYTES
        return None if room.evict or node.free_bytes < need_bytes else (node, request)

    def _place(
        self, version: Version, kind: WorkerKind, among: list[NodeState] | None = None
    ) -> tuple[NodeState, Request, Room] | None:
        now_s, nodes = time.monotonic(), among or self._cluster.nodes
        request = self._profiles.predict(version.namespace, kind, now_s, nested=False)
        request.ahead_of_need = True
        chosen = place(Happiness(), nodes, request, now_s, self._rng).chosen
        return None if chosen is None else (nodes[chosen[0]], request, chosen[1])

    def _launch(
        self, node: NodeState, request: Request, room: Room, *, pinned: bool
    ) -> WorkerState:
        kind, now_s = request.kind, time.monotonic()
        how: Start = "fork" if node.has_loaded(kind) else "cold"
        victims = self._fleet.make_room(node, room)
        spec = self._fleet.spec(kind, pinned=pinned)
        # It counts as full until it is ready, so that no call waits on it that need not.
        worker = node.occupy(self._ids.next(), request, kind.concurrency, now_s)
        worker.pinned, worker.single_use = pinned, spec.keep_alive_s == 0
        self._counts.note_prewarm("worker", node, kind.function)
        ready = asyncio.get_running_loop().create_future()
        self._starts[worker.id] = _Start(node, kind, ready, how, now_s)
        self._bus.to_node(node.info.name, Dispatch(worker.id, [], spec, victims, room.unload))
        return worker
