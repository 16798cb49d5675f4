"""The libraries' names that a class's code uses, read from its bytecode.

The app's functions and plain classes that it refers to count as its own code.
"""

from __future__ import annotations

import builtins
import dis
from collections.abc import Collection, Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType

from roost.components.outside.origins import attribute, name_of
from roost.components.rules import rules_of

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def names_used(cls: type, modules: Collection[str]) -> Iterator[tuple[str, str]]:
    """The libraries' names that the class uses, each with the function that uses it.

    A method of some unknown object is ".name".
    """
    own = {*modules, cls.__module__}
    waiting: list[object] = [*cls.__mro__]
    seen: set[int] = set()
    while waiting:
        subject = waiting.pop(0)
        if id(subject) in seen:
            continue
        seen.add(id(subject))
        if isinstance(subject, type) and subject.__module__ in own:
            waiting += [
                each for member in members_of(subject).values() for each in _functions(member)
            ]
            waiting += subject.__bases__
        elif isinstance(subject, FunctionType) and subject.__module__ in own:
            for used, value in _loaded_by(subject):
                yield used, subject.__qualname__
                kind = value if isinstance(value, type) else type(value)
                waiting += _functions(value) or [kind] * (not _is_component(kind, cls))


def members_of(cls: type) -> dict[str, object]:
    """What a class defines, without the function that Python 3.14 makes of its annotations."""
    return {name: each for name, each in vars(cls).items() if not name.startswith("__annotat")}


def _is_component(kind: type, asking: type) -> bool:
    """Whether a class may be a component. Until classes are adopted, any of them might be."""
    return rules_of(kind) is not None or rules_of(asking) is None


def _functions(member: object) -> list[object]:
    if isinstance(member, property):
        return [member.fget, member.fset, member.fdel]
    found = [member] if isinstance(member, FunctionType) else []
    inner = (attribute(member, name) for name in ("__wrapped__", "__func__", "func"))
    return [*found, *(each for each in inner if isinstance(each, FunctionType))]


@cache
def _loaded_by(function: FunctionType) -> list[tuple[str, object]]:
    """The names that a function loads. Cached, since each class can reach most of a program."""
    found = _loads(function.__code__, function)
    # An instance that was kept here would outlive the program's own use of it.
    return [(name, each if callable(each) else type(each)) for name, each in found]


def _loads(code: CodeType, function: FunctionType) -> Iterator[tuple[str, object]]:
    module: ModuleType | None = None
    for step in dis.get_instructions(code):
        if step.opname == "EXTENDED_ARG":
            # It is a part of the next instruction.
            continue
        name, holder, module = step.argval, module, None
        if step.opname == "IMPORT_NAME":
            yield name, None
        elif step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            value = function.__globals__.get(name)
            if name not in function.__globals__ and hasattr(builtins, name):
                yield name, None
            elif isinstance(value, ModuleType):
                module = value
            else:
                yield name_of(value), value
        elif step.opname in (*_ATTRIBUTE_LOADS, "STORE_ATTR") and holder is not None:
            value = vars(holder).get(name)
            yield f"{name_of(holder)}.{name}", value
            module = value if isinstance(value, ModuleType) else None
        elif step.opname in _ATTRIBUTE_LOADS:
            yield f".{name}", None
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _loads(constant, function)
