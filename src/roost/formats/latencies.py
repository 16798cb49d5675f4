"""Tasks' latencies: one a line, a table with a header, or JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from roost.formats.documents import blaming, is_json, json_values, read_document
from roost.formats.graphs.tables import (
    Row,
    Table,
    check_lines,
    is_amount,
    is_missing,
    read_table,
    records_table,
    split_amount,
    words,
)
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.model.settings.slo import MAX_LATENCY_S, SECONDS_BY_UNIT

MAX_FILE_BYTES = 128 * MB
MAX_NODES = 10_000
MAX_JSON_COLUMNS = 200
DEFAULT_UNIT = "ms"

# The likeliest first. "time" is often the time of day.
_LATENCY_WORDS = (
    {"latency", "latencies", "lat"},
    {"duration", "durations", "elapsed", "took", "rt", "rtt", "runtime"},
    {"response", "run", "service"},
    {"time", "times", "value"},
)
_HEADER_WORDS = {*_LATENCY_WORDS[0], *_LATENCY_WORDS[1], "ms", "us", "seconds"}
_NOT_LATENCY_WORDS = {"start", "end", "at", "code", "id", "size", "bytes", "stamp", "timestamp"}
_NODE_WORDS = {"node", "host", "hostname", "server", "invoker", "machine"}
_SUMMARIES = {"total", "grand total", "sum", "mean", "average"}
_MAX_LINES_ABOVE = 30
_LINE = re.compile(r"^.*", re.MULTILINE)
_SEPARATOR_HINT = re.compile(r'"?sep=.?"?$')


@dataclass(frozen=True)
class Latencies:
    # All are under None if the file names no nodes.
    seconds_by_node: dict[str | None, list[float]]
    notes: list[str]


def read_latencies(
    path: Path, column: str | None = None, node_column: str | None = None, unit: str | None = None
) -> Latencies:
    """`unit` is that of bare numbers, where the column's name gives none."""
    with blaming(path):
        text = read_document(path, MAX_FILE_BYTES)
        text = re.sub(r"[µμ](?=s)", "u", text)
        table = _json_table(text) if is_json(text) else _text_table(text)
        node_at = _node_column(table, node_column)
        at = _named(table, column) if column else _latency_column(table, node_at)
        return _latencies(table, at, node_at, unit)


def _latencies(table: Table, at: int, node_at: int | None, unit: str | None) -> Latencies:
    name = table.header[at]
    rows = [row for row in table.rows if at == 0 or row.cells[0].lower() not in _SUMMARIES]
    if rows and rows[0].cells[at].strip("([])").lower() in SECONDS_BY_UNIT:
        name = f"{name} {rows.pop(0).cells[at]}"
    stated = next((word for word in reversed(words(name)) if _is_unit(word, name)), None)
    if unit and stated and SECONDS_BY_UNIT[unit] != SECONDS_BY_UNIT[stated]:
        raise InvalidInput(f"--unit is {unit}, but the column is named {name[:60]!r}")
    units = SECONDS_BY_UNIT | {"": SECONDS_BY_UNIT[unit or stated or DEFAULT_UNIT]}
    by_node: dict[str | None, list[float]] = defaultdict(list)
    kept = []
    for row in rows:
        if (value_s := table.amount(row, at, units)) is None:
            continue
        if value_s > MAX_LATENCY_S:
            raise table.error(row, f"{row.cells[at]!r} is over a week; check --column and --unit")
        by_node[None if node_at is None else row.cells[node_at]].append(value_s)
        kept.append(row.cells[at])
    if len(kept) < 2 or not any(map(any, by_node.values())):
        raise InvalidInput("a budget needs at least two latencies, and not all zero")
    if len(by_node) > MAX_NODES:
        raise InvalidInput(f"that is over the limit of {MAX_NODES:,} nodes; check --node-column")
    notes = [f"Read the column {name!r}."] if len(table.header) > 1 else []
    if not (unit or stated) and any(not split_amount(cell)[1] for cell in kept):
        notes.append(f"Numbers without a unit were taken as {DEFAULT_UNIT}; --unit changes that.")
    if missing := len(rows) - len(kept):
        notes.append(f"Left out {missing:,} without a value.")
    return Latencies(dict(by_node), notes)


def _is_unit(word: str, name: str) -> bool:
    """In a name, "min" is more often a minimum."""
    return word in SECONDS_BY_UNIT and (word != "min" or not name.lower().startswith("min"))


def _named(table: Table, name: str) -> int:
    for at, each in enumerate(table.header):
        if words(name) in (words(each), words(each.rpartition(".")[2])):
            return at
    raise InvalidInput(f"there is no column {name[:60]!r}, only {_listed(table.header)}")


def _node_column(table: Table, name: str | None) -> int | None:
    if name:
        return _named(table, name)
    names = (set(words(each)) - {"name", "id"} for each in table.header)
    return next((at for at, each in enumerate(names) if each and each <= _NODE_WORDS), None)


def _latency_column(table: Table, node_at: int | None) -> int:
    if len(table.header) == 1:
        return 0
    names = {
        at: set(words(name))
        for at, name in enumerate(table.header)
        if at != node_at and any(_is_time(row.cells[at]) for row in table.rows[:1000])
    }
    names = {at: name for at, name in names.items() if not name & _NOT_LATENCY_WORDS}
    for wanted in (*_LATENCY_WORDS, set(SECONDS_BY_UNIT)):
        if found := [at for at, name in names.items() if name & wanted]:
            break
    if len(found := found or list(names)) != 1:
        choices = [table.header[at] for at in found] or table.header
        raise InvalidInput(f"say with --column which has the latencies: {_listed(choices)}")
    return found[0]


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20])


def _text_table(text: str) -> Table:
    check_lines(text)
    top = list(islice(_filled(text), _MAX_LINES_ABOVE))
    first = _first_row([line for _, line in top])
    header_at, header = top[first - 1] if first else (0, "")
    below = islice(_filled(text), first, None)
    rows = (Row(n + 1, [line.strip('",;')]) for n, line in below if line[0] != "#")
    first_rows = list(islice(rows, 50))
    sample = [row.cells[0] for row in first_rows]
    alone = sum(_is_time(cell) or is_missing(cell) for cell in sample) > len(sample) / 2
    if not header and (not alone or all(re.fullmatch(r"\d+,\d+", cell) for cell in sample)):
        raise InvalidInput("add a header, such as latency_ms, or node,latency_ms for two columns")
    if alone and not (
        len(_cells(header)) > 1 and any("," in cell for cell in sample) and "," in header
    ):
        return Table([header], [*first_rows, *rows], "\n")
    # Blank lines in place of the titles keep the lines' numbers.
    table = read_table("\n" * min(header_at, 25) + text.split("\n", header_at)[-1], bool)
    if table is None:
        raise InvalidInput(f"line {header_at + 1:,}: the header does not fit the rows below it")
    return table


def _filled(text: str) -> Iterator[tuple[int, str]]:
    """Each line that has something in it, and its number from 0."""
    for n, found in enumerate(_LINE.finditer(text)):
        line = found[0].strip()
        if found[0].strip(' \t,;|"') and line and not _SEPARATOR_HINT.match(line):
            yield n, line


def _first_row(lines: list[str]) -> int:
    numeric = [n for n, line in enumerate(lines) if _has_time(line)]
    if not numeric:
        raise InvalidInput("found no latencies: give one a line, a table with a header, or JSON")
    first = numeric[0]
    # A title may have a number too. Then a line that is plainly the header follows it.
    for before, after in pairwise(numeric[:4]):
        if _is_time(lines[before]):
            break
        between = lines[after - 1]
        plain = after - before > 1 and between[0] != "#" and between not in lines[: after - 1]
        if plain and set(words(between)) & _HEADER_WORDS:
            first = after
            break
    # The first rows may have no value, or the units.
    marks = [lines[first].count(mark) for mark in ";\t|"], "," in lines[first]
    for n, line in enumerate(lines[:first]):
        alike = ([line.count(mark) for mark in ";\t|"], "," in line) == marks
        full = len(_cells(line)) == len(_cells(lines[first])) > 1
        if alike and full and line[0] != "#" and set(words(line)) & _HEADER_WORDS:
            return n + 1
    while first > 0 and is_missing(lines[first - 1]):
        first -= 1
    return first


def _cells(line: str) -> list[str]:
    """Roughly, and only those that are filled."""
    marks = r"[,;\t|]" if re.search(r"[,;\t|]", line) else r"\s{2,}" if "  " in line else " "
    return [cell for raw in re.split(marks, line) if (cell := raw.strip(' "'))]


def _has_time(line: str) -> bool:
    return line[0] != "#" and any(map(_is_time, (line.strip('"'), *_cells(line))))


def _is_time(cell: str) -> bool:
    try:
        number, unit = split_amount(cell)
    except ValueError:
        return False
    return (not unit or unit in SECONDS_BY_UNIT) and is_amount(number)


def _json_table(text: str) -> Table:
    values = list(json_values(text))
    records = [
        dict(_flat(each)) for each in _records(values[0] if len(values) == 1 else values, "")
    ]
    if not records:
        raise InvalidInput("the JSON has no list of latencies")
    if len({key for record in records for key in record}) > MAX_JSON_COLUMNS:
        raise InvalidInput(f"the records have over {MAX_JSON_COLUMNS} different keys")
    return records_table(records)


def _records(value: object, name: str) -> list[dict[str, Any]]:
    """Of a list, an object that holds one, or an object with one for each column or node."""
    if isinstance(value, list):
        return [each if isinstance(each, dict) else {name: each} for each in value]
    if not isinstance(value, dict):
        return []
    lists = {key: each for key, each in value.items() if isinstance(each, list)}
    if len(lists) == 1:
        ((key, only),) = lists.items()
        unit = value.get("unit")
        return _records(only, f"{key} {unit}" if isinstance(unit, str) else key)
    if any(set(words(key)) & set.union(*_LATENCY_WORDS[:2], {"time"}) for key in lists):
        if len(set(map(len, lists.values()))) > 1:
            raise InvalidInput(f"the lists {_listed(list(lists))} differ in length")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [{"node": key} | record for key in lists for record in _records(lists[key], "latency")]


def _flat(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """One level down, where Roost's own records have `timing.run_s`. Their results are users'."""
    for key, value in record.items():
        if not isinstance(value, dict):
            yield key, value
        elif key != "result":
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
