"""Notes each function's use, and says why a call found no warm worker."""

from roost.bus.messages import WorkerSpec
from roost.controller.activity import Activities
from roost.controller.catalog import Catalog
from roost.controller.cluster import Cluster
from roost.controller.profiles import Key
from roost.policy.nodes.admission import Room
from roost.policy.nodes.state import WorkerKind, workers_of


class Causes:
    def __init__(self, catalog: Catalog, cluster: Cluster, activities: Activities) -> None:
        # The warmth policy's own words, for this minute.
        self.unloaded: dict[Key, str] = {}
        self._catalog = catalog
        self._cluster = cluster
        self._activities = activities
        # For whom a function's worker was evicted, until its next call.
        self._evicted_for: dict[Key, str] = {}

    def note_use(self, kind: WorkerKind, worker: int, running: int) -> None:
        version = self._catalog.versions[kind.version]
        key = (version.namespace, kind.function)
        self._evicted_for.pop(key, None)
        if not version.ephemeral:
            self._activities.note(key, worker, running)

    def note_evictions(self, room: Room, kind: WorkerKind) -> None:
        namespace = self._catalog.versions[kind.version].namespace
        for victim in room.evict:
            if version := self._catalog.versions.get(victim.request.kind.version):
                # Another tenant's names are not this one's to see.
                name = kind.function if version.namespace == namespace else "another function"
                self._evicted_for[version.namespace, victim.request.kind.function] = name

    def why_not_warm(self, kind: WorkerKind, spec: WorkerSpec) -> str:
        version = self._catalog.versions[kind.version]
        key = (version.namespace, kind.function)
        if others := workers_of(self._cluster.nodes, kind):
            who = "its worker was" if len(others) == 1 else f"its {len(others):,} workers were"
            if all(worker.calls for _, worker in others):
                return f"{who} busy or still starting"
            return f"{who} busy, on a worse node, or under another memory limit"
        if key in self._evicted_for:
            return f"its worker had been evicted to make room for {self._evicted_for[key]}"
        if version.ephemeral:
            return "nothing is loaded ahead of a run's calls"
        if key not in self._activities.pasts:
            return "it had not been called before"
        if spec.keep_alive_s is not None:
            return f"it has a fixed keep-alive of {spec.keep_alive_s:g} s, and is not loaded ahead"
        if key in self.unloaded and not self._activities.is_in_use(key):
            return self.unloaded[key]
        return "it was meant to be loaded, but its worker had ended or found no room"
