"""An app's OpenAPI document, from the schemas that its deploy stored."""

import json
from functools import cache
from typing import Any

import msgspec

from roost.api.openapi.operations import BINARY, EVENTS, JSON
from roost.api.openapi.own import own_document
from roost.api.views.records import Json
from roost.model.apps import FunctionSpec, Version
from roost.model.components import HOST_FUNCTION


class _Function(msgspec.Struct):
    """A function's schemas. The defaults describe a function that takes and returns anything."""

    arguments: Json = msgspec.field(default_factory=lambda: {"type": "object"})
    needs_arguments: bool = False
    takes_bytes: bool = False
    result: Json | None = msgspec.field(default_factory=dict)
    gives_bytes: bool = False


class _Schemas(msgspec.Struct):
    functions: dict[str, _Function] = {}
    named: dict[str, Json] = {}


def app_document(version: Version) -> Json:
    try:
        schemas = msgspec.json.decode(version.schemas, type=_Schemas)
    except (msgspec.MsgspecError, RecursionError):
        # An earlier release stored none, and the app's code can write anything.
        schemas = _Schemas()
    paths = {
        f"/v1/functions/{version.app}.{name}/invoke": {
            "post": _operation(spec, schemas.functions.get(name) or _Function())
        }
        for name, spec in version.defined.items()
        if name != HOST_FUNCTION and not spec.web
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": version.app, "version": version.id},
        # Relative, so that it holds behind a proxy.
        "servers": [{"url": "../../.."}],
        "security": [{name: []} for name in _common()["securitySchemes"]],
        "paths": paths,
        "components": {**_common(), "schemas": schemas.named},
    }


def _operation(spec: FunctionSpec, function: _Function) -> Json:
    taken: Json = {JSON: {"schema": function.arguments}}
    if function.takes_bytes:
        taken[BINARY] = {}
    given: Json = {} if function.result is None else {JSON: {"schema": function.result}}
    if function.gives_bytes:
        given[BINARY] = {}
    success = {"description": "The result.", "content": given}
    if spec.generator:
        success = {"description": "The items, as they come.", "content": {EVENTS: {}}}
    common = _common()
    failures = {each: {"$ref": f"#/components/responses/{each}"} for each in common["responses"]}
    return {
        "operationId": spec.name,
        **({"summary": spec.summary} if spec.summary else {}),
        "parameters": [
            {"$ref": f"#/components/parameters/{each}"} for each in common["parameters"]
        ],
        "requestBody": {"required": function.needs_arguments, "content": taken},
        "responses": {"200": success, **failures},
    }


@cache
def _common() -> Json:
    """The headers and the failures of the route for any function, as components."""
    document = json.loads(own_document())

    def inlined(part: Any) -> Any:
        # So that no name of Roost's schemas can meet one of the app's.
        if isinstance(part, list):
            return [inlined(each) for each in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            *_, section, name = part["$ref"].split("/")
            return inlined(document["components"][section][name])
        return {key: inlined(each) for key, each in part.items()}

    invoke = inlined(document["paths"]["/v1/functions/{name}/invoke"]["post"])
    return {
        "securitySchemes": document["components"]["securitySchemes"],
        "parameters": {
            each["name"]: each for each in invoke["parameters"] if each["in"] == "header"
        },
        "responses": {code: each for code, each in invoke["responses"].items() if code != "200"},
    }
