"""What each service uses, from a table, JSON, `docker stats` or `kubectl top pods`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from roost.formats.documents import blaming, is_json, json_values, read_document, shaped
from roost.formats.graphs.replicas import match_services
from roost.formats.graphs.tables import (
    BYTE_UNITS,
    Row,
    Table,
    is_amount,
    read_bare_table,
    read_table,
    records_table,
    split_amount,
    words,
)
from roost.formats.graphs.tally import listed, mean_use, plus
from roost.model.errors import InvalidInput
from roost.model.limits import KB, MB
from roost.policy.cores.graph import Graph, Use

MAX_FILE_BYTES = 64 * MB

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

_NOT_USAGE = (
    "this is not a table of use, which needs a column of names and one of cpu, memory or disk"
)


def with_usage(graph: Graph, path: Path) -> Graph:
    """What the file gives replaces what the graph had. Replicas add up."""
    notes: list[str] = []
    with blaming(path):
        uses = _uses(_table(read_document(path, MAX_FILE_BYTES), notes), notes)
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
    return replace(graph, services=services, weights=None, notes=(*graph.notes, *notes))


def _table(text: str, notes: list[str]) -> Table:
    # `docker stats` moves the cursor between readings, also when it writes to a file.
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    if is_json(text):
        table = records_table([each for value in json_values(text) for each in _records(value)])
        if not _is_header(table.header):
            raise InvalidInput(_NOT_USAGE)
        return table
    if headed := read_table(text, _is_header):
        return headed
    bare = read_bare_table(text)
    cells = bare.rows[0].cells if bare else []
    if not bare or len(cells) > 4 or not all(map(is_amount, cells[1:])):
        raise InvalidInput(_NOT_USAGE)
    header = ["service", "cpu", "memory", "disk"][: len(cells)]
    notes.append(f"The table of use has no header, and is read as {', '.join(header)}.")
    return replace(bare, header=header)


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
    titles = ["".join(words(title)) for title in header]
    return [titles.index(name) for name in _NAMES.split() if name in titles]


def _column(header: list[str], names: set[str]) -> int | None:
    found = []
    for column, title in enumerate(header):
        # In `MEM USAGE / LIMIT` and its cells, the first part counts.
        said = set(words(title.partition(" / ")[0]))
        if said & names and not said & _OTHER and (names is _CPU or not said & _PERCENT):
            found.append((bool(said & {"request", "requests", "max", "peak", "min"}), column))
    return min(found)[1] if found else None


def _is_header(header: list[str]) -> bool:
    resources = (_column(header, names) for names in (_CPU, _MEMORY, _DISK))
    return bool(_name_columns(header)) and any(column is not None for column in resources)


def _uses(table: Table, notes: list[str]) -> dict[str, Use]:
    names = _name_columns(table.header)
    cpu, memory, disk = (_column(table.header, each) for each in (_CPU, _MEMORY, _DISK))
    if memory is not None:
        for row in table.rows:
            row.cells[memory] = row.cells[memory].partition("/")[0].strip()
    columns = (
        [] if cpu is None else [(cpu, _cpu_units(table.header[cpu]))],
        [] if memory is None else [(memory, _memory_units(table, memory, notes))],
        [(each, _disk_units(table.header[each])) for each in _disk_columns(table.header, disk)],
    )
    readings: dict[tuple[str, ...], list[tuple[Use, float]]] = {}
    for row in table.rows:
        if not row.cells[names[0]]:
            raise table.error(row, "a service has no name")
        use = Use(*(_total(table, row, each) for each in columns))
        readings.setdefault(tuple(row.cells[column] for column in names), []).append((use, 1.0))
    if not readings:
        raise InvalidInput("the table has no rows")
    if len(readings) < len(table.rows):
        notes.append("Rows of use with the same name are taken as readings, and averaged.")
    if disk is None and any("block" in words(title) for title in table.header):
        notes.append("Block I/O is left out: `docker stats` gives a total, not a rate.")
    uses: dict[str, Use] = {}
    for (name, *_), seen in readings.items():
        uses[name] = Use(*map(plus, uses.get(name, Use()), mean_use(seen)))
    return uses


def _total(table: Table, row: Row, columns: list[tuple[int, Mapping[str, float]]]) -> float | None:
    amounts = (table.amount(row, column, units, "%" not in units) for column, units in columns)
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def _disk_columns(header: list[str], first: int | None) -> list[int]:
    """A total, or else reads and writes."""
    if first is None:
        return []
    disks = [column for column, title in enumerate(header) if _column([title], _DISK) is not None]
    totals = [c for c in disks if not re.search("read|writ", header[c], re.IGNORECASE)]
    return totals[:1] or disks


def _cpu_units(title: str) -> Mapping[str, float]:
    said = set(words(title))
    return {"": 0.01 if said & _PERCENT else 1e-3 if said & _MILLI else 1.0, **_CPU_UNITS}


def _stated_bytes(title: str) -> float | None:
    return next((_TITLE_UNITS[word] for word in words(title) if word in _TITLE_UNITS), None)


def _disk_units(title: str) -> Mapping[str, float]:
    return {"": _stated_bytes(title) or 1.0, **_RATE_UNITS}


def _memory_units(table: Table, column: int, notes: list[str]) -> Mapping[str, float]:
    units = {"": _stated_bytes(table.header[column]) or 1.0, **BYTE_UNITS}
    if _stated_bytes(table.header[column]) is None:
        bare = [r for r in table.rows if is_amount(c := r.cells[column]) and not split_amount(c)[1]]
        largest = max((table.amount(row, column, units, True) or 0 for row in bare), default=0)
        if 0 < largest < _LEAST_MEMORY_BYTES:
            notes.append("Memory has no unit and is too small for bytes, so it is taken as MB.")
            units[""] = MB
    return units
