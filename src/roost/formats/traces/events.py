"""Makes a trace of calls that each have a time, and may come in any order and number."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roost.formats.traces import limits
from roost.formats.traces.names import Functions
from roost.formats.traces.percentiles import SHORTEST_S, filled_in
from roost.formats.traces.trace import (
    DURATION_PERCENTILES,
    Counts,
    Events,
    Trace,
    Window,
    summed_counts,
)
from roost.model.errors import InvalidInput, RoostError, TooLarge
from roost.model.text import counted

# `at_s` has the two readings of a time that `read_times` gives.
_RECORD = np.dtype(
    [("function", "<i4"), ("at_s", "<f8", 2), ("duration_s", "<f8"), ("calls", "<i8")]
)
_BATCH_CALLS = 2**16
_IN_MEMORY_BYTES = 32 * 2**20
# Past this many durations, the busiest functions' percentiles come from a sample.
MAX_DURATIONS = 2_000_000


def trace_of_calls(
    kind: str,
    calls: Iterable[tuple[str, str, float, float | None, str]],
    *,
    window: Window | None = None,
) -> Trace:
    """Make a trace of calls: each an app, a function, a Unix time, a duration and a trigger."""
    limits.check_window(window)
    rest = iter(calls)
    with closing(CallLog()) as log:
        while batch := list(islice(rest, _BATCH_CALLS)):
            apps, names, at_s, duration_s, triggers = zip(*batch, strict=True)
            ids = log.functions.add([("", *key) for key in zip(apps, names, strict=True)], triggers)
            log.add(
                ids,
                np.column_stack([at_s, at_s]),
                np.array(duration_s, np.float64),
                1,
                lambda _: kind,
            )
        if not log.functions:
            raise InvalidInput(f"{kind}: there are no calls")
        return log.trace(kind, window, [])


@dataclass
class _DateOrder:
    """The earliest and latest time under one order of day and month, each with its place."""

    earliest: tuple[float, str] = (np.inf, "")
    latest: tuple[float, str] = (-np.inf, "")
    ruled_out_at: str | None = None


class CallLog:
    """Holds calls in a temporary file, since the trace's first minute is known only at the end."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._orders = (_DateOrder(), _DateOrder())
        self._ambiguous_at: str | None = None
        self._zeros = self._negatives = 0
        self.functions = Functions()
        # Whether a record stands for the calls of an interval, and not for one call.
        self.has_counts = False

    def close(self) -> None:
        self._file.close()

    def add(
        self,
        ids: NDArray[np.int32],
        at_s: NDArray[np.float64],
        duration_s: ArrayLike,
        calls: ArrayLike,
        place: Callable[[int], str],
    ) -> None:
        """Add a record for each of `ids`. `place` names a record's file and line."""
        # Subtracting a duration must not leave a call a hair before its minute.
        at_s = np.round(at_s, 6)
        for order, times in zip(self._orders, at_s.T, strict=True):
            if np.isnan(times).any():
                order.ruled_out_at = order.ruled_out_at or place(int(np.isnan(times).argmax()))
            else:
                order.earliest = min(order.earliest, (times.min(), place(times.argmin())))
                order.latest = max(order.latest, (times.max(), place(times.argmax())))
        if (differ := at_s[:, 0] != at_s[:, 1]).any():
            self._ambiguous_at = self._ambiguous_at or place(differ.argmax())
        records = np.empty(len(ids), _RECORD)
        records["function"], records["at_s"] = ids, at_s
        records["duration_s"], records["calls"] = duration_s, calls
        zero, negative = records["duration_s"] == 0, records["duration_s"] < 0
        records["duration_s"][zero], records["duration_s"][negative] = SHORTEST_S, np.nan
        self._zeros += zero.sum()
        self._negatives += negative.sum()
        try:
            self._file.write(records.tobytes())
        except OSError as error:
            raise RoostError(f"cannot hold the calls in a temporary file: {error}") from None

    def _batches(self) -> Iterator[NDArray[np.void]]:
        self._file.seek(0)
        while data := self._file.read(_BATCH_CALLS * _RECORD.itemsize):
            records = np.frombuffer(data, _RECORD)
            yield records[records["calls"] > 0]

    def _date_order(self) -> int:
        """Return 0 if dates have the day first, and 1 if they have the month first."""
        day_first, month_first = self._orders
        if day_first.ruled_out_at and month_first.ruled_out_at:
            raise InvalidInput(
                f"{day_first.ruled_out_at}: the date has its month first, but the one at "
                f"{month_first.ruled_out_at} has its day first; write dates as 2024-01-31"
            )
        if day_first.ruled_out_at or month_first.ruled_out_at:
            return 1 if day_first.ruled_out_at else 0
        # Within one day, the order changes no gap between calls and no time of day.
        one_day = all(r.latest[0] - r.earliest[0] < 60 * limits.DAY_MIN for r in self._orders)
        if self._ambiguous_at and not one_day:
            raise InvalidInput(
                f"{self._ambiguous_at}: no date shows whether the day or the month comes first; "
                "write dates as 2024-01-31"
            )
        return 0

    def trace(self, kind: str, window: Window | None, notes: list[str]) -> Trace:
        order = self._date_order()
        earliest, latest = self._orders[order].earliest, self._orders[order].latest
        first = int(earliest[0] // 60)
        if (minutes := int(latest[0] // 60) - first + 1) > limits.MAX_SPAN_MIN:
            raise TooLarge(
                f"{earliest[1]}: this call on {_date(earliest[0])} is past the limit of "
                f"{limits.MAX_SPAN_MIN // limits.DAY_MIN} days from one on {_date(latest[0])} "
                f"({latest[1]}); is a time wrong?"
            )
        trace = self.functions.empty_trace(kind, first, minutes, notes)
        timed = np.zeros(len(self.functions), np.int64)
        for batch in self._batches():
            function = batch["function"]
            byte, bit = np.divmod((batch["at_s"][:, order] // 60).astype(np.int64) - first, 8)
            np.bitwise_or.at(trace.active, (function, byte), (128 >> bit).astype(np.uint8))
            np.add.at(trace.calls, function, batch["calls"])
            np.add.at(timed, function[~np.isnan(batch["duration_s"])], 1)
        if self._zeros:
            trace.notes.append(f"Counted {counted(self._zeros, 'duration')} of zero as 1 ms.")
        if self._negatives:
            trace.notes.append(f"Took {counted(self._negatives, 'negative duration')} as unknown.")
        if timed.any():
            trace.duration_s = filled_in(
                self._durations(timed), "durations", "function", trace.notes
            )
        if window:
            start_min = first + min(window.start_min, minutes)
            trace.arrivals = self._arrivals(order, start_min, min(window.length_min, minutes))
        return trace

    def _durations(self, timed: NDArray[np.int64]) -> NDArray[np.float64]:
        """Find each function's percentiles. `timed` is how many durations each has."""
        quota = MAX_DURATIONS
        while quota > 32 and np.minimum(timed, quota).sum() > MAX_DURATIONS:
            quota //= 2
        chance = quota / np.maximum(timed, 1)
        random = np.random.default_rng(0)
        lowest, highest = np.full((2, len(timed)), np.nan)
        ids, values = [], []
        for batch in self._batches():
            function, duration_s = batch["function"], batch["duration_s"]
            np.fmin.at(lowest, function, duration_s)
            np.fmax.at(highest, function, duration_s)
            kept = (random.random(len(batch)) < chance[function]) & ~np.isnan(duration_s)
            ids.append(function[kept])
            values.append(duration_s[kept])
        function, duration_s = np.concatenate(ids), np.concatenate(values)
        duration_s = duration_s[np.lexsort((duration_s, function))]
        sizes = np.bincount(function, minlength=len(timed))
        ranks = (sizes - 1)[:, None] * np.array(DURATION_PERCENTILES) / 100
        ranks += (np.cumsum(sizes) - sizes)[:, None]
        percentiles: NDArray[np.float64] = np.interp(ranks, np.arange(len(function)), duration_s)
        percentiles[:, 0], percentiles[:, -1] = lowest, highest
        percentiles[sizes == 0] = np.nan
        return percentiles

    def _arrivals(self, order: int, start_min: int, length_min: int) -> Events | Counts:
        parts, held = [], 0
        for batch in self._batches():
            at_s = batch["at_s"][:, order] - 60 * start_min
            parts.append(batch[(at_s >= 0) & (at_s < 60 * length_min)])
            limits.check_arrivals(held := held + len(parts[-1]))
        records = np.concatenate(parts)
        records = records[np.argsort(records["at_s"][:, order], kind="stable")]
        function, at_s = records["function"].copy(), records["at_s"][:, order] - 60 * start_min
        if self.has_counts:
            return summed_counts(
                [Counts(function, (at_s // 60).astype(np.int32), records["calls"])]
            )
        return Events(function, at_s, records["duration_s"].copy())


def _date(at_s: float) -> str:
    return datetime.fromtimestamp(at_s, UTC).date().isoformat()
