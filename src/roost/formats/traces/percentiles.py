"""Reads Azure's tables of durations and of memory, and joins them to a trace's functions."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from roost.formats.tables import Table
from roost.formats.traces.layouts import DURATION_COLUMNS, MEMORY_COLUMNS, Kind
from roost.formats.traces.names import Index, Key, keys_of
from roost.formats.traces.trace import Trace
from roost.model.text import counted

# Azure rounds durations to milliseconds, and a slowdown cannot be measured against zero.
SHORTEST_S = 0.001
# So few rows are freed before the garbage collector takes them for old, which halves the time.
_BATCH_ROWS = 500


class Percentiles:
    """One kind of table over all its files. Each key gets the weighted mean of its rows."""

    def __init__(self, kind: Kind) -> None:
        self._name, self._is_memory = kind.value, kind is Kind.MEMORY
        self._roles = MEMORY_COLUMNS if self._is_memory else DURATION_COLUMNS
        self._keys = Index[Key]()
        # For each key: the weighted sums of the mean and the percentiles, and last the weight.
        self._sums = np.zeros((0, len(self._roles) + 1))
        self._rows_by_note: Counter[str] = Counter()
        self._days: set[int | None] = set()

    def add(self, table: Table, columns: dict[str, int], day: int | None) -> None:
        self._days.add(day)
        for batch in table.batches(size=_BATCH_ROWS):
            values = np.column_stack(
                [batch.numbers(columns.get(role), signed=True) for role in self._roles]
            )
            values[values <= 0 if self._is_memory else values < 0] = np.nan
            unknown = np.isnan(values)
            usable = (~unknown).sum(axis=1) > 0
            gaps = unknown.any(axis=1) & usable
            self._rows_by_note["Filled in empty or invalid values from their neighbours in"] += (
                gaps.sum()
            )
            self._rows_by_note["Counted zero as 1 ms in"] += (values == 0).any(axis=1).sum()
            self._rows_by_note["Found no valid value in, and left out,"] += (~usable).sum()
            for row in np.flatnonzero(gaps):
                _interpolate(values[row])
            values[values == 0] = SHORTEST_S * 1000
            values[:, 1:].sort(axis=1)
            ids = self._keys.numbers(compress(keys_of(batch, columns), usable))
            if len(self._keys) > len(self._sums):
                self._sums = np.pad(self._sums, ((0, len(self._keys)), (0, 0)))
            weights = np.fmax(batch.numbers(columns.get("weight"), signed=True, whole=True), 1)[
                :, None
            ]
            np.add.at(self._sums, ids, np.hstack([values * weights, weights])[usable])

    def join(self, trace: Trace, keys: Sequence[Key], days: set[int]) -> None:
        """Set the trace's durations or memory. `keys` are its functions, and `days` its days."""
        if not self._days:
            return
        notes = trace.notes
        for note, rows in (+self._rows_by_note).items():
            notes.append(f"{note} {counted(rows, 'row')} of {self._name}.")
        values, is_by_function = self._of_functions(keys)
        if not (known := ~np.isnan(values[:, 0])).any():
            notes.append(f"Left out the table of {self._name}: no function matches it.")
            return
        if None not in self._days and (without := sorted(days - self._days)):
            listed = ", ".join(map(str, without))
            notes.append(f"No {self._name} file covers day {listed}; other days' values are used.")
        if not self._is_memory:
            trace.duration_s = filled_in(values[:, 1:] / 1000, "durations", "function", notes)
            return
        of_apps = np.full((len(trace.apps), values.shape[1]), np.nan)
        of_apps[trace.app_of[known]] = 0 if is_by_function else values[known]
        if is_by_function:
            np.add.at(of_apps, trace.app_of[known], values[known])
            notes.append("Added up the memory of functions to get that of their apps.")
        memory_mb = filled_in(of_apps, "memory", "app", notes)
        trace.mean_memory_mb, trace.memory_mb = memory_mb[:, 0].copy(), memory_mb[:, 1:].copy()

    def _of_functions(self, keys: Sequence[Key]) -> tuple[NDArray[np.float64], bool]:
        """Return a row for each key, NaN if it has none, and whether rows are by function.

        Keys are matched on the parts that both sides have.
        """
        shared = [p for p in range(3) if any(k[p] for k in self._keys) and any(k[p] for k in keys)]
        groups = Index[tuple[str, ...]]()
        group_of = groups.numbers(tuple(key[part] for part in shared) for key in self._keys)
        # The last row is for the keys that have none.
        sums = np.zeros((len(groups) + 1, self._sums.shape[1]))
        np.add.at(sums, group_of, self._sums[: len(self._keys)])
        sums[slice(None) if shared in ([], [0]) else -1] = np.nan
        found = sums[[groups.get(tuple(key[part] for part in shared), -1) for key in keys]]
        return found[:, :-1] / found[:, -1:], 2 in shared


def _interpolate(row: NDArray[np.float64]) -> None:
    """Fill in a row's unknown percentiles from the others or the mean, and then its mean."""
    percentiles = row[1:]
    if len(known := np.flatnonzero(~np.isnan(percentiles))):
        percentiles[:] = np.interp(np.arange(len(percentiles)), known, percentiles[known])
    else:
        percentiles[:] = row[0]
    if np.isnan(row[0]):
        # The median, in both tables.
        row[0] = percentiles[3]


def filled_in(
    values: NDArray[np.float64], what: str, unit: str, notes: list[str]
) -> NDArray[np.float32]:
    """Replace each row of NaN by the median of the other rows."""
    if (missing := np.isnan(values[:, 0])).any():
        values[missing] = np.median(values[~missing], axis=0)
        lacking = counted(int(missing.sum()), unit)
        notes.append(f"Filled in the {what} of {lacking} with the median of the other {unit}s.")
    return values.astype(np.float32)
