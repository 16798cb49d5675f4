"""What the warmth policy expected of each function's latest minutes, beside what came."""

import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from roost.policy.nodes.profile import Profile
from roost.scheduler.events import Key

if TYPE_CHECKING:
    from roost.policy.warmth.plan import Want

KEPT_MINUTES = 120

# Packed, so that a function takes 4 KB: the minute, the counts as it began, and the plan for it.
_ENTRY = struct.Struct("=qqqfi")
_UNPLANNED = -1.0
_UNLOADED = -1


class Minute(NamedTuple):
    number: int
    # Those that ended in it.
    calls: int
    cold_starts: int
    # Of a call. None until it had been called once.
    chance: float | None
    loaded: bool
    workers: int


class ForecastHistory:
    def __init__(self) -> None:
        self._entries: dict[Key, bytes] = {}

    def begin(
        self, minute: int, profiles: Mapping[Key, Profile], wants: Mapping[Key, "Want"]
    ) -> None:
        """Functions that are not among `profiles` are forgotten."""
        entries = {}
        for key, profile in profiles.items():
            want = wants.get(key)
            entry = _ENTRY.pack(
                minute, profile.calls, profile.cold_starts, want.chance if want else _UNPLANNED,
                want.workers if want and want.app_loaded else _UNLOADED,
            )  # fmt: skip
            entries[key] = (self._entries.get(key, b"") + entry)[-KEPT_MINUTES * _ENTRY.size :]
        self._entries = entries

    def minutes(self, key: Key, profile: Profile) -> list[Minute]:
        """Oldest first. The last is under way."""
        found, calls_after, cold_after = [], profile.calls, profile.cold_starts
        entries = list(_ENTRY.iter_unpack(self._entries.get(key, b"")))
        for number, calls, cold, chance, workers in reversed(entries):
            plan = (None if chance == _UNPLANNED else chance, workers != _UNLOADED, max(workers, 0))
            found.append(Minute(number, calls_after - calls, cold_after - cold, *plan))
            calls_after, cold_after = calls, cold
        return found[::-1]
