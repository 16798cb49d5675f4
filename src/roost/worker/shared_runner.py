"""The loop of a worker that runs several calls of an `async def` function at once.

The process's counters cannot tell its tasks apart. So time is cut wherever a call begins or ends,
and each stretch's usage is divided equally among the calls that were running.
"""

from __future__ import annotations

import _socket
import asyncio
import os
import sys
import time
from contextvars import copy_context
from typing import Any

from roost.sdk.context import context
from roost.wire.borrowing import borrow
from roost.wire.workers import protocol
from roost.wire.workers.protocol import CALL, FAILED, PICKLE, SUCCEEDED
from roost.wire.workers.reading import UNKNOWN, Reading
from roost.worker import event_loop, failures
from roost.worker.results import encode_result
from roost.worker.runner import Ending, Runner


class _Share:
    """One call's part of the readings so far."""

    def __init__(self) -> None:
        self.started_s = time.monotonic()
        self.shared = False
        self._totals = [0.0, 0.0, 0.0, 0.0]
        self._peak_bytes = UNKNOWN
        self._partial = 0

    def add(self, stretch: Reading, calls: int) -> None:
        self.shared |= calls > 1
        self._totals = [
            UNKNOWN if min(total, used) < 0 else total + used / calls
            for total, used in zip(self._totals, stretch[2:6], strict=True)
        ]
        self._peak_bytes = max(self._peak_bytes, stretch.peak_memory_bytes)
        self._partial |= stretch.partial

    def reading(self) -> Reading:
        cpu_s, wait_s, io_bytes, net_bytes = self._totals
        return Reading(
            self.started_s, time.monotonic() - self.started_s, cpu_s, wait_s, round(io_bytes),
            round(net_bytes), self._peak_bytes, self._partial,
        )  # fmt: skip


class SharedRunner(Runner):
    def serve(self) -> None:
        self._shares: dict[int, _Share] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._cancelled: set[int] = set()
        self._socket = borrow(self.channel.inbox)
        for stream, file in enumerate((sys.stdout, sys.stderr)):
            self._tag_writes(stream, file)
        # An error in this class's own code, which the event loop would only print.
        self._error: Exception | None = None
        event_loop.get().add_reader(self.channel.inbox, self._on_inbox)
        self.channel.announce()
        event_loop.get().run_forever()
        if self._error is not None:
            raise self._error
        if self._tasks:
            # It passed its memory limit or lost its invoker, and those calls end as if killed.
            os._exit(1)

    def _stop(self) -> None:
        # At once, or this turn of the loop could still begin another call.
        event_loop.get().remove_reader(self.channel.inbox)
        event_loop.get().stop()

    def _give_up(self, error: Exception) -> None:
        self._error = self._error or error
        event_loop.get().stop()

    def _tag_writes(self, stream: int, file: Any) -> None:
        """A pipe cannot say which task wrote to it, so prints go with the results instead.

        The method is replaced, not the stream, which logging's handlers already hold.
        """
        write = file.write

        def tagged(text: str) -> int:
            call_id = context.task_call_id.get()
            if call_id is None or call_id not in self._shares or os.getpid() != self.pid:
                return int(write(text))
            self.channel.send_output(call_id, stream, str.encode(text, errors="backslashreplace"))
            return len(text)

        file.write = tagged

    def _on_inbox(self) -> None:
        try:
            self._take_message()
        except Exception as error:
            self._give_up(error)

    def _take_message(self) -> None:
        try:
            # The invoker may have taken the message back meanwhile.
            message = self._socket.recv(protocol.MAX_DATAGRAM_BYTES // 2, _socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        if not message:
            self._stop()
            return
        call_id, encoding, *_ = CALL.unpack_from(message)
        if encoding != protocol.CANCEL:
            # The task takes its first step before the next message is read.
            self._tasks[call_id] = event_loop.get().create_task(
                self._run_guarded(message), context=self._new_context()
            )
        elif call_id in self._tasks:
            self._cancelled.add(call_id)
            self._tasks[call_id].cancel()

    async def _run_guarded(self, message: bytes) -> None:
        try:
            await self._run_task(message)
        except Exception as error:
            self._give_up(error)

    async def _run_task(self, message: bytes) -> None:
        call_id, encoding, reply, files, timeout_s, *rest = CALL.unpack_from(message)
        attempt, index, job, _ = rest
        context.task_call_id.set(call_id)
        context.task_attempt.set((attempt, index, job))
        self._end_stretch()
        share = self._shares[call_id] = _Share()
        self.meter.begin(call_id)
        ending: Ending
        limit = asyncio.timeout(timeout_s or None)
        try:
            async with limit:
                result = await self._call(message, encoding, files)
            self._end_if_copy(None)
            ending = (SUCCEEDED, *encode_result(result, reply))
            del result
        except BaseException as error:
            self._end_if_copy(error)
            if call_id in self._cancelled:
                ending = (protocol.CANCELLED, PICKLE, b"", b"")
            elif limit.expired():
                text = f"ran for more than its timeout of {timeout_s:g} s"
                ending = (FAILED, PICKLE, b"", failures.describe("timeout", text))
            else:
                ending = self._failed(error, reply)
        self._save(share.started_s, others := self._tasks.keys() - {call_id})
        if not others and not self._clear(share.started_s, copy_context(), call_id):
            context.is_last_call = True
        self._end_stretch()
        del self._shares[call_id], self._tasks[call_id]
        self._cancelled.discard(call_id)
        if self._shares:
            self.meter.begin(next(iter(self._shares)))
        if not self._send(call_id, ending, share.reading(), protocol.SHARED * share.shared):
            self._stop()

    def _end_stretch(self) -> None:
        if self._shares:
            stretch = self.meter.end()
            for share in self._shares.values():
                share.add(stretch, len(self._shares))
