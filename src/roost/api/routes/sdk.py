"""The routes behind the SDK. They carry pickles without opening them, and many calls at a time."""

import time
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Caller, Routes
from roost.api.http.handling import (
    BytesResponse,
    decode_json,
    encode_json,
    json_response,
    read_body,
    read_json,
    receive_blob,
)
from roost.api.views.records import failure_view
from roost.controller.jobs.keyed import input_key
from roost.model.calls import Encoding, Payload, format_id, parse_id
from roost.model.components import HOST_FUNCTION
from roost.model.errors import Busy, Forbidden, InvalidInput, NotFound, TooLarge, Unavailable
from roost.model.limits import MAX_CALLS_PER_REQUEST, MAX_PICKLE_BYTES, MB, over_limit
from roost.model.settings.options import CALL_OPTIONS, check_key, check_option
from roost.records.calls import JobInput, StoredCall
from roost.records.entities import Job
from roost.scheduler.calls.jobs import Served
from roost.scheduler.calls.submission import Submission
from roost.sdk.transport import REPEAT_HEADER
from roost.wire import frames
from roost.wire.values import without_table
from roost.wire.workers.line import MAX_ANSWERED_IDS

# Larger arguments are uploaded first.
MAX_SUBMIT_BYTES = 16 * MB

Key = Annotated[str, Meta(pattern="^[0-9a-f]{16,64}$")]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Digest = Annotated[str, Meta(pattern="^[0-9a-f-]{1,64}$")]
WaitS = Annotated[float, Meta(ge=0, le=60)]


class _Job(Struct):
    indexes: list[Count]
    total: Count | None = None
    # Where the total is not known: how many inputs have been read.
    fanout: Count | None = None
    max_concurrency: int | None = None
    # With `last`, these are its last inputs and `total` is exact. Without it, `total` is a guess.
    # From an SDK that does not say, the input at `total` less one is the last.
    last: bool | None = None
    # The inputs are only stored, and the controller makes their calls.
    stored: bool = False
    # The job's key, and what tells each input from the others under it.
    key: str | None = None
    digests: list[Digest] = []


class _Submit(Struct):
    function: str
    key: Key
    version: str | None = None
    # New for each submission, and the same when that is sent again.
    idempotency_key: Key | None = None
    # A key of the caller's own, under which the call runs once, and a digest of its arguments.
    once: tuple[str, Digest] | None = None
    # From the last reply that its sender had.
    term: str | None = None
    # Given if the key also names a job.
    job: _Job | None = None
    # The arguments are not pickles.
    plain: bool = False
    parent: str | None = None
    fusable: bool = False
    # From a worker: fused calls whose results it has.
    after: Annotated[list[str], Meta(max_length=MAX_ANSWERED_IDS)] = []
    wait_s: WaitS = 0.0
    # The digests of uploaded arguments, by their place in the batch.
    blobs: dict[int, str] = {}
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int | None = None
    retry_backoff_s: float | None = None
    slo: str | None = None
    # For a program's host: the only node on which it may run.
    node: Annotated[str, Meta(max_length=256)] | None = None


class _Outcomes(Struct):
    ids: Annotated[list[str], Meta(min_length=1, max_length=MAX_CALLS_PER_REQUEST)]
    wait_s: WaitS = 0.0


class _Cancel(Struct):
    key: Key


class SdkRoutes(Routes):
    async def submit(self, request: Request) -> Response:
        controller, caller = self.controller, self.caller(request)
        parts = frames.unpack(await read_body(request, MAX_SUBMIT_BYTES), MAX_CALLS_PER_REQUEST + 1)
        header = decode_json(parts[0] if parts else b"", _Submit, "the submission's header")
        if len(parts) < 2 and not (header.job and header.job.last):
            raise InvalidInput("a submission needs at least one call's arguments")
        caller.check_function(header.function)
        if caller.role == "invoke" and not header.plain:
            raise Forbidden("this token cannot send pickles, which could run any code in a worker")
        if header.job is not None and len(header.job.indexes) != len(parts) - 1:
            raise InvalidInput("a job's submission needs an index for each call")
        if header.job and len(header.job.digests) != (len(parts) - 1 if header.job.key else 0):
            raise InvalidInput("a job with a key needs a digest for each call, and no other does")
        for name in CALL_OPTIONS:
            check_option(name, getattr(header, name))
        encoding: Encoding = "plain" if header.plain else "pickle"
        batch = [
            await self._uploaded(header.blobs[index], encoding)
            if index in header.blobs
            else await controller.blobs.payload(encoding, data)
            for index, data in enumerate(parts[1:])
        ]
        submission, job = await self._submission(caller, header)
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
            else:
                calls = await controller.idempotency.submit_first(submission, batch, header.term)
        if job is not None:
            controller.jobs.note_sent(job, _exact_total(header, len(calls)))
        if job is None and len(calls) == 1:
            await controller.queries.wait_to_reply(calls[0], header.wait_s)
        else:
            await controller.queries.wait_for_any(calls, header.wait_s)
        if header.job is not None:
            await controller.queries.let_tiny_ones_start(calls[-1])
        try:
            if not all(call.is_done for call in calls):
                await controller.commit()
        except Unavailable:
            # In a cluster the client will ask for these very calls again.
            for call in () if controller.settings.meeting or header.once else calls:
                controller.calls.cancel(call)
            raise
        finished = [call.stored for call in calls if call.is_done] if header.wait_s else []
        ids = [format_id(call.record.id) for call in calls]
        version, term = calls[0].record.version, controller.idempotency.term
        return self._reply(caller, finished, ids=ids, version=version, term=term)

    async def protocol(self, request: Request) -> Response:
        """Answer a client whose protocol has passed the check that every private route makes."""
        self.caller(request)
        return json_response({})

    async def lookup(self, request: Request) -> Response:
        caller, name = self.caller(request), request.path_params["name"]
        caller.check_function(name)
        self.controller.catalog.resolve(caller.namespace, name)
        return json_response({"json_only": caller.role == "invoke"})

    async def outcomes(self, request: Request) -> Response:
        caller = self.caller(request)
        asked = await read_json(request, _Outcomes)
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

    async def upload(self, request: Request) -> Response:
        self.caller(request)
        return json_response({"blob": await receive_blob(request, self.controller.blobs)})

    async def _take_inputs(
        self, caller: Caller, header: _Submit, what: Submission, job: Job, batch: list[Payload]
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

    async def _submission(self, caller: Caller, header: _Submit) -> tuple[Submission, Job | None]:
        """Also the job, if these are a job's inputs."""
        catalog, job = self.controller.catalog, header.job
        parent = parse_id(header.parent) if header.parent and caller.role == "worker" else None
        view = self.controller.view
        if parent and view.is_unreported(parent):
            raise Busy("its node has yet to report the call that makes this one")
        if parent and any(view.awaits_outcome(parse_id(each)) for each in header.after):
            raise Busy("its node has yet to report the fused calls that came before this one")
        version, spec = catalog.resolve(caller.namespace, header.function, header.version)
        if caller.role == "invoke" and version.ephemeral:
            raise Forbidden("this token can invoke only deployed functions")
        options = {name: getattr(header, name) for name in CALL_OPTIONS}
        what = Submission(version, spec, "pickle", **options, key=header.key, parent=parent)
        what.caller, what.fusable = caller.token, header.fusable
        if spec.name == HOST_FUNCTION:
            if header.node not in self.controller.view.nodes_by_name:
                raise NotFound(f"no node {header.node!r:.80}; `roost nodes` lists them")
            what.node = header.node
        caller.check_options(what)
        if job is None:
            what.awaited = header.wait_s > 0
            return what, None
        check_option("max_concurrency", job.max_concurrency)
        what.job, what.max_concurrency, what.indexes = header.key, job.max_concurrency, job.indexes
        what.fanout = job.total or job.fanout
        if (job.key is not None or job.stored) and not spec.keep_payloads:
            raise InvalidInput(
                f"{header.function} has keep_payloads=False, and spawn_map and key= need its "
                "inputs and results stored; use a plain map"
            )
        new = Job(
            caller.namespace, header.key, header.function, version.id, time.time(), parent,
            job.total, job.max_concurrency, open=True, key=job.key and check_key(job.key),
            caller=caller.token, stored=job.stored,
        )  # fmt: skip
        if job.stored:
            new.options = {name: value for name, value in options.items() if value is not None}
        return what, await self.controller.jobs.sending_to(new)

    async def _uploaded(self, digest: str, encoding: Encoding) -> Payload:
        await self.controller.blobs.fetch(digest)
        size_bytes = self.controller.blobs.claim(digest)
        if size_bytes > MAX_PICKLE_BYTES:
            raise TooLarge(over_limit("the arguments take", size_bytes))
        return Payload(encoding, size_bytes, b"", digest)

    def _reply(self, caller: Caller, finished: list[StoredCall], **more: object) -> Response:
        outcomes, values = [], []
        for call in finished:
            record, value = call.record, call.value
            caller.check_call(record)
            if not (call.awaited or (value and value.blob and record.status == "succeeded")):
                self.controller.calls.note_read(record)
            outcomes.append(
                (
                    format_id(record.id),
                    record.status,
                    record.failure and failure_view(record.failure, caller.sees_code),
                    value and value.encoding,
                    # If it is gone, fetching it says why.
                    bool(value.blob) if value else record.status == "succeeded",
                )
            )
            data = value.data if value else b""
            values.append(without_table(data) if record.failure and not caller.sees_code else data)
        cursor = finished and self.controller.logs.run_cursors.get(finished[0].record.version)
        header = {"outcomes": outcomes, "log_cursor": format_id(cursor) if cursor else None, **more}
        return BytesResponse(frames.pack([encode_json(header), *values]), frames.MEDIA_TYPE)


def _exact_total(header: _Submit, accepted: int) -> int | None:
    """How many inputs the job has, if they have now all been accepted."""
    job = header.job
    if job is None or accepted < len(job.indexes):
        return None
    is_last = job.indexes[-1] + 1 == job.total if job.last is None else job.last
    return job.total if is_last else None
