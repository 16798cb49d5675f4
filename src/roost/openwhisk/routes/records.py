"""A call's record as an activation."""

import time
from collections.abc import Iterable
from io import StringIO

from msgspec import Raw

from roost.api.views.records import Json
from roost.model.actions.code import APPLICATION_ERROR, activation_id
from roost.model.calls import LogChunk, Timing
from roost.openwhisk.activations.firings import TRIGGER
from roost.openwhisk.entities.actions import SEQUENCE
from roost.openwhisk.routes.views import limits_view
from roost.records.calls import Record
from roost.records.whisk import Activation

SUCCESS, APPLICATION, DEVELOPER, INTERNAL = range(4)

_STATUSES = ("success", "application error", "action developer error", "whisk internal error")


def status_code(record: Record) -> int:
    if record.status == "succeeded":
        return SUCCESS
    if record.failure is None or record.failure.kind == "node_lost":
        return INTERNAL
    return APPLICATION if record.failure.type == APPLICATION_ERROR else DEVELOPER


def result_view(record: Record, value: bytes | None) -> Raw | Json:
    if value and status_code(record) in (SUCCESS, APPLICATION):
        return Raw(value)
    return {"error": record.failure.message if record.failure else "the activation was cancelled"}


def response_view(record: Record, value: bytes | None) -> Json:
    code, result = status_code(record), result_view(record, value)
    view = {"status": _STATUSES[code], "success": code == SUCCESS, "result": result}
    return view | {"size": len(result)} if isinstance(result, Raw) else view


def start_ms(record: Record) -> int:
    if not record.version:
        return int(record.created_at * 1000)
    return max(_end_ms(record) - _duration_ms(record), int(record.created_at * 1000))


def activation_summary(record: Record) -> Json:
    return _activation(record) | {"statusCode": status_code(record)}


def activation_view(record: Record, value: bytes | None, logs: Iterable[str]) -> Json:
    return _activation(record) | {
        "subject": record.namespace,
        "logs": list(logs),
        "response": response_view(record, value),
    }


def log_lines(chunks: Iterable[LogChunk]) -> list[str]:
    """Join chunks into OpenWhisk's log lines, in the order in which the lines began."""
    lines: list[list[str]] = []
    unfinished: dict[str, list[str]] = {}
    for chunk in chunks:
        seconds, nanoseconds = divmod(chunk.id, 1_000_000_000)
        at = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
        for piece in StringIO(chunk.text, newline="\n"):
            if (line := unfinished.pop(chunk.stream, None)) is None:
                lines.append(line := [f"{at}.{nanoseconds:09}Z {chunk.stream}: "])
            line.append(piece)
            if not piece.endswith("\n"):
                unfinished[chunk.stream] = line
    return ["".join(pieces).rstrip("\r\n") for pieces in lines]


def own_part(record: Record) -> Activation:
    """A record's OpenWhisk fields, or stand-ins for a call that came by Roost's own API."""
    return record.activation or Activation(f"{record.namespace}/{record.function}", "0.0.1", "")


def _activation(record: Record) -> Json:
    own = own_part(record)
    view: Json = {
        "activationId": activation_id(record.id),
        "namespace": record.namespace,
        "name": own.path.rpartition("/")[2],
        "version": own.version,
        "publish": False,
        "start": start_ms(record),
        "annotations": [
            {"key": key, "value": value}
            for key, value in _annotations(record, own).items()
            if value is not None
        ],
    }
    if own.kind != TRIGGER:
        duration_ms = _duration_ms(record)
        view |= {"end": max(_end_ms(record), view["start"] + duration_ms), "duration": duration_ms}
    if record.parent is not None:
        view["cause"] = activation_id(record.parent)
    return view


def _annotations(record: Record, own: Activation) -> Json:
    if own.kind == TRIGGER:
        return {}
    timing, usage = record.timing or Timing(), record.usage
    notes: Json = {
        "path": own.path,
        "kind": own.kind,
        "limits": own.limits and limits_view(own.limits),
        "binding": own.binding,
        "causedBy": SEQUENCE if own.in_sequence else None,
    }
    if own.kind == SEQUENCE:
        notes["topmost"] = not own.in_sequence
    else:
        notes["waitTime"] = _ms(timing.queue_s)
        notes["timeout"] = record.failure is not None and record.failure.kind == "timeout"
        # Clients tell a cold start by its being there, and some by its being more than zero.
        notes["initTime"] = None if record.start in (None, "warm") else _ms(timing.start_s) or 1
    return notes | {"usage": usage, "node": record.node, "start": record.start}


def _duration_ms(record: Record) -> int:
    """An activation's duration, which as in OpenWhisk includes the initialisation."""
    timing = record.timing or Timing()
    if record.start in (None, "warm"):
        return _ms(timing.run_s)
    return _ms(timing.run_s) + (_ms(timing.start_s) or 1)


def _end_ms(record: Record) -> int:
    return int((record.finished_at or record.created_at) * 1000)


def _ms(seconds: float | None) -> int:
    return max(0, round((seconds or 0.0) * 1000))
