"""The shapes of objects with named fields: dataclasses, typed dicts and named tuples."""

from __future__ import annotations

from typing import Any

from roost.worker.annotations.containers import array_schema
from roost.worker.annotations.definitions import Definitions, Schema
from roost.worker.annotations.mismatch import Mismatch, listed, unquoted
from roost.worker.annotations.scalars import Choice
from roost.worker.annotations.shapes import ARRAYS, Shape, Walk


class Fields:
    """Names and their shapes, of a class or of a function's keyword arguments."""

    def __init__(
        self, shapes: dict[str, Shape], required: list[str], others: Shape | None = None
    ) -> None:
        """`others` is the shape of any further field. With None there may be none."""
        self.shapes = shapes
        self.required = required
        self._others = others
        self._tags = [
            name
            for name, shape in shapes.items()
            if isinstance(shape, Choice) and len(shape.values) == 1
        ]

    def convert(self, given: dict[Any, Any], walk: Walk) -> dict[str, Any]:
        converted = dict(given)
        name: Any = None
        try:
            # First, so that a union blames the member that was meant.
            for name in self._tags:
                if name in given:
                    self.shapes[name].convert(given[name], walk)
            for name, value in given.items():
                if (shape := self.shapes.get(name, self._others)) is None:
                    known = listed(self.shapes) if self.shapes else "none"
                    raise Mismatch((), f"unknown name; expected {known}")
                if type(value) not in shape.exact:
                    converted[name] = shape.convert(value, walk)
        except Mismatch as mismatch:
            raise mismatch.within(str(name), tag=name in self._tags) from None
        for name in self.required:
            if name not in given:
                raise Mismatch(self.shapes[name].expected, "but it is missing", (name,))
        return converted

    def schema(self, definitions: Definitions) -> Schema:
        properties = {name: shape.schema(definitions) for name, shape in self.shapes.items()}
        schema: Schema = {"type": "object", "properties": properties}
        if self.required:
            schema["required"] = self.required
        others = self._others is not None and self._others.schema(definitions)
        return schema if others == {} else schema | {"additionalProperties": others}


class Record(Shape):
    """The shape of a class with fields. `fields` is set afterwards, since they may refer to it."""

    types, exact = frozenset({dict}), frozenset()
    expected: tuple[str, ...] = ("an object",)

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self.fields = Fields({}, [])
        # Fields that the class sets itself. A result has them, so an argument may too.
        self.computed: list[str] = []

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) is not dict:
            raise self.mismatch(value)
        walk.descend()
        fields = self.fields.convert(value, walk)
        walk.depth -= 1
        for name in self.computed:
            fields.pop(name, None)
        try:
            return self._kind(**fields) if not issubclass(self._kind, dict) else fields
        except (ValueError, TypeError, AssertionError) as error:
            reason = unquoted(str(error), value) or type(error).__name__
            raise Mismatch((), f"{self._kind.__name__} refused it: {reason}") from None

    def schema(self, definitions: Definitions) -> Schema:
        return definitions.refer(self, self._kind.__name__, lambda: self._describe(definitions))

    def _describe(self, definitions: Definitions) -> Schema:
        schema = self.fields.schema(definitions)
        schema["properties"] |= {name: {"readOnly": True} for name in self.computed}
        return schema


class NamedTuple(Record):
    """The shape of a named tuple, which takes an object, as in results, or an array."""

    types, expected = ARRAYS | {dict}, ("an object", "an array")

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) in ARRAYS:
            if len(value) > (most := len(self.fields.shapes)):
                raise Mismatch((f"an array of {most}",), f"got one of {len(value)}")
            value = dict(zip(self.fields.shapes, value, strict=False))
        return super().convert(value, walk)

    def _describe(self, definitions: Definitions) -> Schema:
        schema = super()._describe(definitions)
        if definitions.of_results:
            return schema
        items = list(schema["properties"].values())
        return {"anyOf": [schema, array_schema(items, len(self.fields.required))]}
