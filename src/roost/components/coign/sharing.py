"""Finds the calls whose meaning would change if their values were copied.

Within a site, an adopted class shares its arguments and results as it always did. Copying is the
same unless the callee changes an argument, or one side changes what the other has kept. Reference
counts tell what has been kept: more refer to a part than the value's own parts do.
"""

from __future__ import annotations

import gc
import io
import sys
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from roost.components.calls.streams import Stream
from roost.components.objects import copying
from roost.components.rules import rules_of

MAX_PARTS = 20_000
# Each check pickles the value. What was shared longer ago than these allow is no longer watched.
MAX_WATCHES_EACH = 8
MAX_CHECKS = 64
MAX_KEEPERS = 1000

_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, Enum, Stream)


class _Pickler(copying.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickling a stream hands it over.
        return (str, ()) if type(value) is Stream else super().reducer_override(value)


def pickled(value: object) -> bytes:
    """As long as the message to another site, but with no effect. Raises what pickle does."""
    buffer = io.BytesIO()
    _Pickler(buffer, lambda cell: (tuple, ((cell.id, cell.cls, cell.tag),))).dump(value)
    return buffer.getvalue()


def state_of(value: object) -> int | None:
    """Differs once the value has changed."""
    try:
        return hash(pickled(value))
    except Exception:
        return None


@dataclass(slots=True, eq=False)
class _Watch:
    parts: list[object]
    # The keeper and the other instance, and the value in words.
    pair: tuple[str, str]
    what: str
    # References to the parts, when only the keeper has them.
    kept: int
    state: int | None
    checks: int = 0


class Sharing:
    def __init__(self) -> None:
        self._watches: dict[str, deque[_Watch]] = {}
        # By id: the watches' own references.
        self._held: Counter[int] = Counter()

    def census(self, box: list[object]) -> dict[int, tuple[object, int]]:
        """By id, the mutable parts within the box, with the references to each from elsewhere."""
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
        outer = {key: sys.getrefcount(parts[key]) - 2 - inner[key] for key in parts}
        return {key: (parts[key], count - self._held[key]) for key, count in outer.items()}

    def counts(self, box: list[object]) -> dict[int, int]:
        return {key: count for key, (_, count) in self.census(box).items()}

    def watch(
        self, keeper: str, other: str, what: str, box: list[object], before: dict[int, int]
    ) -> None:
        """Watch the parts that have gained references since `before`, which are the keeper's."""
        parts, kept = [], 0
        for key, (part, count) in self.census(box).items():
            if count > before.get(key, 0):
                parts.append(part)
                kept += count - before.get(key, 0)
        if not parts:
            return
        watches = self._watches[keeper] = self._watches.pop(keeper, deque())
        watches.append(_Watch(parts, (keeper, other), what, kept, state_of(parts)))
        self._held.update(map(id, parts))
        if len(watches) > MAX_WATCHES_EACH:
            self._release(watches.popleft())
        if len(self._watches) > MAX_KEEPERS:
            for each in self._watches.pop(next(iter(self._watches))):
                self._release(each)

    def check(self, keeper: str, *, has_run: bool) -> Iterator[tuple[tuple[str, str], str]]:
        """Whenever the keeper begins or ceases to run: pairs that must stay together, and why."""
        for watch in list(watches := self._watches.get(keeper, deque())):
            state, watch.checks = state_of(watch.parts), watch.checks + 1
            is_shared = self._references(watch) > watch.kept
            is_changed = state != watch.state
            if is_changed and (is_shared or not has_run):
                yield from self._holders(watch)
            if is_changed or not is_shared or watch.checks >= MAX_CHECKS:
                watches.remove(watch)
                self._release(watch)

    def _holders(self, changed: _Watch) -> Iterator[tuple[tuple[str, str], str]]:
        """It may have been passed along by instances that never run again."""
        keys = set(map(id, changed.parts))
        is_elsewhere = any(self._held[key] > 1 for key in keys)
        everywhere = (watch for watches in self._watches.values() for watch in watches)
        for watch in everywhere if is_elsewhere else [changed]:
            if not keys.isdisjoint(map(id, watch.parts)):
                yield watch.pair, f"they share {watch.what}, which is changed later"

    def _references(self, watch: _Watch) -> int:
        # The census takes the box's references for inner ones, and then takes them off as held.
        return sum(self.counts(watch.parts).values()) + len(watch.parts)

    def _release(self, watch: _Watch) -> None:
        for key in map(id, watch.parts):
            self._held[key] -= 1
            if not self._held[key]:
                del self._held[key]
