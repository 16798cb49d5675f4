"""The shapes of arrays, and of objects with any keys."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

from roost.worker.annotations.definitions import Definitions, Schema
from roost.worker.annotations.mismatch import Mismatch, listed
from roost.worker.annotations.scalars import Choice
from roost.worker.annotations.shapes import ANYTHING, ARRAYS, Shape, Walk


class Array(Shape):
    types, exact, expected = ARRAYS, frozenset(), ("an array",)

    def __init__(self, item: Shape, make: Callable[[Any], object]) -> None:
        self._item = item
        self._make = make

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) not in ARRAYS:
            raise self.mismatch(value)
        # A long list of plain values is checked at the speed of C.
        if not self._item.exact.issuperset(map(type, value)):
            value = _convert_each(repeat(self._item), value, walk)
        try:
            return value if type(value) is self._make else self._make(value)
        except TypeError:
            raise Mismatch(("items that a set can hold",), "got arrays or objects") from None

    def schema(self, definitions: Definitions) -> Schema:
        return {"type": "array", "items": self._item.schema(definitions)}

    def element(self) -> Shape:
        return self._item


class Tuple(Shape):
    """An array with a shape for each place."""

    types, exact = ARRAYS, frozenset()

    def __init__(self, items: list[Shape]) -> None:
        self._items = items
        self.expected = (f"an array of {len(items)}",)

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) not in ARRAYS:
            raise self.mismatch(value)
        if len(value) != len(self._items):
            raise Mismatch(self.expected, f"got one of {len(value)}")
        return tuple(_convert_each(self._items, value, walk))

    def schema(self, definitions: Definitions) -> Schema:
        items = [each.schema(definitions) for each in self._items]
        return array_schema(items, len(items))


class Mapping(Shape):
    types, exact, expected = frozenset({dict}), frozenset(), ("an object",)

    def __init__(self, key: Shape, item: Shape, make: Callable[[Any], object]) -> None:
        self._key = key
        self._item = item
        self._make = make

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) is not dict:
            raise self.mismatch(value)
        if not (
            self._key.exact.issuperset(map(type, value))
            and self._item.exact.issuperset(map(type, value.values()))
        ):
            given, value = value, {}
            for key, item in given.items():
                converted_key = self._convert_key(key)
                try:
                    value[converted_key] = self._item.convert(item, walk)
                except Mismatch as mismatch:
                    raise mismatch.within((key,)) from None
        return value if self._make is dict else self._make(value)

    def _convert_key(self, key: object) -> object:
        try:
            return self._key.convert(key, Walk())
        except Mismatch:
            pass
        try:
            # JSON writes a key that is a number or a constant in quotes.
            if type(key) is str and not key.lstrip().startswith(("[", "{", '"')):
                return self._key.convert(json.loads(key), Walk())
        except (Mismatch, ValueError):
            pass
        raise Mismatch((f"{listed(self._key.expected)} as each key",), "got another key")

    def schema(self, definitions: Definitions) -> Schema:
        schema: Schema = {"type": "object", "additionalProperties": self._item.schema(definitions)}
        key = self._key
        if isinstance(key, Choice):
            names = [each if type(each) is str else json.dumps(each) for each in key.values]
            schema["propertyNames"] = {"enum": names}
        elif str in key.types and str not in key.exact:
            schema["propertyNames"] = key.schema(definitions)
        elif key is not ANYTHING and str not in key.types:
            forms = {int: "-?(0|[1-9][0-9]*)", bool: "true|false", type(None): "null"}
            if float in key.exact:
                forms[int] += r"(\.[0-9]+)?([eE][+-]?[0-9]+)?"
            pattern = "|".join(form for kind, form in forms.items() if kind in key.types)
            schema["propertyNames"] = {"pattern": f"^({pattern})$"} if pattern else False
        return schema


def array_schema(items: list[Schema], required: int) -> Schema:
    schema: Schema = {"type": "array", "minItems": required, "maxItems": len(items)}
    return schema | {"prefixItems": items} if items else schema


def _convert_each(shapes: Iterable[Shape], items: Iterable[object], walk: Walk) -> list[object]:
    converted: list[object] = []
    try:
        for shape, item in zip(shapes, items, strict=False):
            converted.append(shape.convert(item, walk))
    except Mismatch as mismatch:
        raise mismatch.within(len(converted)) from None
    return converted
