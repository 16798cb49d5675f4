"""Calls between services, from the spans of any tracer.

A call is a span whose parent is in another service. A service is whatever reports spans: a peer
that is only named, such as a broker or someone else's API, need not be a container at all.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from roost.formats.graphs.tally import Tally, listed
from roost.model.errors import TooLarge
from roost.policy.cores.graph import Graph, Traffic

MAX_SPANS = 5_000_000

SENDING = ("client", "producer")
RECEIVING = ("server", "consumer")

# The trace's id and the span's own.
SpanId = tuple[str, str]


class Span(NamedTuple):
    id: SpanId
    parent: SpanId | None
    service: str | None
    # One of SENDING or RECEIVING, or None.
    kind: str | None
    # What it calls the other end.
    peer: str | None
    size_bytes: float | None


class _Call(NamedTuple):
    caller: str
    callee: str
    size_bytes: float | None


class Spans:
    def __init__(self) -> None:
        # In Zipkin, a client and its server may share an id.
        self._halves: dict[SpanId, list[Span]] = {}
        self._repeats = 0

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            halves = self._halves.setdefault(span.id, [])
            for at, half in enumerate(halves):
                if merged := _merged(half, span):
                    halves[at] = merged
                    self._repeats += 1
                    break
            else:
                halves.append(span)
            if len(self._halves) > MAX_SPANS:
                raise TooLarge(f"the traces are over the limit of {MAX_SPANS:,} spans")

    def graph(self, other_services: Collection[str]) -> Graph:
        tally = Tally()
        spans = [span for halves in self._halves.values() for span in halves]
        services = dict.fromkeys(span.service for span in spans if span.service)
        for service in services:
            tally.add_service(service)
        sizes: dict[tuple[str, str], list[float | None]] = {}
        silent: Counter[str] = Counter()
        for caller, callee, size_bytes in self._calls(spans):
            if unknown := [
                n for n in (caller, callee) if not (n in services or n in other_services)
            ]:
                silent.update(unknown)
            else:
                sizes.setdefault((caller, callee), []).append(size_bytes)
        partly_sized = 0
        for (caller, callee), calls in sizes.items():
            known = [size_bytes for size_bytes in calls if size_bytes is not None]
            partly_sized += 0 < len(known) < len(calls)
            total_bytes = sum(known) * len(calls) / len(known) if known else None
            tally.add(caller, callee, Traffic(total_bytes, float(len(calls))))
        return tally.graph(list(self._notes(spans, silent, partly_sized)))

    def _calls(self, spans: list[Span]) -> Iterator[_Call]:
        answered = set()
        for span in spans:
            if not span.service:
                continue
            parent = self._parent(span)
            if parent and parent.service and parent.service != span.service:
                answered.add(parent)
                # A client span's sizes are those of the next call, not of the one that led to it.
                sizes = (
                    span.size_bytes if span.kind not in SENDING else None,
                    parent.size_bytes if parent.kind not in RECEIVING else None,
                )
                size_bytes = max((each for each in sizes if each is not None), default=None)
                yield _Call(parent.service, span.service, size_bytes)
            elif parent and parent.kind in SENDING and span.kind not in RECEIVING:
                # Of client spans within each other, as of RPC over HTTP, the innermost counts.
                if span.kind in SENDING and span.peer:
                    answered.add(parent)
            elif span.kind in RECEIVING and parent:
                answered.add(parent)
            elif span.kind in RECEIVING and span.peer:
                yield _Call(span.peer, span.service, span.size_bytes)
        for span in spans:
            if span.kind in SENDING and span.service and span.peer and span not in answered:
                yield _Call(span.service, span.peer, span.size_bytes)

    def _parent(self, span: Span) -> Span | None:
        if span.kind == "server":
            for half in self._halves[span.id]:
                if half.kind == "client":
                    return half
        halves = self._halves.get(span.parent, []) if span.parent else []
        # Below a shared id, work goes on in the server.
        return max(
            halves, key=lambda h: (h.service == span.service, h.kind == "server"), default=None
        )

    def _notes(self, spans: list[Span], silent: Counter[str], partly_sized: int) -> Iterator[str]:
        if silent:
            yield (
                f"Peers that report no spans are left out, with their {silent.total():,} calls: "
                f"{listed(silent)}. To place one, name it in an edge list beside the traces."
            )
        if nameless := sum(not span.service for span in spans):
            yield f"Spans that name no service are left out: {nameless:,}."
        # A parent of 0, whose id is empty here, means none unless a table numbers its spans from 0.
        children = (span for span in spans if span.parent and span.parent[1])
        if orphans := sum(not self._parent(span) for span in children):
            yield f"Spans whose parent is missing, so that a call may be too: {orphans:,}."
        if self._repeats:
            yield f"Spans that come more than once count once: {self._repeats:,}."
        if partly_sized:
            yield f"Calls without a size count as their edge's average, on {partly_sized:,} edges."


def _merged(a: Span, b: Span) -> Span | None:
    """Merge two reports of one span. Returns None if they are different halves of a call."""
    if any(x and y and x != y for x, y in ((a.service, b.service), (a.kind, b.kind))):
        return None
    size_bytes = b.size_bytes if a.size_bytes is None else a.size_bytes
    parent, service = a.parent or b.parent, a.service or b.service
    return Span(a.id, parent, service, a.kind or b.kind, a.peer or b.peer, size_bytes)
