"""Making references, and telling the server when this process no longer holds one."""

import atexit
import json
import os
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

from roost.model.calls import format_id
from roost.model.errors import Busy, InvalidInput, NotFound, RoostError, TooLarge
from roost.model.limits import MAX_CALLS_PER_REQUEST, MAX_VALUE_BYTES, MB, over_limit
from roost.model.release import __version__
from roost.sdk.calls.arguments import Reference
from roost.sdk.calls.target import new_key
from roost.sdk.calls.uploads import Upload
from roost.sdk.context import context
from roost.sdk.inline import InlineCalls
from roost.sdk.outcome import Outcome
from roost.sdk.transport import request
from roost.wire import frames, large_values
from roost.wire.sdk_protocol import FIRST_RELEASE, server_too_old

BUSY_WAIT_S = 0.1

# By id, the state of each reference that is to be released. It outlives the reference.
_watched: dict[str, dict[str, Any]] = {}
_dropped: deque[str] = deque()


def put(value: object) -> str:
    """Store a value, and return the id of the call that has it as its result."""
    try:
        chunks = large_values.dumps(value)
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


def _post(data: bytes, upload: Upload | None) -> str:
    parent = context.task_call_id.get() or context.call_id
    if upload is not None:
        upload.send()
    while True:
        header = {
            "blob": upload and upload.digest,
            "parent": parent and format_id(parent),
            "released": take_dropped(),
        }
        body = frames.pack([json.dumps(header).encode(), data])
        try:
            return str(json.loads(request("POST", "/v1/sdk/puts", body, repeatable=True))["id"])
        except NotFound:
            raise server_too_old(client=__version__, server=FIRST_RELEASE) from None
        except Busy:
            time.sleep(BUSY_WAIT_S)


def note_used(ref: Reference) -> None:
    """From now on its value is not needed once the reference has gone."""
    if context.unseen is not None:
        # Its failure would be that of the call that takes it.
        context.unseen.discard(ref.id)
    if ref._is_sole and ref.id not in _watched:
        _watched[ref.id] = vars(ref)
        weakref.finalize(ref, _drop, ref.id).atexit = False


def take_dropped() -> list[str]:
    """The ids of references that have gone, for the next request to carry."""
    taken: list[str] = []
    with suppress(IndexError):
        while _dropped and len(taken) < MAX_CALLS_PER_REQUEST:
            taken.append(_dropped.popleft())
    return taken


def _drop(call_id: str) -> None:
    if (state := _watched.pop(call_id, None)) is not None and state["_is_sole"]:
        _dropped.append(call_id)


@atexit.register
def _release_all() -> None:
    for call_id in list(_watched):
        _drop(call_id)
    # A server that is away is not waited for. It then keeps the values for a day.
    context.has_given_up = context.has_given_up or bool(_dropped)
    with suppress(RoostError):
        while released := take_dropped():
            request("POST", "/v1/sdk/release", json.dumps({"released": released}).encode())


def _forget_all() -> None:
    _watched.clear()
    _dropped.clear()


os.register_at_fork(after_in_child=_forget_all)
