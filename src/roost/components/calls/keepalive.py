"""Tells the controller when a function's worker keeps components between its calls.

The controller then keeps the worker. If it ends all the same, the next of the function's workers to
use a component is told so, and its call fails, so that the state is not started afresh unnoticed.
"""

from __future__ import annotations

import gc
import os
import threading
import time
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from roost.components.objects.cell import Cell
from roost.components.objects.site import site
from roost.components.outside.origins import apps_modules, is_apps_code
from roost.model.calls import format_id
from roost.model.components import CLIENT
from roost.model.errors import Busy, RemoteError, RoostError
from roost.sdk import hooks
from roost.sdk.context import context

# In an app with more objects than this, any proxy that is left counts as kept.
MAX_SEARCHED_OBJECTS = 200_000
RETRY_S = 0.005


class _Holder:
    def __init__(self) -> None:
        self.has_asked = False
        # The call that was told of a loss, its attempt then, and the message.
        self.loss: tuple[int | None, int, str] | None = None
        # The proxies that there were when it last looked, and whether the app could reach one.
        self.handles: set[int] = set()
        self.holds = False
        # As the controller last heard.
        self.told = False
        self.lock = threading.Lock()


_holder = _Holder()


def before_use() -> None:
    """Raise if this worker takes the place of one whose components were lost."""
    if _holder.has_asked and _holder.loss is None:
        return
    is_worker = context.offers is not None and context.offers[0] == os.getpid()
    if not (is_worker and site.name == CLIENT and _call_id()):
        return
    attempt = (context.task_attempt.get() or context.attempt)[0]
    with _holder.lock:
        if not _holder.has_asked:
            lost = _tell({})["lost"]
            _holder.has_asked, _holder.loss = True, lost and (_call_id(), 0, lost)
            hooks.after_call.append(_review)
        # Once an attempt, so that the function can catch it and a retry cannot hide it.
        if (loss := _holder.loss) and loss[0] == _call_id() and loss[1] < attempt:
            _holder.loss = loss[0], attempt, loss[2]
            raise RemoteError(loss[2], "node_lost")


def _review() -> None:
    with _holder.lock:
        if (handles := set(site.handles)) != _holder.handles:
            is_kept = _holder.holds and handles >= _holder.handles
            _holder.handles, _holder.holds = handles, is_kept or _can_reach(handles)
        if _holder.holds != _holder.told:
            # If it fails, the next call's end tries again.
            with suppress(RoostError):
                _tell({"holds": _holder.holds})
                _holder.told = _holder.holds


def _can_reach(ids: set[int]) -> bool:
    """Whether the app's modules lead to one of these objects.

    Its mere existence shows nothing, since a proxy also lingers in garbage.
    """
    waiting: list[Any] = [vars(module) for module in apps_modules() if ids]
    seen: set[int] = set()
    # Breadth first, since a component is rarely kept deep within large data.
    for each in waiting:
        if id(each) in ids or len(seen) > MAX_SEARCHED_OBJECTS:
            return True
        kind = type(each)
        is_code = issubclass(kind, type | ModuleType | Cell)
        if id(each) in seen or (is_code and not is_apps_code(each)):
            continue
        seen.add(id(each))
        if kind is FunctionType:
            waiting += (each.__closure__, each.__defaults__, each.__kwdefaults__, vars(each))
        else:
            waiting += filter(gc.is_tracked, gc.get_referents(each))
    return False


def _call_id() -> int | None:
    return context.task_call_id.get() or context.call_id


def _tell(fields: dict[str, Any]) -> Any:
    from roost.sdk.transport import request_json

    body = {"hosts": [], "call": format_id(_call_id() or 0), **fields}
    while True:
        # The request of a fused call can overtake its node's report of that call.
        with suppress(Busy):
            return request_json("POST", "/v1/sdk/components", body, patient=True)
        time.sleep(RETRY_S)
