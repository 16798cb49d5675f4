"""The table of routes, and the few that belong to the server as a whole."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from roost import __version__
from roost.api.dashboard.routes import DashboardRoutes
from roost.api.http.callers import Routes
from roost.api.http.handling import error_response, json_response, raw_headers, refusal
from roost.api.http.padding import PREFERS_PADDED, send_padded
from roost.api.http.shortcuts import ENDPOINT
from roost.api.http.slow_readers import slow_readers
from roost.api.mount import Mount
from roost.api.outages import outages
from roost.api.routes.access import AccessRoutes
from roost.api.routes.apps import AppRoutes
from roost.api.routes.calls import CallRoutes
from roost.api.routes.components import ComponentRoutes
from roost.api.routes.data import DataRoutes
from roost.api.routes.jobs import JobRoutes
from roost.api.routes.links import LinkRoutes
from roost.api.routes.named import NamedRoutes
from roost.api.routes.nodes import NodeRoutes
from roost.api.routes.sdk import SdkRoutes
from roost.api.routes.sdk_streams import StreamRoutes
from roost.api.routes.sdk_values import ValueRoutes
from roost.api.routes.stored_arguments import ArgumentRoutes
from roost.controller.facade import Facade
from roost.controller.metrics import Metrics
from roost.model.errors import Busy, RoostError, Stopping, Unavailable
from roost.wire.sdk_protocol import (
    OWN_PROTOCOL,
    PRIVATE_PATHS,
    PROTOCOL_HEADER,
    SUBMIT_PATH,
    check_client,
)

Handler = Callable[[Request], Awaitable[Response]]

_OWN_PROTOCOL = (PROTOCOL_HEADER.encode(), OWN_PROTOCOL.encode())
# The second is that of 0.1.0, whose callers go on through an upgrade of their server.
_SUBMIT_PATHS = (SUBMIT_PATH, "/v1/sdk/submit")
# They build environments and import apps, or wait for a request that does.
_SLOW_PATHS = ("/v1/sdk/deploys", "/v1/sdk/runs", "/v1/apps/{app}", "/v1/apps/{app}/rollback")


class ServerRoutes(Routes):
    async def health(self, request: Request) -> Response:
        if self.controller.view.is_draining:
            raise Stopping
        if self.controller.view.store_error is not None:
            raise Unavailable("the server cannot write to its store")
        if request.query_params.get("background") == "0":
            return json_response({"status": "ok"})
        is_admin = False
        with suppress(RoostError):
            is_admin = self.identify(raw_headers(request)).role == "admin"
        if messages := list(outages(self.controller, is_admin=is_admin).values()):
            raise Unavailable(messages[0])
        # Other calls are served meanwhile, so these do not take the server out of service.
        notes = {
            "slow_readers": slow_readers.stalled,
            "disk_full": self.controller.view.disk_trouble(),
        }
        return json_response({"status": "ok"} | {k: note for k, note in notes.items() if note})

    async def openapi(self, request: Request) -> Response:
        # Imported late, since most servers are never asked and all should start quickly.
        from roost.api.openapi.own import own_document

        self.caller(request)
        return Response(own_document(), media_type="application/json")

    async def metrics(self, request: Request) -> Response:
        # Imported late, since most servers are never asked and all should start quickly.
        from roost.api.metrics import MEDIA_TYPE, render_metrics

        self.admin(request)
        return Response(await render_metrics(self.controller), media_type=MEDIA_TYPE)


def route_table(
    controller: Facade, token: str, mount: Mount | None = None
) -> dict[str, dict[str, Handler]]:
    calls, sdk = CallRoutes(controller, token), SdkRoutes(controller, token)
    apps, server = AppRoutes(controller, token), ServerRoutes(controller, token)
    access, jobs = AccessRoutes(controller, token), JobRoutes(controller, token, mount)
    nodes, data = NodeRoutes(controller, token), DataRoutes(controller, token)
    links, components = LinkRoutes(controller, token), ComponentRoutes(controller, token)
    values, streams = ValueRoutes(controller, token), StreamRoutes(controller, token)
    named = NamedRoutes(controller, token, links)
    stored = ArgumentRoutes(controller, token)
    return {
        "/v1/functions/{name}/calls": {"POST": calls.create},
        "/v1/functions/{name}/invoke": {"POST": calls.invoke},
        **{path: {"POST": sdk.submit} for path in _SUBMIT_PATHS},
        "/v1/sdk/jobs/{id}/caller": {"POST": jobs.hold_open},
        "/v1/sdk/jobs/{id}/calls": {"GET": jobs.calls},
        "/v1/sdk/streams": {"POST": streams.open},
        "/v1/sdk/streams/{id}": {"POST": streams.acknowledge},
        "/v1/sdk/outcomes": {"POST": sdk.outcomes},
        "/v1/sdk/cancel": {"POST": sdk.cancel},
        "/v1/sdk/calls/{id}/withdraw": {"POST": calls.withdraw},
        "/v1/sdk/calls/{id}/arguments": {"GET": stored.arguments},
        "/v1/sdk/calls/{id}/arguments/{digest}": {"GET": stored.blob},
        "/v1/sdk/blobs": {"POST": values.upload},
        "/v1/sdk/blobs/{digest}/claim": {"POST": values.claim},
        "/v1/sdk/samples/{digest}": {"POST": values.sample},
        "/v1/sdk/puts": {"POST": values.put},
        "/v1/sdk/release": {"POST": values.release},
        "/v1/sdk/functions/{name}": {"GET": sdk.lookup},
        "/v1/sdk/protocol": {"GET": sdk.protocol},
        "/v1/sdk/nodes": {"GET": links.nodes},
        "/v1/sdk/components": {"POST": components.report},
        "/v1/sdk/components/{name}": {"GET": named.lookup},
        "/v1/sdk/components/{name}/links": {"POST": named.link},
        "/v1/sdk/hosts": {"POST": named.create},
        "/v1/sdk/hosts/{id}": {"POST": named.poll},
        "/v1/sdk/hosts/{id}/checkpoint": {"GET": named.checkpoint, "PUT": named.keep_checkpoint},
        "/v1/sdk/deploys": {"POST": apps.deploy},
        "/v1/sdk/runs": {"POST": apps.start_run},
        "/v1/sdk/runs/{version}": {
            "GET": apps.get_run,
            "POST": apps.vacate_run,
            "DELETE": apps.end_run,
        },
        "/v1/sdk/versions/{version}/functions": {"POST": apps.add_function},
        "/v1/calls": {"GET": calls.list},
        "/v1/calls/{id}": {"GET": calls.get},
        "/v1/calls/{id}/result": {"GET": calls.result},
        "/v1/calls/{id}/cancel": {"POST": calls.cancel},
        "/v1/calls/{id}/explain": {"GET": calls.explain},
        "/v1/calls/{id}/logs": {"GET": calls.logs},
        "/v1/logs": {"GET": calls.logs},
        "/v1/functions": {"GET": apps.functions},
        "/v1/functions/{name}": {"GET": apps.function},
        "/v1/jobs": {"GET": jobs.jobs},
        "/v1/jobs/{id}": {"GET": jobs.job, "DELETE": jobs.delete},
        "/v1/jobs/{id}/cancel": {"POST": jobs.cancel},
        "/v1/jobs/{id}/retry": {"POST": jobs.retry},
        "/v1/schedules": {"GET": jobs.schedules},
        "/v1/components": {"GET": named.list},
        "/v1/components/{name}": {"DELETE": named.remove},
        "/v1/apps": {"GET": apps.apps},
        "/v1/apps/{app}": {"DELETE": apps.undeploy},
        "/v1/apps/{app}/openapi.json": {"GET": apps.openapi},
        "/v1/apps/{app}/rollback": {"POST": apps.rollback},
        "/v1/secrets": {"GET": access.secrets},
        "/v1/secrets/{name}": {"PUT": access.set_secret, "DELETE": access.delete_secret},
        "/v1/tokens": {"GET": access.tokens, "POST": access.create_token},
        "/v1/tokens/{id}": {"DELETE": access.revoke_token},
        "/v1/namespaces": {"GET": access.namespaces, "POST": access.create_namespace},
        "/v1/namespaces/{name}": {"PATCH": access.change_namespace},
        "/v1/nodes": {"GET": nodes.nodes},
        "/v1/nodes/{name}": {"DELETE": nodes.remove},
        "/v1/nodes/{name}/drain": {"PUT": nodes.drain, "DELETE": nodes.drain},
        "/v1/tickets": {"GET": nodes.tickets, "POST": nodes.create_ticket},
        "/v1/tickets/{id}": {"DELETE": nodes.revoke_ticket},
        "/v1/data/certificate": {"GET": nodes.certificate},
        "/v1/data/join": {"POST": nodes.join},
        "/v1/data/blobs": {"POST": data.put_blob},
        "/v1/data/blobs/{digest}": {"GET": data.get_blob},
        "/v1/data/sources/{digest}": {"POST": data.find_source},
        "/v1/data/uploads/{id}": {"PUT": data.put_piece, "POST": data.finish_upload},
        "/v1/data/links/{name}": {"POST": links.join},
        "/healthz": {"GET": server.health},
        "/metrics": {"GET": server.metrics},
        "/openapi.json": {"GET": server.openapi},
        **DashboardRoutes(controller, token).table(),
    }


class _Endpoint:
    """One path. Every refusal leaves it in the same JSON shape."""

    def __init__(
        self, path: str, handlers: dict[str, Handler], metrics: Metrics, *, in_cluster: bool
    ) -> None:
        self._path = path
        self._metrics = metrics
        self._in_cluster = in_cluster
        self._handlers = handlers
        self._is_private = path.startswith(PRIVATE_PATHS)
        self._is_slow = path in _SLOW_PATHS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if self._is_slow and PREFERS_PADDED in scope["headers"]:
                await send_padded(self._answer(scope, receive), scope, receive, send)
                return
            response = await self._answer(scope, receive)
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive) -> Response:
        handler = self._handlers.get("GET" if scope["method"] == "HEAD" else scope["method"])
        if handler is None:
            allowed = ", ".join(self._handlers)
            response = refusal(405, f"this path takes {allowed}, not {scope['method']}")
            response.headers["Allow"] = allowed
            return response
        request, scope[ENDPOINT] = Request(scope, receive), self
        try:
            if self._is_private and _OWN_PROTOCOL not in scope["headers"]:
                stated = raw_headers(request).get(_OWN_PROTOCOL[0], b"")
                check_client(stated.decode("latin-1"), self._path)
            return await handler(request)
        except RoostError as error:
            if isinstance(error, Stopping) and self._path in _SUBMIT_PATHS:
                # A map that meets back-pressure goes on collecting the results of the drain.
                error = Busy(str(error))
            response = error_response(error)
            self._metrics.refusals[response.status_code] += 1
            if self._in_cluster and response.status_code == 503:
                # This controller or another will be back.
                response.headers["Retry-After"] = "1"
            return response


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    message = f"Roost {__version__} has no route {scope['path']!r:.200}; /openapi.json lists them"
    await refusal(404, message)(scope, receive, send)


def make_app(controller: Facade, token: str, mount: Mount | None = None) -> ASGIApp:
    table = route_table(controller, token, mount)
    in_cluster = controller.settings.meeting is not None
    endpoints = {
        path: _Endpoint(path, handlers, controller.metrics, in_cluster=in_cluster)
        for path, handlers in table.items()
    }
    routes = [Route(path, endpoint) for path, endpoint in endpoints.items()]
    router = Router(routes, redirect_slashes=False, default=_no_route)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # The routes that make calls are found by look-up, sparing them the router's patterns.
        path, name = scope["path"], None
        if path.startswith("/v1/functions/"):
            name, _, verb = path.removeprefix("/v1/functions/").partition("/")
            path = name and f"/v1/functions/{{name}}/{verb}"
        if path in endpoints and path != "/" and (name or "{" not in path):
            scope["path_params"] = {"name": name}
            await endpoints[path](scope, receive, send)
        elif mount is not None and mount.serves(scope):
            await mount(scope, receive, send)
        else:
            await router(scope, receive, send)

    return app
