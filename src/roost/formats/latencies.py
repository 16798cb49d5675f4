"""Reads the latencies of tasks: one a line, a table with a header, or JSON."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from roost.formats.amounts import MISSING, is_amount, split_amount
from roost.formats.documents import Document
from roost.formats.sources import blaming, decompressed
from roost.formats.tables import Batch, Table, Text, is_comment, plain, records_table, words
from roost.formats.text import open_input
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB
from roost.model.settings.slo import MAX_LATENCY_S, SECONDS_BY_UNIT
from roost.model.text import some

MAX_JSON_BYTES = 128 * MB
MAX_ROWS = 10_000_000
MAX_NODES = 10_000
DEFAULT_UNIT = "ms"

# The likeliest come first. "time" is often the time of day.
_LATENCY_WORDS = (
    {"latency", "latencies", "lat"},
    {"duration", "durations", "elapsed", "took", "rt", "rtt", "runtime"},
    {"response", "run", "service"},
    {"time", "times", "value"},
    set(SECONDS_BY_UNIT),
)
_HEADER_WORDS = {*_LATENCY_WORDS[0], *_LATENCY_WORDS[1], "ms", "us", "seconds"}
_NOT_LATENCY_WORDS = {"start", "end", "at", "code", "id", "size", "bytes", "stamp", "timestamp"}
_NODE_WORDS = {"node", "host", "hostname", "server", "invoker", "machine"}


@dataclass(frozen=True)
class Latencies:
    # All are under None if the file names no nodes.
    seconds_by_node: dict[str | None, "array[float]"]
    notes: list[str]


def read_latencies(
    path: Path, column: str | None = None, node_column: str | None = None, unit: str | None = None
) -> Latencies:
    """Read a file of latencies. `unit` is that of bare numbers, if the header names none."""
    with blaming(path), open_input(path) as file:
        document = Document(decompressed(file))
        if document.is_json:
            records = _json_records(document.json_values(MAX_JSON_BYTES))
            table, batches = records_table(records, _node_column)
        else:
            table, batches = _text_table(Text(document.lines(MAX_ROWS)))
        if (first := next(batches, None)) is None:
            raise InvalidInput("found no latencies: give one a line, a table or JSON")
        node_at = _named(table, node_column) if node_column else _node_column(table.header)
        at = _named(table, column) if column else _latency_column(first, node_at)
        return _latencies(table, first, batches, at, node_at, unit)


def _latencies(
    table: Table,
    first: Batch,
    rest: Iterable[Batch],
    at: int,
    node_at: int | None,
    unit: str | None,
) -> Latencies:
    title = table.header[at]
    if plain(first.cells(at)[0]) in SECONDS_BY_UNIT and len(first) > 1:
        title, first = f"{title} {first.cells(at)[0]}", first.without_first_row()
    # At the start of a title, "min" is a minimum.
    said = words(title.removeprefix("min").removeprefix("Min"))
    stated = next((word for word in reversed(said) if word in SECONDS_BY_UNIT), None)
    if unit and stated and SECONDS_BY_UNIT[unit] != SECONDS_BY_UNIT[stated]:
        raise InvalidInput(f"--unit is {unit}, but the column is named {title[:60]!r}")
    units = SECONDS_BY_UNIT | {"": SECONDS_BY_UNIT[unit or stated or DEFAULT_UNIT]}
    by_node: dict[str | None, array[float]] = defaultdict(lambda: array("d"))
    rows, assumed = 0, False
    for batch in chain([first], rest):
        seconds = batch.numbers(at, units)
        batch.refuse(seconds > MAX_LATENCY_S, at, "is over a week; check --column and --unit")
        nodes = [None] * len(batch) if node_at is None else batch.names(node_at)
        for node, value_s in zip(nodes, seconds.tolist(), strict=True):
            if value_s >= 0:
                by_node[node].append(value_s)
        assumed = assumed or any(is_amount(cell, {}) for cell in set(batch.cells(at)))
        if len(by_node) > MAX_NODES or (rows := rows + len(batch)) > MAX_ROWS:
            raise TooLarge(f"it is over the limit of {MAX_NODES:,} nodes or {MAX_ROWS:,} latencies")
    kept = sum(map(len, by_node.values()))
    if kept < 2 or not any(map(any, by_node.values())):
        raise InvalidInput("a budget needs at least two latencies, and not all zero")
    is_obvious = len(table.header) == 1 and (stated or not title)
    notes = [] if is_obvious else [f"Read the column {title!r}."]
    if assumed and not (unit or stated):
        notes.append(f"Numbers without a unit were taken as {DEFAULT_UNIT}; --unit changes that.")
    if rows > kept:
        notes.append(f"Left out {rows - kept:,} without a value.")
    return Latencies(dict(by_node), notes + list(dict.fromkeys(table.notes)))


def _is_time(cell: str) -> bool:
    return is_amount(cell, SECONDS_BY_UNIT)


def _named(table: Table, name: str) -> int:
    for at, title in enumerate(table.header):
        if plain(name) in (plain(title), plain(title.rpartition(".")[2])):
            return at
    raise InvalidInput(f"there is no column {name[:60]!r}, only {some(table.header, 20)}")


def _node_column(header: list[str]) -> int | None:
    titles = (set(words(title)) - {"name", "id"} for title in header)
    return next((at for at, said in enumerate(titles) if said and said <= _NODE_WORDS), None)


def _latency_column(batch: Batch, node_at: int | None) -> int:
    header = batch.table.header
    titles = {at: set(words(title)) for at, title in enumerate(header) if at != node_at}
    numeric = [at for at in titles if len(header) == 1 or any(map(_is_time, batch.cells(at)[:999]))]
    numeric = [at for at in numeric if not titles[at] & _NOT_LATENCY_WORDS]
    matches = ([at for at in numeric if titles[at] & wanted] for wanted in _LATENCY_WORDS)
    if len(found := next(filter(None, matches), numeric)) != 1:
        choices = some([header[at] for at in found] or header, 20)
        raise InvalidInput(f"say with --column which has the latencies: {choices}")
    return found[0]


def _text_table(text: Text) -> tuple[Table, Iterator[Batch]]:
    def is_header(cells: list[str]) -> bool:
        said = {word for cell in cells for word in words(cell)}
        return len(cells) > 1 and bool(said & _HEADER_WORDS) and not any(map(split_amount, cells))

    # With one latency a line, a comma or a space is part of it, as in 12,5 and 800 us.
    values = [line.strip('",;\t \n') for line in text.first_lines]
    filled = [value for value in values if value and not is_comment(value)]
    times = [value for value in filled if _is_time(value) or value.lower() in MISSING]
    if 2 * len(times) >= len(filled) and times:
        titles = ["", *filled[: filled.index(times[0])]]
        # A bad first value must not pass for the header.
        title = [titles[-1], *(t for t in titles if set(words(t)) & _HEADER_WORDS)][-1]
        has_commas = all("," in time for time in times)
        if not has_commas or (title and "," not in title):
            above = values.index(title) + 1 if title else 0
            table = Table([title], "\n")
            cells = (
                (n, line.strip().strip('",;'))
                for n, line in enumerate(text.lines(above), above + 1)
            )
            rows = ((n, [cell]) for n, cell in cells if cell and not is_comment(cell))
            return table, table.batches(rows)
    # Where no title is known, the header is the line above the first numbers.
    numeric = (a.cells for a, b in pairwise(text.top) if any(map(_is_time, b.cells)))
    above_numbers = next((cells for cells in numeric if not any(map(_is_time, cells))), None)
    found = text.under_header(is_header) or text.under_header(lambda c: c == above_numbers)
    if found is None:
        raise InvalidInput(
            "found no latencies; add a header, such as latency_ms or node,latency_ms"
        )
    found.may_have_subtotals = True
    return found, found.batches()


def _json_records(values: Iterator[Any]) -> Iterator[dict[str, Any]]:
    """Make records of a list, JSON Lines, or an object with a list for each column or node."""
    first = list(islice(values, 2))
    if len(first) > 1 or not isinstance(only := first[0], dict):
        return _records(first[0] if len(first) == 1 else chain(first, values), "")
    lists = {key: each for key, each in only.items() if isinstance(each, list)}
    if len(lists) == 1:
        ((key, times),) = lists.items()
        return _records(times, f"{key} {only.get('unit', '')}".strip())
    if any(set(words(key)) & {*_HEADER_WORDS, "time"} for key in lists):
        if len(set(map(len, lists.values()))) > 1:
            raise InvalidInput(f"the lists {some(list(lists))} differ in length")
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    return ({"node": key} | record for key in lists for record in _records(lists[key], "latency"))


def _records(values: Iterable[Any], title: str) -> Iterator[dict[str, Any]]:
    return (dict(_flat(each)) if isinstance(each, dict) else {title: each} for each in values)


def _flat(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Name nested values as in `timing.run_s` of Roost's own records, but not their results."""
    for key, value in record.items():
        if not isinstance(value, dict):
            yield key, value
        elif key != "result":
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
