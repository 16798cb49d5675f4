"""Finds the files of a call graph, and tells each one's format from its content."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import EllipsisType
from typing import Any

from roost.formats.documents import Document
from roost.formats.graphs.edges import NOT_A_GRAPH, read_edge_list, read_edge_records
from roost.formats.graphs.history import history_graph
from roost.formats.graphs.metis import is_metis, read_metis
from roost.formats.graphs.spans import Spans
from roost.formats.graphs.tally import add_up, listed
from roost.formats.graphs.tracers import (
    jaeger_spans,
    otlp_spans,
    span_columns,
    table_spans,
    zipkin_span,
)
from roost.formats.sources import Unrecognised, blaming, contents, find_files
from roost.formats.tables import Text, check_names
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.policy.cores.graph import Graph

MAX_JSON_BYTES = 512 * MB
MAX_LINES = 20_000_000

# The keys under which an object may hold the list that matters.
_WRAPPERS = ("data", "result", "dependencies", "traces", "trace", "edges", "links")


def read_graph(paths: Sequence[Path]) -> Graph:
    """Read files, folders or archives as one graph."""
    reader, skipped = _Reader(), []
    for path in find_files(paths):
        for name, source in contents(path):
            try:
                with blaming(name):
                    reader.read(Document(source))
            except Unrecognised:
                if Path(name) in paths:
                    raise
                skipped.append(Path(name).name)
    graph = reader.graph()
    with blaming(listed(list(map(str, paths)))):
        if not graph.services:
            raise InvalidInput("no services found")
        notes = [*graph.notes, *reader.notes, *check_names(graph.services)]
    if skipped:
        notes.append(f"Files that are not call graphs are left out: {listed(skipped)}.")
    return replace(graph, notes=tuple(dict.fromkeys(notes)))


class _Reader:
    """Collects graphs and spans. Spans wait for the end, since a trace may be spread over files."""

    def __init__(self) -> None:
        self._graphs: list[Graph] = []
        self._spans = Spans()
        self.notes: list[str] = []

    def read(self, document: Document) -> None:
        if document.is_json:
            records = self._edge_records(document.json_values(MAX_JSON_BYTES))
            if (first := next(records, None)) is not None:
                self._graphs.append(read_edge_records(chain([first], records)))
        elif is_metis(document.head):
            self._graphs.append(read_metis(document.lines(MAX_LINES)))
        elif re.search(r"^services:\s*$", document.head, re.MULTILINE):
            raise Unrecognised(
                "a Compose file does not say who calls whom; measure that with `roost pin watch`"
            )
        elif table := (text := Text(document.lines(MAX_LINES))).under_header(span_columns):
            self._spans.add(table_spans(table))
        else:
            self._graphs.append(read_edge_list(text))
        self.notes += document.notes

    def graph(self) -> Graph:
        graphs = [graph for graph in self._graphs if graph.services]
        of_spans = self._spans.graph({name for graph in graphs for name in graph.services})
        return add_up([*graphs, of_spans] if of_spans.services or not graphs else graphs)

    def _edge_records(self, values: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """Take the spans and histories out of JSON values, and give the objects that are left."""
        ahead = [iter(values)]
        while ahead:
            match value := next(ahead[-1], ...):
                case EllipsisType():
                    ahead.pop()
                case list():
                    ahead.append(iter(value))
                case {"format": "roost-pin-history"}:
                    self._graphs.append(history_graph(value))
                case {"parent": parent, "child": child, "callCount": calls}:
                    yield {"parent": parent, "child": child, "callCount": calls}
                case {"resourceSpans": batches} | {"batches": batches}:
                    self._spans.add(otlp_spans(batches))
                case {"spans": _, "processes": _}:
                    self._spans.add(jaeger_spans(value))
                case {"spanID": _, "process": _}:
                    self._spans.add(jaeger_spans({"spans": [value]}))
                case {"traceId": _, "binaryAnnotations": _}:
                    raise InvalidInput("these spans are Zipkin v1; export them from /api/v2/traces")
                case {"traceId": _, "id": _}:
                    self._spans.add([zipkin_span(value)])
                case {"resourceMetrics": _} | {"resourceLogs": _}:
                    # A collector writes all three signals to one file.
                    pass
                case dict() if key := next(filter(value.__contains__, _WRAPPERS), None):
                    ahead.append(iter([value[key] or []]))
                case dict():
                    yield value
                case _:
                    raise Unrecognised(NOT_A_GRAPH)
