"""Edge lists: a row for each caller and callee, with bytes, calls, both or neither."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from roost.formats.documents import Unrecognised
from roost.formats.graphs.tables import (
    BYTE_UNITS,
    Row,
    Table,
    is_amount,
    read_bare_table,
    read_table,
    records_table,
    words,
)
from roost.formats.graphs.tally import Tally, listed
from roost.model.errors import InvalidInput
from roost.policy.cores.graph import Graph, Traffic

# Where a table has several of these, the earlier wins. `um` and `dm` are Alibaba's.
_CALLERS = "caller source src from parent client origin sender producer upstream um"
_CALLEES = "callee target destination dest dst to child server receiver consumer downstream dm"
# Words that may go with them, likewise.
_KINDS = "service svc workload app container name canonical node pod host id ip address addr"
_CALLS = "calls call requests messages msgs invocations rpcs count rps qps packets weight"
_VAGUE = "request message total value rate frequency connections n"
_WAYS = {"sent", "received", "recv", "tx", "rx", "in", "out", "request", "response", "req", "resp"}
_SIZES = {
    "bytes",
    "byte",
    "size",
    "payload",
    "traffic",
    "volume",
    "kb",
    "mb",
    "gb",
    "kib",
    "mib",
    "gib",
}
_MEANS = {"avg", "average", "mean"}
_OTHER = {"error", "errors", "failed", "latency", "duration", "ms", "time", "max", "min", "id"}

_NOT_A_GRAPH = (
    "this is not a call graph: Jaeger, Zipkin v2 or OTLP JSON, a METIS file, or an edge list with "
    "columns such as source,target,calls,bytes"
)


class _Columns(NamedTuple):
    caller: int
    callee: int
    calls: int | None
    # To be added up, such as sent and received.
    sizes: list[int]


def read_edge_list(text: str) -> Graph:
    if table := read_table(text, lambda header: _ends(header) is not None):
        return _graph(table, _by_header(table.header), [])
    table = read_bare_table(text)
    if not table or not _looks_like_edges(table):
        raise Unrecognised(_NOT_A_GRAPH)
    first, *rest = table.rows
    if rest and first.cells[2:] and not any(map(is_amount, first.cells[2:])):
        columns = _by_header(["caller", "callee", *first.cells[2:]])
        if columns.calls is None and not columns.sizes:
            raise Unrecognised(_NOT_A_GRAPH)
        note = f"{first.cells[0]} is taken as the caller, and {first.cells[1]} as the callee."
        return _graph(replace(table, header=first.cells, rows=rest), columns, [note])
    columns = _by_look(table)
    roles = {0: "caller", 1: "callee", columns.calls: "calls"} | dict.fromkeys(
        columns.sizes, "bytes"
    )
    order = ", ".join(roles[column] for column in range(len(first.cells)))
    return _graph(table, columns, [f"The edge list has no header, and is read as {order}."])


def read_edge_records(records: Sequence[Mapping[str, Any]]) -> Graph:
    if _ends(list(records[0])) is None:
        raise Unrecognised(_NOT_A_GRAPH)
    table = records_table(records)
    return _graph(table, _by_header(table.header), [])


def _end(header: list[str], names: str) -> int | None:
    kinds = _KINDS.split()
    found = []
    for column, title in enumerate(header):
        said = words(title)
        for rank, name in enumerate(names.split()):
            if "".join(said) in (name + kind for kind in kinds):
                said = [name, "".join(said).removeprefix(name)]
            if name in said and set(said) <= {name, *kinds}:
                kind = min((kinds.index(word) for word in said if word != name), default=-1)
                found.append((rank, kind, column))
    return min(found)[2] if found else None


def _ends(header: list[str]) -> tuple[int, int] | None:
    # In `client,server,17` those are the names of services.
    if any(map(is_amount, header)):
        return None
    caller, callee = _end(header, _CALLERS), _end(header, _CALLEES)
    return None if caller is None or callee is None else (caller, callee)


def _by_header(header: list[str]) -> _Columns:
    if (ends := _ends(header)) is None:
        raise Unrecognised(_NOT_A_GRAPH)
    said = {
        column: found
        for column, title in enumerate(header)
        if column not in ends and not (found := set(words(title))) & _OTHER
    }
    sizes = [column for column, found in said.items() if found & _SIZES]
    # A total beats its two directions, and those beat a size for each call.
    totals = [column for column in sizes if not _is_mean(header[column])] or sizes
    both_ways = [column for column in totals if not said[column] & _WAYS]
    counts = (
        column
        for name in (_CALLS if sizes else f"{_CALLS} {_VAGUE}").split()
        for column, found in said.items()
        if name in found and column not in sizes
    )
    return _Columns(*ends, next(counts, None), both_ways[:1] or totals)


def _is_mean(title: str) -> bool:
    said = words(title)
    each = "per" in said and said[-1] in ("call", "request", "message")
    return each or not _MEANS.isdisjoint(said)


def _looks_like_edges(table: Table) -> bool:
    last = table.rows[-1].cells
    # A name and then a number, as in a table of use.
    if len(last) > 4 or (is_amount(last[1]) and not is_amount(last[0])):
        return False
    if len(last) == 2:
        # Prose and settings have two columns too.
        names = [cell for row in table.rows for cell in row.cells]
        return not any(" " in n or n.endswith((":", ".")) for n in names)
    return any(is_amount(row.cells[2]) for row in table.rows)


def _by_look(table: Table) -> _Columns:
    numeric = range(2, len(table.rows[0].cells))
    units = {"": 1.0, **BYTE_UNITS}
    totals = {c: sum(table.amount(row, c, units, True) or 0 for row in table.rows) for c in numeric}
    # No call is smaller than a byte.
    rising = sorted(totals, key=totals.__getitem__)
    return _Columns(0, 1, rising[0] if rising else None, rising[1:])


def _graph(table: Table, columns: _Columns, notes: list[str]) -> Graph:
    tally = Tally()
    titles = table.header or [""] * len(table.rows[0].cells)
    sizes = {column: (_units(titles[column]), _is_mean(titles[column])) for column in columns.sizes}
    blank = 0
    for row in table.rows:
        caller, callee = row.cells[columns.caller], row.cells[columns.callee]
        traffic = _traffic(table, row, columns.calls, sizes)
        try:
            if caller and not any(row.cells[1:]) and columns.caller == 0:
                tally.add_service(caller)
            elif caller.lower() == "total" and not callee:
                notes.append(f"The total on {table.row_noun} {row.number:,} is left out.")
            else:
                tally.add(caller, callee, traffic)
                blank += traffic == Traffic()
        except InvalidInput as error:
            raise table.error(row, error) from None
    used = {columns.caller, columns.callee, columns.calls, *columns.sizes}
    if unused := [title for column, title in enumerate(titles) if title and column not in used]:
        notes.append(f"Columns that are not used: {listed(unused)}.")
    if columns.calls is None and not sizes:
        notes.append("The edge list has neither calls nor bytes, so each row counts as one call.")
    if blank:
        notes.append(f"Rows with neither calls nor bytes weigh nothing: {blank:,}.")
    return tally.graph(notes)


def _units(title: str) -> Mapping[str, float]:
    stated = (BYTE_UNITS[word] for word in words(title) if word in _SIZES and word in BYTE_UNITS)
    return {"": next(stated, 1.0), **BYTE_UNITS}


def _traffic(
    table: Table,
    row: Row,
    calls_column: int | None,
    sizes: Mapping[int, tuple[Mapping[str, float], bool]],
) -> Traffic:
    calls = None if sizes else 1.0
    if calls_column is not None:
        calls = table.amount(row, calls_column, {"": 1, "k": 1e3, "m": 1e6}, whole=True)
    known = [
        size_bytes * (calls if each_call and calls is not None else 1)
        for column, (units, each_call) in sizes.items()
        if (size_bytes := table.amount(row, column, units, whole=units[""] == 1)) is not None
    ]
    return Traffic(sum(known) if known else None, calls)
