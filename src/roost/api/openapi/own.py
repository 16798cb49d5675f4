"""The OpenAPI document of Roost's own routes, generated from their operations and types."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

import msgspec

from roost.api.openapi.operations import JSON, OPERATIONS, PATH_PARAMETERS, Operation, Reply
from roost.api.schemas.calls import Error
from roost.api.schemas.fields import doc
from roost.api.views.records import Json

_INFO = {
    "title": "Roost",
    "version": "1",
    "description": (
        "Call deployed Python functions, and read their records, logs and placement. A "
        "measurement that is null is unknown. Objects may gain fields and enumerations may grow. "
        "Every refusal has the shape Error, also the 404 for an unknown path and the 405 for a "
        "wrong method. The routes under /v1/sdk/ are internal to the SDK and the command line."
    ),
    "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
}
_TOKEN = {
    "type": "http",
    "scheme": "bearer",
    "description": (
        "The server's own token (its ROOST_TOKEN, or else the file token in its ROOST_HOME) can do "
        "everything, and it alone reaches /v1/namespaces, /v1/nodes and /metrics. A full token can "
        "do everything within its namespace. An invoke-only token can call deployed functions, and "
        "get or cancel the calls that it made, but not read their logs or explanations. A worker's "
        "credential reaches only its own app's functions and calls."
    ),
}
_NAMESPACE = Annotated[
    str,
    doc(
        "Where the server's own token acts, percent-encoded: 404 if there is no such namespace. "
        "Any other token gets 403 unless it names its own."
    ),
]
# These concern all namespaces.
_SERVER_WIDE = ("/v1/namespaces", "/v1/nodes", "/v1/tickets")
# By status: the refusal's name, its meaning, and its headers.
_REFUSALS: dict[int, tuple[str, str, dict[str, type]]] = {
    400: ("InvalidInput", "A parameter, header or body cannot be accepted.", {}),
    401: ("Unauthorized", "The token is missing or wrong.", {"WWW-Authenticate": str}),
    403: ("Forbidden", "The token's role does not allow this.", {}),
    404: ("NotFound", "The namespace has no such thing, or does not exist. Records expire.", {}),
    412: (
        "SloRefused",
        "The function has `refuse_late=True`, and the SLO cannot be met. `would_fit` is one that "
        "can.",
        {},
    ),
    413: ("TooLarge", "The body is over its limit, which for a call is 256 MB.", {}),
    415: (
        "UnsupportedEncoding",
        "The body has a Content-Encoding other than gzip.",
        {"Accept-Encoding": str},
    ),
    422: (
        "LoadFailed",
        "The version could not be built, imported or warmed. The current one goes on serving.",
        {},
    ),
    429: (
        "Busy",
        "The function's queue or the store is full. The call was not accepted.",
        {"Retry-After": int},
    ),
    503: ("Unavailable", "The server is stopping, or cannot write to its store.", {}),
    507: (
        "StoreFull",
        "The namespace's part of the store is full of what cannot be deleted yet. Nothing was run.",
        {},
    ),
}


@cache
def own_document() -> bytes:
    """The document as JSON."""
    return msgspec.json.encode(_Document().build())


class _Document:
    def __init__(self) -> None:
        # Each type that is used, and the object that is to get its schema.
        self._pending: list[tuple[object, Json]] = []
        self._parameters: list[Json] = []

    def build(self) -> Json:
        paths: dict[str, Json] = {}
        for route, operation in OPERATIONS.items():
            method, path = route.split()
            paths.setdefault(path, {})[method.lower()] = self._operation(path, operation)
        refusals = {
            name: self._reply(Reply(meaning, Error, headers))
            for name, meaning, headers in _REFUSALS.values()
        }
        schemas, named = msgspec.json.schema_components(
            [kind for kind, _ in self._pending], ref_template="#/components/schemas/{name}"
        )
        for (_, place), schema in zip(self._pending, schemas, strict=True):
            place |= schema
        for each in self._parameters:
            if "description" in each["schema"]:
                each["description"] = each["schema"].pop("description")
        components = {"securitySchemes": {"token": _TOKEN}, "responses": refusals, "schemas": named}
        _type_enumerations([paths, named])
        return {
            "openapi": "3.1.0",
            "info": _INFO,
            "servers": [{"url": ".", "description": "Where this document is served."}],
            "security": [{"token": []}],
            "paths": paths,
            "components": components,
        }

    def _operation(self, path: str, operation: Operation) -> Json:
        in_path = {
            name: PATH_PARAMETERS.get(before, str)
            for before, name in re.findall(r"(\w+)/\{(\w+)\}", path)
        }
        headers = dict(operation.headers)
        if is_in_namespace := path.startswith("/v1/") and not path.startswith(_SERVER_WIDE):
            headers["Roost-Namespace"] = _NAMESPACE
        places = {"path": in_path, "query": operation.query, "header": headers}
        parameters = [
            {"name": name, "in": place, "required": place == "path", "schema": self._schema(kind)}
            for place, kinds in places.items()
            for name, kind in kinds.items()
        ]
        self._parameters += parameters
        described: Json = {
            "operationId": operation.id,
            "summary": operation.summary,
            "parameters": parameters,
        }
        statuses = {*operation.refusals}
        if path == "/healthz":
            described["security"] = []
        else:
            statuses.add(401)
        if path.startswith("/v1/"):
            statuses |= {400, 403} if operation.query else {403}
        if is_in_namespace or in_path:
            statuses.add(404)
        if operation.body is not None:
            statuses |= {400, 413, 415}
            described["requestBody"] = {
                "required": not isinstance(operation.body, Mapping),
                "content": self._content(operation.body),
            }
        replies = operation.replies
        if not isinstance(replies, Mapping):
            replies = {200: Reply("It has succeeded.", replies)}
        responses = {s: {"$ref": f"#/components/responses/{_REFUSALS[s][0]}"} for s in statuses}
        responses |= {status: self._reply(reply) for status, reply in replies.items()}
        return described | {"responses": dict(sorted(responses.items()))}

    def _reply(self, reply: Reply) -> Json:
        return {
            "description": reply.description,
            "headers": {name: {"schema": self._schema(k)} for name, k in reply.headers.items()},
            "content": self._content(reply.content),
        }

    def _content(self, content: object) -> Json:
        kinds = content if isinstance(content, Mapping) else {JSON: content}
        return {media: {"schema": self._schema(k)} if k else {} for media, k in kinds.items()}

    def _schema(self, kind: object) -> Json:
        """The schema of a type, or of any of a tuple of types. `build` fills it in."""
        if isinstance(kind, tuple):
            return {"anyOf": [self._schema(each) for each in kind]}
        place: Json = {}
        self._pending.append((kind, place))
        return place


def _type_enumerations(part: Any) -> None:
    """Say that enumerations are text. msgspec leaves that out, and client generators need it."""
    if isinstance(part, dict):
        if "enum" in part and "anyOf" not in part:
            part["type"] = "string"
        part = list(part.values())
    for each in part if isinstance(part, list) else ():
        _type_enumerations(each)
