"""Parses tables whose rows have a time: a row for each call, or a column for each function."""

import numpy as np
from numpy.typing import NDArray

from roost.formats.documents import TOP_LINES
from roost.formats.tables import Batch
from roost.formats.traces.counts import read_counts
from roost.formats.traces.events import CallLog
from roost.formats.traces.layouts import Layout, unit_s
from roost.formats.traces.names import keys_of
from roost.formats.traces.times import LATEST_S, read_times

# The years 2010 to 2050, as spreadsheets count days.
_SPREADSHEET_DAYS = (40_179, 54_789)


def add_calls(log: CallLog, name: str, batch: Batch, layout: Layout) -> None:
    columns = layout.columns
    duration_s = batch.numbers(columns.get("duration"), signed=True)
    if (at := columns.get("duration")) is not None:
        duration_s *= unit_s(batch.table.header[at]) or 1
        batch.refuse(
            duration_s > LATEST_S / 10, at, "is over 20 years; name its unit, as in duration_ns"
        )
    if "time" not in columns:
        at_s = _times(batch, columns["end"]) - np.fmax(duration_s, 0)[:, None]
    else:
        if "date" in columns:
            batch.join_columns(columns["date"], columns["time"])
        at_s = _times(batch, columns["time"])
        if (at := columns.get("end")) is not None and "duration" not in columns:
            # Across midnight, the wrong order of day and month adds a month.
            ends_s = read_times(batch, at, unit_s(batch.table.header[at]))
            duration_s = np.fmin(*(ends_s - at_s).T).round(6)
    ids = log.functions.add(keys_of(batch, columns), batch.names(columns.get("trigger")))
    log.add(ids, at_s, duration_s, 1, lambda row: f"{name}: line {batch.lines[row]:,}")


def add_series(log: CallLog, name: str, batch: Batch, layout: Layout) -> None:
    header = batch.table.header
    columns = [at for at, title in enumerate(header) if title and at not in layout.columns.values()]
    ids = log.functions.numbers(("", "", header[at]) for at in columns)
    at_s = _times(batch, layout.columns["time"])
    counts = read_counts(batch, columns, empty_is_zero=True)
    # The first column is kept whole, so that silent rows at either end belong to the trace.
    rows, which = np.nonzero((counts > 0) | (np.arange(len(columns)) == 0))
    log.add(
        ids[which],
        at_s[rows],
        np.nan,
        counts[rows, which],
        lambda row: f"{name}: line {batch.lines[rows[row]]:,}",
    )


def _times(batch: Batch, column: int) -> NDArray[np.float64]:
    unit = unit_s(batch.table.header[column])
    at_s = read_times(batch, column, unit)
    batch.refuse(np.isnan(np.fmin(*at_s.T)), column, "is not a time")
    low, high = _SPREADSHEET_DAYS
    is_bare = unit is None and ":" not in batch.cells(column)[0]
    if (
        is_bare
        and batch.lines[0] <= TOP_LINES
        and low < at_s.min() < at_s.max() < high
        and (at_s % 1).any()
    ):
        raise batch.error(
            0,
            column,
            "may be seconds or a spreadsheet's day number; name the column time_s or date",
        )
    return at_s
