"""A call's result as bytes."""

from __future__ import annotations

import json
from types import AsyncGeneratorType, GeneratorType

from roost.model.limits import (
    INLINE_RESULT_BYTES,
    KB,
    MAX_PAYLOAD_BYTES,
    MAX_PICKLE_BYTES,
    MAX_VALUE_BYTES,
    over_limit,
)
from roost.wire import jsonview, large_values, values
from roost.wire.large_values import Chunks
from roost.wire.workers.protocol import BYTES, JSON, PICKLE

# An SDK caller does not need the JSON view in the call's record, and should not wait for a large
# array to be spelled out. Past this size only plain JSON values get one.
FULL_VIEW_BYTES = 16 * KB


class BadResult(Exception):
    """The function returned something that its caller cannot be given."""


def encode_result(value: object, reply: int) -> tuple[int, bytes | Chunks, bytes]:
    """Return a result's encoding, its bytes, and the JSON view of a pickled one if it has one."""
    if reply != BYTES and (text := _literal(value)):
        return (PICKLE, values.dumps_atom(value), text) if reply == PICKLE else (JSON, text, b"")
    if type(value) in (GeneratorType, AsyncGeneratorType):
        raise BadResult(
            "the result is a generator. Return a list; or make the function itself one with "
            "`yield from`, and read it with .stream() or as text/event-stream"
        )
    if reply == PICKLE:
        pickled = _pickle(value)
        _check_size(len(pickled), MAX_VALUE_BYTES)
        return PICKLE, pickled, _view(value, len(pickled))
    if reply == BYTES and isinstance(value, bytes | bytearray | memoryview):
        encoding, data = BYTES, bytes(value)
    else:
        try:
            encoding, data = JSON, jsonview.encode(value)
        except jsonview.Unencodable as error:
            raise BadResult(str(error)) from None
    _check_size(len(data), MAX_PAYLOAD_BYTES)
    return encoding, data, b""


def encode_item(item: object, reply: int, index: int) -> bytes:
    """One item of a stream: a pickle if its reader takes those, and otherwise JSON."""
    name = f"item {index:,}"
    if reply == PICKLE:
        data = bytes(_pickle(item, name))
    else:
        try:
            data = _literal(item) or jsonview.encode(item)
        except jsonview.Unencodable as error:
            raise BadResult(f"{name}: {error}") from None
    if len(data) > MAX_PICKLE_BYTES:
        raise BadResult(over_limit(f"{name} takes", len(data)))
    return data


def _literal(value: object) -> bytes:
    """The JSON of the commonest small results, without the cost of an encoder. Otherwise empty."""
    if value is None:
        return b"null"
    if type(value) is int and value.bit_length() <= 64:
        return b"%d" % value
    return b"true" if value is True else b"false" if value is False else b""


def _pickle(value: object, name: str = "result") -> bytes | Chunks:
    try:
        if data := values.dumps_within(value, INLINE_RESULT_BYTES):
            return data
        chunks = large_values.dumps(value)
        return chunks if len(chunks) > INLINE_RESULT_BYTES else bytes(chunks)
    except MemoryError:
        raise
    except Exception as error:
        field = jsonview.unpicklable_field(value, name)
        raise BadResult(f"{field} cannot be pickled: {error}") from None


def _view(value: object, pickled_bytes: int) -> bytes:
    if pickled_bytes > INLINE_RESULT_BYTES:
        return b""
    try:
        if pickled_bytes <= FULL_VIEW_BYTES:
            view = jsonview.encode(value)
        else:
            text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
            view = text.encode()
    except Exception:
        # The caller has the pickle, so the call has succeeded all the same.
        return b""
    return view if len(view) <= INLINE_RESULT_BYTES else b""


def _check_size(size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise BadResult(over_limit("the result takes", size_bytes, limit_bytes))
