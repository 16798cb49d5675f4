"""Finds the files of a graph, and tells each one's format from its content."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from roost.formats.documents import (
    Unrecognised,
    blaming,
    is_json,
    json_values,
    read_document,
    shaped,
)
from roost.formats.graphs.edges import read_edge_list, read_edge_records
from roost.formats.graphs.history import history_graph
from roost.formats.graphs.metis import is_metis, read_metis
from roost.formats.graphs.spans import Spans
from roost.formats.graphs.tally import MAX_AMOUNT, Tally, add_up, listed
from roost.formats.graphs.tracers import jaeger_spans, otlp_spans, zipkin_spans
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB
from roost.policy.cores.graph import Graph, Traffic

MAX_FILE_BYTES = 512 * MB
MAX_FILES = 100_000

_CLUTTER = re.compile(r"\.|~\$|__macosx|readme|licen[cs]e", re.IGNORECASE)
_ENVELOPES = ("data", "result", "dependencies", "traces", "trace", "edges", "links")
_FORMATS = "Jaeger, Zipkin v2 or OTLP JSON, a CSV edge list, a METIS file or a `pin watch` history"


class _Link(Struct, rename="camel"):
    parent: str
    child: str
    call_count: Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]


def read_graph(paths: Sequence[Path]) -> Graph:
    """Several files, or those in a folder, add up."""
    reader = _Reader()
    passed_over = []
    for path, named in _files(paths).values():
        try:
            with blaming(path):
                reader.read(read_document(path, MAX_FILE_BYTES))
        except Unrecognised:
            if named:
                raise
            passed_over.append(path.name)
    graph = reader.graph()
    if not graph.services:
        raise InvalidInput(f"{listed(list(map(str, paths)))}: no services found; give {_FORMATS}")
    if passed_over:
        note = f"Files that are not call graphs are left out: {listed(passed_over)}."
        graph = replace(graph, notes=(*graph.notes, note))
    return graph


def _files(paths: Sequence[Path]) -> dict[str, tuple[Path, bool]]:
    """Each file once, and whether the user named it rather than its folder."""
    files: dict[str, tuple[Path, bool]] = {}
    for path in paths:
        for file in _inside(path) if os.path.isdir(path) else [path]:
            files.setdefault(os.path.realpath(file), (file, file == path))
            if len(files) > MAX_FILES:
                raise TooLarge(f"{path}: over the limit of {MAX_FILES:,} files")
    return files


def _inside(folder: Path) -> Iterator[Path]:
    for top, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _CLUTTER.match(name))
        found = (Path(top, name) for name in sorted(names) if not _CLUTTER.match(name))
        yield from filter(os.path.isfile, found)


class _Reader:
    """Spans wait for the end, since a trace may be spread over files."""

    def __init__(self) -> None:
        self._graphs: list[Graph] = []
        self._links = Tally()
        self._spans = Spans()

    def read(self, text: str) -> None:
        if is_json(text):
            records: list[Any] = []
            for value in json_values(text):
                self._read_json(value, records)
            if records:
                self._graphs.append(read_edge_records(records))
        elif is_metis(text):
            self._graphs.append(read_metis(text))
        elif re.search(r"^services:\s*$", text, re.MULTILINE):
            raise Unrecognised(
                "a Compose file does not say who calls whom; measure that with `roost pin watch`"
            )
        else:
            self._graphs.append(read_edge_list(text))

    def graph(self) -> Graph:
        graphs = [*self._graphs, self._links.graph()]
        graphs.append(self._spans.graph({name for graph in graphs for name in graph.services}))
        return add_up([graph for graph in graphs if graph.services] or graphs[-1:])

    def _read_json(self, document: Any, records: list[Any]) -> None:
        """Unwraps lists and envelopes. Flat objects of no known kind go to `records`."""
        ahead = [document]
        while ahead:
            match value := ahead.pop():
                case list():
                    ahead += reversed(value)
                case {"format": "roost-pin-history"}:
                    self._graphs.append(history_graph(value))
                case {"parent": _, "child": _, "callCount": _}:
                    link = shaped(value, _Link, "a dependency link")
                    self._links.add(link.parent, link.child, Traffic(messages=link.call_count))
                case {"resourceSpans": batches} | {"batches": batches}:
                    self._spans.add(otlp_spans(batches))
                case {"spans": _, "processes": _}:
                    self._spans.add(jaeger_spans(value))
                case {"spanID": _, "process": _}:
                    self._spans.add(jaeger_spans({"spans": [value]}))
                case {"traceId": _, "binaryAnnotations": _}:
                    raise InvalidInput("these spans are Zipkin v1; export them from /api/v2/traces")
                case {"traceId": _, "id": _}:
                    self._spans.add(zipkin_spans(value))
                case {"resourceMetrics": _} | {"resourceLogs": _}:
                    # A collector writes all three signals to one file.
                    pass
                case dict() if key := next(filter(value.__contains__, _ENVELOPES), None):
                    ahead.append(value[key] or [])
                case dict():
                    records.append(value)
                case _:
                    raise Unrecognised(f"this is not a call graph; give {_FORMATS}")
