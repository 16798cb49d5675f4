"""Whether a value has changed, and whether anything else refers to its parts.

Reference counts tell the second: more refer to a part than the value's own parts do.
"""

from __future__ import annotations

import gc
import io
import sys
from collections import Counter
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from roost.components.calls.streams import Stream
from roost.components.objects import copying
from roost.components.rules import rules_of

MAX_PARTS = 20_000

_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, Enum, Stream)


class _Pickler(copying.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickling a stream hands it over.
        return (str, ()) if type(value) is Stream else super().reducer_override(value)


def pickled(value: object) -> bytes:
    """A pickle as long as a message with this value, made with no effect. Raises as pickle does."""
    buffer = io.BytesIO()
    _Pickler(buffer, lambda cell: (tuple, ((cell.id, cell.cls, cell.tag),))).dump(value)
    return buffer.getvalue()


def state_of(value: object) -> int | None:
    """A hash that differs once the value has changed, or None if it cannot be pickled."""
    try:
        return hash(pickled(value))
    except Exception:
        return None


def census(box: list[object]) -> dict[int, int]:
    """Count the references from elsewhere to each mutable part within the box, by its id."""
    parts: dict[int, object] = {}
    inner: Counter[int] = Counter()
    waiting = list(box)
    while waiting and len(parts) < MAX_PARTS:
        part = waiting.pop()
        if copying.is_immutable(part) or isinstance(part, _CODE) or rules_of(type(part)):
            continue
        inner[id(part)] += 1
        if id(part) not in parts:
            parts[id(part)] = part
            waiting += gc.get_referents(part)
    inner.update(id(each) for each in waiting)
    waiting, part = [], None
    # Two are those of `parts` and of getrefcount's argument.
    return {key: sys.getrefcount(parts[key]) - 2 - inner[key] for key in parts}
