"""The history that `roost pin watch` keeps, and the graph that its runs add up to."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from roost.formats.documents import versioned
from roost.formats.graphs.tally import mean_use
from roost.model.errors import InvalidInput
from roost.model.text import name_some
from roost.policy.cores.graph import Graph, Traffic, Use

FORMAT = "roost-pin-history"
VERSION = 1

Instant = Annotated[datetime, Meta(tz=True)]
_Amount = Annotated[float, Meta(ge=0, le=1e24)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Service(Struct, frozen=True):
    """A service's average use during a run, summed over its containers."""

    containers: _Count = 1
    cpu_cores: _Amount | None = None
    memory_bytes: _Amount | None = None
    io_bytes_per_s: _Amount | None = None
    # Without it, a missing edge does not mean silence.
    traffic_known: bool = True
    # Its cpuset at the end of the run. Empty if it could run anywhere.
    cpus: Annotated[str, Meta(pattern="^[0-9,-]*$")] = ""


class Edge(Struct, frozen=True):
    """The traffic between two services during a run, in both directions."""

    caller: str
    callee: str
    bytes: _Count
    messages: _Count


class Run(Struct, frozen=True):
    started_at: Instant
    period_s: Annotated[float, Meta(ge=1e-6, le=1e9)]
    services: dict[str, Service]
    edges: list[Edge]
    notes: list[str] = []


class History(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    project: str | None = None
    # Oldest first.
    runs: list[Run]
    # Services of earlier runs that had no container, not even a stopped one, at the last.
    gone: list[str] = []


def parse_history(document: object) -> History:
    history = versioned(document, FORMAT, VERSION, History, "a history of `roost pin watch`")
    for run in history.runs:
        for edge in run.edges:
            if edge.caller not in run.services or edge.callee not in run.services:
                raise InvalidInput("the history is damaged: an edge ends at an unlisted service")
    return history


def history_graph(document: dict[str, Any]) -> Graph:
    """Average each figure over the runs that could measure it, weighted by their length."""
    history = parse_history(document)
    names = {name for run in history.runs for name in run.services} - set(history.gone)
    if not names:
        raise InvalidInput("the history has no services; run `roost pin watch`")
    period_s = sum(run.period_s for run in history.runs)
    return Graph(
        {name: _use(history.runs, name) for name in sorted(names)},
        _edges(history.runs, names, period_s),
        period_s,
        notes=tuple(_notes(history, names)),
    )


def _use(runs: list[Run], name: str) -> Use:
    seen = [(service, run.period_s) for run in runs if (service := run.services.get(name))]
    return mean_use([(Use(s.cpu_cores, s.memory_bytes, s.io_bytes_per_s), w) for s, w in seen])


def _edges(runs: list[Run], names: set[str], period_s: float) -> dict[tuple[str, str], Traffic]:
    seen: dict[tuple[str, str], dict[int, Edge]] = defaultdict(dict)
    measured: dict[str, set[int]] = defaultdict(set)
    for number, run in enumerate(runs):
        for name, service in run.services.items():
            if service.traffic_known:
                measured[name].add(number)
        for edge in run.edges:
            if edge.caller != edge.callee and edge.caller in names and edge.callee in names:
                seen[edge.caller, edge.callee][number] = edge
    edges = {}
    for (caller, callee), by_run in sorted(seen.items()):
        # A run that could not have seen this pair says nothing about it.
        covering = measured[caller] & measured[callee] | by_run.keys()
        scale = period_s / sum(runs[number].period_s for number in sorted(covering))
        edges[caller, callee] = Traffic(
            scale * sum(edge.bytes for edge in by_run.values()),
            scale * sum(edge.messages for edge in by_run.values()),
        )
    return edges


def _notes(history: History, names: set[str]) -> Iterable[str]:
    known = {n for run in history.runs for n, each in run.services.items() if each.traffic_known}
    if names - known:
        yield f"The traffic of {name_some(names - known)} was never measured."
    if history.gone:
        yield f"Left out, since they had no container when last watched: {name_some(history.gone)}."
