"""Parses tables of call counts."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, compress, islice
from math import isnan

import numpy as np
from numpy.typing import NDArray

from roost.formats.amounts import NO_UNITS
from roost.formats.tables import Batch, Table, is_comment, is_total, rows_per_batch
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
    names = [line.split(table.separator, leading) for line in lines]
    tails = [cells.pop() for cells in names]
    if any(len(cells) < leading or table.header[0] in cells[0] for cells in names):
        return None
    if any('"' in line or is_comment(line) for line in lines):
        return None
    if not all(map(str.strip, tails)) or is_total(names[-1]):
        return None
    try:
        counts = _parse_digits(tails, table.separator, len(table.header) - leading)
    except ValueError:
        return None
    return Batch(table, enumerate(names, table.lines_above + 1)), counts


def _parse_digits(lines: list[str], separator: str, width: int) -> NDArray[np.int64]:
    """Parse lines of `width` counts each. Raises ValueError if one has anything else."""
    zeros = separator.join("0" * width) + "\n"
    is_short = np.array([len(line) == len(zeros) for line in lines])
    counts = np.empty((len(lines), width), np.int64)
    # Most functions never reach ten calls a minute. In their lines a digit and its separator are
    # one 16-bit word, so subtracting a line of zeros leaves the counts.
    short = np.frombuffer("".join(compress(lines, is_short)).encode("ascii"), "<u2")
    digits = short.reshape(-1, width) - np.frombuffer(zeros.encode(), "<u2")
    if digits.max(initial=0) > 9:
        raise ValueError("a cell is not a digit")
    counts[is_short] = digits
    if others := list(compress(lines, ~is_short)):
        parsed = np.loadtxt(others, np.int64, comments=None, delimiter=separator, ndmin=2)
        if parsed.shape != (len(others), width):
            raise ValueError("a line has the wrong number of cells")
        if parsed.min() < 0 or parsed.max() > MAX_CALLS_A_MINUTE:
            raise ValueError("a count is out of range")
        counts[~is_short] = parsed
    return counts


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
