"""What the scheduler asks of its shell, to be done in order."""

from typing import Any, Literal

from msgspec import Struct

from roost.bus.messages import Piece, ToNode
from roost.model.calls import Key
from roost.records.calls import Batch, StoredCall
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import Event

Level = Literal["debug", "info", "warning", "error"]


class Send(Struct):
    node: str
    message: ToNode


class Disconnect(Struct):
    """Tell a node that was given up for lost to drop whatever it still runs."""

    node: str


class Commit(Struct):
    """Write this batch, then send `Committed`. Read the records before handling another event."""

    batch: Batch
    # Whether to wait for the disk. If not, a loss of power within a second may undo the write.
    sync: bool
    # The calls that it stores for the first time.
    new: list[StoredCall]


class Answer(Struct):
    """An event's result or error. An error that is not a RoostError is a bug in Roost."""

    event: Event
    value: Any = None
    error: Exception | None = None


class Settle(Struct):
    """These calls' final records are stored, so their callers may hear of them."""

    calls: list[LiveCall]


class Delayed(Struct):
    """Only the store has these calls from now on. `Submit` each again when it is due."""

    calls: list[LiveCall]


class Deliver(Struct):
    """Give a piece of a stream to the call's reader."""

    piece: Piece


class Gather(Struct):
    """Wait for the results that the call refers to, then send `InputsReady` or `InputFailed`.

    The shell does this because inputs come from the store. It adds them to the call's own
    arguments, so a retry needs no other record.
    """

    call: LiveCall


class ResultIsProvisional(Struct):
    """The call has a provisional result. Send `WantResult` if anyone waits for the call to end."""

    call: LiveCall


class WakeSoon(Struct):
    """Send `WAKE` once the events that have already arrived have been handled."""


WAKE_SOON = WakeSoon()


class SetTimer(Struct):
    """Send `TIMER` at this time. This replaces any earlier timer."""

    at_s: float


class NodeLost(Struct):
    node: str
    why: str


class SloJudged(Struct):
    """A job met its SLO, missed it, failed or was refused."""

    version: str
    key: Key
    slo: object
    outcome: str


class Log(Struct):
    level: Level
    event: str
    message: str = ""
    fields: dict[str, object] = {}
    # Traffic can cause this event at any rate, so only a few are logged.
    is_rationed: bool = False


class Report(Struct):
    """Log a bug in Roost. The scheduler has already failed the calls that met it."""

    error: Exception


Effect = (
    Send | Disconnect | Commit | Answer | Settle | WakeSoon | SetTimer | NodeLost | SloJudged | Log
    | Report | Gather | ResultIsProvisional | Deliver | Delayed
)  # fmt: skip
