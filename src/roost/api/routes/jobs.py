"""The routes for jobs and schedules."""

import asyncio
import time
from contextlib import suppress
from itertools import islice

from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes
from roost.api.http.handling import json_response, query_count, query_flag, wait_s
from roost.api.mount import ListedSchedule, Mount
from roost.api.routes.job_callers import HeldOpen
from roost.api.schemas import apps as shown
from roost.api.views.records import instant
from roost.controller.facade import Facade
from roost.controller.jobs.status import JobSummary
from roost.model.calls import format_id
from roost.model.errors import Forbidden, NotFound, Unavailable
from roost.policy.schedules import firings

MAX_LISTED_JOBS = 1000
MAX_LISTED_FIRINGS = 1000
CANCEL_WAIT_S = 5.0
NO_CALL_YET_S = 0.1


class JobRoutes(Routes):
    def __init__(self, controller: Facade, token: str, mount: Mount | None) -> None:
        super().__init__(controller, token)
        self._mount = mount

    async def jobs(self, request: Request) -> Response:
        namespace = self.owner(request).namespace
        limit = query_count(request, "limit", 20, MAX_LISTED_JOBS)
        summaries = await self.controller.jobs.latest(namespace, limit)
        return json_response({"jobs": [job_view(each) for each in summaries]})

    async def job(self, request: Request) -> Response:
        namespace = await self._reaching(request)
        return await self._settled(namespace, request.path_params["id"], wait_s(request, 0.0))

    async def calls(self, request: Request) -> Response:
        """The ids of the calls that serve a job's inputs, from the `from`th input on."""
        namespace, jobs = await self._reaching(request), self.controller.jobs
        start = query_count(request, "from", 1, 2**62) - 1
        attempts = await jobs.attempts(namespace, request.path_params["id"])
        if (ids := await jobs.serving_calls(attempts, start)) == []:
            # Or its caller would ask again at once.
            await asyncio.sleep(NO_CALL_YET_S)
        return json_response(
            {
                "ids": None if ids is None else [each and format_id(each) for each in ids],
                "from_older_code": sum(job.from_older_code for job in attempts),
                "paused": jobs.why_paused(attempts[-1]),
            }
        )

    async def hold_open(self, request: Request) -> Response:
        """Take the job's caller to be alive for as long as this request lasts."""
        job = await self.controller.jobs.job(
            await self._reaching(request), request.path_params["id"]
        )
        if job.caller != self.caller(request).token:
            raise Forbidden(f"job {job.id} is another caller's")
        return HeldOpen(self.controller, job)

    async def cancel(self, request: Request) -> Response:
        namespace, job_id = await self._reaching(request), request.path_params["id"]
        # If it has been retried, only its latest retry can be running.
        job_id = (await self.controller.jobs.attempts(namespace, job_id))[-1].id
        await self.controller.jobs.cancel(namespace, job_id)
        return await self._settled(namespace, job_id, CANCEL_WAIT_S)

    async def delete(self, request: Request) -> Response:
        namespace = await self._reaching(request)
        deleted = await self.controller.jobs.delete(namespace, request.path_params["id"])
        # So that the caller's next request finds the room.
        with suppress(Unavailable):
            await self.controller.retention.sweep(is_thorough=False, is_wanted=True)
        return json_response({"deleted": [job.id for job in deleted]})

    async def retry(self, request: Request) -> Response:
        namespace, jobs = await self._reaching(request), self.controller.jobs
        if request.query_params.keys() & {"version", "same_version"}:
            self.owner(request)
        job, skipped = await jobs.retry(
            namespace,
            request.path_params["id"],
            same_version=query_flag(request, "same_version"),
            version_id=request.query_params.get("version"),
        )
        view = job_view(await jobs.get(namespace, job.id))
        return json_response(view | {"already_succeeded": skipped}, 202)

    async def schedules(self, request: Request) -> Response:
        namespace = self.owner(request).namespace
        count = query_count(request, "next", 3, MAX_LISTED_FIRINGS)
        now = time.time()
        listed = [
            ListedSchedule(
                s.name, s.expression, s.timezone, firings(s.expression, s.timezone, now),
                s.last_call, s.skipped,
            )
            for s in self.controller.schedules.states.values()
            if s.namespace == namespace
        ]  # fmt: skip
        listed += self._mount.schedules(namespace) if self._mount else []
        listed.sort(key=lambda each: each.function)
        return json_response({"schedules": [await self._schedule_view(s, count) for s in listed]})

    async def _reaching(self, request: Request) -> str:
        """The caller's namespace. Raises unless the job is one that the caller may reach."""
        caller = self.caller(request)
        if caller.role in ("invoke", "worker"):
            try:
                job = await self.controller.jobs.job(caller.namespace, request.path_params["id"])
            except NotFound:
                job = None
            if job is None or (caller.role == "invoke" and job.caller != caller.token):
                raise Forbidden("this token can reach only the jobs that it made")
            caller.check_function(job.function)
        return caller.namespace

    async def _settled(self, namespace: str, job_id: str, timeout_s: float | None) -> Response:
        return json_response(
            job_view(await self.controller.jobs.wait(namespace, job_id, timeout_s))
        )

    async def _schedule_view(self, schedule: ListedSchedule, count: int) -> shown.Schedule:
        return {
            "function": schedule.function,
            "schedule": schedule.expression,
            "timezone": schedule.timezone,
            "next": [at.isoformat() for at in islice(schedule.coming, count)],
            "last_call": await self._last_call_view(schedule.last_call),
            "skipped": schedule.skipped,
        }

    async def _last_call_view(self, call_id: int | None) -> shown.LastCall | None:
        if call_id is None:
            return None
        try:
            record = (await self.controller.queries.get(call_id)).record
        except NotFound:
            # Its record has passed the retention.
            return {"id": format_id(call_id), "status": None, "scheduled_at": None}
        scheduled_at = instant(record.scheduled_at)
        return {"id": format_id(call_id), "status": record.status, "scheduled_at": scheduled_at}


def job_view(summary: JobSummary) -> shown.Job:
    job, status, counts, missing, paused = summary
    return {
        "id": job.id,
        "function": job.function,
        "version": job.version,
        "parent": format_id(job.parent) if job.parent else None,
        "status": status,
        "paused": paused,
        "created_at": instant(job.created_at),
        "total": job.total,
        "queued": counts["queued"],
        "running": counts["running"],
        "succeeded": counts["succeeded"],
        "failed": counts["failed"],
        "cancelled": counts["cancelled"],
        "missing": missing,
        "max_concurrency": job.max_concurrency,
        "retry_of": job.retry_of,
        "retried_as": job.retried_as,
    }
