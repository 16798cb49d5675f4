"""Stores the value of a `roost.put`."""

import json

from roost.model.calls import format_id
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MAX_VALUE_BYTES, MB, over_limit
from roost.sdk.calls.releasing import take_dropped
from roost.sdk.calls.target import new_key
from roost.sdk.calls.uploads import Upload
from roost.sdk.connection.retrying import when_there_is_room
from roost.sdk.context import context
from roost.sdk.inline import InlineCalls
from roost.sdk.outcome import Outcome
from roost.sdk.transport import request
from roost.wire import frames, large_values
from roost.wire.code.hook import hook


def put(value: object) -> str:
    """Store a value, and return the id of the call that has it as its result."""
    if InlineCalls.current is None and context.version is None:
        from roost.sdk.scripts.runs import need_server

        need_server()
    try:
        chunks = _dumps(value, context.version is None or context.is_script)
    except Exception as error:
        from roost.wire.jsonview import unpicklable_field

        raise InvalidInput(f"{unpicklable_field(value, 'value')} cannot be put: {error}") from None
    if len(chunks) > MAX_VALUE_BYTES:
        raise TooLarge(over_limit("the value takes", len(chunks), MAX_VALUE_BYTES))
    if InlineCalls.current is not None:
        call_id = format_id(int(new_key(), 16) >> 1)
        outcome = Outcome(call_id, "succeeded", None, "pickle", bytes(chunks))
        InlineCalls.current.outcomes[call_id] = outcome
        return call_id
    upload = Upload(chunks, lambda: chunks) if len(chunks) > MB else None
    return _post(b"" if upload else bytes(chunks), upload)


def _dumps(value: object, with_code: bool) -> large_values.Chunks:
    if InlineCalls.current is not None or not (with_code or hook.default):
        return large_values.dumps(value)
    from roost.wire.code.rules import ArgumentRules

    with (rules := ArgumentRules()).applied():
        chunks = large_values.dumps(value)
    rules.note_stored()
    return chunks


def _post(data: bytes, upload: Upload | None) -> str:
    parent = context.task_call_id.get() or context.call_id
    if upload is not None:
        upload.send()

    def send() -> bytes:
        header = {
            "blob": upload and upload.digest,
            "parent": parent and format_id(parent),
            "released": take_dropped(),
        }
        body = frames.pack([json.dumps(header).encode(), data])
        return request("POST", "/v1/sdk/puts", body, repeatable=True)

    return str(json.loads(when_there_is_room(send))["id"])
