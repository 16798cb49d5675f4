"""Namespaces, tokens and secrets."""

from typing import Annotated, TypedDict

from roost.api.schemas.fields import FunctionName, Instant, doc
from roost.records.entities import Scope
from roost.records.whisk import Quota


class Namespace(TypedDict):
    name: str
    apps: list[str]
    weight: float
    openwhisk: Quota


class NewNamespace(TypedDict):
    name: str
    token: Annotated[str, doc("Shown only in this reply.")]
    auth: Annotated[str, doc("The same token as a key for OpenWhisk's clients.")]


class Token(TypedDict):
    id: str
    namespace: str
    scope: Annotated[Scope, doc("Only to invoke, or everything within its namespace.")]
    app: Annotated[str | None, doc("The only app that it can invoke.")]
    note: str
    created_at: Instant


class NewToken(Token):
    token: Annotated[str, doc("Shown only in this reply.")]
    auth: Annotated[str | None, doc("A full token as a key for OpenWhisk's clients.")]


class SecretUse(TypedDict):
    name: str
    used_by: list[FunctionName]


class Secret(SecretUse):
    updated_at: Instant
