"""Parses a chunk of a table that has a row for each call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.headers import NAME_ROLES, Table
from roost.formats.traces.names import UNKNOWN_TRIGGER, Index, keys_of, triggers_of
from roost.formats.traces.numbers import MISSING, parse_numbers, settle_marks
from roost.formats.traces.text import BadLine, columns
from roost.formats.traces.times import LATEST_S, parse_times


@dataclass(frozen=True)
class CallRows:
    # For each function.
    keys: list[str]
    triggers: list[str]
    # For each call. `at_s` has the two readings that `parse_times` gives.
    function: NDArray[np.int32]
    at_s: NDArray[np.float64]
    duration_s: NDArray[np.float64]
    lines: NDArray[np.int32]
    oddities: Counter[str]


def call_rows(
    keys: Sequence[str],
    triggers: Sequence[str],
    at_s: NDArray[np.float64],
    duration_s: NDArray[np.float64],
    lines: Sequence[int],
) -> CallRows:
    """From an entry for each call."""
    index = Index()
    function = index.numbers(keys)
    last = {k: t for k, t in zip(keys, triggers, strict=False) if t != UNKNOWN_TRIGGER}
    return CallRows(
        keys=list(index),
        triggers=[last.get(key, UNKNOWN_TRIGGER) for key in index],
        function=function,
        # Subtracting a duration must not leave a call a hair before its minute.
        at_s=np.round(at_s, 6),
        duration_s=np.where(duration_s < 0, np.nan, duration_s),
        lines=np.array(lines, np.int32),
        oddities=Counter(negative=int((duration_s < 0).sum()), zero=int((duration_s == 0).sum())),
    )


def parse_calls(chunk: bytes, table: Table) -> CallRows:
    lines, cells = columns(chunk, table.delimiter, table.header, table.needed)
    named: dict[str, Sequence[str]] = {role: cells[i] for role, i in table.columns.items()}
    named |= settle_marks({role: named[role] for role in named.keys() - NAME_ROLES})
    if "date" in named:
        named["start"] = [f"{d} {t}" for d, t in zip(named["date"], named["start"], strict=True)]

    def times(role: str) -> NDArray[np.float64]:
        column = table.header[table.columns[role]]
        return parse_times(named[role], lines, column, table.delimiter, table.units_s.get(role))

    duration_s = np.full(len(lines), np.nan)
    if "duration" in named:
        column = table.header[table.columns["duration"]]
        duration_s = parse_numbers(named["duration"], lines, column, table.delimiter)
        duration_s *= table.units_s.get("duration", 1.0)
        if (duration_s > LATEST_S / 10).any():
            cause = f"{column} is over 20 years; name its unit, as in duration_ns"
            raise BadLine(lines[int(np.nanargmax(duration_s))], cause)
    if "start" not in named:
        at_s = times("end") - np.fmax(duration_s, 0)[:, None]
    else:
        at_s = times("start")
        if "end" in named:
            # A call that is still running has no end.
            running = [cell.strip().lower() in MISSING for cell in named["end"]]
            pairs = zip(running, named["start"], named["end"], strict=True)
            named["end"] = [start if is_running else end for is_running, start, end in pairs]
            # Across midnight, the wrong order of day and month adds a month.
            duration_s = np.fmin(*(times("end") - at_s).T).round(6)
            duration_s[np.array(running, np.bool_)] = np.nan
    triggers = triggers_of(named.get("trigger", ()))
    rows = call_rows(keys_of(named, lines), triggers, at_s, duration_s, lines)
    if "start" in named.keys() - table.units_s.keys() and ":" not in "".join(named["start"][:1]):
        rows.oddities["bare fractions"] = int((at_s[:, 0] % 1 > 0).sum())
    return rows
