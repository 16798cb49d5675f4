"""Exceptions on their way between sites."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from roost.components import copying
from roost.components.cell import Cell
from roost.components.site import FREED
from roost.model.errors import NotFound, RemoteError, RoostError
from roost.sdk.outcome import RemoteTraceback
from roost.sdk.tracebacks import format_traceback
from roost.wire.values import pickle_exception


class Unsent(Exception):
    """There is no link to that site, so nothing reached it."""


class Captured(NamedTuple):
    # Empty if it cannot be pickled.
    data: bytes
    name: str
    message: str
    traceback: str


def capture(error: BaseException) -> Captured:
    data = pickle_exception(error, lambda form: copying.dumps(form, "the error"), copying.loads)
    try:
        message = str(error)
    except Exception:
        message = "(its text could not be read)"
    return Captured(data, type(error).__qualname__, message, format_traceback(error))


def raise_captured(captured: Captured, where: str) -> NoReturn:
    data, name, message, trace = captured
    try:
        error: BaseException = copying.loads(data)
    except Exception:
        error = RemoteError(f"{name}: {message}", "exception", name, trace)
    # Not by assignment, which a frozen dataclass refuses.
    object.__setattr__(error, "__cause__", RemoteTraceback(f"on {where}\n{trace.rstrip()}"))
    raise error


def gone(cell: Cell, where: str, cause: str = "its worker there has ended") -> RoostError:
    if where == FREED:
        return NotFound(f"{cell.name} has been freed")
    return RemoteError(f"{cell.name} was lost on {where}: {cause}", "node_lost")
