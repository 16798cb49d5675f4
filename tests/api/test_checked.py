"""Checked arguments and an app's OpenAPI document, through a real server."""

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

APP = """
    from __future__ import annotations

    import os
    from dataclasses import dataclass
    from datetime import date
    from decimal import Decimal

    import roost

    @dataclass
    class Item:
        price: Decimal

    @dataclass
    class Order:
        day: date
        items: list[Item]

    @dataclass
    class Receipt:
        total: Decimal
        year: int
        pid: int

    @roost.function(retries=2)
    def total(order: Order) -> Receipt:
        "Adds up an order."
        return Receipt(sum(each.price for each in order.items), order.day.year, os.getpid())

    @roost.function(concurrency=2)
    async def kind(day: date) -> str:
        return type(day).__name__

    @roost.function
    def reverse(data: bytes) -> bytes:
        return data[::-1]
"""
GOOD = {"order": {"day": "2030-01-31", "items": [{"price": "0.1"}, {"price": 0.2}]}}
BAD = {"order": {"day": "2030-01-31", "items": [{"price": 1}, {"price": "hunter2"}]}}
MESSAGE = "order.items[1].price: expected a decimal number, got another string"


@pytest.fixture(scope="module")
def shop(api):
    api.deploy(APP, "checked")
    yield api
    api.user.roost("undeploy", "checked")


def post(server, route, body, headers=None):
    return server.request("POST", f"/v1/functions/checked.{route}", body, headers)


def test_a_mismatch_is_a_422_that_is_not_retried_and_keeps_the_worker(shop):
    before = post(shop, "total/invoke", GOOD).json
    assert (before["total"], before["year"]) == ("0.3", 2030)
    for route in ("total/invoke", "total/calls", "total/calls?wait=30"):
        reply = post(shop, route, BAD)
        assert (reply.status, reply.json["error"]["kind"]) == (422, "bad_arguments")
        assert reply.json["error"]["message"] == MESSAGE
        assert shop.final(reply.json["id"])["attempts"] == 1
    assert post(shop, "total/invoke", GOOD).json == before


def test_a_refused_call_teaches_nothing_about_the_function(shop):
    def learned():
        return shop.get("/v1/functions/checked.total")["profile"]

    before = learned()
    assert post(shop, "total/invoke", BAD).status == 422
    assert learned() == before


def test_a_worker_with_several_calls_checks_them_too(shop):
    assert post(shop, "kind/invoke", {"day": "2030-01-31"}).json == "date"
    assert post(shop, "kind/invoke", {}).status == 422


def test_bytes_come_raw_or_as_base64(shop):
    binary = {"Content-Type": "application/octet-stream"}
    assert post(shop, "reverse/invoke", b"ab", binary).body == b"ba"
    assert post(shop, "reverse/invoke", {"data": "YWI="}).body == b"ba"
    assert post(shop, "total/invoke", b"ab", binary).status == 422


def test_the_command_is_checked_and_a_python_caller_is_not(shop):
    refused = shop.user.roost("call", "checked.kind", '{"day": 1}', status=1)
    assert "(bad_arguments): day: expected an ISO 8601 date, got a number" in refused.stderr
    calling = "import roost; print(roost.Function.lookup('checked.kind').remote(1))"
    assert shop.user.python(calling).stdout == "int\n"


def test_the_apps_document_is_valid_and_describes_real_calls(shop):
    token = shop.request("POST", "/v1/tokens", {"app": "checked"}).json["token"]
    headers = {"Authorization": f"Bearer {token}"}
    document = shop.request("GET", "/v1/apps/checked/openapi.json", None, headers).json
    validate(document)
    total = document["paths"]["/v1/functions/checked.total/invoke"]["post"]

    def fits(part, value):
        schema = part["content"]["application/json"]["schema"]
        return Draft202012Validator(schema | {"components": document["components"]}).is_valid(value)

    assert total["summary"] == "Adds up an order."
    assert fits(total["requestBody"], GOOD) and not fits(total["requestBody"], BAD)
    assert fits(total["responses"]["200"], post(shop, "total/invoke", GOOD).json)
    assert fits(document["components"]["responses"]["422"], post(shop, "total/invoke", BAD).json)
    assert shop.request("GET", "/v1/apps/app/openapi.json", None, headers).status == 403
    assert shop.request("GET", "/v1/apps/nothing/openapi.json").status == 404
