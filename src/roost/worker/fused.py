"""A worker's loop while it is lent to a caller. `wire.workers.line` has the protocol."""

from __future__ import annotations

import _socket
import os
from collections.abc import Callable
from contextlib import suppress

from roost.model.limits import LEASED_IDS
from roost.sdk.context import context
from roost.wire.borrowing import borrow
from roost.wire.workers import line, protocol
from roost.wire.workers.board import Board
from roost.wire.workers.protocol import CALL, PICKLE
from roost.worker.channel import Channel

# Runs a call as if from the inbox. Gives whether the worker may go on, and the result if the
# caller may have it at once.
Run = Callable[[bytes], tuple[bool, bytes | None]]


class FusedCallee:
    def __init__(self, channel: Channel, board: Board, run: Run) -> None:
        self._channel = channel
        self._board = board
        self._run = run
        self._lease = self._next_id = 0

    def serve(self) -> bool:
        """Answer calls until the line is shut. Returns False if the worker must run no more."""
        fd = self._channel.receive_descriptor()
        if fd is not None:
            context.is_lent = True
            while (request := line.receive(fd)) is not None:
                if not self._answer(fd, request):
                    return False
            context.is_lent = False
            os.close(fd)
        self._channel.tell(protocol.PARTED)
        return True

    def _answer(self, fd: int, request: line.Message) -> bool:
        lease = self._board.lease()
        if lease != self._lease:
            self._lease = self._next_id = lease
        answer, goes_on = line.Message(line.REFUSED, request.number), True
        if self._next_id < lease + LEASED_IDS:
            call_id, self._next_id = self._next_id, self._next_id + 1
            options, arguments = (
                request.body[: line.OPTIONS.size],
                request.body[line.OPTIONS.size :],
            )
            number = request.number.to_bytes(8, "little")
            self._channel.tell(protocol.BEGUN, call_id, arguments, number + options)
            header = CALL.pack(call_id, PICKLE, PICKLE, False, 0, *protocol.FIRST_ALONE)
            goes_on, result = self._run(header + arguments)
            if not goes_on:
                # The caller need not wait for this worker's exit, with this call or its next.
                borrow(fd).shutdown(_socket.SHUT_RD)
            kind = line.ELSEWHERE if result is None else line.RESULT
            answer = line.Message(kind, request.number, call_id, result or b"")
        with suppress(OSError):
            line.send(fd, answer)
        return goes_on
