"""Records the warmth policy's forecast for each recent minute, beside the calls that came."""

import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from roost.model.calls import Key
from roost.policy.nodes.profile import Profile
from roost.records.entities import PlannedMinutes

if TYPE_CHECKING:
    from roost.policy.warmth.plan import Want

KEPT_MINUTES = 120

# Packed, so that a function takes 4 KB: the minute, the counts as it began, and the plan for it.
_ENTRY = struct.Struct("<qqqfi")
_UNPLANNED = -1.0
_UNLOADED = -1


class Minute(NamedTuple):
    number: int
    # The calls that ended in this minute.
    calls: int
    cold_starts: int
    # The forecast chance of a call. None until the function had been called once.
    chance: float | None
    loaded: bool
    workers: int


class ForecastHistory:
    def __init__(self) -> None:
        self._entries: dict[Key, bytes] = {}

    def restore(self, stored: Iterable[PlannedMinutes]) -> None:
        self._entries = {(e.namespace, e.name): zlib.decompress(e.entries) for e in stored}

    def begin(
        self, minute: int, profiles: Mapping[Key, Profile], wants: Mapping[Key, "Want"]
    ) -> list[PlannedMinutes]:
        """Add a minute, and return what to store. Functions not in `profiles` are dropped."""
        entries, changed = {}, []
        for key, profile in profiles.items():
            want, own = wants.get(key), self._entries.get(key, b"")
            last_minute, last_calls, *_ = _ENTRY.unpack(own[-_ENTRY.size :]) if own else (0, -1)
            if last_minute > minute:
                # The clock has been set back, or a minute has another length.
                own = b""
            if not own or last_minute < minute:
                own += _ENTRY.pack(
                    minute, profile.calls, profile.cold_starts, want.chance if want else _UNPLANNED,
                    want.workers if want and want.app_loaded else _UNLOADED,
                )  # fmt: skip
            entries[key] = own = own[-KEPT_MINUTES * _ENTRY.size :]
            # An idle function's minutes are not worth a write. A restart takes them for unplanned.
            if profile.calls != last_calls:
                changed.append(PlannedMinutes(*key, zlib.compress(own, 1)))
        self._entries = entries
        return changed

    def unsaved(self, profiles: Mapping[Key, Profile]) -> list[PlannedMinutes]:
        """The entries of functions that were called in this minute, to be stored at a stop."""
        return [
            PlannedMinutes(*key, zlib.compress(own, 1))
            for key, own in self._entries.items()
            if key in profiles and profiles[key].calls != _ENTRY.unpack(own[-_ENTRY.size :])[1]
        ]

    def minutes(self, key: Key, profile: Profile) -> list[Minute]:
        """A function's recent minutes, oldest first and without gaps. The last is under way."""
        found, calls_after, cold_after = {}, profile.calls, profile.cold_starts
        entries = list(_ENTRY.iter_unpack(self._entries.get(key, b"")))
        for number, calls, cold, chance, workers in reversed(entries):
            plan = (None if chance == _UNPLANNED else chance, workers != _UNLOADED, max(workers, 0))
            ended, cold_ended = max(0, calls_after - calls), max(0, cold_after - cold)
            found[number] = Minute(number, ended, cold_ended, *plan)
            calls_after, cold_after = calls, cold
        if not found:
            return []
        numbers = range(max(min(found), max(found) - KEPT_MINUTES + 1), max(found) + 1)
        return [found.get(number) or Minute(number, 0, 0, None, False, 0) for number in numbers]
