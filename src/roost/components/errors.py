"""Exceptions on their way between sites."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from roost.components import copying
from roost.components.cell import Cell
from roost.components.site import FREED
from roost.model.errors import NotFound, RemoteError, RoostError
from roost.sdk.outcome import RemoteTraceback
from roost.sdk.tracebacks import format_traceback
from roost.wire.values import OtherPython, pickle_exception, restore_exception


class Unsent(Exception):
    """There is no link to that site, so nothing reached it."""


class Captured(NamedTuple):
    # Empty if it cannot be pickled.
    data: bytes
    name: str
    message: str
    traceback: str


def capture(error: BaseException) -> Captured:
    try:
        message = str(error)
    except Exception:
        message = "(its text could not be read)"
    dumps = partial(copying.dumps, what="the error")
    data = pickle_exception(error, dumps, copying.loads)
    if not data:
        # Something in it cannot travel, but `except` should still find its type.
        with suppress(Exception):
            data = dumps(restore_exception(type(error), (message,), {}))
    return Captured(data, type(error).__qualname__, message, format_traceback(error))


def raise_captured(captured: Captured, where: str) -> NoReturn:
    data, name, message, trace = captured
    try:
        error: BaseException = copying.loads(data)
    except Exception as failure:
        why = f" ({failure})" if isinstance(failure, OtherPython) else ""
        error = RemoteError(f"{name}: {message}{why}", "exception", name, trace)
    # Not by assignment, which a frozen dataclass refuses.
    object.__setattr__(error, "__cause__", RemoteTraceback(f"on {where}\n{trace.rstrip()}"))
    raise error


def gone(cell: Cell, where: str, cause: str = "its worker there has ended") -> RoostError:
    if where == FREED:
        return NotFound(f"{cell.name} has been freed")
    return RemoteError(f"{cell.name} was lost on {where}: {cause}", "node_lost")
