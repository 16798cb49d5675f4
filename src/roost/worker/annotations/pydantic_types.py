"""The shapes of pydantic's models and types, which pydantic itself checks and describes."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

from roost.worker.annotations.definitions import REFERENCE_PREFIX, Definitions, Schema
from roost.worker.annotations.mismatch import Mismatch, Step, json_type, unquoted
from roost.worker.annotations.shapes import ALL_TYPES, ANYTHING, Shape, Walk

_TEMPLATE = REFERENCE_PREFIX + "{model}"
_HOOK = "__get_pydantic_core_schema__"
# Their messages list what is allowed, and never quote the value.
_ERRORS_OF_CHOICES = ("literal_error", "enum")


class Validated(Shape):
    exact = frozenset()

    def __init__(
        self,
        validate: Callable[[Any], object],
        describe: Callable[[bool], Schema],
        refusal: Any,
        like: Shape | None = None,
        name: str | None = None,
    ) -> None:
        """`like` is the shape without pydantic's constraints, and `name` that of a class."""
        self._validate = validate
        self._describe = describe
        self._refusal = refusal
        self._like = like or ANYTHING
        self._name = name
        self.types = ALL_TYPES - {bytes} | ({bytes} & like.types if like else set())
        self.expected = (name,) if name else self._like.expected

    def convert(self, value: Any, walk: Walk) -> Any:
        if type(value) not in self.types:
            raise self.mismatch(value)
        try:
            return self._validate(value)
        except self._refusal as refusal:
            errors = refusal.errors()
            # A wrong tag says more than the fields that are then wrong too.
            raise _mismatch(next(filter(_is_of_tag, errors), errors[0]), value) from None

    def schema(self, definitions: Definitions) -> Schema:
        try:
            schema = _without_defaults(self._describe(definitions.of_results))
            named = schema.pop("$defs", {}) | schema.pop("definitions", {})
            if self._name and "properties" in schema and self._name not in named:
                named[self._name], schema = schema, {"$ref": REFERENCE_PREFIX + self._name}
            return dict(definitions.adopt(schema, named))
        except Exception:
            # Some types can be checked and yet have no schema.
            return {}

    def element(self) -> Shape:
        return self._like.element()


def model_of(kind: Any) -> Shape | None:
    """The shape of a class that pydantic knows how to check."""
    for module in filter(None, map(sys.modules.get, ("pydantic", "pydantic.v1"))):
        if kind is module.BaseModel:
            return ANYTHING
        if issubclass(kind, module.BaseModel):
            if not hasattr(module, "TypeAdapter"):
                return Validated(
                    kind.parse_obj, lambda _: kind.schema(ref_template=_TEMPLATE),
                    module.ValidationError, name=kind.__name__,
                )  # fmt: skip
            if kind.model_rebuild(raise_errors=False) is False:
                return ANYTHING
            return _adapted(kind, None, kind.__name__)
    dataclasses = sys.modules.get("pydantic.dataclasses")
    if hasattr(kind, _HOOK) or getattr(dataclasses, "is_pydantic_dataclass", _never)(kind):
        return _adapted(kind, None, kind.__name__)
    return None


def constrained(annotated: Any, like: Shape) -> Shape:
    """The shape of `Annotated[T, ...]`, where `like` is that of T."""
    for extra in annotated.__metadata__:
        library = type(extra).__module__.partition(".")[0]
        if library in ("pydantic", "annotated_types") or hasattr(extra, _HOOK):
            return _adapted(annotated, like, None) or like
    return like


def _never(kind: type) -> bool:
    return False


def _adapted(annotation: object, like: Shape | None, name: str | None) -> Shape | None:
    try:
        pydantic = sys.modules["pydantic"]
        adapter = pydantic.TypeAdapter(annotation)
        if hasattr(adapter, "rebuild") and adapter.rebuild(raise_errors=False) is False:
            return None
    except Exception:
        return None

    def validate(value: object) -> object:
        if type(value) is bytes:
            return adapter.validate_python(value)
        # As JSON, since only then does a strict model take a string for a date.
        return adapter.validate_json(json.dumps(value))

    def describe(of_results: bool) -> Any:
        # A result is written by `model_dump()`, which uses no aliases.
        mode = "serialization" if of_results else "validation"
        return adapter.json_schema(by_alias=not of_results, ref_template=_TEMPLATE, mode=mode)

    return Validated(validate, describe, pydantic.ValidationError, like, name)


def _is_of_tag(error: dict[str, Any]) -> bool:
    is_of_field = error["type"] == "literal_error" and len(error["loc"]) == 1
    return is_of_field and " or " not in error["ctx"]["expected"]


def _mismatch(error: dict[str, Any], value: Any) -> Mismatch:
    path: list[Step] = []
    kind, reason, steps = error["type"], error["msg"], error["loc"]
    for number, step in enumerate(steps, 1):
        # The other steps name members of unions.
        if (type(value) is dict and step in value) or (
            type(value) is list and type(step) is int and step < len(value)
        ):
            path.append(step)
            value = value[step]
        elif number == len(steps) and "missing" in kind:
            return Mismatch(("a value",), "but it is missing", (*path, step))
    if _is_of_tag(error):
        expected = error["ctx"]["expected"]
        return Mismatch((expected,), f"got {json_type(value)}", tuple(path), tag=True)
    if kind == "union_tag_invalid":
        context = error["ctx"]
        reason = f"{context['discriminator']} should be one of {context['expected_tags']}"
    elif kind.endswith("_parsing"):
        # What follows the comma may quote some characters.
        reason = reason.partition(", ")[0]
    elif kind not in _ERRORS_OF_CHOICES:
        reason = unquoted(reason, value)
    found = "as a key" if steps[-1:] == ("[key]",) else f"got {json_type(value)}"
    return Mismatch((), f"{reason} ({found})", tuple(path))


def _without_defaults(schema: Any, *, is_by_name: bool = False) -> Any:
    """Remove a schema's defaults, which may be secrets and need not fit their own schema."""
    if isinstance(schema, list):
        return [_without_defaults(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if is_by_name:
        return {name: _without_defaults(each) for name, each in schema.items()}
    return {
        key: each
        if key in ("enum", "const", "examples", "discriminator")
        else _without_defaults(each, is_by_name=key in ("properties", "$defs", "definitions"))
        for key, each in schema.items()
        if key != "default"
    }
