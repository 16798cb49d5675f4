"""The quick way to a component that is here: no copy, no clock, no look-up.

Passing `*args` and `**kwargs` on would take half of such a call's time. So for each list of
parameters a function with those very parameters is compiled, as `dataclasses` does for `__init__`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from roost.components.calls import calling
from roost.components.objects.cell import Cell
from roost.components.objects.copying import ATOMS, is_immutable

# Of a code object: it takes *args, or **kwargs.
_VARIADIC_FLAGS = 0x04 | 0x08
_PREFIX = "roost_"

_SOURCE = """
def make(roost_cell, roost_name, roost_function):
    roost_acquire, roost_release = roost_cell.lock.acquire, roost_cell.lock.release

    def method({parameters}):
        if roost_cell.fast and roost_cell.countdown > 1{checks}:
            try:
                roost_acquire()
                if (roost_obj := roost_cell.obj) is not None:
                    roost_cell.countdown -= 1
                    roost_result = roost_function(roost_obj, {parameters})
                    if roost_type(roost_result) in roost_atoms:
                        return roost_result
                    return roost_calling.hand_out(roost_cell, roost_name, roost_result)
            finally:
                try:
                    roost_release()
                except RuntimeError:
                    # Ctrl-C came while it waited. `with` would handle that, for a fifth more time.
                    pass
        return roost_calling.call(roost_cell, roost_name, {args}, {kwargs}, roost_frame().f_back)

    return method
"""


def method_for(cell: Cell, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    names = _parameters(function)
    method: Callable[..., Any] = _maker(names)(cell, name, function)
    if names is not None:
        method.__defaults__ = function.__defaults__
    return method


def _parameters(function: Callable[..., Any]) -> tuple[str, ...] | None:
    """A method's parameters after `self`; None unless all are plain, with immutable defaults."""
    if not isinstance(function, FunctionType):
        return None
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[1 : code.co_argcount]
    is_plain = (
        not (code.co_flags & _VARIADIC_FLAGS or code.co_kwonlyargcount or code.co_posonlyargcount)
        and code.co_argcount > len(defaults)
        and is_immutable(defaults)
        and all(name.isidentifier() and not name.startswith(_PREFIX) for name in names)
    )
    return names if is_plain else None


@cache
def _maker(names: tuple[str, ...] | None) -> Callable[..., Any]:
    if names is None:
        parameters, args, kwargs = "*args, **kwargs", "args", "kwargs"
        checks = " and roost_is_immutable((*args, *kwargs.values()) if kwargs else args)"
    else:
        parameters = "".join(f"{name}, " for name in names)
        args, kwargs = f"({parameters})", "{}"
        checks = "".join(
            f" and (roost_type({name}) in roost_atoms or roost_is_immutable({name}))"
            for name in names
        )
    source = _SOURCE.format(parameters=parameters, checks=checks, args=args, kwargs=kwargs)
    scope: dict[str, Any] = {
        "__name__": __name__,
        "roost_type": type,
        "roost_atoms": ATOMS,
        "roost_is_immutable": is_immutable,
        "roost_calling": calling,
        "roost_frame": sys._getframe,
    }
    exec(compile(source, calling.QUICK_FILE, "exec"), scope)
    make: Callable[..., Any] = scope["make"]
    return make
