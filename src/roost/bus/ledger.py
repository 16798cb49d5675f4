"""What a node has been sent and has answered, from which any controller can learn a call's fate.

An attempt is open from its dispatch's arrival until its outcome is sent, and the outcome is kept
until a controller confirms that it is stored. So an attempt that the store still has as running,
and that is neither open nor answered here, never arrived.

Outcomes are confirmed from end to end, and not by JetStream's acknowledgements, so one way of
recovering covers a lost frame, a new leader and a NATS that has lost its data.
"""

import os
from collections import defaultdict, deque
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from roost.bus.messages import Dispatch, Output, Progress, Sync, ToController


class Handover(Struct):
    """The messages that a stopped node had not delivered, for its next run to pass on."""

    life: str
    last_dispatch: int
    unconfirmed: list[tuple[int, Progress | Output]]


class Ledger:
    def __init__(self, node: str, handover: Handover | None = None) -> None:
        # Names one run of the node's process.
        self.life = handover.life if handover else os.urandom(8).hex()
        # The highest id among the dispatches that have arrived.
        self.last_dispatch = handover.last_dispatch if handover else 0
        self._node = node
        # The dispatch, by worker and call.
        self._open: dict[tuple[int, int], int] = {}
        # The open attempts whose results are provisional, and so outlast their workers.
        self._provisional: set[tuple[int, int]] = set()
        self._unconfirmed: deque[tuple[int, ToController]] = deque()
        self._last_number = 0
        if handover:
            self._unconfirmed += handover.unconfirmed
            self._last_number = handover.unconfirmed[-1][0]

    @property
    def has_unconfirmed(self) -> bool:
        return bool(self._unconfirmed)

    def handover(self) -> Handover | None:
        """What the next run must deliver, or None if a controller has stored all about calls."""
        kept = [(n, each) for n, each in self._unconfirmed if isinstance(each, Progress | Output)]
        if not any(isinstance(each, Output) or each.dispatches or each.aborted for _, each in kept):
            return None
        return Handover(self.life, self.last_dispatch, kept)

    def note_dispatch(self, dispatch: Dispatch) -> None:
        self.last_dispatch = max(self.last_dispatch, dispatch.id)
        for attempt in dispatch.attempts:
            self._open[dispatch.worker, attempt.call] = dispatch.id

    def note_sent(self, message: ToController) -> tuple[int, ToController]:
        """Number and keep an outgoing message, and mark which attempts it ends."""
        if isinstance(message, Progress) and message.dispatches is None:
            self._open.update({(message.worker, each.call): 0 for each in message.begun})
            calls = [*(outcome.call for outcome in message.outcomes), *message.returned]
            dispatches = {call: self._open.pop((message.worker, call), 0) for call in calls}
            if self._provisional:
                self._provisional.difference_update((message.worker, call) for call in calls)
            for outcome in message.provisional:
                self._provisional.add(key := (message.worker, outcome.call))
                dispatches[outcome.call] = self._open.get(key, 0)
            for piece in message.pieces:
                dispatches.setdefault(piece.call, self._open.get((message.worker, piece.call), 0))
            message = replace(message, dispatches=dispatches)
            if message.aborted is not None:
                self._open = {
                    key: dispatch
                    for key, dispatch in self._open.items()
                    if key[0] != message.worker or key in self._provisional
                }
        self._last_number += 1
        # A new session cuts the streams that were running, so nothing of them need be kept.
        has_pieces = isinstance(message, Progress) and message.pieces
        kept = replace(message, pieces=[]) if has_pieces else message
        self._unconfirmed.append((self._last_number, kept))
        return self._last_number, message

    def confirm(self, number: int) -> None:
        while self._unconfirmed and self._unconfirmed[0][0] <= number:
            self._unconfirmed.popleft()

    def unconfirmed(self) -> Iterator[tuple[int, ToController]]:
        for number, message in self._unconfirmed:
            is_marked = isinstance(message, Output | Progress)
            yield number, replace(message, resent=True) if is_marked else message

    def never_received(self, sync: Sync) -> Iterator[Progress]:
        """Messages that return the attempts in a `Sync` which this node does not have open.

        That includes attempts that were answered, which is harmless since the answer arrives first.
        """
        by_worker: dict[int, dict[int, int]] = defaultdict(dict)
        for worker, call, dispatch in sync.attempts:
            if self._open.get((worker, call)) != dispatch:
                by_worker[worker][call] = dispatch
        for worker, dispatches in by_worker.items():
            yield Progress(self._node, worker, returned=list(dispatches), dispatches=dispatches)
