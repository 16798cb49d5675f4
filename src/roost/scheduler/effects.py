"""What the scheduler asks of its shell, to be done in order."""

from typing import Any, Literal

from msgspec import Struct

from roost.bus.messages import Piece, ToNode
from roost.records.calls import Batch, StoredCall
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import Event, Key

Level = Literal["debug", "info", "warning", "error"]


class Send(Struct):
    node: str
    message: ToNode


class Disconnect(Struct):
    """The node was given up for lost, and must drop whatever it still runs."""

    node: str


class Commit(Struct):
    """Write this, and then say `Committed`. Read the records before handing over another event."""

    batch: Batch
    # Without it, a loss of power within a second may undo the write.
    sync: bool
    # The calls that it stores for the first time.
    new: list[StoredCall]


class Answer(Struct):
    """An event's result, or its error. One that is no RoostError is an error in Roost."""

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
    """Give this to its call's reader."""

    piece: Piece


class Gather(Struct):
    """Wait for the results that this call refers to. Then say `InputsReady` or `InputFailed`."""

    call: LiveCall


class ResultIsProvisional(Struct):
    """This call's result is provisional. Say `WantResult` if anyone waits for the call's end."""

    call: LiveCall


class WakeSoon(Struct):
    """Say `WAKE` once what has already arrived has been handed over."""


WAKE_SOON = WakeSoon()


class SetTimer(Struct):
    """Say `TIMER` at this time, and not at one that was named before."""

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
    # Traffic can repeat it at will, so the log takes only a few.
    is_rationed: bool = False


class Report(Struct):
    """An error in Roost, which has already failed the calls that it met."""

    error: Exception


Effect = (
    Send | Disconnect | Commit | Answer | Settle | WakeSoon | SetTimer | NodeLost | SloJudged | Log
    | Report | Gather | ResultIsProvisional | Deliver | Delayed
)  # fmt: skip
