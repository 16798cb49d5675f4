"""Exceptions on their way between sites."""

from __future__ import annotations

import ast
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple, NoReturn

from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.objects.site import FREED
from roost.model.errors import NotFound, RemoteError, RoostError
from roost.sdk.outcome import raise_remote, set_link
from roost.sdk.tracebacks import format_traceback
from roost.wire.exceptions import text_of
from roost.wire.values import OtherPython

# A frame of a traceback: its file, its function, and the lines and columns of its start and end.
_Step = tuple[str, str, int, int, int, int]


class Unsent(Exception):
    """There is no link to that site, so nothing reached it."""


class _Reraised(Exception):
    """The callee has raised the exception that its caller is handling."""


class Captured(NamedTuple):
    # Empty if it cannot be pickled.
    data: bytes
    name: str
    message: str
    traceback: str
    # In place of that text, for a plain program: the frames of each exception in its chain.
    steps: list[list[_Step]] | None = None


def capture(error: BaseException, *, is_plain: bool = False) -> Captured:
    """A program that `is_plain` was not written for Roost, and must find no cause of Roost's."""
    data = b""
    with suppress(Exception):
        data = copying.dumps(error, "the error")
    text, steps = (
        ("", [*map(_steps, _chain(error))]) if is_plain else (format_traceback(error), None)
    )
    return Captured(data, type(error).__qualname__, text_of(error), text, steps)


def _chain(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in found:
        for link in (each.__cause__, each.__context__):
            if link is not None and all(link is not known for known in found):
                found.append(link)
    return found


def _steps(error: BaseException) -> list[_Step]:
    frames = traceback.walk_tb(error.__traceback__)
    return [
        (
            at.filename,
            at.name,
            at.lineno,
            at.end_lineno or at.lineno,
            at.colno or 0,
            at.end_colno or 0,
        )
        for (frame, _), at in zip(frames, traceback.extract_tb(error.__traceback__), strict=False)
        if at.lineno and not str(frame.f_globals.get("__name__", "")).startswith("roost.")
    ]


def _traceback(steps: list[_Step]) -> TracebackType | None:
    """A traceback with a frame for each step. Only running code makes one, here a bare name."""
    inner = None
    for file, function, line, end_line, column, end_column in reversed(steps):
        place = {"col_offset": column, "end_lineno": end_line, "end_col_offset": end_column}
        name = ast.Name("undefined", ast.Load(), lineno=line, **place)
        try:
            eval(compile(ast.Expression(name), file, "eval").replace(co_name=function), {})
        except NameError as error:
            made: Any = error.__traceback__ and error.__traceback__.tb_next
            inner = TracebackType(inner, made.tb_frame, made.tb_lasti, line)
    return inner


def sendable(error: BaseException) -> BaseException:
    """A copy of an exception that can be an argument, whatever the original holds."""
    captured = capture(error)
    return copying.loads(captured.data) if captured.data else Exception(captured.message)


def raise_captured(captured: Captured, where: str) -> NoReturn:
    if captured.name == _Reraised.__name__:
        raise  # noqa: PLE0704 - the caller is in an `except` block
    trace = None if captured.steps else f"on {where}\n{captured.traceback}"
    raise_remote(_restored(captured), trace)


def _restored(captured: Captured) -> BaseException:
    data, name, message, trace, steps = captured
    try:
        error: BaseException = copying.loads(data)
    except Exception as failure:
        why = f" ({failure})" if isinstance(failure, OtherPython) else ""
        error = RemoteError(f"{name}: {message}{why}", "exception", name, trace)
    if isinstance(error, RemoteError) and error.traceback is None and error.type:
        # It stands in for a class that is unknown here.
        error.traceback = trace
    for each, its_steps in zip(_chain(error), steps or (), strict=False):
        BaseException.with_traceback(each, _traceback(its_steps))
    return error


def while_handling(captured: Captured, run: Callable[[], Any]) -> Any:
    """Run a call as within its caller's `except` block, where `sys.exc_info()` has that error."""
    frames = (handled := _restored(captured)).__traceback__
    try:
        raise handled
    except BaseException:
        BaseException.with_traceback(handled, frames)
        try:
            return run()
        except BaseException as error:
            if error is handled:
                raise _Reraised from None
            # The caller's site puts the original there.
            for each in _chain(error):
                if each.__context__ is handled:
                    set_link(each, "__context__", None)
            raise


def gone(cell: Cell, where: str, cause: str = "its worker there has ended") -> RoostError:
    if where == FREED:
        return NotFound(f"{cell.name} has been freed")
    return RemoteError(f"{cell.name} was lost on {where}: {cause}", "node_lost")
