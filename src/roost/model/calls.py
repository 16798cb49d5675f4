"""The parts of a call's record.

The tuples are stored by position: add fields at the end, with a default, and never reorder them.
"""

from typing import Literal, NamedTuple

from roost.model.errors import NotFound

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Start = Literal["warm", "fork", "cold"]
FailureKind = Literal[
    "exception", "timeout", "memory", "crash", "node_lost", "bad_result", "input", "bad_arguments"
]
# "plain" is for the arguments of an SDK caller who may not send pickles.
Encoding = Literal["pickle", "json", "bytes", "plain"]
Stream = Literal["stdout", "stderr"]
# A namespace, and a name in it: APP, APP.FUNCTION or a component's. It has no version, so what is
# kept under it outlasts a redeploy.
Key = tuple[str, str]

DEFAULT_NAMESPACE = "default"
# What `roost doctor` runs. It is not listed among the user's functions.
DOCTOR_FUNCTION = "roost_doctor.echo"
# The name in the record of a `roost.put`. No function can have it.
PUT_FUNCTION = "roost.put()"
# A provisional result's blob has a random name that begins so, in place of a digest.
PROVISIONAL_PREFIX = "0" * 24


class Part(NamedTuple):
    """A blob that a call needs."""

    blob: str
    size_bytes: int


class Payload(NamedTuple):
    """Arguments or a result: the bytes themselves, or the digest of the blob that holds them."""

    encoding: Encoding
    size_bytes: int
    # With a blob, this is the key that it is encrypted with, if any.
    data: bytes = b""
    blob: str | None = None
    # The arguments that are values of their own. `size_bytes` leaves them out.
    parts: tuple[Part, ...] = ()
    # The calls whose results the arguments still lack.
    refs: tuple[int, ...] = ()

    @property
    def blobs(self) -> tuple[Part, ...]:
        """The payload's own blob, if it has one, and then its parts."""
        return (Part(self.blob, self.size_bytes), *self.parts) if self.blob else self.parts

    @property
    def is_encrypted(self) -> bool:
        return bool(self.blob and self.data)


class Failure(NamedTuple):
    kind: FailureKind
    message: str
    type: str | None = None
    traceback: str | None = None
    # False for an exception that its function's `retry_on` does not name.
    is_retryable: bool = True
    # A short view of the call's arguments, if its worker lived to make one.
    arguments: str | None = None
    # Installing the app, importing it or the function's setup failed before the call could begin.
    is_from_loading: bool = False


class Timing(NamedTuple):
    queue_s: float | None = None
    start_s: float | None = None
    run_s: float | None = None


class EarlierAttempt(NamedTuple):
    """An attempt that failed and was tried again. Old records have only the first three fields."""

    node: str | None
    kind: str
    message: str
    traceback: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    timing: Timing | None = None
    # Its output is in the chunks with ids up to this one.
    log_end: int | None = None
    # The wait that followed it.
    backoff_s: float = 0.0


class Transfer(NamedTuple):
    """A call's large values: the bytes fetched for it, and those that its node did not lack."""

    moved_bytes: int
    avoided_bytes: int


class HttpRequest(NamedTuple):
    """A web app's request, without anything that may be secret."""

    method: str
    path: str
    status: int | None = None


class BatchPlace(NamedTuple):
    """The batch in which a call ran. Its output and its children are the first call's."""

    size: int
    first_call: int


class LogChunk(NamedTuple):
    """Text that a call wrote. Ids rise with time, so they serve as a cursor."""

    id: int
    call: int
    namespace: str
    function: str
    version: str
    stream: Stream
    text: str


def describe_failure(failure: Failure) -> str:
    if failure.type is not None and failure.traceback is not None:
        return failure.traceback.rstrip()
    return "\n".join(filter(None, (failure.traceback, failure.message)))


def format_id(call_id: int) -> str:
    return f"{call_id:016x}"


def parse_id(text: str) -> int:
    if len(text) == 32:
        # As OpenWhisk's API gives it.
        text = text.removeprefix("0" * 16)
    if len(text) == 16 and text[0] < "8" and not text.strip("0123456789abcdefABCDEF"):
        return int(text, 16)
    raise NotFound(f"no call {text!r:.60}: a call's id is 16 hexadecimal digits")
