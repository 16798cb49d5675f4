"""The routes behind the SDK. They carry pickles without opening them, and many calls at a time."""

import time
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Caller, Routes
from roost.api.http.handling import (
    BytesResponse,
    json_response,
    raw_headers,
    read_body,
    read_json,
)
from roost.api.http.shortcuts import BEGUN, OFFER_SHORTCUT
from roost.api.routes.repeated_submits import RepeatedSubmits
from roost.api.routes.sdk_messages import (
    Key,
    Released,
    SubmitHeader,
    WaitS,
    pack_outcomes,
    submission_of,
    unpack_submission,
)
from roost.api.routes.sdk_values import arguments_of, release
from roost.controller.jobs.keyed import input_key
from roost.model.calls import Payload, format_id, parse_id
from roost.model.errors import InvalidInput, Unavailable
from roost.model.limits import MAX_CALLS_PER_REQUEST, MB
from roost.model.settings.options import CALL_OPTIONS, check_key, check_option
from roost.records.calls import JobInput, StoredCall
from roost.records.entities import Job
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.jobs import Served
from roost.scheduler.calls.submission import Submission
from roost.sdk.transport import REPEAT_HEADER
from roost.wire import frames

# Larger arguments are uploaded first.
MAX_SUBMIT_BYTES = 16 * MB
_NOT_PLAIN = (REPEAT_HEADER.encode(), b"content-encoding", b"transfer-encoding", b"expect")


class _Outcomes(Struct):
    ids: Annotated[list[str], Meta(min_length=1, max_length=MAX_CALLS_PER_REQUEST)]
    wait_s: WaitS = 0.0
    released: Released = []


class _Cancel(Struct):
    key: Key


class SdkRoutes(Routes):
    async def submit(self, request: Request) -> Response:
        controller = self.controller
        if BEGUN in request.scope:
            caller, call = request.scope[BEGUN]
            return await self._acknowledge(caller, [call])
        caller = self.caller(request)
        header, parts = unpack_submission(caller, await read_body(request, MAX_SUBMIT_BYTES))
        if header.released:
            await release(controller, caller, header.released)
        batch = await arguments_of(controller, caller, header, parts)
        submission = submission_of(controller, caller, header)
        job = None if header.job is None else await self._job(caller, header, submission)
        if job is not None and (job.stored or job.key or not batch):
            return await self._take_inputs(caller, header, submission, job, batch)
        if header.once is not None:
            submission.idempotency_key = f"{check_key(header.once[0])} {caller.token or ''} pickle"
            submission.fingerprint = header.once[1]
            calls = await controller.idempotency.submit(submission, batch[:1])
        # An embedded server has no successor to which a submission could be sent again.
        elif header.idempotency_key is None or controller.settings.embedded:
            calls = controller.calls.submit(submission, batch)
        else:
            submission.idempotency_key = f"{header.idempotency_key} {caller.token or ''}"
            if REPEAT_HEADER in request.headers:
                calls = await controller.idempotency.submit_repeat(submission, batch)
            elif controller.idempotency.is_new(submission, header.term):
                calls = controller.calls.submit(submission, batch)
            else:
                calls = await controller.idempotency.submit(submission, batch)
        if job is not None:
            controller.jobs.note_sent(job, _exact_total(header, len(calls)))
        if job is None and len(calls) == 1:
            if header.wait_s and raw_headers(request).keys().isdisjoint(_NOT_PLAIN):
                request.scope[OFFER_SHORTCUT](RepeatedSubmits(self, request, caller))
            await controller.queries.wait_to_reply(calls[0], header.wait_s)
        else:
            await controller.queries.wait_for_any(calls, header.wait_s)
        if header.job is not None:
            await controller.queries.let_tiny_ones_start(calls[-1])
        return await self._acknowledge(
            caller, calls, is_awaited=header.wait_s > 0, has_key=header.once is not None
        )

    async def protocol(self, request: Request) -> Response:
        """Answer a client whose protocol has passed the check that every private route makes."""
        self.caller(request)
        return json_response({})

    async def lookup(self, request: Request) -> Response:
        caller, name = self.caller(request), request.path_params["name"]
        caller.check_function(name)
        _, spec = self.controller.catalog.resolve(caller.namespace, name)
        streams = spec.streams and not spec.web
        return json_response({"json_only": caller.role == "invoke", "streams": streams})

    async def outcomes(self, request: Request) -> Response:
        caller = self.caller(request)
        asked = await read_json(request, _Outcomes)
        if asked.released:
            await release(self.controller, caller, asked.released)
        ids = [parse_id(text) for text in asked.ids]
        waited = self.controller.view.calls.get(ids[0])
        if waited is not None and waited.record.namespace == caller.namespace:
            self.controller.calls.note_waiting(waited.record)
        if not (finished := await self.controller.queries.finished(ids, asked.wait_s)):
            self.controller.calls.refuse_if_paused(ids)
        return self._reply(caller, finished)

    async def cancel(self, request: Request) -> Response:
        caller = self.caller(request)
        key = (await read_json(request, _Cancel)).key
        live = self.controller.view.calls.values()
        calls = [call for call in live if key in (call.key, call.record.job)]
        for call in calls:
            caller.check_call(call.record)
            self.controller.calls.cancel(call)
        if not calls and caller.role == "worker":
            self.controller.calls.expect_cancelled(key)
        await self.controller.jobs.note_abandoned(caller.namespace, key, caller.token)
        self.controller.calls.note_abandoned(caller.namespace, key, caller.token)
        return json_response({"cancelled": len(calls)})

    async def _take_inputs(
        self, caller: Caller, header: SubmitHeader, what: Submission, job: Job, batch: list[Payload]
    ) -> Response:
        """For a job that is stored or has a key, whose inputs can safely be sent twice."""
        jobs, sent = self.controller.jobs, header.job
        assert sent is not None
        keys: list[str | None] = [input_key(job, digest) for digest in sent.digests]
        inputs = [
            JobInput(job.namespace, job.id, index, arguments, key)
            for index, arguments, key in zip(
                sent.indexes, batch, keys or [None] * len(batch), strict=True
            )
        ]
        served = Served([], [])
        if job.stored:
            jobs.store_inputs(job, inputs)
        elif inputs:
            served = await jobs.keyed.submit(job, what, inputs)
        jobs.note_sent(job, _exact_total(header, len(batch if job.stored else served.ids)))
        await self.controller.commit()
        return self._reply(
            caller, [], ids=[*map(format_id, served.ids)], version=job.version,
            term=self.controller.idempotency.term, from_older_code=served.from_older_code,
        )  # fmt: skip

    async def _acknowledge(
        self,
        caller: Caller,
        calls: list[LiveCall],
        *,
        is_awaited: bool = True,
        has_key: bool = False,
    ) -> Response:
        controller = self.controller
        try:
            if not all(call.is_done for call in calls):
                await controller.commit()
        except Unavailable:
            # In a cluster the client will ask for these very calls again.
            if not (controller.settings.meeting or has_key):
                controller.calls.cancel(*calls)
            raise
        finished = [call.stored for call in calls if call.is_done] if is_awaited else []
        ids = [format_id(call.record.id) for call in calls]
        version, term = calls[0].record.version, controller.idempotency.term
        return self._reply(caller, finished, ids=ids, version=version, term=term)

    async def _job(self, caller: Caller, header: SubmitHeader, what: Submission) -> Job:
        """The job whose inputs these are, which also goes into `what`."""
        job, spec = header.job, what.function
        assert job is not None
        check_option("max_concurrency", job.max_concurrency)
        what.job, what.max_concurrency, what.indexes = header.key, job.max_concurrency, job.indexes
        what.fanout = job.total or job.fanout
        if (job.key is not None or job.stored) and not spec.keep_payloads:
            raise InvalidInput(
                f"{header.function} has keep_payloads=False, and spawn_map and key= need its "
                "inputs and results stored; use a plain map"
            )
        new = Job(
            caller.namespace, header.key, header.function, what.version.id, time.time(),
            what.parent, job.total, job.max_concurrency, open=True,
            key=job.key and check_key(job.key), caller=caller.token, stored=job.stored,
        )  # fmt: skip
        if job.stored:
            options = {name: getattr(header, name) for name in CALL_OPTIONS}
            new.options = {name: value for name, value in options.items() if value is not None}
        return await self.controller.jobs.sending_to(new)

    def _reply(self, caller: Caller, finished: list[StoredCall], **more: object) -> Response:
        body = pack_outcomes(self.controller, caller, finished, **more)
        return BytesResponse(body, frames.MEDIA_TYPE)


def _exact_total(header: SubmitHeader, accepted: int) -> int | None:
    """How many inputs the job has, if they have now all been accepted."""
    job = header.job
    if job is None or accepted < len(job.indexes):
        return None
    is_last = job.indexes[-1] + 1 == job.total if job.last is None else job.last
    return job.total if is_last else None
