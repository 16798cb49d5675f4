"""Tells the server which references this process holds, and which it has dropped."""

import _thread
import atexit
import json
import os
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

from roost.model.errors import NotFound, RoostError
from roost.model.limits import MAX_CALLS_PER_REQUEST
from roost.sdk import hooks
from roost.sdk.calls.arguments import Reference
from roost.sdk.context import context
from roost.sdk.transport import request

# As a rule a further request comes within this time, and carries the news.
DELAY_S = 0.1
EXIT_PATIENCE_S = 2.0

# By id, the state of each reference that is to be released. It outlives the reference.
_watched: dict[str, dict[str, Any]] = {}
_dropped: deque[str] = deque()
# Held while a thread of this module's own waits to send, or sends.
_sending = _thread.allocate_lock()


def note_used(ref: Reference) -> None:
    """Note that a reference is used, so that its value is kept for as long as it is held."""
    if context.unseen is not None:
        # Its failure would be that of the call that takes it.
        context.unseen.discard(ref.id)
    if ref._is_sole and ref.id not in _watched:
        if _send_dropped not in hooks.after_call:
            hooks.after_call.append(_send_dropped)
        _watched[ref.id] = vars(ref)
        weakref.finalize(ref, _drop, ref.id).atexit = False
    if ref._was_read:
        ref._was_read = False
        keep(ref.id)


def keep(call_id: str) -> None:
    """Have a call's result kept, although it has been read or its caller may let go of it."""
    # A call that does not exist is reported when its result is asked for.
    with suppress(NotFound):
        body = json.dumps({"kept": [call_id]}).encode()
        request("POST", "/v1/sdk/release", body, repeatable=True)


def take_dropped() -> list[str]:
    """The ids of references that have gone, for the next request to carry."""
    taken: list[str] = []
    with suppress(IndexError):
        while _dropped and len(taken) < MAX_CALLS_PER_REQUEST:
            taken.append(_dropped.popleft())
    return taken


def _drop(call_id: str) -> None:
    state = _watched.pop(call_id, None)
    # A fork has a copy of the reference.
    if state is None or not state["_is_sole"] or state["_forks"] != context.forks:
        return
    _dropped.append(call_id)
    # A worker sends them as its call ends. `threading` has locks that a finalizer may not take.
    if context.offers is None and _sending.acquire(blocking=False):
        with suppress(RuntimeError):
            _thread.start_new_thread(_send_soon, ())


def _send_soon() -> None:
    try:
        time.sleep(DELAY_S)
        _send_dropped()
    finally:
        _sending.release()


def _send_dropped() -> None:
    """Tell the server of dropped references. If this fails, it keeps their values for a day."""
    with suppress(RoostError):
        while released := take_dropped():
            request("POST", "/v1/sdk/release", json.dumps({"released": released}).encode())


@atexit.register
def _release_all() -> None:
    # For good, so that no thread is at work while Python shuts down.
    _sending.acquire(timeout=EXIT_PATIENCE_S)
    for call_id in list(_watched):
        _drop(call_id)
    # A server that is away is not waited for.
    context.has_given_up = context.has_given_up or bool(_dropped)
    _send_dropped()


def _forget_all() -> None:
    global _sending
    _sending = _thread.allocate_lock()
    _watched.clear()
    _dropped.clear()


os.register_at_fork(after_in_child=_forget_all)
