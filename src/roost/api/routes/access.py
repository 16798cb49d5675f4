"""The routes for namespaces, tokens and secrets."""

from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes
from roost.api.http.handling import json_response, read_json
from roost.api.schemas import access as shown
from roost.api.schemas.fields import doc, stated
from roost.api.views.records import Json, instant
from roost.model.settings.options import MAX_APP_CHARS, RANGES
from roost.records.entities import Scope, Token
from roost.sdk.connection.home import TOKEN_PREFIX

_Name = Annotated[str, stated(minLength=1, maxLength=MAX_APP_CHARS)]


class NamespaceRequest(Struct, forbid_unknown_fields=True):
    name: Annotated[_Name, doc("Letters and digits of any script, _ and -.")]


# To JSON, 60.0 is as whole a number as 60.
_Count = Annotated[float, Meta(ge=0, le=1_000_000_000, multiple_of=1)]
_, _LEAST_WEIGHT, _MOST_WEIGHT = RANGES["weight"]


class QuotaChange(Struct, forbid_unknown_fields=True):
    calls_per_minute: _Count | None = None
    calls_in_flight: _Count | None = None
    fires_per_minute: _Count | None = None
    memory_mb: Annotated[float, Meta(ge=128, le=1_048_576, multiple_of=1)] | None = None
    timeout_s: Annotated[float, Meta(ge=1, le=86_400, multiple_of=1)] | None = None


class NamespaceChange(Struct, forbid_unknown_fields=True):
    """What is null or left out stays as it is."""

    weight: Annotated[float, stated(minimum=_LEAST_WEIGHT, maximum=_MOST_WEIGHT)] | None = None
    openwhisk: QuotaChange = field(default_factory=QuotaChange)


class TokenRequest(Struct, forbid_unknown_fields=True):
    scope: Scope = "invoke"
    note: Annotated[str, Meta(max_length=200)] = ""
    app: Annotated[_Name | None, doc("The only app that it can invoke. Not with full.")] = None


class SecretValue(Struct, forbid_unknown_fields=True):
    value: Annotated[str, doc("At most 16 KB."), stated(writeOnly=True, pattern=r"^[^\u0000]+$")]


class AccessRoutes(Routes):
    async def create_namespace(self, request: Request) -> Response:
        self.admin(request)
        asked = await read_json(request, NamespaceRequest)
        token, text = await self.controller.access.create_namespace(asked.name)
        return json_response({"name": token.namespace, **_shown_once(token, text)}, 201)

    async def namespaces(self, request: Request) -> Response:
        self.admin(request)
        names = sorted(self.controller.access.namespaces)
        return json_response({"namespaces": list(map(self._namespace_view, names))})

    async def change_namespace(self, request: Request) -> Response:
        self.admin(request)
        name, asked = request.path_params["name"], await read_json(request, NamespaceChange)
        quota = {key: int(n) for key, n in asdict(asked.openwhisk).items() if n is not None}
        await self.controller.access.change(name, asked.weight, quota)
        return json_response(self._namespace_view(name))

    async def create_token(self, request: Request) -> Response:
        namespace, asked = self.owner(request).namespace, await read_json(request, TokenRequest)
        access = self.controller.access
        token, text = await access.create_token(namespace, asked.scope, asked.note, asked.app)
        return json_response({**_token_view(token), **_shown_once(token, text)}, 201)

    async def tokens(self, request: Request) -> Response:
        tokens = self.controller.access.tokens(self.owner(request).namespace)
        return json_response({"tokens": [_token_view(token) for token in tokens]})

    async def revoke_token(self, request: Request) -> Response:
        namespace, token_id = self.owner(request).namespace, request.path_params["id"]
        return json_response(_token_view(await self.controller.access.revoke(namespace, token_id)))

    async def secrets(self, request: Request) -> Response:
        namespace = self.owner(request).namespace
        views: list[shown.Secret] = [
            {"name": name, "updated_at": instant(at), "used_by": self._users(namespace, name)}
            for name, at in self.controller.catalog.vault.names(namespace)
        ]
        return json_response({"secrets": views})

    async def set_secret(self, request: Request) -> Response:
        namespace, name = self.owner(request).namespace, request.path_params["name"]
        await self.controller.secrets.set(
            namespace, name, (await read_json(request, SecretValue)).value
        )
        return json_response({"name": name, "used_by": self._users(namespace, name)})

    async def delete_secret(self, request: Request) -> Response:
        namespace, name = self.owner(request).namespace, request.path_params["name"]
        await self.controller.secrets.delete(namespace, name)
        return json_response({"name": name, "used_by": []})

    def _namespace_view(self, name: str) -> shown.Namespace:
        apps = sorted(app for space, app in self.controller.catalog.current if space == name)
        own = self.controller.access.namespaces[name]
        return {"name": name, "apps": apps, "weight": own.weight, "openwhisk": own.openwhisk}

    def _users(self, namespace: str, secret: str) -> list[str]:
        deployed = self.controller.catalog.deployed(namespace)
        return [name for name, _, spec in deployed if secret in spec.secrets]


def _shown_once(token: Token, text: str) -> Json:
    """`auth` is the same token as OpenWhisk's clients take it."""
    auth = f"{token.name}:{text.removeprefix(TOKEN_PREFIX)}" if token.scope == "full" else None
    return {"token": text, "auth": auth}


def _token_view(token: Token) -> shown.Token:
    return {
        "id": token.name,
        "namespace": token.namespace,
        "scope": token.scope,
        "app": token.app,
        "note": token.note,
        "created_at": instant(token.created_at),
    }
