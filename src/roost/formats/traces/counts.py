"""Parses tables of call counts."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from math import isnan

import numpy as np
from numpy.typing import NDArray

from roost.formats.amounts import NO_UNITS
from roost.formats.tables import Batch, Table, is_total, rows_per_batch
from roost.formats.traces.limits import MAX_CALLS_A_MINUTE


def count_batches(table: Table, columns: list[int]) -> Iterator[tuple[Batch, NDArray[np.int64]]]:
    """Give batches of rows, each with the counts in `columns` as a matrix."""
    leading = len(table.header) - len(columns)
    # NumPy reads the published layout several times faster than the general way does.
    while columns == list(range(leading, len(table.header))):
        if not (lines := list(islice(table.lines, rows_per_batch(len(columns))))):
            return
        if (found := _plain_counts(table, lines, leading)) is None:
            table.lines = chain(lines, table.lines)
            break
        table.lines_above += len(lines)
        yield found
    for batch in table.batches():
        yield batch, read_counts(batch, columns, empty_is_zero=False)


def _plain_counts(
    table: Table, lines: list[str], leading: int
) -> tuple[Batch, NDArray[np.int64]] | None:
    """Parse rows of names and then only digits. Returns None if any line is something else."""
    shape = np.dtype(
        [("names", object, (leading,)), ("counts", np.int64, (len(table.header) - leading,))]
    )
    if any(line.isspace() or '"' in line for line in lines):
        return None
    try:
        rows = np.loadtxt(lines, shape, comments=None, delimiter=table.separator, ndmin=1)
    except ValueError:
        return None
    names, counts = rows["names"].tolist(), rows["counts"]
    is_odd = is_total(names[-1]) or any(table.header[0] in cells[0] for cells in names)
    if is_odd or counts.min() < 0 or counts.max() > MAX_CALLS_A_MINUTE:
        return None
    return Batch(table, enumerate(names, table.lines_above + 1)), counts


def read_counts(batch: Batch, columns: Sequence[int], *, empty_is_zero: bool) -> NDArray[np.int64]:
    def parse(cell: str) -> int:
        count = batch.number(cell, NO_UNITS, whole=True)
        if isnan(count) and not empty_is_zero:
            raise ValueError("is not a number; write 0 for a minute without calls")
        if count < 0 or count > MAX_CALLS_A_MINUTE or count % 1 > 0:
            raise ValueError(f"is not a whole number of calls from 0 to {MAX_CALLS_A_MINUTE:,}")
        return 0 if isnan(count) else int(count)

    # A table has few distinct counts, and most of them recur in every column.
    cached = cache(parse)
    return np.array([batch.parsed(column, cached) for column in columns], np.int64).T
