"""Where a function was written, and whether a worker that imports the app would run the same.

A worker finds a function by its name, and calls what `@roost.function` was given. So it knows
nothing of a decorator above that, nor of a function that is made once the import is over.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, Literal, Protocol

from roost.model.errors import InvalidInput

if TYPE_CHECKING:
    from roost.model.settings.retry_on import RetryOn

# Through how many objects a decorator's result is searched for the function that it wraps.
_MAX_WRAPPER_DEPTH = 6
# Of a code object, which is otherwise a module or a class's body.
_FUNCTION_FLAG = 0x1


class Defined(Protocol):
    """A `roost.Function` as its definition, without the ways to call it remotely."""

    _name: str
    _home: str | None
    _binds: Literal["instance", "class"] | None
    _settings: dict[str, Any]
    _retry_on: RetryOn | None
    _setup: Callable[[], object] | None
    _teardown: Callable[[], object] | None

    @property
    def _original(self) -> object: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...


def note_definition(function: Defined, written: object) -> None:
    """Note how a newly decorated function binds, and its module. `written` is below the `@`."""
    if isinstance(written, classmethod):
        function._binds = "class"
    elif hasattr(type(written), "__get__") and not isinstance(written, staticmethod | partial):
        function._binds = None if hasattr(written, "__self__") else "instance"
    owner, _, name = getattr(function, "__qualname__", "").rpartition(".")
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        if frame.f_code.co_qualname == owner and not frame.f_code.co_flags & _FUNCTION_FLAG:
            frame.f_locals[f"__roost_{name}__"] = _ClassMethodBinder(function)
        frame = frame.f_back
    home = frame.f_globals.get("__name__") if frame else None
    # The name under which `multiprocessing` imports a script again.
    function._home = "__main__" if home == "__mp_main__" else home


class _ClassMethodBinder:
    """Lies in a class's body until the class is made, to find a `@classmethod` above a function.

    From Python 3.13 that binds only plain calls, and `.remote` would go without the class.
    """

    def __init__(self, function: Defined) -> None:
        self._function = function

    def __set_name__(self, owner: type, own_name: str) -> None:
        delattr(owner, own_name)
        for name, member in list(vars(owner).items()):
            if isinstance(member, classmethod) and member.__func__ is self._function:
                self._function._binds = "class"
                setattr(owner, name, self._function)


def is_closure(function: Defined) -> bool:
    """Whether one line of code may have made several that differ: also a lambda or a partial."""
    return "<" in getattr(function, "__qualname__", "<")


def check_is_outermost(function: Defined) -> None:
    """Raise InvalidInput if the name that it was written under is a decorator's around it."""
    found: Any = sys.modules.get(getattr(function, "__module__", None) or "")
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, "__dict__", {}).get(name)
    found = found.__func__ if isinstance(found, staticmethod | classmethod) else found
    # A test's spy is no decorator.
    is_spy = type(found).__module__ == "unittest.mock"
    is_wrapper = callable(found) and type(found) is not type(function) and not is_spy
    if is_wrapper and _holds(found, function._original):
        raise InvalidInput(
            f"{_place(function)} has a decorator above @roost.function, which its workers would "
            "skip. Put @roost.function on top; or, to wrap only the calls made here, give the "
            f"wrapper a name of its own, as in `wrapped = decorator({function._name}.remote)`"
        )


def check_is_known_to_workers(function: Defined, decorated: Iterable[Defined]) -> None:
    """Raise InvalidInput if they would run an earlier function of the same name instead."""
    first = next((each for each in decorated if each._name == function._name), None)
    if first is None or first is function._original:
        return
    # A module that has been imported a second time defines the same again.
    if _place(first) != _place(function) or is_closure(function):
        raise InvalidInput(
            f"{_place(function)} was made after the app was imported, so its workers lack it. "
            "Define it at the top of a module that the app imports, and pass what it takes from "
            "around it as arguments"
        )


def _holds(wrapper: object, function: object) -> bool:
    level, seen = [wrapper], {id(wrapper)}
    for _ in range(_MAX_WRAPPER_DEPTH):
        held = {id(each): each for outer in level for each in _held_by(outer) if callable(each)}
        if id(function) in held:
            return True
        level = [each for key, each in held.items() if key not in seen]
        seen.update(held)
    return False


def _held_by(wrapper: Any) -> list[object]:
    if not isinstance(wrapper, FunctionType):
        held = [] if isinstance(wrapper, type) else gc.get_referents(wrapper)
    else:
        cells = wrapper.__closure__ or ()
        held = [*gc.get_referents(*cells), *(wrapper.__defaults__ or ())]
        held.append(vars(wrapper).get("__wrapped__"))
    return [inner for each in held for inner in (each.values() if type(each) is dict else [each])]


def _place(function: Defined) -> str:
    from inspect import unwrap

    if (code := getattr(unwrap(function), "__code__", None)) is None:
        return function._name
    return f"{function._name} ({code.co_filename.rpartition('/')[2]}, line {code.co_firstlineno})"
