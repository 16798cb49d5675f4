"""Parses a chunk of a table that has a column of call counts for each minute."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.headers import Table
from roost.formats.traces.limits import MAX_CALLS_A_MINUTE
from roost.formats.traces.names import keys_of, triggers_of
from roost.formats.traces.numbers import parse_count
from roost.formats.traces.text import BadLine, decode, rows, shown
from roost.formats.traces.trace import Counts

_ZERO = ord("0")
_MAX_DIGITS = len(str(MAX_CALLS_A_MINUTE))

# Some of a chunk's rows, and their counts in the order of the table's minutes.
_Group = tuple[NDArray[np.intp], NDArray[np.uint16] | NDArray[np.int64]]
# The rows' lines, their names by role, and their counts.
_Parsed = tuple[Sequence[int], dict[str, Sequence[str]], list[_Group]]


@dataclass(frozen=True)
class CountRows:
    keys: list[str]
    triggers: list[str]
    # Packed, from the table's first minute to its last.
    active: NDArray[np.uint8]
    calls: NDArray[np.int64]
    # By row, and by minute from the start of `keep`.
    kept: list[Counts]


def parse_counts(chunk: bytes, table: Table, keep: range) -> CountRows:
    """`keep` is the minutes, as the table counts them, whose counts are wanted."""
    lines, named, groups = _parse_clean(chunk, table) or _parse_any(chunk, table)
    minutes = np.fromiter(table.minutes, np.int64)
    span_min = int(minutes[-1] - minutes[0]) + 1
    active = np.zeros((len(lines), (span_min + 7) // 8), np.uint8)
    calls = np.zeros(len(lines), np.int64)
    low, high = np.searchsorted(minutes, [keep.start, keep.stop])
    kept = []
    for which, counts in groups:
        busy = counts != 0
        if span_min == len(minutes):
            active[which] = np.packbits(busy, axis=1)
        else:
            row, column = np.nonzero(busy)
            byte, bit = np.divmod(minutes[column] - minutes[0], 8)
            np.bitwise_or.at(active, (which[row], byte), (128 >> bit).astype(np.uint8))
        calls[which] = counts.sum(axis=1, dtype=np.uint32 if counts.itemsize == 2 else np.int64)
        if low < high:
            row, column = np.nonzero(busy[:, low:high])
            minute = (minutes[low + column] - keep.start).astype(np.int32)
            values = counts[row, low + column].astype(np.int64)
            kept.append(Counts(which[row].astype(np.int32), minute, values))
    triggers = triggers_of(named.get("trigger", [""] * len(lines)))
    return CountRows(keys_of(named, lines), triggers, active, calls, kept)


def _parse_clean(chunk: bytes, table: Table) -> _Parsed | None:
    """For rows of names and then nothing but digits. None leaves the verdict to `_parse_any`."""
    width = len(table.minutes)
    leading = len(table.header) - width
    in_order = list(table.minutes.values()) == list(range(leading, leading + width))
    if not in_order or b'"' in chunk or b"#" in chunk:
        return None
    delimiter = table.delimiter.encode()
    heads, tails = [], []
    start = 0
    # On long lines, this is far quicker than splitting the chunk.
    while (end := chunk.find(b"\n", start)) >= 0:
        *head, tail = chunk[start:end].split(delimiter, leading)
        if len(head) != leading:
            return None
        heads += head
        tails.append(tail)
        start = end + 1
    cells = decode(b"\n".join(heads)).split("\n")
    if cells[0].strip() == table.header[0] or table.header[0] in cells[::leading]:
        return None
    lengths = np.fromiter(map(len, tails), np.int64)
    groups: list[_Group] = []
    # Most functions never reach ten calls a minute, and their rows need no searching.
    narrow = lengths == 2 * width - 1
    for which in (np.flatnonzero(narrow), np.flatnonzero(~narrow)):
        if len(which):
            text = delimiter.join([*(tails[row] for row in which.tolist()), b""])
            counts = (
                _single_digits(text, delimiter[0])
                if narrow[which[0]]
                else _any_digits(text, delimiter[0], lengths[which], width)
            )
            if counts is None:
                return None
            groups.append((which, counts.reshape(-1, width)))
    named = {role: cells[column::leading] for role, column in table.columns.items()}
    return range(len(tails)), dict(named), groups


def _single_digits(text: bytes, delimiter: int) -> NDArray[np.uint16] | None:
    """A digit and its delimiter are one 16-bit word; anything else comes out above 9."""
    counts = np.frombuffer(text, "<u2") - np.uint16(_ZERO + (delimiter << 8))
    return counts if counts.max() <= 9 else None


def _any_digits(
    text: bytes, delimiter: int, row_lengths: NDArray[np.int64], width: int
) -> NDArray[np.int64] | None:
    data = np.frombuffer(text, np.uint8)
    digits = data - np.uint8(_ZERO)
    ends = np.flatnonzero(data == delimiter)
    if (
        np.count_nonzero(digits > 9) != len(ends)
        or len(ends) != len(row_lengths) * width
        or (ends[width - 1 :: width] != np.cumsum(row_lengths + 1) - 1).any()
    ):
        return None
    # Before the first cell, index -1 finds the last delimiter, which ends it like any other.
    digit = digits[ends - 1]
    if digit.max() > 9:
        return None
    counts = digit.astype(np.int64)
    longer = np.flatnonzero(digits[ends - 2] <= 9)
    at = ends[longer] - 2
    for place in range(1, _MAX_DIGITS):
        counts[longer] += digits[at].astype(np.int64) * 10**place
        at -= 1
        more = digits[at] <= 9
        longer, at = longer[more], at[more]
        if not len(longer):
            return counts
    return None


def _parse_any(chunk: bytes, table: Table) -> _Parsed:
    count_of = cache(partial(parse_count, delimiter=table.delimiter))
    lines, counts = [], []
    named: dict[str, list[str]] = {role: [] for role in table.columns}
    for line, cells in rows(chunk, table.delimiter, table.header, table.needed):
        row = list(map(cells.__getitem__, table.minutes.values()))
        try:
            counts.append(np.fromiter(map(count_of, row), np.int64, len(row)))
        except ValueError:
            for column in table.minutes.values():
                try:
                    count_of(cells[column])
                except ValueError as error:
                    cause = f"the count {shown(cells[column])} in column {table.header[column]}"
                    raise BadLine(line, f"{cause} {error}") from None
        lines.append(line)
        for role, column in table.columns.items():
            named[role].append(cells[column])
    return lines, dict(named), [(np.arange(len(lines)), np.array(counts))] if lines else []
