"""The SDK's submissions and their replies, which carry pickles that are never opened here."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.callers import Caller
from roost.api.http.handling import (
    decode_json,
    encode_json,
)
from roost.api.views.records import failure_view
from roost.controller.facade import Facade
from roost.model.calls import format_id, parse_id
from roost.model.components import HOST_FUNCTION, Named
from roost.model.errors import Busy, Forbidden, InvalidInput
from roost.model.limits import MAX_CALLS_PER_REQUEST, MAX_PARTS, MAX_REFS
from roost.model.settings.options import CALL_OPTIONS, check_option
from roost.records.calls import StoredCall
from roost.scheduler.calls.submission import Submission
from roost.wire import frames
from roost.wire.values import without_table
from roost.wire.workers.line import MAX_ANSWERED_IDS

Key = Annotated[str, Meta(pattern="^[0-9a-f]{16,64}$")]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Digest = Annotated[str, Meta(pattern="^[0-9a-f-]{1,64}$")]
# The ids of references that their client no longer holds.
Released = Annotated[list[str], Meta(max_length=MAX_CALLS_PER_REQUEST)]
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


class SubmitHeader(Struct):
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
    # And of the arguments that are values of their own.
    parts: dict[int, Annotated[list[str], Meta(max_length=MAX_PARTS)]] = {}
    # The ids of the calls whose results each call takes.
    refs: dict[int, Annotated[list[str], Meta(max_length=MAX_REFS)]] = {}
    released: Released = []
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int | None = None
    retry_backoff_s: float | None = None
    slo: str | None = None
    delay_s: float | None = None
    # For a program's host: the only node on which it may run.
    node: Annotated[str, Meta(max_length=256)] | None = None
    # For a named component's host: that component, and the label or name of its nodes.
    named: Named | None = None
    anchor: Annotated[str, Meta(max_length=256)] | None = None


def unpack_submission(caller: Caller, body: bytes) -> tuple[SubmitHeader, list[bytes]]:
    """The checked header, and each call's arguments."""
    parts = frames.unpack(body, MAX_CALLS_PER_REQUEST + 1)
    header = decode_json(parts[0] if parts else b"", SubmitHeader, "the submission's header")
    if len(parts) < 2 and not (header.job and header.job.last):
        raise InvalidInput("a submission needs at least one call's arguments")
    caller.check_function(header.function)
    if caller.role == "invoke" and not header.plain:
        raise Forbidden("this token cannot send pickles, which could run any code in a worker")
    if header.plain and (header.parts or header.refs):
        raise InvalidInput("only pickled arguments have parts or references")
    if header.job is not None and len(header.job.indexes) != len(parts) - 1:
        raise InvalidInput("a job's submission needs an index for each call")
    if header.job and len(header.job.digests) != (len(parts) - 1 if header.job.key else 0):
        raise InvalidInput("a job with a key needs a digest for each call, and no other does")
    if header.delay_s is not None and (header.job or header.wait_s or header.node):
        raise InvalidInput("only calls that are spawned by themselves can have a delay")
    for name in CALL_OPTIONS:
        if (value := getattr(header, name)) is not None:
            check_option(name, value)
    return header, parts[1:]


def submission_of(
    controller: Facade, caller: Caller, header: SubmitHeader, *, is_streamed: bool = False
) -> Submission:
    """What the header's calls share, but for their job and their idempotency key."""
    catalog = controller.catalog
    parent = parse_id(header.parent) if header.parent and caller.role == "worker" else None
    view = controller.view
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
        if header.node is None:
            raise InvalidInput("a host of components needs a node")
        what.node = header.node
    what.is_streamed = is_streamed
    what.check_fits_function()
    caller.check_options(what)
    what.awaited = header.job is None and header.wait_s > 0
    return what


def pack_outcomes(
    controller: Facade, caller: Caller, finished: list[StoredCall], **more: object
) -> bytes:
    """The body of a reply with finished calls. Their results then count as read."""
    outcomes, values = [], []
    for call in finished:
        record, value = call.record, call.value
        caller.check_call(record)
        if not (call.awaited or (value and value.blob and record.status == "succeeded")):
            controller.calls.note_read(record)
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
    cursor = finished and controller.logs.run_cursors.get(finished[0].record.version)
    header = {"outcomes": outcomes, "log_cursor": format_id(cursor) if cursor else None, **more}
    if cursor:
        header["run"] = finished[0].record.version
    return frames.pack([encode_json(header), *values])
