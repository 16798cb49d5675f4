"""What an app's own globals say of a call: whether it filled a cache, and which tasks it keeps."""

from __future__ import annotations

import gc
import sys
from collections.abc import Mapping
from functools import cache
from types import FrameType, FunctionType, ModuleType
from typing import Any

_CACHED = type(cache(print))
# The search for a task gives up after this many objects, and takes it to be kept.
_MAX_SEARCHED = 20_000


class AppGlobals:
    def __init__(self) -> None:
        self.root = "\0"
        self._seen: set[str] = set()
        self._namespaces: list[Mapping[str, Any]] = []
        # The globals and class attributes that are None or False, and the caches that are empty.
        self._unset: list[tuple[Mapping[str, Any], str]] = []
        self._empty: list[Any] = []

    def find_modules(self) -> None:
        """Take in those of the app's modules that were imported since the last time."""
        for name in sys.modules.keys() - self._seen:
            self._seen.add(name)
            # Asking a lazy module for anything would load it.
            if type(module := sys.modules.get(name)) is not ModuleType:
                continue
            if str(vars(module).get("__file__")).startswith(self.root):
                self._add(vars(module))
                for each in list(vars(module).values()):
                    if issubclass(type(each), type) and vars(each).get("__module__") == name:
                        self._add(vars(each))

    def _add(self, namespace: Mapping[str, Any]) -> None:
        self._namespaces.append(namespace)
        for name, value in list(namespace.items()):
            if (value is None or value is False) and not name.startswith("__"):
                self._unset.append((namespace, name))
            elif type(value) is _CACHED and not value.cache_info().currsize:
                self._empty.append(value)

    def were_filled(self) -> bool:
        """Whether one that was unset, or an empty cache, has got a value since the last asking."""
        before = len(self._unset) + len(self._empty)
        self._unset = [
            (namespace, name)
            for namespace, name in self._unset
            if (value := namespace.get(name)) is None or value is False
        ]
        self._empty = [each for each in self._empty if not each.cache_info().currsize]
        return len(self._unset) + len(self._empty) < before

    def unreachable(self, wanted: set[Any], barrier: object) -> set[Any]:
        """Those of these objects to which no global leads, other than by code or the barrier."""
        left = {id(each): each for each in wanted}
        seen = {id(barrier)}
        found = [
            value
            for namespace in self._namespaces
            for name, value in list(namespace.items())
            if not name.startswith("__")
        ]
        seen.update(
            id(vars(each)) for each in list(sys.modules.values()) if type(each) is ModuleType
        )
        while found and left:
            each = found.pop()
            if id(each) in seen or issubclass(
                type(each), (type, ModuleType, FunctionType, FrameType)
            ):
                continue
            if len(seen) > _MAX_SEARCHED:
                return set()
            seen.add(id(each))
            left.pop(id(each), None)
            found += filter(gc.is_tracked, gc.get_referents(each))
        return set(left.values())


# A zygote fills it in, which spares each worker the search.
app_globals = AppGlobals()
