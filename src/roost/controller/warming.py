"""Starts workers ahead of their calls: for a release, and to keep `min_warm`."""

import asyncio
import logging
import time
from dataclasses import dataclass
from random import Random

from roost.bus.messages import Dispatch
from roost.bus.transport import Bus
from roost.controller.catalog import Catalog, describe_failure
from roost.controller.cluster import Cluster
from roost.controller.fleet import Fleet, worker_kind
from roost.controller.live import Ids
from roost.controller.profiles import Profiles
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Failure
from roost.model.errors import LoadFailed
from roost.policy.nodes.place import place
from roost.policy.nodes.scoring import Happiness
from roost.policy.nodes.state import NodeState, WorkerKind, workers_of

# After a start has failed, `min_warm` leaves the function alone for this long.
RETRY_AFTER_S = 10.0
# A release replaces this many of a function's warm workers at most; more follow on demand.
MAX_CARRIED_OVER = 8

log = logging.getLogger("roost")


@dataclass(slots=True)
class _Start:
    node: NodeState
    kind: WorkerKind
    # None once it is ready.
    failure: asyncio.Future[Failure | None]


class Warmer:
    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        fleet: Fleet,
        profiles: Profiles,
        bus: Bus,
        ids: Ids,
    ) -> None:
        self._cluster = cluster
        self._catalog = catalog
        self._fleet = fleet
        self._profiles = profiles
        self._bus = bus
        self._ids = ids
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

    def on_ready(self, worker_id: int) -> None:
        if (start := self._starts.pop(worker_id, None)) is not None:
            start.node.release(worker_id, start.kind.concurrency - 1)
            self._fleet.release(start.node, worker_id)
            start.failure.set_result(None)

    def on_gone(self, worker_id: int, failure: Failure | None) -> None:
        if (start := self._starts.pop(worker_id, None)) is not None:
            failure = failure or Failure("crash", "its worker ended before it was ready")
            if start.kind.version in {version.id for version in self._catalog.current.values()}:
                log.warning("%s could not be kept warm: %s", start.kind.function, failure.message)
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
        if old is not None and spec.name in old.functions:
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
        now_s, nodes = time.monotonic(), self._cluster.nodes
        request = self._profiles.predict(version.namespace, kind, now_s, nested=False)
        request.ahead_of_need = True
        chosen = place(Happiness(), nodes, request, now_s, self._rng).chosen
        if chosen is None or (chosen[1].evict and not evicting):
            return None
        node, victims = nodes[chosen[0]], tuple(victim.id for victim in chosen[1].evict)
        for victim in victims:
            node.forget(victim)
        worker_id = self._ids.next()
        # It counts as full until it is ready, so that no call waits on it that need not.
        node.occupy(worker_id, request, kind.concurrency, now_s).pinned = pinned
        start = _Start(node, kind, asyncio.get_running_loop().create_future())
        self._starts[worker_id] = start
        spec = self._fleet.spec(kind, pinned=pinned)
        self._bus.to_node(node.info.name, Dispatch(worker_id, [], spec, victims))
        return start.failure
