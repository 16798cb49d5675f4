"""The paths under /api/v1."""

import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.handling import json_response
from roost.api.http.prefix import stated_prefix
from roost.api.http.tenancy import charge_to
from roost.controller.facade import Facade
from roost.model.errors import NotFound, RoostError
from roost.openwhisk.errors import Unsupported
from roost.openwhisk.names import SYSTEM_NAMESPACE
from roost.openwhisk.routes.about import API, host_view
from roost.openwhisk.routes.activations import Activations
from roost.openwhisk.routes.entities import Entities
from roost.openwhisk.routes.keys import Keys
from roost.openwhisk.routes.replies import NotAllowed, allow_any_origin, refused
from roost.openwhisk.routes.requests import ApiRequest
from roost.openwhisk.routes.web import NO_GATEWAY, Web
from roost.openwhisk.whisk import Whisk
from roost.records.whisk import Action, Package, Rule, Trigger

Handlers = dict[str, Callable[[ApiRequest], Awaitable[Response]]]

_TRANSACTION = re.compile(r"[\w.-]{1,128}", re.ASCII)


def route_table(entities: Entities, activations: Activations) -> dict[str, Handlers]:
    """The handlers of the paths under /namespaces/{namespace}/."""
    return {
        "actions": {"GET": partial(entities.latest, Action)},
        "actions/*": {
            "GET": entities.get_action,
            "PUT": entities.put_action,
            "POST": activations.invoke,
            "DELETE": entities.delete_action,
        },
        "packages": {"GET": partial(entities.latest, Package)},
        "packages/*": {
            "GET": entities.get_package,
            "PUT": entities.put_package,
            "DELETE": entities.delete_package,
        },
        "triggers": {"GET": partial(entities.latest, Trigger)},
        "triggers/*": {
            "GET": entities.get_trigger,
            "PUT": entities.put_trigger,
            "POST": activations.fire,
            "DELETE": entities.delete_trigger,
        },
        "rules": {"GET": partial(entities.latest, Rule)},
        "rules/*": {
            "GET": entities.get_rule,
            "PUT": entities.put_rule,
            "POST": entities.switch_rule,
            "DELETE": entities.delete_rule,
        },
        "activations": {"GET": activations.latest},
        "activations/*": {"GET": activations.get},
        "limits": {"GET": entities.limits},
    }


class OpenWhisk:
    def __init__(self, controller: Facade, whisk: Whisk, token: str) -> None:
        self._metrics = controller.metrics
        self._keys = Keys(controller, token)
        activations = Activations(controller, whisk)
        self._web = Web(controller, whisk, self._keys, activations)
        self._routes = route_table(Entities(controller, whisk), activations)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        transaction = request.headers.get("x-request-id", "")
        if not _TRANSACTION.fullmatch(transaction):
            transaction = os.urandom(16).hex()
        # A web action is given the rest of its path as it was sent.
        parts = scope["raw_path"].decode(errors="replace").split("/")[3:]
        try:
            if scope["path"] == "/":
                response: Response = json_response(host_view(stated_prefix(request)))
            elif parts[:1] == ["web"]:
                response = await self._web.serve(request, parts[1:], transaction)
            else:
                response = await self._serve(request, parts, transaction)
                allow_any_origin(request, response)
        except RoostError as error:
            response = refused(error, transaction)
            self._metrics.refusals[response.status_code] += 1
            allow_any_origin(request, response)
            if response.status_code == 401:
                response.headers["WWW-Authenticate"] = 'Basic realm="OpenWhisk"'
        except ClientDisconnect:
            return
        response.headers.setdefault("x-request-id", transaction)
        await response(scope, receive, send)

    async def _serve(self, request: Request, escaped: list[str], transaction: str) -> Response:
        # Some clients escape the slash between a package and its action.
        parts = [part for each in escaped for part in unquote(each).split("/") if part]
        if request.method == "OPTIONS":
            return Response()
        method = "GET" if request.method == "HEAD" else request.method
        own = self._keys.namespace(request) if parts else ""
        if own:
            charge_to(request, own)
        match parts:
            case [] | ["namespaces"] if method != "GET":
                raise NotAllowed(method, ["GET"])
            case []:
                return json_response(API)
            case ["namespaces"]:
                return json_response([own])
            case ["namespaces", namespace, "actions", "apimgmt" | "routemgmt", _] if (
                namespace == SYSTEM_NAMESPACE
            ):
                raise Unsupported(NO_GATEWAY)
            case ["namespaces", namespace, collection, *rest]:
                if handlers := self._routes.get(f"{collection}/*" if rest else collection):
                    if method not in handlers:
                        raise NotAllowed(method, handlers)
                    return await handlers[method](
                        ApiRequest(request, own, namespace, rest, transaction)
                    )
        raise NotFound(f"the path {request.scope['path']!r:.200} does not exist")
