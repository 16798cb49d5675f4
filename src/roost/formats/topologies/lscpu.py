"""The tables of `lscpu -p`, `lscpu -e` and `lscpu -e -J`, with any choice of columns."""

import csv
import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile

from roost.formats.documents import shaped, split_top
from roost.model.cpusets import MAX_CPUS, MAX_NODES
from roost.model.errors import InvalidInput
from roost.policy.cores.topology import Place, Topology, name_cpus

# A CPU's cells by lower-case column, with a column for each cache. Unknown cells are empty.
Row = dict[str, str]

# lscpu's summary may have been saved before its table.
_MAX_LINES_ABOVE_HEADER = 200
_CACHE = re.compile(r"l\d[di]?(:l\d[di]?)*|cache")
_PLACES = {"core", "socket", "node", "cluster", "book", "drawer"}
_DEFAULT_COLUMNS = ("cpu", "core", "socket", "node", "", "l1d", "l1i", "l2", "l3")
# `lscpu -e` translates it.
_NO = {"no", "n", "false", "nein", "non", "não", "nee", "nie", "ne", "nej", "нет", "ні", "否"}
_MISSING = {
    "core": "The table has no CORE column, so each CPU counts as a core.",
    "socket": "The table has no SOCKET column, so all CPUs count as one package.",
    "node": "The table has no NODE column, so no memory nodes are known.",
}


def read_lscpu(text: str) -> Topology:
    lines = [(n, line.strip(" ")) for n, line in enumerate(text.split("\n"), 1)]
    for number, cells, separator in split_top(
        [line for _, line in lines[:_MAX_LINES_ABOVE_HEADER]]
    ):
        if _is_header(columns := [cell.lower().strip("# ") for cell in cells]):
            return _topology(list(_rows(lines[number:], columns, separator)))
    # What is left after `grep -v '^#'`.
    lines = [(n, line) for n, line in lines if line]
    if lines and all(re.fullmatch(r"\d+(,\d*){3},(,\d*){1,4}", line) for _, line in lines):
        return _topology(list(_rows(lines, _DEFAULT_COLUMNS, ",")))
    if "CPU(s)" in text:
        raise InvalidInput("lscpu's summary does not say which CPUs share what; use `lscpu -p`")
    raise InvalidInput(
        "this is not a topology: a sysfs dump, hwloc XML, or the output of `lscpu -p` or "
        "`lscpu -e` with its header and the CPU column"
    )


def read_lscpu_json(value: object) -> Topology:
    rows = []
    for cpu in shaped(value, list[dict[str, object]], "the output of `lscpu -e -J`"):
        cells = ["" if cell is None else str(cell) for cell in cpu.values()]
        rows.append(_row([column.lower() for column in cpu], cells))
    return _topology(rows)


def _is_header(columns: Sequence[str]) -> bool:
    named = [column for column in columns if column]
    known = [c for c in named if c == "cpu" or c in _PLACES or _CACHE.fullmatch(c)]
    # A command line or a sentence can have these words too.
    plain = all(re.fullmatch(r"[\w:%-]+", column) for column in named)
    return plain and "cpu" in named and (len(known) > 1 or named == ["cpu"])


def _rows(
    lines: Sequence[tuple[int, str]], columns: Sequence[str], separator: str
) -> Iterator[Row]:
    caches = [i for i, column in enumerate(columns) if _CACHE.fullmatch(column)]
    needed = 1 + max(i for i, column in enumerate(columns) if column in {"cpu", *_PLACES})
    # A comment or a prompt ends the table.
    for number, line in takewhile(lambda each: not re.match(r"#|```|.*\$( |$)", each[1]), lines):
        split = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
        if not any(cells := [cell.strip() for cell in next(split, [])]):
            continue
        if separator != " " and caches:
            # Some versions join the ids by colons whatever the header has, and a CPU that
            # lacks a cache has a cell less.
            first, end = caches[0], caches[-1] + 1
            tail = max(first, len(cells) - (len(columns) - end))
            ids = ":".join(cells[first:tail])
            names = [*columns[:first], ":".join(columns[first:end]), *columns[end:]]
            fits = len(cells) >= first + len(columns) - end - ("" in columns[:first])
            row = _row(names, [*cells[:first], ids, *cells[tail:]])
        else:
            if "modelname" in columns and (extra := len(cells) - len(columns)) > 0:
                del cells[columns.index("modelname") : columns.index("modelname") + extra]
            fits = len(cells) >= needed
            row = _row(columns, cells)
        if not (fits and row["cpu"].isdecimal()):
            raise InvalidInput(f"line {number:,}: {line[:60]!r} does not fit lscpu's header")
        yield row


def _row(columns: Sequence[str], cells: Sequence[str]) -> Row:
    row = {name: "" for column in columns for name in column.split(":")}
    for column, cell in zip(columns, cells, strict=False):
        ids = ("" if each == "-" else each for each in cell.split(":"))
        row.update(zip(column.split(":"), ids, strict=False))
    return row


def _number(row: Row, column: str, limit: int) -> int:
    text = row.get(column, "")
    if not (text.isdecimal() and len(text) < 10 and int(text) < limit):
        raise InvalidInput(f"the {column.upper()} {text[:40]!r} is not a number below {limit:,}")
    return int(text)


def _online(rows: Sequence[Row]) -> dict[int, Row]:
    # Without an ONLINE column, an offline CPU shows only by being nowhere.
    placed = [any(row.get(column) for column in ("core", "socket")) for row in rows]
    some_placed = any(placed)
    online: dict[int, Row] = {}
    for row, is_placed in zip(rows, placed, strict=True):
        if row.get("online", "").lower() not in _NO and (is_placed or not some_placed):
            if (cpu := _number(row, "cpu", MAX_CPUS)) in online:
                raise InvalidInput(f"CPU {cpu} is listed twice; give one machine's table")
            online[cpu] = row
    return online


def _cores(rows: dict[int, Row]) -> dict[int, Hashable]:
    cores: dict[Hashable, list[int]] = {}
    for cpu, row in sorted(rows.items()):
        if row.get("core"):
            # With `--physical`, ids start again in each of the larger parts.
            cores.setdefault(tuple(row.get(column) for column in _PLACES), []).append(cpu)
    # On Arm they also start again for each kind of core, which then seem to be threads of one.
    # Real threads share a first or second cache, or else (s390) are numbered in a row.
    return {
        cpu: label
        for label, cpus in cores.items()
        if cpus[-1] - cpus[0] < len(cpus)
        or any(len({rows[cpu].get(cache) for cpu in cpus}) < len(cpus) for cache in ("l1d", "l2"))
        for cpu in cpus
    }


def _topology(table: Sequence[Row]) -> Topology:
    rows = _online(table)
    columns = {column for row in table for column in row}
    notes = [note for column, note in _MISSING.items() if column not in columns]
    if not (caches_known := any(map(_CACHE.fullmatch, columns))):
        notes.append("The table has no CACHE column, so domains follow packages and nodes.")
    node_of = {cpu: _number(row, "node", MAX_NODES) for cpu, row in rows.items() if row.get("node")}
    if "node" in columns and not node_of:
        node_of = dict.fromkeys(rows, 0)
        notes.append("No NUMA nodes are described, so all CPUs count as one node.")
    cores = _cores(rows)
    places = {
        cpu: Place(
            core=cores.get(cpu),
            l3=row.get("l3") or row.get("l3d") or None,
            node=node_of.get(cpu),
            package=(row.get("drawer"), row.get("book"), row.get("socket")),
        )
        for cpu, row in rows.items()
    }
    memory = dict.fromkeys(sorted(set(node_of.values())))
    return Topology(name_cpus(places), memory, caches_known=caches_known, notes=tuple(notes))
