"""The stack as classifiers see it: the app's functions, each with the instance that it runs for.

It is the same wherever the instances live, since a call to another site carries its caller's part.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import FrameType

from roost.components.calls import calling
from roost.components.coign.profiling.identity import identity
from roost.components.objects.cell import Cell
from roost.model.components import MAIN
from roost.model.split.classifiers import MAX_DEPTH, Frame
from roost.model.split.orders import is_within, kind_of


def current_stack(
    modules: Sequence[str], entered: Mapping[int, tuple[str, str]], frame: FrameType | None = None
) -> list[Frame]:
    """The frames of functions in those modules or packages, innermost first.

    `entered` has the frames by which a profiled program entered its plain parts.
    """
    stack: list[Frame] = []
    functions: list[str] = []
    frame = frame or sys._getframe(1)
    while frame is not None and len(stack) < MAX_DEPTH:
        code = frame.f_code
        if code is calling.serve_call.__code__:
            sent = calling.trail()
            return [*stack, *map(Frame._make, sent if isinstance(sent, list) else ())][:MAX_DEPTH]
        is_quick = code.co_filename == calling.QUICK_FILE
        if code is calling.execute.__code__:
            stack += _frames(frame.f_locals["cell"], functions or [""])
            functions = []
        elif is_quick and frame.f_locals.get("roost_obj") is not None:
            stack += _frames(frame.f_locals["roost_cell"], functions or [""])
            functions = []
        # Whether a comprehension has a frame depends on the version of Python.
        elif code.co_name[0] != "<" and is_within(str(frame.f_globals.get("__name__")), modules):
            functions.append(code.co_qualname)
        if identity(frame) in entered:
            part, kind = entered[identity(frame)]
            stack += (Frame(part, kind, kind, function) for function in functions)
            functions = []
        frame = frame.f_back
    return [*stack, *_frames(None, functions)][:MAX_DEPTH]


def instance_of(cell: Cell | None) -> str:
    """What was made while the app was imported has no tag, and counts as part of `main`."""
    return MAIN if cell is None or cell.tag is None else cell.id


def _frames(cell: Cell | None, functions: list[str]) -> list[Frame]:
    if cell is None or cell.tag is None:
        return [Frame(MAIN, MAIN, MAIN, function) for function in functions]
    return [Frame(cell.id, kind_of(cell.cls), cell.tag, function) for function in functions]
