"""What an app's own globals say of a call: whether it filled a cache, and which tasks it keeps."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

from roost.worker.resetting.caches import Caches

# The search for a task gives up after this many objects, and takes it to be kept.
_MAX_SEARCHED = 20_000


class AppGlobals:
    def __init__(self) -> None:
        self.root = "\0"
        self._seen: set[str] = set()
        self._namespaces: list[Mapping[str, Any]] = []
        self.caches = Caches()
        self.sent_caches = Caches()

    def watch_sent(self, namespaces: Iterable[Mapping[str, Any]]) -> None:
        """Take in the globals of code that has come by value, in place of the last such code's."""
        self.sent_caches = Caches()
        for namespace in namespaces:
            self.sent_caches.add_modules([namespace.get("__name__", "")])
            self.sent_caches.add(namespace)

    def find_modules(self) -> None:
        """Take in those of the app's modules that were imported since the last time."""
        found = {}
        for name in sys.modules.keys() - self._seen:
            self._seen.add(name)
            # Asking a lazy module for anything would load it.
            if type(module := sys.modules.get(name)) is not ModuleType:
                continue
            if str(vars(module).get("__file__")).startswith(self.root):
                found[name] = vars(module)
        self.caches.add_modules(found)
        for name, namespace in found.items():
            self._add(namespace)
            for each in list(namespace.values()):
                if issubclass(type(each), type) and vars(each).get("__module__") == name:
                    self._add(vars(each))

    def _add(self, namespace: Mapping[str, Any]) -> None:
        self._namespaces.append(namespace)
        self.caches.add(namespace)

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
