"""Pickles what cloudpickle would silently change, or refuse.

Stored pickles refer to the functions that load these by name, so they must stay here.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from enum import Enum
from functools import singledispatch
from pickle import PicklingError
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from roost.model.latest import Latest

MAX_SENTINELS = 1024

_DISPATCHER_CODE = singledispatch(print).__code__  # type: ignore[attr-defined]
# What `singledispatch` gives each function that it makes.
_DISPATCHER_ATTRIBUTES = ("register", "dispatch", "registry", "_clear_cache")
# What a member gets from its enumeration.
_MEMBER_ATTRIBUTES = ("_value_", "_inverted_", "_sort_order_", "__objclass__")


class Home(NamedTuple):
    """A variable of a module that workers can import."""

    module: str
    name: str


# By plain object. Empty for one that no module has.
_sentinel_homes: Latest[object, list[Home]] = Latest(MAX_SENTINELS)


class Sentinels:
    """Finds the modules' plain `object()`s, which code compares by identity."""

    def __init__(self) -> None:
        self._homes: dict[object, Home] | None = None

    def home_of(self, value: object) -> Home | None:
        if (known := _sentinel_homes.get(value)) is None:
            if self._homes is None:
                self._homes = {
                    each: Home(module, name)
                    for module in reversed(list(sys.modules))
                    for name, each in list(_variables(module).items())
                    if type(each) is object
                }
            known = _sentinel_homes.keep(value, [*filter(None, [self._homes.get(value)])])
        return known[0] if known else None


def home_of_method(method: Any) -> Home | None:
    """The module's variable that holds a bound method, if there is one.

    Copies of such a method as `random.random` would all draw the same numbers.
    """
    if isinstance(method.__self__, ModuleType):
        return None
    home = Home(type(method.__self__).__module__, getattr(method, "__name__", ""))
    return home if _variables(home.module).get(home.name) is method else None


def home_of_singleton(value: object) -> Home | None:
    """The variable that holds `os.environ` or a stateless marker, as `dataclasses.MISSING` is."""
    kind = type(value)
    is_marker = kind.__bases__ == (object,) and "__dict__" in vars(kind) and not vars(value)
    if not is_marker and value is not os.environ:
        return None
    variables = list(_variables(kind.__module__).items())
    return next((Home(kind.__module__, name) for name, each in variables if each is value), None)


def find_variable(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def find_singleton(module: str, name: str, kind: type) -> object:
    """Find a module's marker object, or make one if only the caller has set that variable."""
    found = getattr(importlib.import_module(module), name, None)
    return found if type(found) is kind else object.__new__(kind)


def find_method(owner: type, name: str) -> Any:
    """The function of a class's method, be that plain, static or a class method."""
    found = vars(owner).get(name)
    return found.__func__ if isinstance(found, staticmethod | classmethod) else found


def with_members(kind: type[Enum], reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add aliases, and the attributes that `__init__` gave the members, to cloudpickle's form."""
    for base in (int, str, bytes):
        # cloudpickle makes each member from its value alone.
        if issubclass(kind, base) and not all(_is_its_value(each, base) for each in kind):
            raise PicklingError(
                f"the members of {kind.__name__} differ from their values; put it in a module"
            )
    make, arguments, state, *_, set_state = reduced
    members = [
        (name, each, {k: v for k, v in vars(each).items() if k not in _MEMBER_ATTRIBUTES})
        for name, each in kind.__members__.items()
    ]
    return make, arguments, (set_state, state, members), None, None, _set_enum_state


def _is_its_value(member: Enum, base: Any) -> bool:
    return base.__eq__(member, member.value) is True


def _set_enum_state(kind: type[Enum], whole_state: tuple[Any, ...]) -> None:
    set_state, state, members = whole_state
    # A class that is loaded again would refuse to have its aliases set.
    for alias in kind.__members__.keys() - {each.name for each in kind}:
        del kind._member_map_[alias]
    set_state(kind, state)
    kind._member_map_.clear()
    for name, member, attributes in members:
        vars(member).update(attributes)
        kind._member_map_[name] = member


def is_dispatcher(value: object) -> bool:
    return type(value) is FunctionType and value.__code__ is _DISPATCHER_CODE


def reduce_dispatcher(function: Any) -> tuple[Any, ...]:
    """Reduce a `functools.singledispatch`. It is made empty first, since its cases may call it."""
    attributes = {k: v for k, v in vars(function).items() if k not in _DISPATCHER_ATTRIBUTES}
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        attributes[name] = getattr(function, name)
    state = dict(function.registry), attributes
    return _make_dispatcher, (), state, None, None, _set_dispatcher_state


def _make_dispatcher() -> Callable[..., Any]:
    return singledispatch(lambda *_: NotImplemented)


def _set_dispatcher_state(function: Any, state: tuple[dict[type, Any], dict[str, Any]]) -> None:
    cases, attributes = state
    for kind, case in cases.items():
        function.register(kind, case)
    for name, value in attributes.items():
        setattr(function, name, value)


def _variables(name: str) -> dict[str, Any]:
    """A module's variables, or none unless workers can import it."""
    module = sys.modules.get(name)
    if module is sys.modules["__main__"] or not issubclass(type(module), ModuleType):
        return {}
    # Asking a lazy module for anything would load it.
    variables: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return variables if variables.get("__spec__") is not None else {}
