"""Tells from a table's first lines what it holds, and in which columns."""

import re
from dataclasses import dataclass, field
from enum import Enum

from roost.formats.traces.limits import DAY_MIN, MAX_SPAN_MIN
from roost.formats.traces.numbers import MISSING, parse_count
from roost.formats.traces.text import BadLine, check_text, decode, shown, split_line
from roost.formats.traces.times import is_time
from roost.formats.traces.trace import DURATION_PERCENTILES, MEMORY_PERCENTILES

# Titles and comments may come first.
_MAX_LINES_ABOVE_HEADER = 30
_DELIMITERS = ",;\t|"

DURATION_COLUMNS = tuple(f"percentileaverage{p}" for p in DURATION_PERCENTILES)
MEMORY_COLUMNS = tuple(f"averageallocatedmbpct{p}" for p in MEMORY_PERCENTILES)

# Column names without case or punctuation; where a table has several, the earlier wins.
_NAMES = {
    "owner": "hashowner owner",
    "app": "hashapp app appname appid application applicationname functionapp",
    "function": "hashfunction function functionname func funcname fn functionid funcid name "
    "action actionname operationname operation handler lambda endpoint service",
    "trigger": "trigger triggertype",
}
NAME_ROLES = frozenset(_NAMES)
_TIMES = {
    "start": "arrival arrivaltime arrivaltimestamp arrivedat createdat invokedat calledat "
    "invocationtime requesttime starttimestamp starttime startedat start timestamp datetime "
    "eventtime timegenerated time ts t at when epoch unixtime unixtimestamp date",
    "end": "endtimestamp endtime finishedat endedat end",
    "duration": "duration executiontime exectime runtime run elapsed latency",
}
_UNITS_S = {
    unit: scale
    for units, scale in (
        ("s sec secs seconds", 1.0),
        ("ms msec millis milliseconds", 1e-3),
        ("us μs micros microseconds", 1e-6),
        ("ns nanos nanoseconds", 1e-9),
        ("min minutes", 60.0),
    )
    for unit in units.split()
}
_MINUTE = re.compile(r"(?:m(?:in(?:ute)?)?[_ ]?|x)?(-?\d{1,9})(?:[_ ]?min(?:ute)?)?")


class Kind(Enum):
    COUNTS = "invocations"
    DURATIONS = "durations"
    MEMORY = "memory"
    CALLS = "calls"


@dataclass(frozen=True)
class Table:
    kind: Kind
    delimiter: str
    header: tuple[str, ...]
    # The column of each role.
    columns: dict[str, int]
    # For COUNTS, each minute's column, in order of time; 0 is the minute after midnight.
    minutes: dict[int, int] = field(default_factory=dict)
    # For CALLS, the units that the header states.
    units_s: dict[str, float] = field(default_factory=dict)
    warm_up_minutes: int = 0
    # Whether `header` was made up from the look of a row.
    guessed: bool = False

    @property
    def unused(self) -> list[str]:
        used = {*self.columns.values(), *self.minutes.values()}
        return [name for column, name in enumerate(self.header) if name and column not in used]

    @property
    def needed(self) -> int:
        """Some programs leave out the empty cells that end a row."""
        optional = ("duration", "trigger") if self.kind is Kind.CALLS else ()
        used = [column for role, column in self.columns.items() if role not in optional]
        return 1 + max([*used, *self.minutes.values()])


class NotATrace(BadLine):
    """In a folder, such a file may just be something else."""


def recognise(chunk: bytes) -> tuple[Table, int, bytes]:
    """The table that begins in `chunk`, how many lines precede its rows, and those rows."""
    try:
        check_text(chunk)
    except BadLine as error:
        raise NotATrace(error.line, error.cause) from None
    lines = chunk.split(b"\n", _MAX_LINES_ABOVE_HEADER)
    first: tuple[int, str] | None = None
    headless: tuple[Table, int] | None = None
    for number, line in enumerate(map(decode, lines[:-1])):
        if not line.strip(_DELIMITERS + ' "') or re.match(r'"?sep=', line, re.IGNORECASE):
            continue
        first = first or (number, line)
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = split_line(line, delimiter) if delimiter in line else []
            while cells and not cells[-1]:
                cells.pop()
            try:
                table = _by_header(cells, delimiter)
            except ValueError as error:
                raise BadLine(number, str(error)) from None
            if table:
                return table, number + 1, b"\n".join(lines[number + 1 :])
            if not headless and not line.startswith("#") and (table := _by_row(cells, delimiter)):
                headless = table, number
    if not first:
        raise NotATrace(0, "the file is empty")
    if headless:
        table, number = headless
        # Unknown column names may head the rows, but a broken row is no header.
        while number and _is_row_of(table, decode(lines[number - 1])):
            number -= 1
        return table, number, b"\n".join(lines[number:])
    raise NotATrace(
        first[0],
        f"{shown(first[1])} does not begin a trace, which needs a column of function names and "
        "either one of timestamps or one for each minute (1, 2, ...)",
    )


def _by_header(cells: list[str], delimiter: str) -> Table | None:
    header = tuple(cells)
    names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    columns: dict[str, int] = {}
    for role, known in _NAMES.items():
        if name := next((name for name in known.split() if name in names), None):
            columns[role] = names.index(name)
    if not columns.keys() & {"app", "function"}:
        return None
    for kind, average, weight, others in (
        (Kind.MEMORY, "averageallocatedmb", "samplecount", MEMORY_COLUMNS),
        (Kind.DURATIONS, "average", "count", (*DURATION_COLUMNS, "minimum", "maximum")),
    ):
        if average in names or others[3] in names:
            roles = {average: "average", weight: "weight"} | {name: name for name in others}
            columns |= {role: names.index(name) for name, role in roles.items() if name in names}
            return Table(kind, delimiter, header, columns)
    labels = {i: label for i, cell in enumerate(cells) if (label := _label(cell)) is not None}
    units_s = {}
    for role, known in _TIMES.items():
        for name in known.split():
            for column, cell in enumerate(names):
                unit = cell.removeprefix(name).removeprefix("in")
                if cell.startswith(name) and unit in (*_UNITS_S, "", "utc", "iso"):
                    columns.setdefault(role, column)
                    if columns[role] == column and unit in _UNITS_S:
                        units_s[role] = _UNITS_S[unit]
    if columns.keys() & {"start", "end"} and len(labels) < 2:
        if "date" in names and "time" in names and columns["start"] == names.index("time"):
            columns["date"] = names.index("date")
        if "start" in columns and "duration" in columns:
            columns.pop("end", None)
        return Table(Kind.CALLS, delimiter, header, columns, units_s=units_s)
    # `handler,17` is a call of a function whose name happens to be a column's.
    if len(labels) > 1 or (labels and any(name.startswith("hash") for name in names)):
        columns = {role: column for role, column in columns.items() if role in _NAMES}
        _check_no_minute_is_garbled(cells, labels, columns)
        warm_up = sum(label < 0 for label in labels.values())
        return Table(Kind.COUNTS, delimiter, header, columns, _minutes(labels), {}, warm_up)
    return None


def _label(cell: str) -> int | None:
    if found := _MINUTE.fullmatch(cell.lower()):
        return int(found[1])
    try:
        # A spreadsheet formats these cells like the counts below them.
        return parse_count(re.sub(r"(?<=\d)[,.](?=\d{3}$)", "", cell), ";")
    except ValueError:
        return -int(found[1]) if (found := re.fullmatch(r"-(\d{1,9})[.,]0+", cell)) else None


def _check_no_minute_is_garbled(
    cells: list[str], labels: dict[int, int], columns: dict[str, int]
) -> None:
    for column, cell in enumerate(cells):
        if column not in labels and column not in columns.values():
            before, after = labels.get(column - 1), labels.get(column + 1)
            minute = (before or 0) + 1
            if after == minute + 1 or (after is None and minute == DAY_MIN and cell):
                raise ValueError(f"the column {shown(cell)} should be minute {minute}")


def _minutes(labels: dict[int, int]) -> dict[int, int]:
    """Labels count from 1, or from 0 if there is one; negative ones count back from the first."""
    first = min((label for label in labels.values() if label >= 0), default=1)
    base = min(first, 1)
    minutes: dict[int, int] = {}
    for column, label in labels.items():
        minute = (label if label >= 0 else first + label) - base
        if minutes.setdefault(minute, column) != column:
            raise ValueError(f"minute {label} has two columns")
    if max(minutes) - min(minutes) >= MAX_SPAN_MIN:
        raise ValueError(f"the columns span more than the limit of {MAX_SPAN_MIN:,} minutes")
    return dict(sorted(minutes.items()))


def _by_row(cells: list[str], delimiter: str) -> Table | None:
    """Without a header: a function, or an app and a function; a time; perhaps a duration."""
    times = [column for column, cell in enumerate(cells) if is_time(cell, delimiter)]
    names = [column for column, cell in enumerate(cells) if cell and column not in times]
    if not (1 <= len(times) <= 2 and 1 <= len(names) <= 2):
        return None
    if ":" in cells[times[-1]] and ":" not in cells[times[0]]:
        # A number before a date is a row's id.
        times = times[1:]
    columns = dict(zip(("function", "app"), reversed(names), strict=False))
    columns |= zip(("start", "duration"), times, strict=False)
    roles = {column: role for role, column in columns.items()}
    header = tuple(roles.get(column, "") for column in range(len(cells)))
    return Table(Kind.CALLS, delimiter, header, columns, guessed=True)


def _is_row_of(table: Table, line: str) -> bool:
    cells = split_line(line, table.delimiter)
    if len(cells) != len(table.header) or line.startswith("#") or not any(cells):
        return False
    time = cells[table.columns["start"]].lower()
    is_title = not time and "." not in cells[table.columns["function"]]
    return not is_title and (time in {*MISSING, "inf"} or bool(re.search(r"[\d#]", time)))
