"""Tells from a table's header what kind of trace it holds, and in which columns."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from itertools import product

from roost.formats.amounts import is_amount, parse_number
from roost.formats.sources import Unrecognised
from roost.formats.tables import Table, Text, plain, shown, words
from roost.formats.traces.limits import MAX_SPAN_MIN
from roost.formats.traces.times import is_time
from roost.formats.traces.trace import DURATION_PERCENTILES, MEMORY_PERCENTILES
from roost.model.errors import InvalidInput

DURATION_COLUMNS = ("average", *(f"percentileaverage{p}" for p in DURATION_PERCENTILES))
MEMORY_COLUMNS = ("averageallocatedmb", *(f"averageallocatedmbpct{p}" for p in MEMORY_PERCENTILES))
# As the function's column, this says that every column but the time is a function.
EVERY_COLUMN = "*"

# The titles of each role, without case or punctuation. Where a table has several, the earlier wins.
_TITLES = {
    "owner": "hashowner owner",
    "app": "hashapp app appname appid application applicationname functionapp",
    "function": "hashfunction function functionname func funcname fn functionid funcid name "
    "action actionname operationname operation handler lambda endpoint service",
    "trigger": "trigger triggertype",
    "time": "arrival arrivaltime arrivaltimestamp arrivedat createdat invokedat calledat "
    "invocationtime requesttime starttimestamp starttime startedat start timestamp datetime "
    "eventtime timegenerated timeworker time ts t at when epoch unixtime unixtimestamp date",
    "end": "endtimestamp endtime finishedat endedat end",
    "duration": "duration executiontime exectime runtime run elapsed latency totalcostworker",
}
_UNITS_S = {
    unit: scale
    for units, scale in (
        ("s sec secs seconds", 1.0),
        ("ms msec millis milliseconds", 1e-3),
        ("us micros microseconds", 1e-6),
        ("ns nanos nanoseconds", 1e-9),
        ("min minutes", 60.0),
    )
    for unit in units.split()
}
# What may follow the title of a time, as in `duration_ms`.
_TIME_SUFFIXES = ("", "utc", "iso", *_UNITS_S, *(f"in{unit}" for unit in _UNITS_S))
_MINUTE = re.compile(r"(?:m(?:in(?:ute)?)?[_ ]?|x)?(-?\d[\d.,e+\s]{0,12}?)(?:[_ ]?min(?:ute)?)?")


class Kind(Enum):
    COUNTS = "counts by minute"
    DURATIONS = "durations"
    MEMORY = "memory"
    CALLS = "a row for each call"
    SERIES = "a column for each function"


@dataclass
class Layout:
    kind: Kind
    # The column of each role. In a series, the functions' columns have no role.
    columns: dict[str, int]
    # For counts, each minute's column, in order of time. Minute 0 is the one after midnight.
    minutes: dict[int, int] = field(default_factory=dict)


def find_table(text: Text, named: dict[str, str]) -> tuple[Table, Layout]:
    """Find the table in a text. `named` has the titles that the user gave for some roles."""
    table = text.under_header(lambda header: _layout(header, named))
    if not table and not named:
        table = _without_header(text)
    if table and (layout := _layout(table.header, named)):
        return table, layout
    widest = max((line.cells for line in text.top), key=len, default=[])
    wanted = " and ".join(map(shown, named.values())) or "a function and a time"
    raise Unrecognised(
        f"found no trace with columns for {wanted} in {', '.join(widest)[:300]!r}; "
        "name them with --function-column and --time-column"
    )


def _layout(header: list[str], named: dict[str, str]) -> Layout | None:
    titles = [plain(title) for title in header]
    if not {plain(title) for title in named.values() if title != EVERY_COLUMN} <= {*titles}:
        return None
    columns = _roles(titles, named)
    is_huawei = all(is_amount(title.partition("---")[0]) for title in header[2:] or ["none"])
    if named.get("function") == EVERY_COLUMN or (titles[:2] == ["day", "time"] and is_huawei):
        days = {"day": titles.index("day")} if "day" in titles else {}
        return Layout(Kind.SERIES, {"time": columns["time"], **days}) if "time" in columns else None
    if not columns.keys() & {"app", "function"}:
        return None
    for kind, weight, roles in (
        (Kind.MEMORY, "samplecount", MEMORY_COLUMNS),
        (Kind.DURATIONS, "count", DURATION_COLUMNS),
    ):
        if not named and not set(roles).isdisjoint(titles):
            columns |= {role: titles.index(role) for role in roles if role in titles}
            return Layout(
                kind, columns | ({"weight": titles.index(weight)} if weight in titles else {})
            )
    labels = {at: n for at, title in enumerate(header) if (n := _minute_label(title)) is not None}
    if columns.keys() & {"time", "end"} and len(labels) < 2:
        if "date" in titles and "time" in titles and columns.get("time") == titles.index("time"):
            columns["date"] = titles.index("date")
        if "timeworker" in titles and {"userid", "podid"} <= {*titles}:
            columns |= {"user": titles.index("userid"), "pod": titles.index("podid")}
        return Layout(Kind.CALLS, columns)
    # `handler,17` is a call of a function whose name happens to be a column's.
    if len(labels) > 1 or (labels and any(title.startswith("hash") for title in titles)):
        return Layout(Kind.COUNTS, columns, _minutes(header, labels, columns))
    return None


def _roles(titles: list[str], named: dict[str, str]) -> dict[str, int]:
    columns = {
        role: titles.index(plain(title)) for role, title in named.items() if title != EVERY_COLUMN
    }
    free = {
        title: at for at, title in reversed(list(enumerate(titles))) if at not in columns.values()
    }
    for role, known in _TITLES.items():
        suffixes = _TIME_SUFFIXES if role in ("time", "end", "duration") else ("",)
        for name, suffix in product(known.split(), suffixes):
            if name + suffix in free:
                columns.setdefault(role, free[name + suffix])
    return columns


def unit_s(title: str) -> float | None:
    """Return the unit of time that ends a title such as `duration_ms`, if one does."""
    known = " ".join(_TITLES[role] for role in ("time", "end", "duration")).split()
    endings = (plain(title).removeprefix(name) for name in known)
    return next((_UNITS_S[end] for end in (*words(title)[-1:], *endings) if end in _UNITS_S), None)


def _minute_label(title: str) -> int | None:
    # A spreadsheet formats these cells like the counts below them, as in 1,440 or 1.0.
    with suppress(ValueError):
        if (found := _MINUTE.fullmatch(title.lower())) is not None:
            label = parse_number(found[1], has_thousands=True)
            return int(label) if label.is_integer() else None
    return None


def _minutes(header: list[str], labels: dict[int, int], roles: dict[str, int]) -> dict[int, int]:
    """Labels count from 1, or from 0 if there is one. Negative ones count back from the first."""
    for at, title in enumerate(header):
        is_other = at not in labels and at not in roles.values()
        if is_other and labels.get(at + 1) == labels.get(at - 1, 0) + 2:
            raise InvalidInput(f"the column {shown(title)} should be minute {labels[at + 1] - 1}")
    first = min((label for label in labels.values() if label >= 0), default=1)
    minutes: dict[int, int] = {}
    for at, label in labels.items():
        if minutes.setdefault((label if label >= 0 else first + label) - min(first, 1), at) != at:
            raise InvalidInput(f"minute {label} has two columns")
    if max(minutes) - min(minutes) >= MAX_SPAN_MIN:
        raise InvalidInput(f"the columns span more than the limit of {MAX_SPAN_MIN:,} minutes")
    return dict(sorted(minutes.items()))


def _without_header(text: Text) -> Table | None:
    """Read rows as a function, or an app and a function; a time; and perhaps a duration."""
    for line in text.top[:2]:
        times = [at for at, cell in enumerate(line.cells) if is_time(cell)]
        names = [at for at, cell in enumerate(line.cells) if cell and at not in times]
        is_row = line.separator != " " and "time" not in map(plain, line.cells)
        if is_row and 1 <= len(times) <= 2 and 1 <= len(names) <= 2:
            above = text.top[0].cells if line is not text.top[0] else []
            if len(above) == len(line.cells) and re.search(r"\d", above[times[-1]]):
                # That is a row with a bad time, and no header.
                line = text.top[0]
            if ":" in line.cells[times[-1]] and ":" not in line.cells[times[0]]:
                # A number before a date is a row's id.
                times = times[1:]
            roles = dict(zip(reversed(names), ("function", "app"), strict=False))
            roles |= zip(times, ("time", "duration"), strict=False)
            table = text.from_row(line, [roles.get(at, "") for at in range(len(line.cells))])
            table.notes.append(
                f"Found no known header, so read the columns from line {line.number} on as "
                f"{', '.join(filter(None, table.header))}."
            )
            return table
    return None
