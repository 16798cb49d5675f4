"""Reads spans from the JSON of Jaeger, Zipkin v2 and OTLP, and from a table."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from unicodedata import normalize

from msgspec import Struct, field

from roost.formats.amounts import MAX_AMOUNT, MISSING
from roost.formats.documents import shaped
from roost.formats.graphs.spans import RECEIVING, SENDING, Span, SpanId
from roost.formats.tables import Table, plain

# For each direction, OpenTelemetry's names new and old, then Envoy's. The first one found counts.
_SIZES = (
    *(
        (
            f"http.{way}.size",
            f"http.{way}.body.size",
            f"http.{way}_content_length",
            f"http.{way}_content_length_uncompressed",
            f"http.{way}.header.content-length",
            f"rpc.{way}.size",
            f"{way}_size",
        )
        for way in ("request", "response")
    ),
    (
        "messaging.message.envelope.size",
        "messaging.message.body.size",
        "messaging.message.payload_size_bytes",
        "messaging.message_payload_size_bytes",
    ),
)
_PEERS = ("peer.service", "service.peer.name")
# Names of the called host, which in Compose and Kubernetes is often the service.
_HOSTS = ("server.address", "net.peer.name", "peer.hostname")
_OTLP_KINDS = {"2": "server", "3": "client", "4": "producer", "5": "consumer"}
# The titles of a table's columns for the trace, the span, its parent and its service.
_COLUMNS = ("trace(id)?", "span(id)?", "parent(span)?(id)?", "(process)?service(name)?")


class _Tag(Struct):
    key: str
    value: Any = None


class _JaegerProcess(Struct, rename="camel"):
    service_name: str | None = None


class _JaegerReference(Struct):
    span: str = field(name="spanID")
    trace: str | None = field(name="traceID", default=None)
    kind: str = field(name="refType", default="CHILD_OF")


class _JaegerSpan(Struct):
    id: str = field(name="spanID")
    trace: str | None = field(name="traceID", default=None)
    parent: str | None = field(name="parentSpanID", default=None)
    process_id: str = field(name="processID", default="")
    process: _JaegerProcess | None = None
    references: list[_JaegerReference] | None = None
    tags: list[_Tag] | None = None


class _JaegerTrace(Struct):
    spans: list[_JaegerSpan] | None
    id: str = field(name="traceID", default="")
    processes: dict[str, _JaegerProcess] | None = None


class _ZipkinEndpoint(Struct, rename="camel"):
    service_name: str | None = None


class _ZipkinSpan(Struct, rename="camel"):
    trace_id: str
    id: str
    parent_id: str | None = None
    kind: str | None = None
    local_endpoint: _ZipkinEndpoint | None = None
    remote_endpoint: _ZipkinEndpoint | None = None
    tags: dict[str, Any] | None = None


class _OtlpLink(Struct, rename="camel"):
    trace_id: str = ""
    span_id: str = ""


class _OtlpSpan(Struct, rename="camel"):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    kind: int | str | None = None
    attributes: list[_Tag] | None = None
    links: list[_OtlpLink] | None = None


class _OtlpScope(Struct):
    spans: list[_OtlpSpan] | None = None


class _OtlpResource(Struct):
    attributes: list[_Tag] | None = None


class _OtlpBatch(Struct, rename="camel"):
    resource: _OtlpResource | None = None
    scope_spans: list[_OtlpScope] | None = None
    instrumentation_library_spans: list[_OtlpScope] | None = None


def jaeger_spans(value: object) -> Iterator[Span]:
    trace = shaped(value, _JaegerTrace, "a Jaeger trace")
    for span in trace.spans or ():
        trace_id = span.trace or trace.id
        parent = _id(trace_id, span.parent)
        if span.references:
            reference = min(span.references, key=lambda each: each.kind != "CHILD_OF")
            parent = _id(reference.trace or trace_id, reference.span)
        process = span.process or (trace.processes or {}).get(span.process_id)
        tags = {tag.key: tag.value for tag in span.tags or ()}
        service = process.service_name if process else None
        yield _span(trace_id, span.id, parent, service, tags.get("span.kind"), tags)


def zipkin_span(value: object) -> Span:
    span = shaped(value, _ZipkinSpan, "a Zipkin v2 span")
    tags = dict(span.tags or {})
    if span.remote_endpoint and span.remote_endpoint.service_name:
        tags[_PEERS[0]] = span.remote_endpoint.service_name
    service = span.local_endpoint.service_name if span.local_endpoint else None
    return _span(
        span.trace_id, span.id, _id(span.trace_id, span.parent_id), service, span.kind, tags
    )


def otlp_spans(value: object) -> Iterator[Span]:
    for batch in shaped(value or [], list[_OtlpBatch], "OTLP spans"):
        service = _attributes((batch.resource or _OtlpResource()).attributes).get("service.name")
        for scope in batch.scope_spans or batch.instrumentation_library_spans or ():
            for span in scope.spans or ():
                kind = _OTLP_KINDS.get(str(span.kind), str(span.kind).removeprefix("SPAN_KIND_"))
                parent = _id(span.trace_id, span.parent_span_id)
                if not parent and span.links and kind.lower() == "consumer":
                    # A consumer often starts a trace of its own, linked to the producer's.
                    parent = _id(span.links[0].trace_id, span.links[0].span_id)
                tags = _attributes(span.attributes)
                yield _span(span.trace_id, span.span_id, parent, service, kind, tags)


def span_columns(header: list[str]) -> list[int]:
    """Find the columns of a table of spans. Empty if it is another table."""
    titles = list(enumerate(map(plain, header)))
    found = [[at for at, title in titles if re.fullmatch(each, title)] for each in _COLUMNS]
    return [columns[0] for columns in found] if all(found) else []


def table_spans(table: Table) -> Iterator[Span]:
    columns = span_columns(table.header)
    for batch in table.batches():
        for trace, span, parent, service in zip(*map(batch.names, columns), strict=True):
            # pandas writes 7 as 7.0 in a column that has empty cells.
            span, parent = span.removesuffix(".0"), parent.removesuffix(".0")
            is_root = parent.lower() in MISSING
            parent_id = None if is_root else (_canonical(trace), _canonical(parent))
            yield _span(trace, span, parent_id, service, None, {})


def _attributes(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: _unwrapped(tag.value) for tag in tags or ()}


def _unwrapped(value: Any) -> Any:
    """Take an OTLP value out of the object that names its type. A list gives its first item."""
    match value:
        case {"arrayValue": {"values": [dict() as first, *_]}}:
            return next(iter(first.values()), None)
        case dict():
            return next(iter(value.values()), None)
    return value


def _canonical(id: str) -> str:
    # Tracers differ on leading zeros.
    return id.lstrip("0").lower()


def _id(trace: str, span: str | None) -> SpanId | None:
    return (_canonical(trace), _canonical(span)) if span and span.strip("0") else None


def _span(
    trace: str, id: str, parent: SpanId | None, service: Any, kind: Any, tags: Mapping[str, Any]
) -> Span:
    kind = str(kind).lower()
    names = (tags.get(key) for key in (_PEERS + _HOSTS if kind in SENDING else _PEERS))
    sizes = [size for keys in _SIZES if (size := _size_bytes(tags, keys)) is not None]
    return Span(
        id=(_canonical(trace), _canonical(id)),
        parent=parent,
        service=normalize("NFC", service) if isinstance(service, str) and service.strip() else None,
        kind=kind if kind in SENDING + RECEIVING else None,
        peer=next((name for name in names if name and isinstance(name, str)), None),
        size_bytes=sum(sizes) if sizes else None,
    )


def _size_bytes(tags: Mapping[str, Any], keys: tuple[str, ...]) -> float | None:
    for key in filter(tags.__contains__, keys):
        try:
            # An unknown length is written as -1 or "-".
            if 0 <= (size_bytes := float(tags[key])) <= MAX_AMOUNT:
                return size_bytes
        except (TypeError, ValueError, OverflowError):
            continue
    return None
