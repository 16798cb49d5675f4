import json
import re
from urllib.parse import urlsplit

import pytest
from jsonschema import Draft202012Validator

from harness import User
from roost.api.openapi.own import own_document

APP = """
    import os, time
    import roost

    @roost.function
    def echo(value=None):
        "Gives back what it got."
        return value

    @roost.function
    def reverse(data):
        return data[::-1]

    @roost.function
    def text(size):
        return "x" * size

    @roost.function
    def say(words):
        print(words)

    @roost.function
    def fail(message="no"):
        raise ValueError(message)

    @roost.function
    def crash():
        os._exit(3)

    @roost.function
    def shapeless():
        return {"handle": object()}

    @roost.function
    def hold(until="/nowhere"):
        while not os.path.exists(until):
            time.sleep(0.01)
        return "released"

    @roost.function
    def credential():
        from roost.sdk.context import context
        return context.address.token
"""


def closed(schema):
    """The document allows for future fields, but must list all of today's."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    shut = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | shut


DOCUMENT = json.loads(own_document())
COMPONENTS = closed(DOCUMENT["components"])


def check_against_document(method, target, reply):
    path, described = urlsplit(target).path, {"$ref": "NotFound"}
    if path.startswith("/v1/dashboard/") and reply.status == 200:
        # These are private, so only their refusals have a published form.
        return
    for template, operations in DOCUMENT["paths"].items():
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path) and reply.status != 405:
            described = operations[method.lower()]["responses"][str(reply.status)]
    if "$ref" in described:
        described = COMPONENTS["responses"][described["$ref"].rpartition("/")[2]]
    assert all(header in reply.headers for header in described.get("headers", ()))
    content = described["content"][reply.headers.get_content_type()]
    if reply.headers.get_content_type() == "application/json":
        schema = {**closed(content["schema"]), "components": COMPONENTS}
        Draft202012Validator(schema).validate(reply.json)


def documented(server):
    """The server with the app deployed, and every reply checked against the OpenAPI document."""
    send = server.request

    def request(method, path, *args, **options):
        reply = send(method, path, *args, **options)
        check_against_document(method, path, reply)
        return reply

    server.request = request
    server.deploy(APP)
    return server


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("api"))
    yield documented(user.serve("--label", "ssd"))
    user.close()


@pytest.fixture
def cramped(user):
    """A server with one worker, and room for two calls to wait."""
    return documented(user.serve("--max-workers", 1, "--max-queue", 2))
