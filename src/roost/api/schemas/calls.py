"""Calls' records and output, and refusals."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from roost.api.schemas.fields import FunctionName, Id, Instant, doc, object_of
from roost.model import calls, gpus, usage
from roost.model.calls import FailureKind, Start, Status, Stream


class Refusal(TypedDict):
    code: Literal[
        "invalid_input", "unauthorized", "forbidden", "not_found", "method_not_allowed",
        "cancelled", "slo_refused", "too_large", "unsupported_encoding", "load_failed", "busy",
        "standby", "store_full", "unavailable",
    ]  # fmt: skip
    message: str
    would_fit: NotRequired[Annotated[str | None, doc("An SLO that could be met.")]]
    stopping: NotRequired[Annotated[bool, doc("The request has had no effect. Send it again.")]]


class Error(TypedDict):
    """A refused request."""

    error: Refusal


class Failure(TypedDict):
    kind: FailureKind
    type: Annotated[str | None, doc("The exception's class.")]
    message: str
    traceback: str | None


class FailedCall(TypedDict):
    id: Id
    error: Failure


class Stop(TypedDict):
    kind: Literal["cancelled", "queued", "running"]
    message: str


class StoppedCall(TypedDict):
    """The call was cancelled, or the server stopped before it finished."""

    id: Id
    error: Stop


class Batch(TypedDict):
    """The batch in which a call ran. The batch's output and children are its first call's."""

    size: int
    first_call: Id


Timing: Any = object_of(calls.Timing, "Timing")
HttpRequest: Any = object_of(calls.HttpRequest, "HttpRequest", status="Null if the app sent none.")
Transfer: Any = object_of(
    calls.Transfer,
    "Transfer",
    moved_bytes="What its node fetched for it.",
    avoided_bytes="What its node already had, or was fetching for another call.",
)
GpuUse: Any = object_of(
    gpus.GpuUse,
    "GpuUse",
    memory_bytes="The most that samples saw its worker hold on the devices.",
    busy_fraction="The part of the time in which they ran any process's kernels.",
)
Usage: Any = object_of(
    usage.Usage,
    "Usage",
    cpu_wait_s="Time spent ready to run, waiting for a CPU.",
    io_bytes="Disk bytes read and written.",
    net_bytes="Network bytes sent and received.",
    partial="The fields that may fall short of the truth.",
    shared="Other calls ran in its worker, and these figures are an equal share.",
)
_RESULT = doc(
    "The JSON view of the result, with bytes as base64. Null, with result_url, past 1 MB (4 KB in "
    "a listing) or where an SDK call's result has no view."
)


class Record(TypedDict):
    id: Id
    namespace: str
    function: FunctionName
    version: Annotated[str, doc("The version that the call was accepted for.")]
    job: Annotated[str | None, doc("The map that it belongs to.")]
    job_index: Annotated[int | None, doc("Its input's place in the map.")]
    parent: Annotated[Id | None, doc("The call that made it.")]
    status: Status
    attempts: int
    scheduled_at: Annotated[Instant | None, doc("The firing that it is for.")]
    due_at: Annotated[Instant | None, doc("If it was made with a delay: when that ends.")]
    created_at: Instant
    started_at: Instant | None
    finished_at: Instant | None
    result: Annotated[Any, _RESULT]
    result_url: Annotated[
        str | None,
        doc("The path of a result that is not in the record, with any X-Forwarded-Prefix."),
    ]
    intermediate: Annotated[bool, doc("Its result went only to other calls, and was not kept.")]
    error: Failure | None
    node: str | None
    start: Annotated[Start | None, doc("An idle worker, a fork of the app, or a new interpreter.")]
    timing: Timing
    paused_s: Annotated[
        float,
        doc("How long its last attempt was paused for lack of memory. That counts in queue_s."),
    ]
    usage: Annotated[Usage, doc("What it used, its child processes included.")]
    transfer: Annotated[
        Transfer | None,
        doc(
            "The large values among its arguments. Null if it has none, or until its node reports."
        ),
    ]
    gpu: Annotated[
        GpuUse | None, doc("Its worker's GPUs. Null without gpus=, and while it is queued.")
    ]
    streamed: Annotated[
        bool,
        doc("It is a generator's stream, whose result counts its items, or a web app's request."),
    ]
    http: Annotated[HttpRequest | None, doc("For a web app's request.")]
    batch: Batch | None


class LogChunk(TypedDict):
    id: Annotated[str, doc("The cursor that follows it.")]
    at: Instant
    call: Id
    function: FunctionName
    stream: Stream
    text: Annotated[str, doc("As written, so not always whole lines.")]


class Logs(TypedDict):
    logs: Annotated[list[LogChunk], doc("Oldest first.")]
    cursor: Annotated[str, doc("Pass it as after to read on.")]
    finished: Annotated[bool | None, doc("If its one call had ended, an empty page is the last.")]
