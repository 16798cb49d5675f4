"""Exceptions on their way between sites."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple, NoReturn

from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.objects.site import FREED
from roost.model.errors import NotFound, RemoteError, RoostError
from roost.sdk.outcome import raise_remote
from roost.sdk.tracebacks import format_traceback
from roost.wire.exceptions import text_of
from roost.wire.values import OtherPython


class Unsent(Exception):
    """There is no link to that site, so nothing reached it."""


class Captured(NamedTuple):
    # Empty if it cannot be pickled.
    data: bytes
    name: str
    message: str
    traceback: str


def capture(error: BaseException) -> Captured:
    data = b""
    with suppress(Exception):
        data = copying.dumps(error, "the error")
    return Captured(data, type(error).__qualname__, text_of(error), format_traceback(error))


def sendable(error: BaseException) -> BaseException:
    """A copy of an exception that can be an argument, whatever the original holds."""
    captured = capture(error)
    return copying.loads(captured.data) if captured.data else Exception(captured.message)


def raise_captured(captured: Captured, where: str) -> NoReturn:
    data, name, message, trace = captured
    try:
        error: BaseException = copying.loads(data)
    except Exception as failure:
        why = f" ({failure})" if isinstance(failure, OtherPython) else ""
        error = RemoteError(f"{name}: {message}{why}", "exception", name, trace)
    if isinstance(error, RemoteError) and error.traceback is None and error.type:
        # It stands in for a class that is unknown here.
        error.traceback = trace
    raise_remote(error, f"on {where}\n{trace}")


def gone(cell: Cell, where: str, cause: str = "its worker there has ended") -> RoostError:
    if where == FREED:
        return NotFound(f"{cell.name} has been freed")
    return RemoteError(f"{cell.name} was lost on {where}: {cause}", "node_lost")
