"""The memory that plain `forecast` may spend on a server: what the nodes' calls do not need.

It goes to the zygotes and workers that save the most start time for their size, which is also the
order of eviction. Importing this loads no NumPy.

Eviction alone would not do: calls would wait for room, and loading ahead would fill it again.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from roost.model.calls import Key
from roost.model.limits import MB
from roost.policy.warmth.choice import HYSTERESIS, MAX_WORTH_MIN

# Idle apps may fill this much of the spare memory. The rest lets an unexpected call start.
IDLE_SHARE = 0.9
# What is at least this likely to be called in the minute is needed, however little is spare.
NEEDED_CHANCE = 1 / 30


class Zygote(NamedTuple):
    memory_bytes: int
    # The time that it saves a call.
    start_s: float
    is_loaded: bool


class Workers(NamedTuple):
    """The size and worth of one function's workers."""

    each_bytes: int
    # The time that one saves a call.
    start_s: float
    is_loaded: bool
    # How many are busy or stay anyway. Their memory is not spare, so they cost nothing more.
    in_use: int = 0
    # The app whose zygote they are forked from. None if they have their own, of `own_bytes`.
    app: Key | None = None
    own_bytes: int = 0
    # What one takes during a call, beyond `each_bytes`.
    growth_bytes: int = 0


class Spare(NamedTuple):
    """The nodes' memory that no call needs, and the sizes of what the policy may keep in it."""

    memory_bytes: int
    zygotes: Mapping[Key, Zygote]
    workers: Mapping[Key, Workers]


class _Candidate(NamedTuple):
    is_needed: bool
    saving_s_per_byte: float
    is_app: bool
    key: Key


def fit_to_spare(
    spare: Spare, apps: Mapping[Key, float], functions: Mapping[Key, tuple[float, int]]
) -> tuple[set[Key], dict[Key, int]]:
    """The apps that stay loaded, and how many workers each function gets.

    `apps` has the chance of each that is wanted, and `functions` the chance and the workers.
    What `spare` has no size for is not the policy's to unload, and gets all that it wants.
    """
    loaded = {key for key in apps if key not in spare.zygotes}
    counts = {key: count for key, (_, count) in functions.items() if key not in spare.workers}
    left_bytes = IDLE_SHARE * (spare.memory_bytes - _growth_bytes(spare, functions))
    for is_needed, _, is_app, key in sorted(_candidates(spare, apps, functions), reverse=True):
        room_bytes = math.inf if is_needed else max(left_bytes, 0)
        app = key if is_app else spare.workers[key].app
        cost_bytes = 0 if app is None or app in loaded else spare.zygotes[app].memory_bytes
        if not is_app:
            workers, (chance, wanted) = spare.workers[key], functions[key]
            cost_bytes += workers.own_bytes
            # The nth worker is taken to be needed 1/n as often as the first, as in eviction.
            likely = math.ceil(chance * MAX_WORTH_MIN)
            fitting = workers.in_use + (room_bytes - cost_bytes) / max(workers.each_bytes, 1)
            if (count := int(min(wanted, likely, fitting))) < 1 or cost_bytes > room_bytes:
                continue
            counts[key] = count
            cost_bytes += max(count - workers.in_use, 0) * workers.each_bytes
        elif cost_bytes > room_bytes:
            continue
        # Needed memory is not spare, so idle apps lose only their share of it.
        left_bytes -= IDLE_SHARE * cost_bytes if is_needed else cost_bytes
        if app is not None:
            loaded.add(app)
    return loaded, counts


def _growth_bytes(spare: Spare, functions: Mapping[Key, tuple[float, int]]) -> int:
    """Room for the likely calls that grow most, or they would evict what has just been loaded."""
    return max(
        (
            max(count - workers.in_use, 0) * workers.growth_bytes
            for key, (chance, count) in functions.items()
            if chance >= NEEDED_CHANCE and (workers := spare.workers.get(key))
        ),
        default=0,
    )


def _candidates(
    spare: Spare, apps: Mapping[Key, float], functions: Mapping[Key, tuple[float, int]]
) -> list[_Candidate]:
    def rate(key: Key, chance: float, thing: Zygote | Workers, size_bytes: int) -> _Candidate:
        chance *= HYSTERESIS if thing.is_loaded else 1 / HYSTERESIS
        saving = chance * thing.start_s / max(size_bytes, MB)
        return _Candidate(chance >= NEEDED_CHANCE, saving, isinstance(thing, Zygote), key)

    found = [
        rate(key, chance, zygote, zygote.memory_bytes)
        for key, chance in apps.items()
        if (zygote := spare.zygotes.get(key))
    ]
    return found + [
        rate(key, chance, workers, workers.own_bytes + count * workers.each_bytes)
        for key, (chance, count) in functions.items()
        if (workers := spare.workers.get(key))
    ]
