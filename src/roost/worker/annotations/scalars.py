"""The shapes of what JSON writes as one string, number or constant."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

from roost.worker.annotations.definitions import Definitions, Schema
from roost.worker.annotations.shapes import ANYTHING, Shape, Walk

_JSON_SCALARS = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}
# Above this, a number with a fraction or an exponent has lost digits as it was read.
_MAX_EXACT_FLOAT = 2**53
# The exponent is short, since arithmetic on a huge one takes minutes.
_DECIMAL = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?$"
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
# The days of a `timedelta` have nine digits.
_MAX_DURATION_S = 999_999_999 * 86_400


class Scalar(Shape):
    def __init__(
        self,
        expected: str,
        schema: Schema,
        exact: Iterable[type] = (),
        parsers: dict[type, Callable[[Any], object]] | None = None,
    ) -> None:
        """`parsers` convert the types that are not `exact`, or raise ValueError."""
        self.expected = (expected,)
        self._schema = schema
        self._parsers = parsers or {}
        self.exact = frozenset(exact)
        self.types = self.exact.union(self._parsers)

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) in self.exact:
            return value
        try:
            return self._parsers[type(value)](value)
        except (KeyError, ValueError, ArithmeticError):
            raise self.mismatch(value) from None

    def schema(self, definitions: Definitions) -> Schema:
        return self._schema


class Choice(Shape):
    """The values of a `Literal`, or the members of an `Enum` by their values."""

    exact = frozenset()

    def __init__(self, options: Iterable[object], enum: type[Enum] | None) -> None:
        self._enum = enum
        # To Python, True is 1.
        self._options = {(type(_written(each)) is bool, _written(each)): each for each in options}
        self.values = [value for _, value in self._options]
        self.expected = tuple(json.dumps(value, ensure_ascii=False) for value in self.values)
        self.types = frozenset(map(type, self.values))
        if self.types & {int, float}:
            self.types |= {int, float}

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) in self.types:
            if (key := (type(value) is bool, value)) in self._options:
                return self._options[key]
            try:
                if self._enum is not None:
                    # It may combine flags, or have a `_missing_` of its own.
                    return self._enum(value)
            except (ValueError, TypeError):
                pass
        raise self.mismatch(value)

    def schema(self, definitions: Definitions) -> Schema:
        names = {_JSON_SCALARS[type(value)] for value in self.values}
        schema: Schema = {"type": names.pop()} if len(names) == 1 else {}
        schema["enum"] = self.values
        if self._enum is None:
            return schema
        return definitions.refer(self._enum, self._enum.__name__, lambda: schema)


def choice_of(options: Iterable[object], enum: type[Enum] | None = None) -> Shape:
    options = list(options)
    if options and all(type(_written(each)) in _JSON_SCALARS for each in options):
        return Choice(options, enum)
    return ANYTHING


def scalar_of(kind: type) -> Shape | None:
    if kind in _BUILT_IN:
        return _BUILT_IN[kind]
    if issubclass(kind, Enum):
        return choice_of(kind.__members__.values(), kind)
    if kind is os.PathLike:
        from pathlib import Path

        kind = Path
    if (pathlib := sys.modules.get("pathlib")) and issubclass(kind, pathlib.PurePath):
        return Scalar("a path", {"type": "string"}, parsers={str: kind})
    return _library_scalar(kind)


def _library_scalar(kind: Any) -> Shape | None:
    match kind.__module__, kind.__qualname__:
        case "datetime", "date" | "time" | "datetime" as name:
            form = "date-time" if name == "datetime" else name
            # RFC 3339 allows a small "t" and "z".
            return Scalar(
                f"an ISO 8601 {form}", {"type": "string", "format": form},
                parsers={str: lambda text: kind.fromisoformat(text.upper())},
            )  # fmt: skip
        case "datetime", "timedelta":
            schema = {"type": "number", "minimum": -_MAX_DURATION_S, "maximum": _MAX_DURATION_S}
            return Scalar(
                "a number of seconds", schema | {"description": "Seconds."},
                parsers=dict.fromkeys((int, float), lambda seconds: kind(seconds=seconds)),
            )  # fmt: skip
        case "uuid", "UUID":
            return Scalar("a UUID", {"type": "string", "format": "uuid"}, parsers={str: kind})
        case "decimal", "Decimal":
            return Scalar(
                "a decimal number", {"type": ["string", "number"], "pattern": _DECIMAL},
                parsers=dict.fromkeys((str, int, float), lambda n: kind(_decimal_text(str(n)))),
            )  # fmt: skip
    return None


def _written(option: object) -> object:
    return option.value if isinstance(option, Enum) else option


def _whole(number: float) -> int:
    if not number.is_integer() or abs(number) > _MAX_EXACT_FLOAT:
        raise ValueError
    return int(number)


def _decimal_text(text: str) -> str:
    if not re.match(_DECIMAL, text):
        raise ValueError
    return text


def _binary(kind: Callable[[bytes], object]) -> Scalar:
    def decode(text: str) -> object:
        from binascii import a2b_base64

        return kind(a2b_base64(text, strict_mode=True))

    schema = {"type": "string", "contentEncoding": "base64", "pattern": _BASE64}
    return Scalar("Base64", schema, parsers={str: decode, bytes: kind})


NULL = Scalar("null", {"type": "null"}, [type(None)])
_BUILT_IN: dict[type, Shape] = {
    type(None): NULL,
    bool: Scalar("a boolean", {"type": "boolean"}, [bool]),
    int: Scalar("an integer", {"type": "integer"}, [int], {float: _whole}),
    float: Scalar("a number", {"type": "number"}, [float], {int: float}),
    str: Scalar("a string", {"type": "string"}, [str]),
    **{kind: _binary(kind) for kind in (bytes, bytearray, memoryview)},
}
