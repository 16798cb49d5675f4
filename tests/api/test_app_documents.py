"""OpenAPI documents of apps, from their functions' schemas."""

import json
from dataclasses import make_dataclass
from datetime import date
from typing import Literal

import pytest
from openapi_spec_validator import validate

from roost.api.openapi.apps import app_document
from roost.model.apps import Code, FunctionSpec, Version
from roost.model.limits import MAX_SCHEMAS_BYTES
from roost.sdk.function import Function
from roost.worker.starting.schemas import describe_schemas
from worker import annotated as a

JSON = "application/json"


def function(name, taken, given=None, **settings):
    def local(x): ...

    local.__annotations__ = {"x": taken, "return": given}
    return Function(local, name, settings, None)


def document_of(*functions, schemas=None):
    specs = {each._name: FunctionSpec(each._name) for each in functions}
    schemas = describe_schemas(functions) if schemas is None else schemas
    return app_document(Version("default", Code("1", "app", "", ()), 0, specs, schemas=schemas))


def contents(document, name):
    operation = document["paths"][f"/v1/functions/app.{name}/invoke"]["post"]
    return operation["requestBody"]["content"], operation["responses"]["200"]["content"]


def test_every_kind_of_class_gives_a_valid_document_without_defaults():
    kinds = tuple[a.Order, a.Page[a.User], a.Json, a.Options, a.Point, a.Legacy, a.Bounded, a.Color]
    document = document_of(function("f", kinds, kinds))
    validate(document)
    assert "default-from-the-environment" not in json.dumps(document)
    named = document["components"]["schemas"]
    assert (named["User"]["required"], named["User2"]["required"]) == (["fullName"], ["full_name"])


def test_equal_classes_share_a_name_and_others_do_not():
    def box(content):
        return make_dataclass("Box", [("inner", make_dataclass("Inner", [("value", content)]))])

    document = document_of(
        function("f", box(int)), function("g", box(str)), function("h", box(int))
    )
    named = document["components"]["schemas"]
    assert sorted(named) == ["Box", "Box2", "Inner", "Inner2"]
    assert named["Box2"]["properties"]["inner"] == {"$ref": "#/components/schemas/Inner2"}
    assert contents(document, "f") == contents(document, "h") != contents(document, "g")


def test_bytes_are_a_body_of_their_own():
    taken, given = contents(document_of(function("f", bytes, bytes)), "f")
    assert ([*taken], [*given]) == (
        [JSON, "application/octet-stream"],
        ["application/octet-stream"],
    )


def test_a_batch_is_described_by_its_items():
    batch = function("f", list[date], list[int | ValueError], batch=8)
    taken, given = contents(document_of(batch), "f")
    assert taken[JSON]["schema"]["properties"]["x"] == {"type": "string", "format": "date"}
    assert given[JSON]["schema"] == {"type": "integer"}


def test_a_function_past_the_size_limit_loses_only_its_own_schemas():
    large = make_dataclass("Large", [("value", Literal["x" * MAX_SCHEMAS_BYTES])])
    document = document_of(function("large", large), function("small", int))
    assert contents(document, "large")[0] == {JSON: {"schema": {"type": "object"}}}
    assert contents(document, "small")[0][JSON]["schema"]["required"] == ["x"]
    assert not document["components"]["schemas"]


@pytest.mark.parametrize("stored", ["", '{"functions": 1}'])
def test_a_version_without_readable_schemas_still_has_a_document(stored):
    document = document_of(function("f", int), schemas=stored)
    validate(document)
    assert contents(document, "f")[1] == {JSON: {"schema": {}}}
