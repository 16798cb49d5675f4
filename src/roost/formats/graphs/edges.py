"""Reads an edge list: a row for each caller and callee, with bytes, calls, both or neither."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.formats.amounts import BYTE_UNITS, is_amount
from roost.formats.graphs.tally import Tally, listed
from roost.formats.sources import Unrecognised
from roost.formats.tables import Batch, Table, Text, plain, records_table, words
from roost.policy.cores.graph import Graph, Traffic

NOT_A_GRAPH = (
    "this is not a call graph: Jaeger, Zipkin v2 or OTLP JSON, a METIS file, or an edge list with "
    "columns such as source,target,calls,bytes"
)

# Where a table has several of these, the earlier wins. `um` and `dm` are Alibaba's.
_CALLERS = "caller source src from parent client origin sender producer upstream um"
_CALLEES = "callee target destination dest dst to child server receiver consumer downstream dm"
# Words that may go with those, as in `source_workload`.
_KINDS = "service svc workload app container name canonical node pod host id ip address addr"
_CALLS = "calls call requests messages msgs invocations rpcs count rps qps packets weight"
_VAGUE_CALLS = "request message total value rate frequency connections n"
_WAYS = {"sent", "received", "recv", "tx", "rx", "in", "out", "request", "response", "req", "resp"}
_SIZE_UNITS = {"bytes", "byte", "kb", "mb", "gb", "kib", "mib", "gib"}
_SIZES = {"size", "payload", "traffic", "volume", *_SIZE_UNITS}
_OTHER = {"error", "errors", "failed", "latency", "duration", "ms", "time", "max", "min", "id"}
_CALL_UNITS = {"": 1, "k": 1e3, "m": 1e6}
# What Alibaba's traces and Istio write for an end of a call that they could not identify.
_NO_SERVICE = {"", "(?)", "unknown", "unavailable"}


class _Columns(NamedTuple):
    caller: int
    callee: int
    calls: int | None
    # These are added up, such as sent and received.
    sizes: list[int]
    # Alibaba's trace and rpcid, which identify a call that both of its ends have recorded.
    ids: list[int]


def read_edge_list(text: Text) -> Graph:
    if table := text.under_header(_columns):
        return read_edges(table, table.batches())
    if not text.top or not _is_edge(text.top[0].cells):
        raise Unrecognised(NOT_A_GRAPH)
    header = ["caller", "callee", "calls", "bytes"][: len(text.top[0].cells)]
    table = text.from_row(text.top[0], header)
    batches = table.batches()
    first = [batch for batch in [next(batches, None)] if batch]
    if first and len(header) == 4:
        third, fourth = (np.nansum(first[0].numbers(at, BYTE_UNITS, whole=True)) for at in (2, 3))
        # No call is smaller than a byte.
        header[2:] = ["bytes", "calls"] if third > fourth else ["calls", "bytes"]
    table.notes.append(f"The edge list has no header, and is read as {', '.join(header)}.")
    return read_edges(table, chain(first, batches))


def read_edge_records(records: Iterator[dict[str, Any]]) -> Graph:
    return read_edges(*records_table(records, _columns))


def _is_edge(cells: list[str]) -> bool:
    # A name and then a number is a row of usage. Prose and settings have two columns too.
    if not 2 <= len(cells) <= 4 or (is_amount(cells[1]) and not is_amount(cells[0])):
        return False
    is_prose = len(cells) == 2 and any(" " in cell or cell.endswith((":", ".")) for cell in cells)
    return not is_prose and all(map(is_amount, cells[2:]))


def _end_column(header: list[str], names: str) -> int | None:
    kinds = ["", *_KINDS.split()]
    titles = [plain(title) for title in header]
    for name in names.split():
        for kind in kinds:
            for title in (name + kind, kind + name, f"{name}{kind}name", f"{name}canonical{kind}"):
                if title in titles:
                    return titles.index(title)
        for column, title in enumerate(header):
            if set(words(title)) - set(kinds) == {name}:
                return column
    return None


def _columns(header: list[str]) -> _Columns | None:
    caller, callee = _end_column(header, _CALLERS), _end_column(header, _CALLEES)
    # In `client,server,17` those are the names of services.
    if caller is None or callee is None or any(map(is_amount, header)):
        return None
    said = {
        column: found
        for column, title in enumerate(header)
        if column not in (caller, callee) and not (found := set(words(title))) & _OTHER
    }
    sizes = [column for column, found in said.items() if found & _SIZES]
    # A total beats its two directions, and those beat a size for each call.
    totals = [column for column in sizes if not _is_per_call(header[column])] or sizes
    both_ways = [column for column in totals if not said[column] & _WAYS]
    counts = (
        column
        for name in (_CALLS if sizes else f"{_CALLS} {_VAGUE_CALLS}").split()
        for column, found in said.items()
        if name in found and column not in sizes
    )
    ids = [column for column, title in enumerate(header) if plain(title) in ("traceid", "rpcid")]
    return _Columns(caller, callee, next(counts, None), both_ways[:1] or totals, ids)


def _is_per_call(title: str) -> bool:
    said = words(title)
    each = "per" in said and said[-1] in ("call", "request", "message")
    return each or not {"avg", "average", "mean"}.isdisjoint(said)


def read_edges(table: Table, batches: Iterable[Batch]) -> Graph:
    if (columns := _columns(table.header)) is None:
        raise Unrecognised(NOT_A_GRAPH)
    is_bare = columns.calls is None and not columns.sizes
    tally, counts = Tally(), Counter[str]()
    # For each row of a table with call ids: the hash of its ids and ends, and its edge's number.
    hashes, edge_of_row = array("q"), array("i")
    edge_numbers: dict[tuple[str, str], int] = {}
    for batch in batches:
        pairs = list(zip(batch.names(columns.caller), batch.names(columns.callee), strict=True))
        calls = (
            np.ones(len(batch))
            if is_bare
            else batch.numbers(columns.calls, _CALL_UNITS, whole=True)
        )
        sizes = _sizes_bytes(batch, columns.sizes, calls)
        distinct = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
        groups = np.fromiter(map(distinct.__getitem__, pairs), np.intp, len(pairs))
        totals = zip(_totals(groups, sizes), _totals(groups, calls), strict=True)
        for (caller, callee), rows, total in zip(
            distinct, np.bincount(groups), totals, strict=True
        ):
            if not {caller.lower(), callee.lower()} & _NO_SERVICE:
                tally.add(caller, callee, Traffic(*total))
            elif (
                not callee
                and caller.lower() not in _NO_SERVICE
                and not columns.ids
                and total in ((None, None), (None, rows * is_bare))
            ):
                tally.add_service(caller)
            else:
                counts["Rows that do not name both services are left out"] += rows
        if columns.calls is not None:
            counts["Rows whose calls are unknown"] += np.isnan(calls).sum()
        if columns.sizes:
            counts["Rows whose bytes are unknown"] += np.isnan(sizes).sum()
        if is_bare and len(columns.ids) == 2:
            hashes.extend(map(hash, zip(pairs, *map(batch.cells, columns.ids), strict=True)))
            edge_of_row.extend(edge_numbers.setdefault(pair, len(edge_numbers)) for pair in pairs)
    repeats = np.delete(edge_of_row, np.unique(hashes, return_index=True)[1])
    for pair, rows in zip(edge_numbers, np.bincount(repeats).tolist(), strict=False):
        if pair in tally.edges:
            tally.add(*pair, Traffic(messages=-rows))
            counts["Calls that were recorded more than once count once; repeats"] += rows
    notes = table.notes + [f"{what}: {rows:,}." for what, rows in counts.items() if rows]
    used = {columns.caller, columns.callee, columns.calls, *columns.sizes, *columns.ids}
    if unused := [title for at, title in enumerate(table.header) if title and at not in used]:
        notes.append(f"Columns that are not used: {listed(unused)}.")
    if is_bare:
        notes.append("The edge list has neither calls nor bytes, so each row counts as one call.")
    return tally.graph(notes)


def _sizes_bytes(
    batch: Batch, columns: Sequence[int], calls: NDArray[np.float64]
) -> NDArray[np.float64]:
    total = np.full(len(batch), np.nan)
    for column in columns:
        title = batch.table.header[column]
        scale = next((BYTE_UNITS[word] for word in words(title) if word in _SIZE_UNITS), 1)
        sizes = batch.numbers(column, {**BYTE_UNITS, "": scale}, whole=scale == 1)
        if _is_per_call(title):
            sizes *= np.nan_to_num(calls, nan=1)
        total = np.where(np.isnan(total), sizes, total + np.nan_to_num(sizes))
    return total


def _totals(groups: NDArray[np.intp], values: NDArray[np.float64]) -> list[float | None]:
    """Add up the known values of each group. A group with none has no total."""
    sums = np.bincount(groups, np.nan_to_num(values))
    sums[np.bincount(groups, ~np.isnan(values)) == 0] = np.nan
    return [None if isnan(total) else total for total in sums.tolist()]
