"""Quick estimates of how many bytes a value holds, which run none of its code but `__sizeof__`."""

from __future__ import annotations

import gc
import sys
from collections import deque
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import NamedTuple

from roost.components.rules import rules_of

# Of a larger container, these stand for the rest.
SAMPLED_ITEMS = 24
MAX_DEPTH = 8
MAX_OBJECTS = 5000
# What a number or a reference takes in a message.
WORD_BYTES = 8


class Sizes(NamedTuple):
    memory_bytes: int
    # About as much as its pickle.
    state_bytes: int


def message_bytes(value: object) -> int:
    """Estimate the size of a value's pickle."""
    if type(value) is bytes or type(value) is str:
        return len(value)
    if value is None or type(value) in (int, float, bool):
        return WORD_BYTES
    return round(_Walk(in_memory=False).size(value, 0))


def of_component(obj: object) -> Sizes:
    """Estimate a component's sizes, without the components that it refers to."""
    return Sizes(*(round(_Walk(in_memory=each).parts(obj, 0)) for each in (True, False)))


class _Walk:
    def __init__(self, *, in_memory: bool) -> None:
        self._in_memory = in_memory
        self._seen: set[int] = set()

    def size(self, value: object, depth: int) -> float:
        kind = type(value)
        if id(value) in self._seen or _is_reference(kind):
            return WORD_BYTES
        self._seen.add(id(value))
        if isinstance(value, bytes | str | bytearray):
            return sys.getsizeof(value) if self._in_memory else len(value) + 2
        if value is None or kind in (int, float, bool):
            return sys.getsizeof(value) if self._in_memory else WORD_BYTES // 2
        return self.parts(value, depth)

    def parts(self, value: object, depth: int) -> float:
        try:
            own_bytes = sys.getsizeof(value)
            items, count = _sample(value)
        except Exception:
            # Another thread changed it, or its `__sizeof__` failed.
            return WORD_BYTES
        if items and not self._in_memory:
            own_bytes = 2
        if not items or depth >= MAX_DEPTH or len(self._seen) > MAX_OBJECTS:
            return own_bytes
        return own_bytes + sum(self.size(each, depth + 1) for each in items) * count / len(items)


def _sample(value: object) -> tuple[list[object], int]:
    if isinstance(value, dict):
        pairs = islice(dict.items(value), SAMPLED_ITEMS if len(value) > 200 else None)
        return [part for pair in pairs for part in pair], 2 * len(value)
    if isinstance(value, list | tuple):
        return list(value[:: max(1, len(value) // SAMPLED_ITEMS)]), len(value)
    if isinstance(value, set | frozenset | deque):
        return list(islice(value, SAMPLED_ITEMS)), len(value)
    referents = gc.get_referents(value)
    return referents, len(referents)


def _is_reference(kind: type) -> bool:
    return (
        issubclass(kind, type | ModuleType | FunctionType | MethodType)
        or hasattr(kind, "_roost_cell")
        or rules_of(kind) is not None
        or kind.__module__
        in ("roost.components.calls.streams", "roost.components.calls.generators")
    )
