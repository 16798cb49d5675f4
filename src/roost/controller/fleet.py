"""Workers apart from their calls: what a new one is told, and which must go."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from roost.bus.messages import Evict, Outdate, Release, Unload, Vacate, Vacated, WorkerSpec
from roost.bus.transport import Bus
from roost.controller.catalog import Catalog
from roost.controller.cluster import Cluster
from roost.controller.counts import Counts
from roost.controller.settings import ControllerSettings
from roost.controller.vault import Vault
from roost.model.apps import FunctionSpec, Version, image_name
from roost.model.limits import MB, RETIRE_GRACE_S
from roost.policy.nodes.admission import Room
from roost.policy.nodes.eviction import free_up
from roost.policy.nodes.state import NodeState, WorkerKind, WorkerState, workers_of

# A node answers a moment after the grace at the latest.
VACATE_WITHIN_S = RETIRE_GRACE_S + 5
LOST_NODE_POLL_S = 0.25


def worker_kind(version: Version, spec: FunctionSpec, memory_mb: int | None) -> WorkerKind:
    return WorkerKind(
        version.id,
        f"{version.app}.{spec.name}",
        memory_mb,
        spec.cpu_cores,
        spec.fork and version.fork_hazard is None,
        image_name(version.id, (*spec.secrets, *dict(spec.env)), spec.setup and spec.name),
        spec.concurrency,
        spec.max_workers,
        spec.labels,
        bool(spec.image or spec.mounts),
        input_at=spec.input_at,
        input_bytes=spec.input_mb and spec.input_mb * MB,
    )


def shares_zygote(version: Version, spec: FunctionSpec) -> bool:
    """With secrets, `env=` or a setup it has a zygote of its own, which follows its workers."""
    kind = worker_kind(version, spec, None)
    return kind.forks and kind.image == version.id


class Fleet:
    def __init__(
        self,
        settings: ControllerSettings,
        cluster: Cluster,
        catalog: Catalog,
        vault: Vault,
        bus: Bus,
        counts: Counts,
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._catalog = catalog
        self._vault = vault
        self._bus = bus
        self._counts = counts
        # For each wait for a version's workers: the version, and the nodes yet to answer.
        self._vacating: dict[asyncio.Event, tuple[str, set[str]]] = {}

    def function(self, kind: WorkerKind) -> FunctionSpec:
        return self._catalog.versions[kind.version].functions[kind.function.partition(".")[2]]

    def spec(self, kind: WorkerKind, *, pinned: bool = False) -> WorkerSpec:
        version, function = self._catalog.versions[kind.version], self.function(kind)
        return WorkerSpec(
            version.code,
            self._catalog.credential(version.id),
            function,
            kind.memory_mb,
            version.fork_hazard if function.fork else "it has fork=False",
            self._vault.values(version.namespace, function),
            None if pinned else self.keep_alive_s(version, function),
            version.namespace,
            self._catalog.variables.shared(version.id),
            self._catalog.variables.own(version.id, function.name),
            self._catalog.obstacle(version, function),
            not version.ephemeral,
        )

    def keep_alive_s(self, version: Version, function: FunctionSpec) -> float | None:
        """None if the warmth policy decides."""
        if function.keep_alive_s is not None:
            return function.keep_alive_s
        return self._settings.default_keep_alive_s(ephemeral=version.ephemeral)

    def make_room(self, node: NodeState, room: Room) -> tuple[int, ...]:
        """Take what must go out of the picture. Returns the workers, for the dispatch to name."""
        for victim in room.evict:
            self._counts.note_eviction(node, victim)
            node.forget(victim.id)
        for image in room.unload:
            node.unload(image)
        return tuple([victim.id for victim in room.evict])

    def release(self, node: NodeState, worker_id: int, *, awaited: bool = False) -> None:
        """One of a worker's calls is over. It is `awaited` if more are queued."""
        node.release(worker_id)
        worker = node.idle.get(worker_id)
        if worker is not None and (worker.outdated or (worker.single_use and not awaited)):
            self.evict(node, worker)
        elif worker is not None:
            self.trim(worker.request.kind)

    def trim(self, kind: WorkerKind) -> None:
        """Evict idle workers past `max_workers`, which nested calls and other limits can leave."""
        if kind.max_workers is not None:
            workers = workers_of(self._cluster.nodes, kind)
            idle = [(node, each) for node, each in workers if not each.calls]
            idle.sort(key=lambda pair: (pair[1].holds_components, pair[1].pinned))
            for node, worker in idle[: max(0, len(workers) - kind.max_workers)]:
                self.evict(node, worker)

    def relieve(self, node: NodeState) -> None:
        """Unload what is worth least from a node that turns out to hold more than it may."""
        if node.free_bytes >= 0 or not node.workers:
            return
        # Whatever it was last used for stays, even if that alone is too much.
        latest = max(node.workers.values(), key=lambda w: (not w.request.ahead_of_need, w.since_s))
        request = replace(latest.request, ahead_of_need=True)
        freed = free_up(node, request, latest, -node.free_bytes, 0, time.monotonic())
        for worker in freed.workers:
            self._counts.note_eviction(node, worker)
            self.evict(node, worker)
        for image in freed.images:
            node.unload(image)
        if freed.images:
            self._bus.to_node(node.info.name, Unload(freed.images))

    def empty(self, node: NodeState, spared_versions: set[str]) -> None:
        """Unload what is idle on a node that is being drained."""
        for worker in list(node.idle.values()):
            self.evict(node, worker)
        if node.loaded:
            self._bus.to_node(node.info.name, Release(tuple(spared_versions), ()))

    def outdate(self, namespace: str, secret: str) -> None:
        """Replace the workers that have a secret's old value: idle ones now, others when done."""
        users = {
            (version.id, f"{version.app}.{function.name}")
            for version in self._catalog.versions.values()
            if version.namespace == namespace
            for function in version.functions.values()
            if secret in function.secrets
        }
        for node in self._cluster.nodes:
            for worker in list(node.workers.values()):
                if worker.request.kind[:2] in users:
                    worker.outdated = True
                    if not worker.calls:
                        self.evict(node, worker)
            self._bus.to_node(node.info.name, Outdate(tuple({v for v, _ in users}), secret))

    async def vacate(self, version: str) -> None:
        """Retire a version's idle workers on every node, and wait until they have exited."""
        answered, asked = asyncio.Event(), set(self._cluster.by_name)
        self._vacating[answered] = version, asked
        until_s = time.monotonic() + VACATE_WITHIN_S
        try:
            for name in list(asked):
                self._bus.to_node(name, Vacate(version))
            while asked & self._cluster.by_name.keys() and time.monotonic() < until_s:
                answered.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(answered.wait(), LOST_NODE_POLL_S)
        finally:
            del self._vacating[answered]

    def on_vacated(self, message: Vacated) -> None:
        for answered, (version, asked) in self._vacating.items():
            if version == message.version:
                asked.discard(message.node)
                answered.set()

    def evict(self, node: NodeState, worker: WorkerState) -> None:
        node.forget(worker.id)
        self._bus.to_node(node.info.name, Evict(worker.id))
