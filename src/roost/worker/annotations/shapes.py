"""What an annotation asks of a JSON value, and the shapes that choose among other shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from roost.model.limits import MAX_ARGUMENT_DEPTH
from roost.worker.annotations.definitions import Definitions, Schema
from roost.worker.annotations.mismatch import Mismatch, json_type

ARRAYS: frozenset[type] = frozenset({list, tuple})
# Tuples and bytes come from Python callers who may not send pickles, and bytes from a raw body.
ALL_TYPES = ARRAYS | {type(None), bool, int, float, str, dict, bytes}


class Walk:
    """The state of converting one call's arguments."""

    def __init__(self) -> None:
        self.depth = 0
        # What each union made of each array or object, by their ids.
        self.outcomes: dict[tuple[int, int], object] = {}

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_ARGUMENT_DEPTH:
            raise RecursionError


class Shape:
    """What an annotation accepts. This base class accepts anything."""

    # The types of the values that can fit, and of those that always fit and need no conversion.
    types: frozenset[type] = ALL_TYPES
    exact: frozenset[type] = ALL_TYPES
    # In words, for an error.
    expected: tuple[str, ...] = ("a value",)

    def convert(self, value: Any, walk: Walk) -> Any:
        """What the function gets for `value`. Raises `Mismatch`."""
        return value

    def schema(self, definitions: Definitions) -> Schema:
        return {}

    def element(self) -> Shape:
        """The shape of one item, where this is the shape of a batch."""
        return ANYTHING

    def mismatch(self, value: object) -> Mismatch:
        found = json_type(value)
        if type(value) in self.types and found.startswith("a"):
            found = f"another {found.partition(' ')[2]}"
        return Mismatch(self.expected, f"got {found}")


ANYTHING = Shape()


class Union(Shape):
    """A union's shape. A value stays if a member takes it so, or else the first fit converts it."""

    def __init__(self, members: Iterable[Shape]) -> None:
        flat = (each for m in members for each in (m.members if isinstance(m, Union) else [m]))
        # One that cannot be checked would keep those after it from converting anything.
        self.members: list[Shape] = sorted(dict.fromkeys(flat), key=lambda each: each is ANYTHING)
        checked = [each for each in self.members if each is not ANYTHING]
        self.types = frozenset().union(*(each.types for each in self.members))
        self.exact = frozenset().union(*(each.exact for each in checked))
        self.expected = tuple(words for each in self.members for words in each.expected)
        self._by_type = {
            kind: [each for each in self.members if kind in each.types] for kind in self.types
        }

    def convert(self, value: Any, walk: Walk) -> Any:
        if (kind := type(value)) in self.exact:
            return value
        if not (candidates := self._by_type.get(kind)):
            raise self.mismatch(value)
        if len(candidates) == 1:
            return candidates[0].convert(value, walk)
        if kind is not dict and kind not in ARRAYS:
            outcome = _first_fit(candidates, value, walk)
        else:
            # Or recursive unions would take exponential time, trying the same parts again.
            if (key := (id(self), id(value))) not in walk.outcomes:
                walk.outcomes[key] = _first_fit(candidates, value, walk)
            outcome = walk.outcomes[key]
        if isinstance(outcome, Mismatch):
            raise outcome
        return outcome

    def schema(self, definitions: Definitions) -> Schema:
        schemas = [each.schema(definitions) for each in self.members]
        return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}

    def element(self) -> Shape:
        null = {type(None)}
        return Union(each if each.types == null else each.element() for each in self.members)


def _first_fit(candidates: list[Shape], value: object, walk: Walk) -> object:
    """The converted value, or the mismatch of the candidate that was most likely meant."""
    mismatches, depth = [], walk.depth
    for candidate in candidates:
        try:
            return candidate.convert(value, walk)
        except Mismatch as mismatch:
            mismatches.append(mismatch.with_traceback(None))
            walk.depth = depth
    best = max(mismatches, key=lambda each: (not each.is_of_tag, len(each.path)))
    alike = (each for each in mismatches if (each.path, each.found) == (best.path, best.found))
    expected = dict.fromkeys(words for each in alike for words in each.expected)
    return Mismatch(tuple(expected), best.found, best.path)


class Recursive(Shape):
    """A type alias as it appears within itself. It gets its `target` once that has been read."""

    exact = frozenset()

    def __init__(self, name: str) -> None:
        self.expected = (name,)
        self.target = ANYTHING

    def convert(self, value: Any, walk: Walk) -> Any:
        walk.descend()
        converted = self.target.convert(value, walk)
        walk.depth -= 1
        return converted

    def schema(self, definitions: Definitions) -> Schema:
        return definitions.refer(self, self.expected[0], lambda: self.target.schema(definitions))
