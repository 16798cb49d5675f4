"""Tells whether a call has filled one of the app's caches, in any of the forms that people write.

It keeps a count for each variable and never the value, which the app may drop to free its memory.
"""

from __future__ import annotations

import os
from _thread import _local
from collections.abc import Collection, Mapping, MutableMapping
from functools import cache
from operator import gt
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

_CACHED = type(cache(print))
_CONSTANTS = (bool, int, float, str, bytes, tuple, frozenset, ModuleType)
_EVENTS = (("threading", "Event"), ("asyncio.locks", "Event"))
# Python adds these to a module or class when it warns, pickles or is asked for annotations.
_BOOKKEEPING = ("__warningregistry__", "__slotnames__", "__annotations__", "__annotations_cache__")
# Enough for an object's dict of models. A container that is deeper or larger is only measured.
_DEPTH = 2
_MAX_ENTERED_ITEMS = 64


class Caches:
    def __init__(self) -> None:
        self._modules: set[str] = set()
        self._namespaces: list[Mapping[str, Any]] = []
        self._sizes: list[int] = []
        # The attributes of the functions that have no other state.
        self._attributes: list[dict[str, Any]] = []
        self._attribute_count = 0
        self._variables: list[tuple[Mapping[str, Any], str]] = []
        self._counts: list[int] = []
        # Those that are True, as `IS_FIRST` is until the first call.
        self._flags: list[tuple[Mapping[str, Any], str]] = []

    def add_modules(self, names: Collection[str]) -> None:
        """Name the app's modules before their namespaces are added."""
        self._modules.update(names)

    def add(self, namespace: Mapping[str, Any]) -> None:
        """Watch the variables of one of the app's modules or classes."""
        self._namespaces.append(namespace)
        self._sizes.append(_size(namespace))
        for name, value in list(namespace.items()):
            kind = type(value)
            if kind is FunctionType and not (value.__closure__ or _defaults(value) or vars(value)):
                self._attributes.append(vars(value))
            elif kind is not FunctionType and (name.startswith("__") or issubclass(kind, type)):
                continue
            elif value is True:
                self._flags.append((namespace, name))
            elif not (kind in _CONSTANTS and value):
                self._variables.append((namespace, name))
                self._counts.append(self._count(value, _DEPTH))

    def were_filled(self) -> bool:
        """Whether any has more in it than at the last asking."""
        before = self._reading()
        self._attribute_count = sum(map(len, self._attributes))
        self._flags = [(where, name) for where, name in self._flags if where.get(name) is True]
        self._sizes = list(map(_size, self._namespaces))
        self._counts = [self._count(where.get(name), _DEPTH) for where, name in self._variables]
        return any(map(gt, self._reading(), before))

    def _reading(self) -> list[int]:
        return [self._attribute_count, -len(self._flags), *self._sizes, *self._counts]

    def _count(self, value: Any, depth: int) -> int:
        """A number that rises when something is stored in the value, or takes its place."""
        kind = type(value)
        # A bare object is a sentinel, such as `UNSET`.
        if value is None or kind is object:
            return 0
        if kind in _CONSTANTS:
            return int(bool(value))
        if kind is _CACHED:
            return 1 + int(value.cache_info().misses)
        if kind is list:
            # One that goes on growing is a log.
            return 1 + bool(value)
        if kind is set:
            return 1 + len(value)
        try:
            if kind is staticmethod or kind is classmethod:
                return self._count(value.__func__, depth)
            if kind is property:
                return self._count(value.fget, depth)
            if kind is CellType:
                return self._count(value.cell_contents, depth)
            inner = self._contents(value)
            if not depth or len(inner) > _MAX_ENTERED_ITEMS:
                # No less than it counted as while it was small enough to be entered.
                return 1 + len(inner) * (1 << 20 if depth else 1)
            return 1 + len(inner) + sum([self._count(each, depth - 1) for each in list(inner)])
        except Exception:
            # A cell is empty, or the app's `__getattr__` raised.
            return 0

    def _contents(self, value: Any) -> Collection[Any]:
        """Most of a library's objects are left closed, since they change with ordinary use."""
        kind = type(value)
        if issubclass(kind, dict):
            return dict.values(value)
        if kind is FunctionType:
            is_own = value.__globals__.get("__name__") in self._modules
            own = (*(value.__closure__ or ()), *_defaults(value)) if is_own else ()
            return (*own, *vars(value).values())
        if kind is SimpleNamespace or issubclass(kind, _local):
            return list(vars(value).values())
        if kind.__module__ in self._modules or MutableMapping in kind.__mro__:
            state: Any = None if value is os.environ else object.__getstate__(value)
            parts = state if type(state) is tuple else (state,)
            return [each for part in parts if part for each in part.values()]
        if (kind.__module__, kind.__name__) in _EVENTS:
            return [True] if value.is_set() else []
        if kind.__module__ == "roost.sdk.function":
            return [each for name, each in vars(value).items() if not name.startswith("_")]
        return ()


def _size(namespace: Mapping[str, Any]) -> int:
    return len(namespace) - sum(map(namespace.__contains__, _BOOKKEEPING))


def _defaults(function: FunctionType) -> list[object]:
    """A function's default values that could serve as a cache."""
    given = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return [each for each in given if issubclass(type(each), (dict, list, set))]
