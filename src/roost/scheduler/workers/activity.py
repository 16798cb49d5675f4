"""Records the minutes in which each deployed function was used, for the warmth policy.

This is what is stored, and not a policy's own state. So a restart relearns from it, also under
another policy or a later release's forecast.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from roost.model.calls import Key
from roost.policy.warmth.timing import REMEMBERED_PEAKS
from roost.records.entities import Activity
from roost.scheduler.journal import Journal

KEPT_MIN = 15 * 1440


class Past(NamedTuple):
    last_minute: int
    # Bit n is set if it was in use n minutes before that.
    minutes: int
    # The most workers that it used at once in its latest minutes, the last one last.
    peaks: tuple[int, ...]


@dataclass(slots=True)
class _Minute:
    number: int
    workers: set[int] = field(default_factory=set)
    peak: int = 0


class Activities:
    def __init__(self, journal: Journal) -> None:
        self.pasts: dict[Key, Past] = {}
        self._journal = journal
        self._latest: dict[Key, _Minute] = {}

    def restore(self, stored: Iterable[Activity]) -> None:
        for each in stored:
            minutes = int.from_bytes(zlib.decompress(each.minutes), "little")
            self.pasts[each.namespace, each.name] = Past(each.last_minute, minutes, each.peaks)

    def note(self, key: Key, number: int, worker: int, running: int) -> None:
        """Note that a worker runs a call in this minute, while `running` calls run in all."""
        latest = self._latest.get(key)
        if latest is None or latest.number != number:
            latest = self._latest[key] = _Minute(number)
        latest.workers.add(worker)
        # Batched calls run on fewer workers, and calls one after another may use more.
        if (peak := min(running, len(latest.workers))) > latest.peak:
            latest.peak = peak
            self._save(key, _with_minute(self.pasts.get(key), number, peak))

    def is_in_use(self, key: Key, minute: int) -> bool:
        return key in self._latest and self._latest[key].number == minute

    def forget_distant(self, minute: int) -> list[Key]:
        """Forget the functions whose activity is too old or far in the future, and return them."""
        keys = [k for k, past in self.pasts.items() if abs(past.last_minute - minute) > KEPT_MIN]
        for key in keys:
            del self.pasts[key]
            self._latest.pop(key, None)
        return keys

    def _save(self, key: Key, past: Past) -> None:
        self.pasts[key] = past
        raw = past.minutes.to_bytes((past.minutes.bit_length() + 7) // 8, "little")
        packed = zlib.compress(raw, 1)
        self._journal.save_entity(Activity(*key, past.last_minute, packed, past.peaks))


def _with_minute(past: Past | None, minute: int, peak: int) -> Past:
    if past is None or abs(minute - past.last_minute) > KEPT_MIN:
        return Past(minute, 1, (peak,))
    later_min = minute - past.last_minute
    if later_min == 0:
        return past._replace(peaks=(*past.peaks[:-1], max(peak, past.peaks[-1])))
    # If the clock was set back, what now lies in the future is dropped.
    minutes = past.minutes << later_min if later_min > 0 else past.minutes >> -later_min
    return Past(minute, minutes & (1 << KEPT_MIN) - 1 | 1, (*past.peaks, peak)[-REMEMBERED_PEAKS:])
