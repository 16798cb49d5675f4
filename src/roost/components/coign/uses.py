"""The libraries' names that a class's code uses, read from its bytecode.

The app's functions that it refers to count as its own code.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from types import FunctionType, ModuleType

from roost.components.outside.bytecode import IMPORT, uses_in
from roost.components.outside.origins import attribute, name_of


def names_used(cls: type, modules: Collection[str]) -> Iterator[tuple[str, str]]:
    """The libraries' names that the class uses, each with the function that uses it."""
    own = {*modules, cls.__module__}
    members = (each for base in cls.__mro__ for each in members_of(base).values())
    functions = [each for member in members for each in _functions(member)]
    seen: set[FunctionType] = set()
    for function in functions:
        if function.__module__ in own and function not in seen:
            seen.add(function)
            for name, value in _loaded_by(function):
                yield name, function.__qualname__
                functions += _functions(value)


def members_of(cls: type) -> dict[str, object]:
    """What a class defines, without the function that Python 3.14 makes of its annotations."""
    return {name: each for name, each in vars(cls).items() if not name.startswith("__annotat")}


def _functions(member: object) -> list[FunctionType]:
    """A function itself, and those within a property or another wrapper."""
    names = ("fget", "fset", "fdel", "__wrapped__", "__func__", "func")
    found = (member, *(attribute(member, name) for name in names))
    return [each for each in found if type(each) is FunctionType]


def _loaded_by(function: FunctionType) -> Iterator[tuple[str, object]]:
    """The modules that a function imports and the globals that it loads, with their values."""
    for use in uses_in(function.__code__, ()):
        if use.scope == IMPORT:
            yield use.name, None
            continue
        if not isinstance(value := function.__globals__.get(use.name), ModuleType):
            yield name_of(value), value
        for name in use.attributes:
            if isinstance(module := value, ModuleType):
                yield f"{name_of(module)}.{name}", (value := vars(module).get(name))
