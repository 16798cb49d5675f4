"""Reads a METIS graph file: a header `n m [fmt [ncon]]`, then a line for each vertex."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roost.formats.amounts import MAX_AMOUNT
from roost.formats.graphs.tally import check_size
from roost.model.errors import InvalidInput
from roost.policy.cores.graph import Graph, Traffic, Use

_MAX_WEIGHTS = 64
_COMMENTS = ("%", "#")
_HINT = "if this is an edge list and no METIS file, give it the header `source target calls`"


class _Header(NamedTuple):
    vertices: int
    edges: int
    has_sizes: bool
    weights: int
    has_edge_weights: bool


def is_metis(text: str) -> bool:
    first = re.search(r"^[ \t]*([^%#\s].*)", text, re.MULTILINE)
    return bool(first and re.fullmatch(r"[0-9]+([ \t]+[0-9]+){1,3}\s*", first[1]))


def read_metis(text: Iterable[str]) -> Graph:
    lines = _lines(text)
    header = _header(*next((number, row) for number, row in lines if row))
    first_neighbour = header.has_sizes + header.weights
    weights = []
    # Each edge as its lower end lists it, and as its higher end does.
    upward: dict[tuple[int, int], int] = {}
    downward: dict[tuple[int, int], int] = {}
    vertex = 0
    for number, row in lines:
        if vertex == header.vertices:
            if row:
                raise InvalidInput(f"line {number:,}: over {vertex:,} vertices; {_HINT}")
            continue
        vertex += 1
        if len(row) < first_neighbour:
            raise InvalidInput(f"line {number:,}: vertex {vertex:,} lacks its size or weights")
        weights.append(tuple(map(float, row[header.has_sizes : first_neighbour])))
        for other, weight in _neighbours(number, row[first_neighbour:], header):
            if other > vertex:
                upward[vertex, other] = weight
            elif other < vertex:
                downward[other, vertex] = weight
            else:
                raise InvalidInput(f"line {number:,}: vertex {vertex:,} lists itself; {_HINT}")
    # Editors strip the blank lines of isolated vertices at the end; lost edges would show below.
    if vertex < header.vertices and (first_neighbour or upward != downward):
        raise InvalidInput(f"it ends after {vertex:,} of its {header.vertices:,} vertices; {_HINT}")
    _check_edges(upward, downward, header.edges)
    names = [str(number) for number in range(header.vertices + 1)]
    return Graph(
        services=dict.fromkeys(names[1:], Use()),
        edges={(names[a], names[b]): Traffic(None, float(w)) for (a, b), w in upward.items()},
        weights=dict(zip(names[1:], weights, strict=True)) if header.weights else None,
        notes=("The METIS file's vertex sizes are left out.",) if header.has_sizes else (),
    )


def _lines(text: Iterable[str]) -> Iterator[tuple[int, list[int]]]:
    for number, line in enumerate(text, 1):
        if line.lstrip().startswith(_COMMENTS):
            continue
        try:
            row = list(map(int, line.split()))
        except ValueError:
            raise InvalidInput(
                f"line {number:,}: {line.strip()[:40]!r} is not whole numbers; {_HINT}"
            ) from None
        if row and (min(row) < 0 or max(row) > MAX_AMOUNT):
            raise InvalidInput(f"line {number:,}: a number is negative or over {MAX_AMOUNT:.0e}")
        yield number, row


def _header(number: int, row: list[int]) -> _Header:
    vertices, edges, fmt, ncon = (*row, 0, 0)[:4]
    if not re.fullmatch("[01]{3}", flags := f"{fmt:03}"):
        raise InvalidInput(f"line {number:,}: {fmt} is not a METIS format, such as 011; {_HINT}")
    has_sizes, has_weights, has_edge_weights = (flag == "1" for flag in flags)
    if ncon > (_MAX_WEIGHTS if has_weights else 1):
        raise InvalidInput(
            f"line {number:,}: {ncon:,} weights a vertex need a format such as 010, "
            f"and the limit is {_MAX_WEIGHTS}"
        )
    check_size(vertices, edges)
    return _Header(vertices, edges, has_sizes, has_weights * (ncon or 1), has_edge_weights)


def _neighbours(number: int, row: list[int], header: _Header) -> Iterator[tuple[int, int]]:
    others, weights = (row[::2], row[1::2]) if header.has_edge_weights else (row, [1] * len(row))
    if len(others) != len(weights):
        raise InvalidInput(f"line {number:,}: a neighbour lacks its edge's weight; {_HINT}")
    if others and (min(others) < 1 or max(others) > header.vertices):
        raise InvalidInput(
            f"line {number:,}: a neighbour is not between 1 and {header.vertices:,}; {_HINT}"
        )
    return zip(others, weights, strict=True)


def _check_edges(
    upward: dict[tuple[int, int], int], downward: dict[tuple[int, int], int], stated: int
) -> None:
    if upward != downward:
        (a, b), _ = min(upward.items() ^ downward.items())
        raise InvalidInput(f"vertices {a:,} and {b:,} do not list their edge alike; {_HINT}")
    if len(upward) != stated:
        raise InvalidInput(f"the header says {stated:,} edges, but it has {len(upward):,}; {_HINT}")
