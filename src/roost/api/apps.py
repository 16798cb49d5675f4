"""The routes for apps, runs, functions and nodes."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http import (
    MAX_SMALL_BODY_BYTES,
    Routes,
    decode_json,
    json_response,
    read_body,
    wait_s,
)
from roost.api.views import function_views, node_view, version_view
from roost.formats.apps import check_app_name
from roost.model.apps import Code, Version
from roost.model.calls import format_id
from roost.model.errors import InvalidInput, NotFound, Unavailable
from roost.model.limits import KB

# The names go to a zygote in one datagram.
MAX_MODULE_NAMES_BYTES = 64 * KB

Folder = Annotated[str, Meta(max_length=4096, pattern="^/[^\0]*$")]


class _Upload(Struct):
    app: str
    # The digest of an uploaded zip, and the modules in it to import.
    archive: str
    modules: Annotated[tuple[str, ...], Meta(max_length=2000)]
    cwd: Folder | None = None
    origin: Folder | None = None


class AppRoutes(Routes):
    async def deploy(self, request: Request) -> Response:
        if self.controller.settings.embedded:
            self.owner(request)
            raise Unavailable("only `roost run`'s own server is running; start `roost serve`")
        return json_response(version_view(await self._add(request, ephemeral=False)), 201)

    async def start_run(self, request: Request) -> Response:
        cursor = self.controller.ids.next()
        version = await self._add(request, ephemeral=True)
        self.controller.logs.run_cursors[version.id] = cursor
        return json_response({**version_view(version), "log_cursor": format_id(cursor)}, 201)

    async def get_run(self, request: Request) -> Response:
        controller, version = self.controller, self._run(request)
        if calls := controller.calls_of(version.id):
            await controller.queries.wait_for_any(calls[-1:], wait_s(request, 0.0))
        return json_response(
            {
                "unfinished": len(controller.calls_of(version.id)),
                "log_cursor": format_id(controller.logs.run_cursors.get(version.id, 0)),
            }
        )

    async def end_run(self, request: Request) -> Response:
        version = self._run(request)
        cancelled = len(self.controller.calls_of(version.id))
        self.controller.end_run(version.id)
        return json_response({"cancelled": cancelled})

    async def functions(self, request: Request) -> Response:
        views = function_views(self.controller, self.owner(request).namespace)
        return json_response({"functions": views})

    async def function(self, request: Request) -> Response:
        caller, name = self.caller(request), request.path_params["name"]
        caller.check(caller.namespace, name)
        self.controller.catalog.resolve(caller.namespace, name)
        views = function_views(self.controller, caller.namespace, only=name)
        return json_response(views[0])

    async def nodes(self, request: Request) -> Response:
        self.owner(request)
        nodes = [node_view(node) for node in self.controller.cluster.nodes]
        return json_response({"policy": self.controller.settings.policy.name, "nodes": nodes})

    async def _add(self, request: Request, *, ephemeral: bool) -> Version:
        controller, caller = self.controller, self.owner(request)
        upload = decode_json(await read_body(request, MAX_SMALL_BODY_BYTES), _Upload)
        if sum(len(name.encode()) + 8 for name in upload.modules) > MAX_MODULE_NAMES_BYTES:
            raise InvalidInput(
                f"the modules' names take more than {MAX_MODULE_NAMES_BYTES:,} bytes"
            )
        if controller.calls.draining:
            raise Unavailable("the server is stopping")
        controller.blobs.claim(upload.archive)
        place = (upload.cwd, upload.origin) if ephemeral else (None, None)
        code = Code("", check_app_name(upload.app), upload.archive, upload.modules, *place)
        return await controller.catalog.add(
            caller.namespace, code, ephemeral=ephemeral, embedded=controller.settings.embedded
        )

    def _run(self, request: Request) -> Version:
        caller, version_id = self.owner(request), request.path_params["version"]
        version = self.controller.catalog.versions.get(version_id)
        if version is None or not version.ephemeral or version.namespace != caller.namespace:
            raise NotFound(f"no run {version_id!r:.40}")
        return version
