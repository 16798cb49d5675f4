"""Carries out the warmth policy: unloads as each minute begins, and loads a little ahead of need.

Whatever a call has started stays until its minute ends. A function with a `keep_alive_s` is left
to its invoker's timer.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from roost.bus.messages import Release
from roost.bus.supervision import chore
from roost.bus.transport import Bus
from roost.controller.activity import Activities
from roost.controller.catalog import Catalog
from roost.controller.causes import Causes
from roost.controller.cluster import Cluster
from roost.controller.counts import Counts
from roost.controller.fleet import Fleet, shares_zygote
from roost.controller.forecasts import Forecasts
from roost.controller.hindsight import Hindsight
from roost.controller.profiles import Key, Profiles
from roost.controller.settings import ControllerSettings
from roost.controller.warming import Warmer
from roost.model.apps import FunctionSpec, Version
from roost.model.components import HOST_FUNCTION
from roost.model.errors import Unavailable
from roost.policy.nodes.profile import Profile
from roost.policy.nodes.state import NodeState, WorkerState
from roost.policy.warmth.timing import lead_s, release_stay_min
from roost.policy.warmth.unloading import keep_zygotes, rank_workers

if TYPE_CHECKING:
    from roost.policy.warmth.plan import Want

LOOK_EVERY_MIN = 1 / 60

# By version and APP.FUNCTION.
Workers = dict[tuple[str, str], list[tuple[NodeState, WorkerState]]]


class Warmth:
    def __init__(
        self,
        settings: ControllerSettings,
        catalog: Catalog,
        cluster: Cluster,
        fleet: Fleet,
        warmer: Warmer,
        profiles: Profiles,
        firings: Callable[[], Iterable[tuple[Key, float | None]]],
        activities: Activities,
        causes: Causes,
        bus: Bus,
        counts: Counts,
    ) -> None:
        self.forecasts = Forecasts(settings, activities, catalog)
        self.hindsight = Hindsight()
        # The last one that has been planned and acted on.
        self.minute: int | None = None
        self._settings = settings
        self._catalog = catalog
        self._cluster = cluster
        self._fleet = fleet
        self._warmer = warmer
        self._profiles = profiles
        self._firings = firings
        self._activities = activities
        self._causes = causes
        self._bus = bus
        self._counts = counts
        self._wants: list[dict[Key, Want]] = []
        # What is still to be loaded for these minutes: by when, and for which function.
        self._coming: list[tuple[float, Key, Want]] = []
        self._warmed_firings: dict[Key, float] = {}

    async def run(self) -> None:
        while True:
            with chore("controller", "the warmth policy", "warmth_failed"):
                await self._look()
            left_min = 1 - self._settings.clock_min() % 1
            await asyncio.sleep(min(left_min, LOOK_EVERY_MIN) * self._settings.minute_s + 0.001)

    async def _look(self) -> None:
        minute = int(self._settings.clock_min())
        if minute != self.minute:
            await self._begin(minute)
        now_min = self._settings.clock_min()
        due = [each for each in self._coming if each[0] <= now_min]
        firings = self._firings_soon()
        if due or firings.items() - self._warmed_firings.items():
            workers = self._workers()
            self._coming = [each for each in self._coming if each[0] > now_min]
            self._coming += [each for each in due if not self._load(*each[1:], workers)]
            self._warmed_firings = {
                key: at
                for key, at in firings.items()
                if self._warmed_firings.get(key) == at or self._start_workers(key, 1, workers)
            }

    async def _begin(self, minute: int) -> None:
        began_s, minute_s = time.monotonic(), self._settings.minute_s
        with suppress(Unavailable):
            await self._activities.forget_distant(minute)
        self._note_running_calls()
        longest_s = max(map(self._lead_s, self._activities.pasts), default=0.0)
        plan = await self.forecasts.plan(minute, math.ceil(longest_s / minute_s))
        self._wants = plan.wants if plan else [{}]
        self.hindsight.begin(minute, self._deployed_profiles(), self._wants[0])
        self._causes.unloaded = plan.why_unloaded if plan else {}
        self._coming = [
            (minute + ahead - self._lead_s(key) / minute_s, key, want)
            for ahead, wants in enumerate(self._wants)
            for key, want in wants.items()
            if want.app_loaded
        ]
        # The likeliest first, in case there is no room for all.
        self._coming.sort(key=lambda each: -each[2].chance)
        self._unload(minute, began_s)
        self.minute = minute

    def _deployed_profiles(self) -> dict[Key, Profile]:
        profiles = self._profiles.by_key.items()
        return {key: each for key, each in profiles if self._catalog.current_function(*key)}

    def _note_running_calls(self) -> None:
        """Idle time begins when a call ends."""
        for (version_id, name), workers in self._workers().items():
            busy = [each for _, each in workers if each.calls and not each.request.ahead_of_need]
            if (version := self._catalog.versions.get(version_id)) and not version.ephemeral:
                for worker in busy:
                    self._activities.note((version.namespace, name), worker.id, len(busy))

    # Unloading.

    def _unload(self, minute: int, began_s: float) -> None:
        # Also what would have to be loaded again at once.
        wanted: dict[Key, int] = dict.fromkeys(self._firings_soon(), 1)
        apps: dict[str, float] = {}
        for start_min, key, want in self._coming:
            if start_min <= minute and (found := self._governed(key)):
                wanted[key] = max(wanted.get(key, 0), want.workers)
                if shares_zygote(*found):
                    saved_s = want.chance * self._profiles.cold_s(key)
                    apps[found[0].id] = apps.get(found[0].id, 0.0) + saved_s
        spared = self._newly_released(minute)
        for (version_id, name), workers in self._workers().items():
            version = self._catalog.versions.get(version_id)
            if version is not None and version_id not in spared:
                key, current = (version.namespace, name), self._catalog.is_current(version)
                self._trim(version, key, workers, wanted.get(key, 0) if current else 0, began_s)
        self._release_zygotes(apps, spared)

    def _trim(
        self,
        version: Version,
        key: Key,
        workers: list[tuple[NodeState, WorkerState]],
        wanted: int,
        began_s: float,
    ) -> None:
        spec = version.functions[key[1].partition(".")[2]]
        governed = self._fleet.keep_alive_s(version, spec) is None
        want = self._wants[0].get(key)
        for node, worker in rank_workers(workers, wanted, want.chance if want else None, began_s):
            if governed:
                self._counts.note_unload(node, worker)
                self._fleet.evict(node, worker)

    def _release_zygotes(self, apps: dict[str, float], spared: set[str]) -> None:
        for node, kept, unwanted in keep_zygotes(self._cluster.nodes, apps):
            if node.loaded or node.loading:
                self._bus.to_node(node.info.name, Release(tuple(spared), tuple(kept)))
            # One that is still loading, or has a keep-alive, is charged until a heartbeat lacks it.
            for image in node.loaded.keys() & unwanted:
                version_id = image.partition(":")[0]
                if version_id not in spared and not self._has_keep_alive(version_id):
                    node.unload(image)

    def _has_keep_alive(self, version_id: str) -> bool:
        version = self._catalog.versions.get(version_id)
        return version is not None and any(
            self._fleet.keep_alive_s(version, spec) for spec in version.functions.values()
        )

    def _newly_released(self, minute: int) -> set[str]:
        """A release stays loaded for a while, until its first call hands it to the policy."""
        catalog = self._catalog
        stay_min = release_stay_min(self._settings.warmth)
        spared = catalog.staged_versions()
        for version in catalog.current.values():
            released_min = catalog.released_at.get(version.id, 0.0) // self._settings.minute_s
            if 0 <= minute - released_min <= stay_min:
                keys = ((version.namespace, f"{version.app}.{name}") for name in version.functions)
                pasts = filter(None, map(self._activities.pasts.get, keys))
                if all(past.last_minute < released_min for past in pasts):
                    spared.add(version.id)
        return spared

    # Loading.

    def _load(self, key: Key, want: "Want", workers: Workers) -> bool:
        """Whether that is done with. If not, there was no room, and it is tried again."""
        if (found := self._governed(key)) is None:
            return True
        # A host is started for one program on one node, so only its zygote can be there ahead.
        if want.workers and found[1].name != HOST_FUNCTION:
            return self._start_workers(key, want.workers, workers, want.chance)
        return not shares_zygote(*found) or self._warmer.preload(*found)

    def _start_workers(self, key: Key, count: int, workers: Workers, chance: float = 1.0) -> bool:
        if (found := self._catalog.current_function(*key)) is None:
            return True
        version, spec = found
        memory_mb = self._causes.memory_asked_mb(version, key[1]) or spec.memory_mb
        present = workers[version.id, key[1]]
        while len(present) < min(count, spec.max_workers or count):
            if (started := self._warmer.start_ahead(version, spec, memory_mb)) is None:
                return False
            started[1].chance = chance / (len(present) + 1)
            present.append(started)
        return True

    def _firings_soon(self) -> dict[Key, float]:
        now, soon = time.time(), {}
        for key, at in self._firings():
            if at is None or at - now > lead_s(self._profiles.cold_s(key)):
                continue
            if (found := self._catalog.current_function(*key)) is not None:
                keep_alive_s = self._fleet.keep_alive_s(*found)
                if keep_alive_s is None or keep_alive_s > max(0.0, at - now):
                    soon[key] = at
        return soon

    def _governed(self, key: Key) -> tuple[Version, FunctionSpec] | None:
        found = self._catalog.current_function(*key)
        return found if found and self._fleet.keep_alive_s(*found) is None else None

    def _workers(self) -> Workers:
        workers: Workers = defaultdict(list)
        for node in self._cluster.nodes:
            for worker in node.workers.values():
                workers[worker.request.kind[:2]].append((node, worker))
        return workers

    def _lead_s(self, key: Key) -> float:
        return lead_s(self._profiles.cold_s(key), self._settings.minute_s)
