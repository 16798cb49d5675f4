"""Reads what each service uses, from a table, JSON, `docker stats` or `kubectl top pods`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost.formats.amounts import BYTE_UNITS, is_amount, split_amount
from roost.formats.documents import Document, shaped
from roost.formats.graphs.replicas import match_services
from roost.formats.graphs.tally import listed, mean_use, plus
from roost.formats.sources import blaming, decompressed
from roost.formats.tables import Batch, Table, Text, plain, records_table, words
from roost.formats.text import open_input
from roost.model.errors import InvalidInput
from roost.model.limits import KB, MB
from roost.policy.cores.graph import Graph, Use

MAX_JSON_BYTES = 64 * MB
MAX_LINES = 10_000_000

# Where a table has several of these, the earlier names the service and all tell replicas apart.
_NAMES = (
    "service servicename svc workload app deployment pod podname name containername container "
    "vertex id containerid namespace replica instance"
)
_CPU = {"cpu", "cpus", "cores", "vcpu", "vcpus", "millicores", "millicpu", "mcpu"}
_MEMORY = {"memory", "mem", "ram", "rss"}
_DISK = {"disk", "io", "diskio", "blkio"}
_PERCENT = {"%", "percent", "percentage", "perc", "pct"}
_MILLI = {"m", "milli", "millis", "millicores", "millicpu", "mcpu"}
# These are not use, or not a rate.
_OTHER = {"limit", "limits", "net", "network", "block", "time", "throttled", "ops", "iops"}
_CPU_UNITS = {"%": 0.01, "m": 1e-3, "u": 1e-6, "n": 1e-9, "core": 1.0, "cores": 1.0}
_RATE_UNITS = {unit + per: scale for unit, scale in BYTE_UNITS.items() for per in ("", "/s", "ps")}
# In a column's name, as in Roost's own `memory_mb`, MB is 2^20 bytes.
_TITLE_UNITS = {"bytes": 1} | {
    prefix + suffix: KB**power
    for power, prefix in enumerate("kmg", 1)
    for suffix in ("b", "i", "ib", "bps")
}
# No process fits in less.
_LEAST_MEMORY_BYTES = 256 * KB

# Amounts of memory, and which of them were written without a unit.
_Memory = tuple[NDArray[np.float64], NDArray[np.bool_]]


def with_usage(graph: Graph, path: Path) -> Graph:
    """Replace the graph's use by what the file gives. The replicas of a service add up."""
    with blaming(path), open_input(path) as file:
        table, batches = _table(Document(decompressed(file)))
        uses, notes = _uses(table, batches), table.notes
        matched = match_services(uses, graph.services)
        if not matched:
            raise InvalidInput(
                f"none of its names ({listed(uses, 3)}) is a service of the graph "
                f"({listed(graph.services, 3)})"
            )
    totals: dict[str, Use] = {}
    for name, service in matched.items():
        totals[service] = Use(*map(plus, totals.get(service, Use()), uses[name]))
    if strangers := uses.keys() - matched.keys():
        notes.append(f"Names in {path.name} that match no service: {listed(strangers)}.")
    if missing := graph.services.keys() - totals.keys():
        notes.append(f"Services without a row in {path.name}: {listed(missing)}.")
    if graph.weights:
        notes.append(f"{path.name} replaces the graph's vertex weights.")
    services = {
        name: Use(*(a if b is None else b for a, b in zip(use, totals.get(name, use), strict=True)))
        for name, use in graph.services.items()
    }
    return replace(
        graph, services=services, weights=None, notes=(*graph.notes, *dict.fromkeys(notes))
    )


def _table(document: Document) -> tuple[Table, Iterator[Batch]]:
    if document.is_json:
        values = document.json_values(MAX_JSON_BYTES)
        records = (each for value in values for each in _records(value))
        table, batches = records_table(records, _resource_columns)
        if _is_header(table.header):
            return table, batches
    else:
        # `docker stats` moves the cursor between readings, also when it writes to a file.
        lines = (re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", line) for line in document.lines(MAX_LINES))
        if re.search(r"(?m)^[^,;\t|]*  (CPU %|CPU\(cores\))", document.head[:2000]):
            # It and `kubectl top` line up their columns, and a cell may hold single spaces.
            lines = (re.sub(r" {2,}", "\t", line.lstrip()) for line in lines)
        if found := (text := Text(lines)).under_header(_is_header) or _without_header(text):
            return found, found.batches()
    raise InvalidInput(
        "this is not a table of use, which needs a header with service, and cpu, memory or disk"
    )


def _without_header(text: Text) -> Table | None:
    """Read rows of a name and amounts, such as those of `kubectl top pods --no-headers`."""
    cells = text.top[0].cells if text.top else []
    if not 2 <= len(cells) <= 4 or not all(map(split_amount, cells[1:])):
        return None
    table = text.from_row(text.top[0], ["service", "cpu", "memory", "disk"][: len(cells)])
    table.notes.append(f"The table of use has no header, and is read as {', '.join(table.header)}.")
    return table


def _records(value: Any) -> list[dict[str, Any]]:
    match value:
        case {"services": dict() | list() as inner} | {"usage": dict() | list() as inner}:
            value = inner
    if isinstance(value, dict):
        if _is_header(list(value)) and not any(isinstance(v, dict) for v in value.values()):
            return [value]
        return [
            {**(use if isinstance(use, dict) else {"cpu": use}), "service": name}
            for name, use in value.items()
        ]
    return shaped(value, list[dict[str, Any]], "a list of services and their use")


def _name_columns(header: list[str]) -> list[int]:
    titles = [plain(title) for title in header]
    return [titles.index(name) for name in _NAMES.split() if name in titles]


def _columns(header: list[str], names: set[str]) -> list[int]:
    """Find the columns of one resource, with those of its requests and extremes last."""
    found = []
    for column, title in enumerate(header):
        # In `MEM USAGE / LIMIT` and its cells, the first part counts.
        said = set(words(title.partition(" / ")[0]))
        if said & names and not said & _OTHER and (names is _CPU or not said & _PERCENT):
            found.append((bool(said & {"request", "requests", "max", "peak", "min"}), column))
    return [column for _, column in sorted(found)]


def _resource_columns(header: list[str]) -> list[list[int]]:
    return [_columns(header, names) for names in (_CPU, _MEMORY, _DISK)]


def _is_header(header: list[str]) -> bool:
    return bool(_name_columns(header)) and any(_resource_columns(header))


def _uses(table: Table, batches: Iterator[Batch]) -> dict[str, Use]:
    header, names = table.header, _name_columns(table.header)
    cpu, memory, disks = _resource_columns(header)
    # A total beats reads and writes.
    disks = [at for at in disks if not re.search("read|writ", header[at].lower())][:1] or disks
    keys: list[tuple[str, ...]] = []
    cpus_cores, memories, rates = [], [], []
    for batch in batches:
        batch.refuse(np.array(batch.names(names[0])) == "", names[0], "names no service")
        keys += zip(*map(batch.names, names), strict=True)
        cpus_cores.append([batch.numbers(at, _cpu_units(header[at])) for at in cpu[:1]])
        memories += [_memory(batch, at) for at in memory[:1]]
        rates.append(
            [batch.numbers(at, _units(header[at], _RATE_UNITS), whole=True) for at in disks]
        )
    if not keys:
        raise InvalidInput("the table has no rows")
    memory_bytes = [_memory_bytes(table, at, memories) for at in memory[:1]]
    resources = (np.hstack(cpus_cores), memory_bytes, np.hstack(rates))
    readings: dict[tuple[str, ...], list[tuple[Use, float]]] = {}
    for row, key in enumerate(keys):
        known = ([float(each[row]) for each in parts if each[row] >= 0] for parts in resources)
        use = Use(*(sum(values) if values else None for values in known))
        readings.setdefault(key, []).append((use, 1.0))
    if any(len(seen) > 1 for seen in readings.values()):
        table.notes.append("Rows of use with the same name are taken as readings, and averaged.")
    if not disks and any("block" in words(title) for title in header):
        table.notes.append("Block I/O is left out: `docker stats` gives a total, not a rate.")
    uses: dict[str, Use] = {}
    for (name, *_), seen in readings.items():
        uses[name] = Use(*map(plus, uses.get(name, Use()), mean_use(seen)))
    return uses


def _cpu_units(title: str) -> Mapping[str, float]:
    said = set(words(title))
    return {"": 0.01 if said & _PERCENT else 1e-3 if said & _MILLI else 1.0, **_CPU_UNITS}


def _units(title: str, units: Mapping[str, float]) -> Mapping[str, float]:
    return {**units, "": next((_TITLE_UNITS[w] for w in words(title) if w in _TITLE_UNITS), 1)}


def _memory(batch: Batch, column: int) -> _Memory:
    units = _units(batch.table.header[column], BYTE_UNITS)

    def parse(cell: str) -> float:
        return batch.number(cell.partition(" /")[0], units, whole=units[""] == 1)

    values = np.array(batch.parsed(column, parse))
    batch.refuse((values < 0) | np.isinf(values), column, "is negative or too large")
    return values, np.array([is_amount(cell, {}) for cell in batch.cells(column)])


def _memory_bytes(table: Table, column: int, parts: list[_Memory]) -> NDArray[np.float64]:
    """Join a column of memory, all of which is needed to tell the unit of bare numbers."""
    values, is_bare = map(np.concatenate, zip(*parts, strict=True))
    has_unit = not _TITLE_UNITS.keys().isdisjoint(words(table.header[column]))
    if not has_unit and 0 < values[is_bare].max(initial=0) < _LEAST_MEMORY_BYTES:
        table.notes.append("Memory has no unit and is too small for bytes, so it is taken as MB.")
        values[is_bare] *= MB
    return np.asarray(values)
