"""Puts files of counts by minute on one timeline, and makes a trace of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost.formats.tables import Table
from roost.formats.traces import limits
from roost.formats.traces.counts import count_batches
from roost.formats.traces.layouts import Kind, Layout
from roost.formats.traces.limits import DAY_MIN
from roost.formats.traces.names import Functions, keys_of
from roost.formats.traces.percentiles import Percentiles
from roost.formats.traces.trace import Counts, Trace, Window, summed_counts
from roost.model.errors import TooLarge
from roost.model.text import counted, some


def day_of(name: str) -> int | None:
    """Return the day in a file's name, such as 7 for `d07` or `day7`."""
    found = re.findall(
        r"(?<![a-z0-9])d(?:ay[-_ ]?)?(\d{1,3})(?![a-z0-9])", PurePath(name).name.lower()
    )
    return int(found[-1]) if found else None


@dataclass(eq=False)
class _File:
    """One file of counts. The lists have an entry for each batch of rows."""

    name: str
    # Counted from the midnight of its own day.
    minutes: NDArray[np.int64]
    # Those of its minutes whose counts are kept in `arrivals`.
    window: range = range(0)
    ids: list[NDArray[np.int32]] = field(default_factory=list)
    # A bit for each minute from its first to its last.
    active: list[NDArray[np.uint8]] = field(default_factory=list)
    calls: list[NDArray[np.int64]] = field(default_factory=list)
    arrivals: list[Counts] = field(default_factory=list)

    def fingerprint(self) -> tuple[str, int]:
        """Equal for the packed and the unpacked copy of a file."""
        arrays: list[NDArray[Any]] = [self.minutes, *self.ids, *self.calls, *self.active]
        name = PurePath(self.name).name if day_of(self.name) is not None else self.name
        return name.split(".csv")[0], hash(tuple(map(np.ndarray.tobytes, arrays)))


def _midnights(files: Sequence[_File]) -> dict[_File, int]:
    """Find the minute at which each file's day begins.

    Files without a day in their name follow the others in order of name. Such a file starts a new
    day, unless all its minutes are still free in the current one.
    """
    placed = {f: (day - 1) * DAY_MIN for f in files if (day := day_of(f.name)) is not None}
    end = max((at + int(f.minutes[-1]) + 1 for f, at in placed.items()), default=0)
    midnight = -(-end // DAY_MIN) * DAY_MIN
    taken: set[int] = set()
    for file in sorted((f for f in files if f not in placed), key=_natural_order):
        if not taken.isdisjoint(file.minutes.tolist()):
            midnight += (max(0, *taken) // DAY_MIN + 1) * DAY_MIN
            taken.clear()
        taken.update(file.minutes.tolist())
        placed[file] = midnight
    return placed


def _natural_order(file: _File) -> str:
    """A sort key by which `part2` comes before `part10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name.lower())


class Days:
    """Collects files of counts, and the tables of durations and memory that go with them.

    A window counts from the trace's first minute, which an archive may hold in its last file. So
    each file keeps the counts that the window would cover if no other file came. If that proves
    wrong, the files must be read again, with `window_by_file()` as `known_windows`.
    """

    def __init__(
        self, window: Window | None, known_windows: dict[str, range] | None = None
    ) -> None:
        self._window, self._known_windows = window, known_windows
        self._held_bytes = self._held_arrivals = 0
        self._originals: dict[tuple[str, int], _File] = {}
        self.files: list[_File] = []
        self.functions = Functions()
        self.percentiles = {kind: Percentiles(kind) for kind in (Kind.DURATIONS, Kind.MEMORY)}

    def window_by_file(self) -> dict[str, range]:
        """Give the window in each file's own minutes, for the files that it touches."""
        if not self._window:
            return {}
        placed = _midnights(self.files)
        start = min(at + int(file.minutes[0]) for file, at in placed.items())
        start += min(self._window.start_min, limits.MAX_SPAN_MIN)
        stop = start + min(self._window.length_min, limits.MAX_SPAN_MIN)
        return {
            file.name: range(start - at, stop - at)
            for file, at in placed.items()
            if start - at <= file.minutes[-1] and file.minutes[0] < stop - at
        }

    def has_kept_the_window(self) -> bool:
        windows = self.window_by_file()
        return all(file.window == windows.get(file.name, range(0)) for file in self.files)

    def add_counts(self, name: str, table: Table, layout: Layout) -> None:
        minutes = np.fromiter(layout.minutes, np.int64)
        self.files.append(file := _File(name, minutes))
        file.window = (self._known_windows or self.window_by_file()).get(name, range(0))
        low, high = np.searchsorted(minutes, [file.window.start, file.window.stop])
        for batch, counts in count_batches(table, list(layout.minutes.values())):
            triggers = batch.names(layout.columns.get("trigger"))
            ids = self.functions.add(keys_of(batch, layout.columns), triggers, day_of(name) or 0)
            file.ids.append(ids)
            self._held_bytes += len(ids) * (int(minutes[-1] - minutes[0]) // 8 + 1)
            limits.check_bitmap(len(self.functions), 8 * self._held_bytes // len(self.functions))
            file.active.append(_packed(counts != 0, minutes - minutes[0]))
            file.calls.append(counts.sum(axis=1))
            row, column = np.nonzero(counts[:, low:high])
            minute = (minutes[low + column] - file.window.start).astype(np.int32)
            file.arrivals.append(Counts(ids[row], minute, counts[row, low + column]))
            self._held_arrivals += len(row)
            limits.check_arrivals(self._held_arrivals)
        if (original := self._originals.setdefault(file.fingerprint(), file)) is not file:
            table.notes.append(f"Left out {self.files.pop().name}, a copy of {original.name}.")

    def trace(self, notes: list[str]) -> Trace:
        placed = _midnights(self.files)
        first = min(at + int(file.minutes[0]) for file, at in placed.items())
        minutes = max(at + int(file.minutes[-1]) for file, at in placed.items()) + 1 - first
        if minutes > limits.MAX_SPAN_MIN:
            raise TooLarge(
                f"the days in the files' names span {minutes // DAY_MIN:,} days, "
                f"past the limit of {limits.MAX_SPAN_MIN // DAY_MIN} days"
            )
        notes += _timeline_notes(placed, first, minutes)
        trace = self.functions.empty_trace("Azure Functions 2019", first, minutes, notes)
        repeats = sum(_merge(trace, f, at + int(f.minutes[0]) - first) for f, at in placed.items())
        if repeats:
            trace.notes.append(
                f"Added {counted(repeats, 'row')} to an earlier one of the same function."
            )
        if self._window:
            trace.arrivals = summed_counts([part for file in placed for part in file.arrivals])
        days = {day for file in placed if (day := day_of(file.name)) is not None}
        for table in self.percentiles.values():
            table.join(trace, list(self.functions), days)
        return trace


def _packed(is_busy: NDArray[np.bool_], offsets: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Pack each row into bits, with its columns at `offsets` and zeros in the gaps."""
    if len(offsets) > offsets[-1]:
        return np.packbits(is_busy, axis=1)
    spread = np.zeros((len(is_busy), offsets[-1] + 1), np.bool_)
    spread[:, offsets] = is_busy
    return np.packbits(spread, axis=1)


def _merge(trace: Trace, file: _File, start_min: int) -> int:
    """Move a file's activity into the trace, and return how many rows repeat a function."""
    byte, bit = divmod(start_min, 8)
    for ids, active, calls in zip(file.ids, file.active, file.calls, strict=True):
        wider = np.pad(active, ((0, 0), (1, 1))).astype(np.uint16)
        shifted = (wider[:, 1:] >> bit | wider[:, :-1] << (8 - bit)).astype(np.uint8)
        target = trace.active[:, byte : byte + shifted.shape[1]]
        np.bitwise_or.at(target, ids, shifted[:, : target.shape[1]])
        np.add.at(trace.calls, ids, calls)
    file.active.clear()
    rows = [function for ids in file.ids for function in ids.tolist()]
    return len(rows) - len(set(rows))


def _timeline_notes(placed: dict[_File, int], first: int, minutes: int) -> list[str]:
    notes = []
    undated = [
        f"{f.name} is day {at // DAY_MIN + 1}" for f, at in placed.items() if day_of(f.name) is None
    ]
    if undated and len(placed) > 1:
        notes.append(f"Placed files with no day in the name in order of name: {some(undated, 3)}.")
    covered = np.zeros(minutes, np.bool_)
    for file, at in placed.items():
        covered[file.minutes + at - first] = True
    if not covered.all():
        day, minute = divmod(first + int(covered.argmin()), DAY_MIN)
        notes.append(
            f"Took {counted(int((~covered).sum()), 'minute')} that no file covers as silence; "
            f"the first is minute {minute + 1} of day {day + 1}."
        )
    return notes
