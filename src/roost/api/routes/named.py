"""The routes of named components: for operators, for the programs that use one, and for hosts."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes
from roost.api.http.handling import BytesResponse, json_response, query_flag, read_body, read_json
from roost.api.routes.links import LinkRoutes
from roost.api.routes.sdk import MAX_SUBMIT_BYTES
from roost.api.routes.sdk_messages import Key, unpack_submission
from roost.api.routes.sdk_values import arguments_of
from roost.api.schemas.apps import Component, ComponentStatus
from roost.api.views.records import instant
from roost.controller.apps.named import Linking
from roost.controller.facade import Facade
from roost.model.calls import format_id, parse_id
from roost.model.components import HOST_FUNCTION, MAX_REASON_CHARS, Named, check_named
from roost.model.errors import Forbidden, InvalidInput
from roost.model.limits import MAX_PICKLE_BYTES
from roost.records.entities import NamedComponent


class _Link(Struct):
    key: Key
    losses: int
    link: Key


class _Poll(Struct):
    checkpoint_error: Annotated[str, Meta(max_length=2 * MAX_REASON_CHARS)] | None = None


class NamedRoutes(Routes):
    def __init__(self, controller: Facade, token: str, links: LinkRoutes) -> None:
        super().__init__(controller, token)
        self._links = links

    async def list(self, request: Request) -> Response:
        caller = self.owner_or_worker(request)
        views = [
            self._view(each)
            for _, each in sorted(self.controller.named.by_name.items(), key=lambda item: item[0])
            if each.namespace == caller.namespace and caller.reaches(each.app)
            if each.is_made or each.host
        ]
        return json_response({"components": views})

    async def remove(self, request: Request) -> Response:
        component = self._find(request, request.headers.get("roost-component-key"))
        view = self._view(component)
        await self.controller.named.remove(component)
        return json_response(view)

    async def lookup(self, request: Request) -> Response:
        return _named_response(self._find(request))

    async def create(self, request: Request) -> Response:
        controller, caller = self.controller, self.owner_or_worker(request)
        header, parts = unpack_submission(caller, await read_body(request, MAX_SUBMIT_BYTES))
        version, spec = controller.catalog.resolve(
            caller.namespace, header.function, header.version
        )
        is_own = caller.app in (None, version.app)
        if header.named is None or spec.name != HOST_FUNCTION or len(parts) != 1 or not is_own:
            raise InvalidInput("a named component needs one call of its own app's host")
        check_named(header.named)
        (arguments,) = await arguments_of(controller, caller, header, parts)
        if arguments.refs:
            raise InvalidInput("a named component cannot wait for a reference; pass its value")
        component = await controller.named.create(version, header.named, header.anchor, arguments)
        caller.check_function(component.app)
        return _named_response(component)

    async def link(self, request: Request) -> Response:
        """Its key stands in for any right to its app, so that a handle works in any function."""
        caller, asked = self.owner_or_worker(request), await read_json(request, _Link)
        named, name = self.controller.named, request.path_params["name"]
        told, losses = Linking(failed_call=named.failed_host(caller.namespace, name, asked.key)), 0
        if told.failed_call is None:
            component = named.find(caller.namespace, name, asked.key)
            end = self._links.unpaired.get((caller.namespace, asked.link))
            told, losses = (
                await named.link(component, asked.losses, asked.link, end),
                component.losses,
            )
        failed_call = told.failed_call and format_id(told.failed_call)
        return json_response(told._asdict() | {"losses": losses, "failed_call": failed_call})

    async def poll(self, request: Request) -> Response:
        call_id, told = self._host(request), await read_json(request, _Poll)
        links, must_stop = await self.controller.named.poll(call_id, told.checkpoint_error)
        return json_response({"links": links, "stop": must_stop})

    async def checkpoint(self, request: Request) -> Response:
        """Empty if the component is yet to be made."""
        stored = self.controller.named.hosted_by(self._host(request)).checkpoint
        data = stored.data if stored else b""
        if stored is not None and stored.blob is not None:
            file = await self.controller.blobs.fetch(stored.blob)
            data = await asyncio.to_thread(file.read_bytes)
        return BytesResponse(data, b"application/octet-stream")

    async def keep_checkpoint(self, request: Request) -> Response:
        call_id, is_last = self._host(request), query_flag(request, "last")
        state = await read_body(request, MAX_PICKLE_BYTES)
        if not state:
            raise InvalidInput("a checkpoint cannot be empty")
        await self.controller.named.keep_checkpoint(call_id, state, is_last=is_last)
        return json_response({})

    def _find(self, request: Request, key: str | None = None) -> NamedComponent:
        caller = self.owner_or_worker(request)
        component = self.controller.named.find(caller.namespace, request.path_params["name"], key)
        if key is None:
            caller.check_function(component.app)
        return component

    def _host(self, request: Request) -> int:
        caller, call_id = self.caller(request), parse_id(request.path_params["id"])
        component = self.controller.named.hosted_by(call_id)
        if caller[:3] != (component.namespace, "worker", component.app):
            raise Forbidden("only a component's own host may ask this")
        return call_id

    def _view(self, component: NamedComponent) -> Component:
        host, checkpoint = self.controller.named.host_of(component), component.checkpoint
        status: ComponentStatus = "starting" if host else "stopped"
        if component.is_lost or component.is_in_use:
            status = "lost" if component.is_lost else "running"
        return {
            "name": component.name,
            "class": component.kind,
            "app": component.app,
            "version": component.version,
            "status": status,
            "node": host.kind.node if host else None,
            "call": format_id(host.record.id) if host else None,
            "created_at": instant(component.created_at),
            "checkpoint_at": instant(component.checkpoint_at),
            "checkpoint_bytes": checkpoint and checkpoint.size_bytes,
            "checkpoint_error": component.checkpoint_error,
            "losses": component.losses,
            "last_loss": component.loss,
        }


def _named_response(component: NamedComponent) -> Response:
    # A loss that no caller has heard of is news to a new one too.
    losses = component.losses - (not component.is_loss_told)
    named = Named(component.name, component.key, component.kind, component.methods, losses)
    return json_response({"named": named, "is_made": component.is_made})
