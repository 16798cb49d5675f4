"""Reads whose cost does not grow with the store: each looks at a bounded run of one index."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec import Struct

from roost.model.calls import (
    BatchPlace,
    EarlierAttempt,
    Failure,
    HttpRequest,
    Start,
    Status,
    Timing,
    Transfer,
)
from roost.model.nodes import Placement
from roost.model.shares import Share
from roost.model.split.abacus import Move
from roost.model.usage import Usage


class CallSummary(Struct):
    """The fields of a Record that lists need. Its placement would take longer than all of them."""

    id: int
    function: str
    version: str
    created_at: float
    status: Status = "queued"
    job: str | None = None
    attempts: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    # Cut short, and without its traceback.
    failure: Failure | None = None
    earlier: tuple[EarlierAttempt, ...] = ()
    node: str | None = None
    start: Start | None = None
    warmth_reason: str | None = None
    timing: Timing | None = None
    usage: Usage | None = None
    called_by: str | None = None
    fused_into: str | None = None
    share: Share | None = None
    moves: tuple[Move, ...] = ()
    due_at: float | None = None
    held: Placement | None = None
    paused_s: float = 0.0
    recovered_at: float | None = None
    cpu_weight: float | None = None
    job_index: int | None = None
    transfer: Transfer | None = None
    http: HttpRequest | None = None
    batch: BatchPlace | None = None
    is_streamed: bool = False


@dataclass(frozen=True, slots=True)
class WindowFilter:
    """Which calls to find. A job is read by way of its statuses, so it needs one."""

    namespace: str
    function: str | None = None
    status: Status | None = None
    job: str | None = None
    parent: int | None = None
    node: str | None = None
    start: Start | None = None
    # From creation to end. It lets through unfinished calls, and some that were a little quicker.
    min_s: float | None = None
    # Casefolded. Each is in its function's name, its error or the view of its arguments.
    words: tuple[str, ...] = ()


class Window(NamedTuple):
    # Newest first.
    calls: list[CallSummary]
    # It says nothing of lower ids. None if there are no more.
    edge: int | None


decode_summary = msgspec.msgpack.Decoder(CallSummary).decode
_encode = msgspec.msgpack.encode
# In a traceback, also of a group. The quoted source is indented further, and is not searched.
_EXCEPTION_LINE = re.compile(
    r"^(?: *\| )?(?!Traceback |The above |During handling )(\w.*)", re.MULTILINE
)

# A call's id is a little later than its creation, most of all at the end of a large batch.
_SHARE_OF_LENGTH_AFTER_ID = 0.9


def index_key(which: WindowFilter) -> dict[str, object]:
    """The values of the columns before `id`, in the index that is likely to narrow it most.

    The index is named after the first of them. With none, it is the primary key.
    """
    if which.job is not None:
        return {"job": which.job, "status": which.status}
    if which.parent is not None:
        return {"parent": which.parent}
    if which.status not in (None, "succeeded"):
        return {"status": which.status}
    if which.function is not None:
        return {"function": which.function, "namespace": which.namespace}
    return {}


def conditions(which: WindowFilter, holds: str) -> list[tuple[str, object]]:
    """Each with its parameter. `holds` is the database's test for bytes within a record."""
    after_id_s = which.min_s and which.min_s * _SHARE_OF_LENGTH_AFTER_ID
    found: list[tuple[str, object]] = [
        ("namespace = ?", which.namespace),
        ("function = ?", which.function),
        ("status = ?", which.status),
        ("parent = ?", which.parent),
        ("(finished_at IS NULL OR finished_at - id * CAST(1e-9 AS float8) >= ?)", after_id_s),
    ]
    # These have no column. Their bytes could also be in an error's message, so `admits` decides.
    for field, value in (("node", which.node), ("start", which.start)):
        if value is not None:
            found.append((holds, _encode(field) + _encode(value)))
    return [(clause, value) for clause, value in found if value is not None]


def admits(which: WindowFilter, call: CallSummary) -> bool:
    if which.words:
        if (failure := call.failure) is None:
            return False
        cause = f"{failure.kind} {failure.type or failure.kind}: {failure.message}"
        chained = _EXCEPTION_LINE.findall(failure.traceback or "")
        text = " ".join([call.function, cause, *chained, failure.arguments or ""])
        if not all(map(text.casefold().__contains__, which.words)):
            return False
    return which.node in (None, call.node) and which.start in (None, call.start)
