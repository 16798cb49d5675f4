"""The calls that one worker has been given, from their arrival until each is reported.

Every call is reported exactly once: with an outcome, or as returned if it is known not to have
begun.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Container
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from roost.bus.messages import Attempt, Begun, Outcome, Piece, Progress
from roost.bus.supervision import reported
from roost.invoker.context import NodeContext
from roost.invoker.values.provisional_results import ProvisionalResults
from roost.invoker.workers.link import Frame, ProtocolError, WorkerLink
from roost.invoker.workers.logs.redaction import Redactor
from roost.invoker.workers.sandbox import Sandbox
from roost.model.calls import Failure, Payload, Start
from roost.model.errors import RoostError
from roost.model.shares import Claim
from roost.model.usage import Usage
from roost.wire import streams
from roost.wire.workers import protocol

# How long a whole web reply may wait for what follows it, so that one commit serves them all.
LINGER_S = 0.002

# How a worker was started, and why so.
Origin = tuple[Start, str | None]


class PendingCall(Struct, gc=False):
    attempt: Attempt
    received_s: float
    # Whether it is the call that the worker was started for.
    paid_for_start: bool
    # How long its worker has been paused in it, and the part of that in which it was starting.
    paused_s: float = 0.0
    paused_starting_s: float = 0.0

    @property
    def paused_running_s(self) -> float:
        return self.paused_s - self.paused_starting_s


class KillReason(NamedTuple):
    """Why a call's worker was killed: for a failure, or if that is None, to cancel it."""

    failure: Failure | None
    usage: Usage | None
    run_s: float | None


class WorkerCalls:
    def __init__(
        self, node: NodeContext, worker_id: int, sandbox: Sandbox, redactor: Redactor
    ) -> None:
        # Not yet ended, in the order in which they are expected to end.
        self.pending: deque[PendingCall] = deque()
        # For the next report.
        self.begun: list[Begun] = []
        self.outcomes: list[Outcome] = []
        self.returned: list[int] = []
        self.pieces: list[Piece] = []
        self.has_succeeded = False
        self._node = node
        self._worker_id = worker_id
        self._sandbox = sandbox
        self._redactor = redactor
        self._last_call = 0
        self._lingering: asyncio.TimerHandle | None = None

    @property
    def first(self) -> Attempt:
        return self.pending[0].attempt

    def is_first(self, call: int) -> bool:
        return bool(self.pending) and self.first.call == call

    def has(self, call: int) -> bool:
        return any(each.attempt.call == call for each in self.pending)

    def current_call(self) -> int:
        """The call that the worker's output belongs to, or 0 if it never had one."""
        return self.first.call if self.pending else self._last_call

    # Calls that have not begun.

    def give_back(self, attempt: Attempt) -> None:
        self.returned.append(attempt.call)
        if attempt.arguments.blobs:
            self._sandbox.withdraw_arguments(attempt.call)

    def give_back_pending(self, calls: Container[int]) -> None:
        for each in self.pending:
            if each.attempt.call in calls:
                self.give_back(each.attempt)
        self.pending = deque(each for each in self.pending if each.attempt.call not in calls)

    # Calls that have ended.

    def finish_first(
        self,
        frame: Frame,
        failure: Failure | None,
        origin: Origin,
        pin: tuple[str, str] | None,
        weight: float | None,
    ) -> Outcome:
        """The outcome that the worker has sent, which the caller adds to `outcomes`."""
        value = view = None
        if failure is None:
            view = frame.note or None
            self.has_succeeded |= frame.event == protocol.SUCCEEDED
        else:
            masked = self._redactor.failure(failure)
            is_quoted = (masked.message, masked.traceback) != (failure.message, failure.traceback)
            if is_quoted or self._redactor.is_in(frame.value):
                # A pickled exception cannot be masked, so it is left out.
                frame.value = b""
            failure = masked
        if frame.value or frame.event == protocol.SUCCEEDED:
            value = Payload(frame.encoding, len(frame.value), frame.value)
        first = self.pending[0]
        start, delay_s, start_s, reason = self._pop_first(frame.started_s, origin)
        outcome = Outcome(
            frame.call, start, delay_s, start_s, frame.run_s, frame.usage, value, view, failure,
            frame.event == protocol.CANCELLED, reason, pin, weight,
            frame.flags & protocol.WIDE != 0,
        )  # fmt: skip
        return _without_pause(outcome, first) if first.paused_s else outcome

    async def add_spooled(
        self, outcome: Outcome, frame: Frame, claim: Claim, keeper: ProvisionalResults | None
    ) -> None:
        """Add an outcome whose value is in a file, once that is a blob, or pass it to `keeper`."""
        try:
            file = await self._sandbox.take_result(frame.call)
            if keeper and keeper.offer(self._worker_id, outcome, frame.encoding, file, claim):
                return
            digest, size_bytes = await asyncio.to_thread(self._node.blobs.adopt, file)
            await self._node.blobs.share(digest, claim)
            outcome = replace(outcome, value=Payload(frame.encoding, size_bytes, b"", digest))
        except RoostError as error:
            self._sandbox.discard_result(frame.call)
            outcome = replace(outcome, value=None, failure=Failure("bad_result", str(error)))
        self.outcomes.append(outcome)

    def fail_first(self, kill_reason: KillReason, started_s: float, origin: Origin) -> None:
        """End the call that its worker did not live to finish."""
        first, call = self.pending[0], self.first.call
        self._sandbox.discard_result(call)
        start, delay_s, start_s, reason = self._pop_first(started_s, origin)
        outcome = Outcome(
            call, start, delay_s, start_s, kill_reason.run_s, kill_reason.usage,
            failure=kill_reason.failure and self._redactor.failure(kill_reason.failure),
            cancelled=kill_reason.failure is None, start_reason=reason,
        )  # fmt: skip
        self.outcomes.append(_without_pause(outcome, first))

    def _pop_first(
        self, started_s: float, origin: Origin
    ) -> tuple[Start, float, float, str | None]:
        """Returns how the call started, its delay on this node, and the start's part in that."""
        first = self.pending.popleft()
        self._last_call = first.attempt.call
        if first.attempt.arguments.blob or first.attempt.arguments.parts:
            self._sandbox.withdraw_arguments(first.attempt.call)
        delay_s = started_s - first.received_s if started_s > first.received_s else 0.0
        if first.paid_for_start:
            return origin[0], delay_s, delay_s, origin[1]
        return "warm", delay_s, 0.0, None

    # Reports to the controller.

    def add_piece(self, piece: Piece) -> None:
        """Add a piece of a stream to the next report. Raises ProtocolError."""
        is_credit = piece.kind == streams.CREDIT and len(piece.data) == streams.COUNT.size
        if len(piece.data) > streams.PIECE_BYTES or not (piece.kind < streams.CREDIT or is_credit):
            raise ProtocolError
        self.pieces.append(piece)

    def expects_more(self, link: WorkerLink) -> bool:
        """Whether the pieces are whole web replies, soon followed by their outcomes or others."""
        if self.returned or any(piece.kind != streams.WHOLE for piece in self.pieces):
            return False
        return not self.outcomes or (len(self.outcomes) < len(self.pending) and link.has_untaken())

    def linger(self, callback: Callable[..., None], *args: object) -> None:
        """Call back in a moment, unless a report is sent before that."""
        self._lingering = self._lingering or self._node.loop.call_later(LINGER_S, callback, *args)

    def report(self, is_ending: bool, never_ready: Failure | None) -> None:
        if self._lingering is not None:
            self._lingering.cancel()
            self._lingering = None
        name = self._node.info.name
        self._node.send(
            Progress(
                name, self._worker_id, self.outcomes, self.returned, is_ending, never_ready,
                begun=self.begun, pieces=self.pieces,
            )
        )  # fmt: skip
        self.begun, self.outcomes, self.returned, self.pieces = [], [], [], []

    def abort(self, failure: Failure, never_ready: Failure | None) -> None:
        """Report what can be, and have the controller fail the rest."""
        # Apart, since one of these outcomes may be what cannot be sent.
        with reported("invoker"):
            self.report(True, never_ready)
        name = self._node.info.name
        self._node.send(Progress(name, self._worker_id, [], [], True, never_ready, aborted=failure))
        self.begun, self.outcomes, self.returned, self.pieces = [], [], [], []
        self.pending.clear()


def _without_pause(outcome: Outcome, call: PendingCall) -> Outcome:
    """Subtract a call's pauses from its times, so that profiles do not take it for slow."""
    return replace(
        outcome,
        delay_s=max(0.0, outcome.delay_s - call.paused_starting_s),
        start_s=max(0.0, outcome.start_s - call.paused_starting_s),
        run_s=outcome.run_s and max(0.0, outcome.run_s - call.paused_running_s),
        paused_s=call.paused_s,
    )
