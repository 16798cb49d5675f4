"""The routes for apps, runs and functions."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes
from roost.api.http.handling import encode_json, json_response, read_json, wait_s
from roost.api.schemas import apps as shown
from roost.api.views.functions import function_views
from roost.api.views.records import Json, instant
from roost.controller.apps.releases import Release
from roost.formats.apps.archive import MAX_PATH_BYTES, check_paths
from roost.formats.apps.names import check_app_name
from roost.host.packages.indexes import is_index_variable
from roost.model.apps import CallersPython, Code, FunctionSpec, Naming, Requirements, Version
from roost.model.calls import format_id
from roost.model.components import HOST_FUNCTION
from roost.model.errors import Forbidden, InvalidInput, NotFound, Stopping, Unavailable
from roost.model.limits import KB
from roost.model.release import __version__
from roost.model.settings.variables import Variables
from roost.records.entities import Job
from roost.scheduler.calls.submission import Submission
from roost.sdk.loading.importing import DETACHED_MAIN
from roost.wire.sdk_protocol import OWN_PROTOCOL, PROTOCOL_HEADER

# A call that shares its worker is killed 2 s after a cancel that it ignores.
CANCEL_WAIT_S = 3.0
# The names go to a zygote in one datagram.
MAX_MODULE_NAMES_BYTES = 64 * KB

Folder = Annotated[str, Meta(max_length=4096, pattern="^/[^\0]*$")]
# A folder within an app's archive.
Inner = Annotated[str, Meta(max_length=MAX_PATH_BYTES)]


class _Upload(Struct):
    app: str
    # The digest of an uploaded zip, and the modules in it to import.
    archive: str
    modules: Annotated[tuple[str, ...], Meta(max_length=2000)]
    requirements: Requirements | None = None
    cwd: Folder | None = None
    origin: Folder | None = None
    # For a detached run: the module with `main`, and the command line.
    entry: Annotated[str, Meta(max_length=1024)] | None = None
    argv: tuple[str, ...] = ()
    # Its plan, if it has one. Only the worker reads it.
    orders: list[object] | None = None
    folder: Inner = ""
    import_paths: Annotated[tuple[Inner, ...], Meta(max_length=1000)] = ("",)
    variables: Variables = Variables()
    # For the mended code of a retry: the version whose variables it takes over.
    mends: str | None = None
    naming: Naming | None = None
    interpreter: CallersPython | None = None


class _SentFunction(Struct):
    function: FunctionSpec
    # The function whose worker asks, if the new one has no options of its own.
    like: str | None = None


class AppRoutes(Routes):
    async def deploy(self, request: Request) -> Response:
        namespace = self._releasing(request)
        upload = await read_json(request, _Upload)
        code, variables = (
            await self._code(upload, ephemeral=False),
            Variables(upload.variables.named),
        )
        variables.check()
        release = await self.controller.releases.deploy(namespace, code, variables, upload.naming)
        view = {**_release_view(release), "urls": self._urls(request, release.version)}
        return json_response(view | {"dropped_variables": release.dropped_variables}, 201)

    async def rollback(self, request: Request) -> Response:
        namespace, app = self._releasing(request), request.path_params["app"]
        to = request.query_params.get("to")
        release = await self.controller.releases.rollback(namespace, app, to)
        return json_response(
            _release_view(release) | {"urls": self._urls(request, release.version)}
        )

    async def undeploy(self, request: Request) -> Response:
        namespace, app = self.owner(request).namespace, request.path_params["app"]
        version, cancelled = await self.controller.releases.undeploy(namespace, app)
        last = _release_view(Release(version))
        view: shown.Undeployed = {**last, "urls": {}, "cancelled_delayed_calls": cancelled}
        return json_response(view)

    async def apps(self, request: Request) -> Response:
        namespace, catalog = self.owner(request).namespace, self.controller.catalog
        views: dict[str, shown.App] = {
            app: {
                **_version_view(version),
                "urls": self._urls(request, version),
                "previous": version.previous,
                "versions": [],
            }
            for (space, app), version in sorted(catalog.current.items(), key=lambda each: each[0])
            if space == namespace
        }
        for version in reversed(catalog.versions.values()):
            deployed = version.functions and not version.ephemeral
            if deployed and version.namespace == namespace and version.app in views:
                kept = shown.KeptVersion(version=version.id, created_at=instant(version.created_at))
                views[version.app]["versions"].append(kept)
        return json_response({"apps": list(views.values())})

    async def openapi(self, request: Request) -> Response:
        """For all who may call the app, so also for a token that can only invoke."""
        # Imported late, since most servers are never asked and all should start quickly.
        from roost.api.openapi.apps import app_document

        caller, app = self.caller(request), request.path_params["app"]
        caller.check_function(app)
        version = self.controller.catalog.current.get((caller.namespace, app))
        if version is None or version.code.action is not None:
            raise NotFound(f"no app {app!r:.80} is deployed; `roost apps` lists them")
        return json_response(app_document(version))

    async def start_run(self, request: Request) -> Response:
        controller, namespace = self.controller, self.owner(request).namespace
        upload, cursor = await read_json(request, _Upload), controller.logs.next_cursor()
        variables = self._run_variables(namespace, upload)
        code = await self._code(upload, ephemeral=True)
        if upload.interpreter is not None and variables.inherited:
            code = replace(code, interpreter=_checked_python(request, upload.interpreter))
        release = await controller.releases.start_run(
            namespace, code, variables, embedded=controller.settings.embedded
        )
        view = {**_release_view(release), "log_cursor": format_id(cursor)}
        view["inherits_environment"] = bool(variables.inherited)
        if upload.entry is None:
            controller.logs.run_cursors[release.version.id] = cursor
        else:
            view["call"] = await self._start_main(release.version, upload)
        return json_response(view, 201)

    async def add_function(self, request: Request) -> Response:
        """Add a function whose calls bring their code. A worker may do so for its own app."""
        caller, version_id = self.owner_or_worker(request), request.path_params["version"]
        version = self.controller.catalog.versions.get(version_id)
        if version is None or version.namespace != caller.namespace or version.code.action:
            raise NotFound(f"no version {version_id!r:.40}")
        if caller.app not in (None, version.app):
            raise Forbidden(f"a function of {caller.app} can add functions only to its own app")
        sent = await read_json(request, _SentFunction)
        name = await self.controller.sent_functions.add(
            version_id, sent.function, sent.like, may_choose_options=caller.role != "worker"
        )
        return json_response({"name": name})

    async def get_run(self, request: Request) -> Response:
        controller, version = self.controller, self._run(request)
        # An embedded server ends with its run, so there a stored job is waited for too.
        unfinished = partial(
            controller.runs.calls_of, version.id, detached=controller.settings.embedded
        )
        if calls := unfinished():
            await controller.queries.wait_for_any(calls[-1:], wait_s(request, 0.0))
        feeding = self._feeding(version) if controller.settings.embedded else []
        return json_response(
            {
                "unfinished": len(unfinished()) + sum(job.waiting for job in feeding),
                "log_cursor": format_id(await controller.logs.run_cursor(version)),
            }
        )

    async def vacate_run(self, request: Request) -> Response:
        """Retire the run's idle workers, while its command still shows what they print."""
        version = self._run(request)
        await self.controller.runs.vacate(version.id)
        cursor = await self.controller.logs.run_cursor(version)
        return json_response({"log_cursor": format_id(cursor)})

    async def end_run(self, request: Request) -> Response:
        version = self._run(request)
        cancelled = self.controller.runs.calls_of(version.id, detached=False)
        self.controller.runs.end(version.id)
        records = (call.record for call in self.controller.runs.calls_of(version.id, detached=True))
        going_on = {record.job for record in records if record.detached and not record.parent}
        going_on |= {job.id for job in self._feeding(version)}
        # Now, since an embedded server is about to stop. Otherwise the next sweep does it.
        with suppress(Unavailable):
            await self.controller.retention.forget_variables()
        # Their workers may be left idle by the cancel, and have files to write too.
        until_s = time.monotonic() + CANCEL_WAIT_S
        for call in cancelled:
            await self.controller.queries.wait_for_any([call], max(0, until_s - time.monotonic()))
        await self.controller.runs.vacate(version.id)
        ended = {"cancelled": len(cancelled), "jobs": sorted(filter(None, going_on))}
        return json_response(ended | await self._left_by(version))

    async def functions(self, request: Request) -> Response:
        namespace = self.owner(request).namespace
        views = await function_views(self.controller, namespace)
        return json_response({"functions": views})

    async def function(self, request: Request) -> Response:
        namespace, name = self.owner(request).namespace, request.path_params["name"]
        self.controller.catalog.resolve(namespace, name)
        views = await function_views(self.controller, namespace, only=name)
        if not views:
            raise NotFound(f"{name} is no longer deployed")
        return json_response(views[0])

    def _urls(self, request: Request, version: Version) -> dict[str, str]:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or "localhost"
        return self.controller.origins.urls(version, host)

    def _releasing(self, request: Request) -> str:
        namespace = self.owner(request).namespace
        if self.controller.settings.embedded:
            raise Unavailable("only `roost run`'s own server is running; start `roost serve`")
        return namespace

    def _run_variables(self, namespace: str, upload: _Upload) -> Variables:
        catalog, variables = self.controller.catalog, upload.variables
        mended = catalog.versions.get(upload.mends or "")
        if mended is not None and mended.namespace == namespace:
            old = catalog.variables.shared(mended.id)
            variables = Variables(old.named | variables.named, old.inherited | variables.inherited)
        if self.controller.settings.meeting is not None:
            # One machine's environment would be wrong on the others, so no node gets it.
            variables = Variables(variables.named)
        variables.check()
        return variables

    async def _code(self, upload: _Upload, *, ephemeral: bool) -> Code:
        names = (*upload.modules, *upload.import_paths)
        if sum(len(name.encode()) + 8 for name in names) > MAX_MODULE_NAMES_BYTES:
            raise InvalidInput(
                f"the modules' names take more than {MAX_MODULE_NAMES_BYTES:,} bytes"
            )
        for name, value in upload.requirements.index.items() if upload.requirements else ():
            if not is_index_variable(name) or not name.isidentifier() or "\0" in value:
                raise InvalidInput(f"{name!r:.60} is not one of uv's index settings")
        built_in = upload.requirements.folder if upload.requirements else ""
        for folder in filter(None, (upload.folder, built_in, *upload.import_paths)):
            check_paths([folder])
        if self.controller.view.is_draining:
            raise Stopping
        await self.controller.blobs.fetch(upload.archive)
        self.controller.blobs.claim(upload.archive)
        cwd, origin, entry = (upload.cwd, upload.origin, upload.entry) if ephemeral else (None,) * 3
        name = check_app_name(upload.app)
        return Code(
            "", name, upload.archive, upload.modules, cwd, origin, upload.requirements, entry,
            folder=upload.folder, import_paths=upload.import_paths,
        )  # fmt: skip

    async def _start_main(self, version: Version, upload: _Upload) -> str:
        controller = self.controller
        try:
            given = encode_json({"argv": upload.argv, "orders": upload.orders})
            arguments = await controller.blobs.payload("json", given)
            submission = Submission(version, version.functions[DETACHED_MAIN], "pickle")
            (call,) = controller.calls.submit(submission, [arguments])
        finally:
            # No command stays to end this run, so it ends with its last call.
            controller.catalog.end_run(version.id)
        await controller.queries.acknowledge(call)
        return format_id(call.record.id)

    async def _left_by(self, run: Version) -> Json:
        """What outlasts a run. An embedded server counts all that now waits for `roost serve`."""
        controller = self.controller

        def counts(namespace: str, version: str) -> bool:
            return namespace == run.namespace and (
                controller.settings.embedded or version == run.id
            )

        delayed = 0
        with suppress(Unavailable):
            stored = await controller.delays.counts(run.namespace)
            delayed = sum(each.calls for each in stored if counts(each.namespace, each.version))
        for record in (call.record for call in controller.view.calls.values()):
            delayed += record.is_delayed and counts(record.namespace, record.version)
        made = (each for each in controller.named.by_name.values() if each.is_made)
        named = sum(counts(each.namespace, each.version) for each in made)
        return {"delayed_calls": delayed, "named_components": named}

    def _feeding(self, version: Version) -> list[Job]:
        jobs = self.controller.jobs.feeder.jobs.values()
        return [job for job in jobs if job.version == version.id and job.is_feeding]

    def _run(self, request: Request) -> Version:
        caller, version_id = self.owner(request), request.path_params["version"]
        version = self.controller.catalog.versions.get(version_id)
        if version is None or not version.ephemeral or version.namespace != caller.namespace:
            raise NotFound(f"no run {version_id!r:.40}")
        return version


def _checked_python(request: Request, given: CallersPython) -> CallersPython:
    paths = (given.python, *given.search_path)
    if sum(len(path) + 8 for path in paths) > MAX_MODULE_NAMES_BYTES or "\0" in "".join(paths):
        raise InvalidInput(f"sys.path must be paths, of {MAX_MODULE_NAMES_BYTES:,} bytes at most")
    # Workers would run that Python's Roost, and must speak exactly as their invoker does.
    if request.headers.get(PROTOCOL_HEADER) != OWN_PROTOCOL:
        raise InvalidInput(f"the server has Roost {__version__}; install that for {given.python}")
    return given


def _version_view(version: Version) -> shown.Version:
    return {
        "app": version.app,
        "version": version.id,
        "functions": [f"{version.app}.{name}" for name in version.defined if name != HOST_FUNCTION],
        "fork_hazard": version.fork_hazard,
    }


def _release_view(release: Release) -> shown.Release:
    environment = "built" if release.built else "reused"
    return {
        **_version_view(release.version),
        "environment": environment if release.version.code.requirements else None,
        "not_warmed": list(release.not_warmed),
    }
