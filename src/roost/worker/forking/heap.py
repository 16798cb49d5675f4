"""Finds the live objects of a class."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any


class Heap:
    """What `gc.get_objects` gave. Drop it soon: a tuple that it holds cannot be finished."""

    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects
        # By `type`, since isinstance would wake lazy proxies by asking for their `__class__`.
        # By id, since a metaclass may make its classes unhashable.
        kinds = list(map(type, self._objects))
        self._kind_ids = list(map(id, kinds))
        self._kinds = dict(zip(self._kind_ids, kinds, strict=True))

    def instances(self, *bases: type) -> list[Any]:
        # Not issubclass, which runs the hooks of abstract classes.
        return self.of_classes(
            lambda kind: any(type.__subclasscheck__(base, kind) for base in bases)
        )

    def of_classes(self, is_wanted: Callable[[type], bool]) -> list[Any]:
        wanted = {number for number, kind in self._kinds.items() if is_wanted(kind)}
        if not wanted:
            return []
        return list(compress(self._objects, map(wanted.__contains__, self._kind_ids)))
