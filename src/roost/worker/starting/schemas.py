"""The JSON Schemas of an app's functions, from which the server makes its OpenAPI document."""

import json
from collections.abc import Iterable
from typing import Any

from roost.model.limits import MAX_SCHEMAS_BYTES
from roost.sdk.function import Function
from roost.worker.annotations.definitions import Definitions, Schema
from roost.worker.annotations.parameters import Parameters
from roost.worker.annotations.shapes import ANYTHING, Shape, Union


def describe_schemas(functions: Iterable[Function[..., Any]]) -> str:
    """Return the functions' schemas as JSON, without any that fail or would pass the limit."""
    shared = Definitions()
    described: dict[str, object] = {}
    size_bytes = len(_dumps({"functions": {}, "named": {}}))
    for function in functions:
        if function._settings.get("web"):
            continue
        before = dict(shared.schemas)
        try:
            entry = {function._name: _describe(function, shared)}
            added = {name: each for name, each in shared.schemas.items() if name not in before}
            added_bytes = len(_dumps([entry, added]))
        except Exception:
            added_bytes = None
        if added_bytes is None or size_bytes + added_bytes > MAX_SCHEMAS_BYTES:
            shared.schemas = before
        else:
            described |= entry
            size_bytes += added_bytes
    return _dumps({"functions": described, "named": shared.schemas}).decode()


def _describe(function: Function[..., Any], shared: Definitions) -> dict[str, object]:
    assert function._local is not None
    parameters = Parameters(function._local, per_item=bool(function._settings.get("batch")))
    own = Definitions()
    arguments = shared.adopt(parameters.keywords.schema(own), own.schemas)
    result = parameters.shape_of("return")
    return {
        "arguments": arguments,
        "needs_arguments": bool(parameters.keywords.required),
        "takes_bytes": any(map(_is_binary, _members(parameters.body_shape() or ANYTHING))),
        "result": _json_result(result, shared),
        "gives_bytes": any(map(_is_binary, _members(result))),
    }


def _json_result(shape: Shape, shared: Definitions) -> Schema | None:
    """The schema of a function's result, or None if that is always bytes, which are not JSON."""
    members = [each for each in _members(shape) if not _is_binary(each)]
    if not members:
        return None
    own = Definitions(of_results=True)
    return shared.adopt(Union(members).schema(own), own.schemas)


def _members(shape: Shape) -> list[Shape]:
    return shape.members if isinstance(shape, Union) else [shape]


def _is_binary(shape: Shape) -> bool:
    return shape is not ANYTHING and bytes in shape.types


def _dumps(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="replace")
