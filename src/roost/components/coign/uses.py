"""What a class's code uses that ties it to a site, read from its bytecode.

The app's functions and plain classes that it refers to count as its own code.
"""

from __future__ import annotations

import builtins
import dis
import hashlib
import pickle
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from roost.components.outside.libraries import tie_of
from roost.components.outside.origins import attribute, name_of
from roost.components.rules import rules_of
from roost.model.split.orders import PROCESS

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Global(NamedTuple):
    """A variable of one of the app's modules, or of a class in it."""

    module: str
    name: str


def ties_of(cls: type, modules: Collection[str], changed: Collection[Global]) -> dict[str, str]:
    """Each tie with its evidence. `changed` are the variables that the program has assigned to."""
    ties: dict[str, str] = {}
    for used, function in names_used(cls, modules):
        if isinstance(used, Global):
            if used in changed:
                ties.setdefault(PROCESS, f"{function} uses {used.name}, which the program changes")
            continue
        if (tie := tie_of(used)) is not None:
            ties.setdefault(tie, f"{function} uses {used.lstrip('.')}")
    return ties


def fingerprints(modules: Collection[str]) -> dict[Global, object]:
    """Of the app's variables. Each site has its own, which start as importing left them."""
    prints: dict[Global, object] = {}
    for module in [name for name in modules if name in sys.modules]:
        for name, value in list(vars(sys.modules[module]).items()):
            if isinstance(value, type) and value.__module__ == module:
                data = [(key, each) for key, each in vars(value).items() if _is_data(key, each)]
                prints[Global(module, value.__name__)] = [_fingerprint(each) for _, each in data]
            elif _is_data(name, value):
                prints[Global(module, name)] = _fingerprint(value)
    return prints


def names_used(cls: type, modules: Collection[str]) -> Iterator[tuple[str | Global, str]]:
    """With the function that uses it. A method of some unknown object is ".name"."""
    own = {*modules, cls.__module__}
    waiting: list[object] = [*cls.__mro__]
    seen: set[int] = set()
    while waiting:
        subject = waiting.pop(0)
        if id(subject) in seen:
            continue
        seen.add(id(subject))
        if isinstance(subject, type) and subject.__module__ in own:
            yield Global(subject.__module__, subject.__name__), subject.__name__
            waiting += [
                each for member in members_of(subject).values() for each in _functions(member)
            ]
            waiting += subject.__bases__
        elif isinstance(subject, FunctionType) and subject.__module__ in own:
            for used, value in _loads(subject.__code__, subject):
                yield used, subject.__qualname__
                kind = value if isinstance(value, type) else type(value)
                waiting += _functions(value) or [kind] * (not _is_component(kind, cls))


def members_of(cls: type) -> dict[str, object]:
    """What a class defines, without the function that Python 3.14 makes of its annotations."""
    return {name: each for name, each in vars(cls).items() if not name.startswith("__annotat")}


def _is_component(kind: type, asking: type) -> bool:
    """Until classes are adopted, any other of them might be."""
    return rules_of(kind) is not None or rules_of(asking) is None


def _functions(member: object) -> list[object]:
    if isinstance(member, property):
        return [member.fget, member.fset, member.fdel]
    found = [member] if isinstance(member, FunctionType) else []
    inner = (attribute(member, name) for name in ("__wrapped__", "__func__", "func"))
    return [*found, *(each for each in inner if isinstance(each, FunctionType))]


def _loads(code: CodeType, function: FunctionType) -> Iterator[tuple[str | Global, object]]:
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
            yield Global(function.__module__, name), value
            if name not in function.__globals__ and hasattr(builtins, name):
                yield name, None
            elif isinstance(value, ModuleType):
                module = value
            else:
                yield name_of(value), None
        elif step.opname in (*_ATTRIBUTE_LOADS, "STORE_ATTR") and holder is not None:
            value = vars(holder).get(name)
            yield Global(holder.__name__, name), value
            yield f"{name_of(holder)}.{name}", None
            module = value if isinstance(value, ModuleType) else None
        elif step.opname in _ATTRIBUTE_LOADS:
            yield f".{name}", None
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _loads(constant, function)


def _is_data(name: str, value: object) -> bool:
    is_code = isinstance(value, type | ModuleType) or callable(value) or _functions(value)
    return not (is_code or name.startswith(("__", "_abc_")))


def _fingerprint(value: object) -> object:
    with suppress(Exception):
        return hashlib.blake2b(pickle.dumps(value)).digest()
    return id(value), len(value) if isinstance(value, dict | list | set) else None
