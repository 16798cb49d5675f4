"""Carries out the warmth policy: unloads as each minute begins, and loads a little ahead of need.

Whatever a call has started stays until its minute ends. A function with a `keep_alive_s` is left
to its invoker's timer.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from roost.bus.messages import Release
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Key
from roost.model.components import HOST_FUNCTION
from roost.policy.nodes.state import NodeState, WorkerState
from roost.policy.warmth.spare import Spare
from roost.policy.warmth.timing import lead_s, release_stay_min
from roost.policy.warmth.unloading import keep_zygotes, rank_workers
from roost.scheduler.apps import shares_zygote, worker_kind
from roost.scheduler.events import Firings, LookAhead, MinuteBegan, MinutePlanned
from roost.scheduler.state import State
from roost.scheduler.workers import pool, prewarm
from roost.scheduler.workers.spare_memory import measure_spare

if TYPE_CHECKING:
    from roost.policy.warmth.plan import Want

# By version and APP.FUNCTION.
Workers = dict[tuple[str, str], list[tuple[NodeState, WorkerState]]]


class Horizon(NamedTuple):
    # How many minutes ahead the forecast must look, for the slowest app to be loaded in time.
    ahead_min: int
    # The functions whose activity is too old to keep.
    forgotten: list[Key]
    spare: Spare


def begin_minute(state: State, event: MinuteBegan) -> Horizon:
    forgotten = state.activities.forget_distant(event.minute)
    # Idle time begins when a call ends.
    for (version_id, name), workers in _workers(state).items():
        busy = [each for _, each in workers if each.calls and not each.request.is_prewarm]
        if (version := state.apps.versions.get(version_id)) and not version.ephemeral:
            for worker in busy:
                key = (version.namespace, name)
                state.activities.note(key, event.minute, worker.id, len(busy))
    longest_min = max((_lead_min(state, key) for key in state.activities.pasts), default=0.0)
    return Horizon(math.ceil(longest_min), forgotten, measure_spare(state))


def follow_plan(state: State, event: MinutePlanned) -> None:
    state.warmth.why_unloaded = event.why_unloaded
    state.warmth.coming = [
        (event.minute + ahead - _lead_min(state, key), key, want)
        for ahead, wants in enumerate(event.wants)
        for key, want in wants.items()
        if want.app_loaded
    ]
    # The likeliest first, in case there is no room for all.
    state.warmth.coming.sort(key=lambda each: -each[2].chance)
    _unload(state, event)


def look_ahead(state: State, event: LookAhead) -> None:
    plan, now_min = state.warmth, state.now_min
    due = [each for each in plan.coming if each[0] <= now_min]
    firings = _firings_soon(state, event.firings)
    if due or firings.items() - plan.warmed_firings.items():
        workers = _workers(state)
        plan.coming = [each for each in plan.coming if each[0] > now_min]
        plan.coming += [each for each in due if not _load(state, *each[1:], workers)]
        plan.warmed_firings = {
            key: at
            for key, at in firings.items()
            if plan.warmed_firings.get(key) == at or _start_workers(state, key, 1, workers)
        }


def _unload(state: State, plan: MinutePlanned) -> None:
    # Also keep whatever would have to be loaded again at once.
    wanted: dict[Key, int] = dict.fromkeys(_firings_soon(state, plan.firings), 1)
    savings_s: dict[str, float] = defaultdict(float)
    for start_min, key, coming in state.warmth.coming:
        if start_min <= plan.minute and (found := _governed(state, key)):
            wanted[key] = max(wanted.get(key, 0), coming.workers)
            if shares_zygote(*found):
                savings_s[found[0].id] += coming.chance * state.profiles.cold_s(key)
    spared = _newly_released(state, plan.minute)
    for (version_id, name), workers in _workers(state).items():
        if (version := state.apps.versions.get(version_id)) is None or version_id in spared:
            continue
        key, spec = (version.namespace, name), version.functions[name.partition(".")[2]]
        count = wanted.get(key, 0) if state.apps.is_current(version) else 0
        chance = want.chance if (want := plan.wants[0].get(key)) else None
        for node, worker in rank_workers(workers, count, chance, plan.began_s):
            if pool.keep_alive_s(state, version, spec) is None:
                state.counters.unloads += 1
                state.log("debug", "unloaded", function=name, node=node.info.name)
                pool.evict(state, node, worker)
    _release_zygotes(state, dict(savings_s), spared)


def _release_zygotes(state: State, savings_s: dict[str, float], spared: set[str]) -> None:
    for node, kept, unwanted in keep_zygotes(state.nodes, savings_s):
        if node.loaded or node.loading:
            state.send(node, Release(tuple(spared), tuple(kept)))
        # One that is still loading, or has a keep-alive, is charged until a heartbeat lacks it.
        for image in node.loaded.keys() & unwanted:
            version_id = image.partition(":")[0]
            if version_id not in spared and not _has_keep_alive(state, version_id):
                node.unload(image)


def _has_keep_alive(state: State, version_id: str) -> bool:
    version = state.apps.versions.get(version_id)
    return version is not None and any(
        pool.keep_alive_s(state, version, spec) for spec in version.functions.values()
    )


def _newly_released(state: State, minute: int) -> set[str]:
    """The versions that stay loaded because they were just released and are not yet called."""
    apps, stay_min = state.apps, release_stay_min(state.settings.warmth)
    spared = set(apps.staged)
    for version in apps.current.values():
        if (released_at := apps.released_at.get(version.id)) is None:
            continue
        if 0 <= minute - (released_min := released_at // state.settings.minute_s) <= stay_min:
            keys = ((version.namespace, f"{version.app}.{name}") for name in version.functions)
            pasts = filter(None, map(state.activities.pasts.get, keys))
            if all(past.last_minute < released_min for past in pasts):
                spared.add(version.id)
    return spared


def _load(state: State, key: Key, want: "Want", workers: Workers) -> bool:
    """Load what is wanted for a function. Returns False if there was no room for it yet."""
    if (found := _governed(state, key)) is None:
        return True
    # A host is started for one program on one node, so only its zygote can be there ahead.
    if want.workers and found[1].name != HOST_FUNCTION:
        return _start_workers(state, key, want.workers, workers, want.chance)
    return not shares_zygote(*found) or prewarm.preload(state, *found)


def _start_workers(
    state: State, key: Key, count: int, workers: Workers, chance: float = 1.0
) -> bool:
    if (found := state.apps.current_function(*key)) is None:
        return True
    version, spec = found
    # Its last call may have had a memory limit of its own.
    last = state.warmth.last_kinds.get(key)
    asked_mb = last.memory_mb if last is not None and last.version == version.id else None
    kind = worker_kind(version, spec, asked_mb or spec.memory_mb)
    present = workers[version.id, key[1]]
    while len(present) < min(count, spec.max_workers or count):
        if (started := prewarm.start_ahead(state, kind)) is None:
            return False
        started[1].chance = chance / (len(present) + 1)
        present.append(started)
    return True


def _firings_soon(state: State, firings: Firings) -> dict[Key, float]:
    now, soon = state.now.wall_s, {}
    for key, at in firings:
        if at is None or at - now > lead_s(state.profiles.cold_s(key)):
            continue
        if (found := state.apps.current_function(*key)) is not None:
            keep_alive_s = pool.keep_alive_s(state, *found)
            if keep_alive_s is None or keep_alive_s > max(0.0, at - now):
                soon[key] = at
    return soon


def _governed(state: State, key: Key) -> tuple[Version, FunctionSpec] | None:
    found = state.apps.current_function(*key)
    return found if found and pool.keep_alive_s(state, *found) is None else None


def _workers(state: State) -> Workers:
    workers: Workers = defaultdict(list)
    for node in state.nodes:
        for worker in node.workers.values():
            workers[worker.request.kind[:2]].append((node, worker))
    return workers


def _lead_min(state: State, key: Key) -> float:
    minute_s = state.settings.minute_s
    return lead_s(state.profiles.cold_s(key), minute_s) / minute_s
