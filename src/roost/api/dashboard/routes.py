"""/v1/status, and the routes under /v1/dashboard/, which serve only their own release's page."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from roost import __version__
from roost.api.dashboard.assets import asset, page_response
from roost.api.dashboard.call_rows import call_row_view, latency_s, phases, usual_phases
from roost.api.dashboard.functions import function_view, functions_view
from roost.api.dashboard.jobs import calls_view
from roost.api.dashboard.nodes import nodes_view
from roost.api.dashboard.paging import page_of
from roost.api.dashboard.recent import Recent
from roost.api.dashboard.results import result_note
from roost.api.dashboard.search import Search, find_calls
from roost.api.dashboard.status import gather_findings
from roost.api.dashboard.tallies import Count, Key, Tallies
from roost.api.http.callers import Routes
from roost.api.http.handling import json_response, number, optional_choice, optional_id, query_count
from roost.api.http.prefix import stated_prefix
from roost.api.routes.jobs import job_view
from roost.api.views.explain import explain_view
from roost.api.views.records import Json, instant
from roost.model.calls import Start, Status, format_id, parse_id
from roost.model.errors import InvalidInput, NotFound, Unauthorized, Unavailable
from roost.records.entities import Job
from roost.store.windows import CallSummary, WindowFilter

CALLS_A_PAGE = 50
JOBS_A_PAGE = 25
FINDINGS_A_PAGE = 200
MAX_PAGES = 1_000_000
# What one step of a search for jobs may look at.
STEP_JOBS = 2000
MAX_QUERY_CHARS = 500
# Later than any job, and longer than any call.
MAX_SECONDS = 1e11

_Handler = Callable[[Request], Awaitable[Response]]


class DashboardRoutes(Routes):
    def table(self) -> dict[str, dict[str, _Handler]]:
        handlers: dict[str, _Handler] = {
            "static/{name}": asset,
            "session": self.session,
            "overview": self.overview,
            "nodes": self.nodes,
            "functions": self.functions,
            "function": self.function,
            "calls": self.calls,
            "call": self.call,
            "jobs": self.jobs,
            "job": self.job,
        }
        paths = {f"/v1/dashboard/{path}": {"GET": each} for path, each in handlers.items()}
        return {"/": {"GET": self.page}, "/v1/status": {"GET": self.status}, **paths}

    async def page(self, request: Request) -> Response:
        try:
            self.caller(request)
        except Unauthorized:
            return page_response(authorized=False)
        return page_response(authorized=True)

    async def session(self, request: Request) -> Response:
        caller = self.owner(request)
        names = self.controller.access.namespaces if caller.role == "admin" else [caller.namespace]
        return _reply({"version": __version__, "namespaces": sorted(names)})

    async def status(self, request: Request) -> Response:
        await self._namespace(request)
        caller = self.owner(request)
        found, _ = await gather_findings(self.controller, self._recent, caller, is_thorough=True)
        return json_response({"findings": found})

    async def overview(self, request: Request) -> Response:
        caller, controller = self.owner(request), self.controller
        found, unread = await gather_findings(controller, self._recent, caller, is_thorough=False)
        findings, place = page_of(found, _page(request), FINDINGS_A_PAGE)
        report = {"findings": findings, "page": place, "unread_functions": unread}
        count = partial(controller.store.count_namespace, caller.namespace)
        (counts,) = await self._tallies.counts({(caller.namespace, ""): Count(count, None)})
        components = [
            {"name": each.name, "class": each.kind, "is_lost": each.is_lost}
            for each in controller.named.by_name.values()
            if each.namespace == caller.namespace and each.is_made
        ]
        return _reply(report | {"retained": counts, "components": components})

    async def nodes(self, request: Request) -> Response:
        caller, name = self.owner(request), _text(request, "q")
        return _reply(nodes_view(self.controller, caller, name, _page(request)))

    async def functions(self, request: Request) -> Response:
        namespace, name = self.owner(request).namespace, _text(request, "q")
        page = _page(request)
        return _reply(await functions_view(self.controller, self._recent, namespace, name, page))

    async def function(self, request: Request) -> Response:
        namespace, name = await self._namespace(request), _text(request, "name")
        return _reply(await function_view(self.controller, self._recent, namespace, name))

    async def calls(self, request: Request) -> Response:
        """`q` is a call's id, a job's, or words of a function's name or of an error."""
        namespace, store = await self._namespace(request), self.controller.store
        words, job, slower = (_text(request, name) for name in ("q", "job", "min_s"))
        before = optional_id("before", _text(request, "before") or None)
        if words and await store.get_job(namespace, words):
            words, job = "", words
        # OpenWhisk's id of an activation is the call's, after sixteen zeros.
        with suppress(NotFound):
            call_id = parse_id(words)
            window = await store.call_window(
                WindowFilter(namespace), min(call_id + 1, 2**63 - 1), 1, 1
            )
            found = [call_row_view(call) for call in window.calls if call.id == call_id]
            return _reply({"calls": found, "next": None})
        which = WindowFilter(
            namespace,
            _text(request, "function") or None,
            optional_choice("status", _text(request, "status") or None, Status),
            job or None,
            optional_id("parent", _text(request, "parent") or None),
            _text(request, "node") or None,
            optional_choice("start", _text(request, "start") or None, Start),
            number(slower, "min_s", 0, MAX_SECONDS) if slower else None,
        )
        search = Search(which, words, _text(request, "error"))
        calls, edge = await find_calls(store, search, before, CALLS_A_PAGE)
        return _reply(
            {
                "calls": [call_row_view(call) for call in calls],
                "next": edge and {"before": format_id(edge), "at": instant(edge / 1e9)},
            }
        )

    async def call(self, request: Request) -> Response:
        caller, controller = self.owner(request), self.controller
        call = await controller.queries.get(parse_id(_text(request, "id")))
        caller.check_call(record := call.record)
        summary = msgspec.convert(record, CallSummary, from_attributes=True)
        profile = controller.view.profiles.get((record.namespace, record.function))
        count = Count(partial(controller.store.count_children, record.namespace, record.id), None)
        (children,) = await self._tallies.counts({(record.namespace, record.id): count})
        times = {
            "children": children,
            "log_preview": controller.logs.preview_of(record),
            "latency_s": latency_s(summary),
            "phases": phases(summary),
            "result_note": result_note(call),
            "keeps_payloads": record.keep_payloads,
            "usual_phases": usual_phases(profile) if profile and profile.calls else None,
        }
        return _reply({**explain_view(controller, call, stated_prefix(request)), **times})

    async def jobs(self, request: Request) -> Response:
        """`q` is a job's id, or a piece of its function's name."""
        namespace, store = await self._namespace(request), self.controller.store
        words, before = _text(request, "q"), _text(request, "before")
        if words and (job := await store.get_job(namespace, words)):
            return _reply({"jobs": await self._job_views([job]), "next": None})
        before_at = number(before, "before", 0, MAX_SECONDS) if before else MAX_SECONDS
        most = STEP_JOBS if words else JOBS_A_PAGE + 1
        window = await store.job_window(namespace, before_at, most)
        found = [job for job in window if words.casefold() in job.function.casefold()]
        last = window[-1] if len(window) == most else None
        if len(found) > JOBS_A_PAGE:
            last = found[JOBS_A_PAGE - 1]
        return _reply(
            {
                "jobs": await self._job_views(found[:JOBS_A_PAGE]),
                "next": last and {"before": repr(last.created_at), "at": instant(last.created_at)},
            }
        )

    async def job(self, request: Request) -> Response:
        namespace, job_id = await self._namespace(request), _text(request, "id")
        if (job := await self.controller.store.get_job(namespace, job_id)) is None:
            raise NotFound(f"no job {job_id!r:.80}; the id is wrong, or its records have expired")
        calls = await calls_view(self.controller.store, job)
        return _reply((await self._job_views([job]))[0] | calls)

    async def _namespace(self, request: Request) -> str:
        """The caller's, once the store has the calls that it otherwise gets only as they end."""
        namespace = self.owner(request).namespace
        with suppress(Unavailable):
            await self.controller.commit()
        return namespace

    async def _job_views(self, jobs: list[Job]) -> list[Json]:
        """One that has not been counted yet has no status."""
        views = await self._counted(jobs)
        for job, view in zip(jobs, views, strict=True):
            if job.retried_as and view["status"]:
                with suppress(NotFound):
                    attempts = await self.controller.jobs.attempts(job.namespace, job.id)
                    if (
                        attempts[1:]
                        and (await self._counted(attempts[-1:]))[0]["status"] == "succeeded"
                    ):
                        view["status"] = "completed by retries"
        return views

    async def _counted(self, jobs: list[Job]) -> list[Json]:
        count = self.controller.store.count_calls
        wanted: dict[Key, Count] = {
            (job.namespace, job.id): Count(partial(count, job), job.total) for job in jobs
        }
        return [
            dict(job_view(self.controller.jobs.summary(job, counts or Counter())))
            | ({"status": None} if counts is None else {})
            for job, counts in zip(jobs, await self._tallies.counts(wanted), strict=True)
        ]

    @cached_property
    def _recent(self) -> Recent:
        return Recent(self.controller)

    @cached_property
    def _tallies(self) -> Tallies:
        return Tallies()


def _reply(value: object) -> Response:
    """With the server's time, since the browser's clock may be off."""
    response = json_response(value)
    response.headers.update({"Roost-Time": f"{time.time():.3f}", "Cache-Control": "no-store"})
    return response


def _text(request: Request, name: str) -> str:
    text = request.query_params.get(name, "").strip()
    if len(text) > MAX_QUERY_CHARS:
        raise InvalidInput(f"{name} may have {MAX_QUERY_CHARS} characters, and no more")
    return text


def _page(request: Request) -> int:
    return query_count(request, "page", 1, MAX_PAGES)
