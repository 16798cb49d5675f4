"""The loop of a worker that runs several calls of an `async def` function at once."""

from __future__ import annotations

import _socket
import asyncio
import os
import sys
from collections.abc import Awaitable
from contextvars import copy_context
from typing import Any

from roost.sdk.context import context
from roost.wire.borrowing import borrow
from roost.wire.workers import protocol
from roost.wire.workers.protocol import CALL, FAILED, PICKLE, SUCCEEDED
from roost.worker import event_loop, failures
from roost.worker.measuring.overlap import Overlap
from roost.worker.results import encode_result
from roost.worker.runner import Ending, Runner
from roost.worker.streams.generators import send_items_async
from roost.worker.streams.pipe import Pipe

# Taking several saves turns of the event loop. Those taken count as begun if the worker dies.
MAX_MESSAGES_AT_ONCE = 8

_CANCELLED: Ending = (protocol.CANCELLED, PICKLE, b"", b"")


class SharedRunner(Runner):
    # After this long, a task that outlasts its cancellation is left to itself, and its call ends.
    abandon_after_s: float | None = None

    def serve(self) -> None:
        self._overlap = Overlap(self.meter)
        self.pipes: dict[int, Pipe] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._interrupted: dict[int, Ending] = {}
        self._abandoned: set[asyncio.Task[None]] = set()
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
        """Send prints with the results, since a pipe cannot say which task wrote to it.

        The method is replaced, not the stream, which logging's handlers already hold.
        """
        write = file.write

        def tagged(text: str) -> int:
            call_id = context.task_call_id.get()
            if call_id is None or call_id not in self._tasks or os.getpid() != self.pid:
                return int(write(text))
            self.channel.send_output(call_id, stream, str.encode(text, errors="backslashreplace"))
            return len(text)

        file.write = tagged

    def _on_inbox(self) -> None:
        try:
            for _ in range(MAX_MESSAGES_AT_ONCE):
                # The invoker may have taken the message back meanwhile.
                message = self._socket.recv(protocol.MAX_MESSAGE_BYTES, _socket.MSG_DONTWAIT)
                if not message:
                    self._stop()
                    return
                self._take(message)
        except BlockingIOError:
            pass
        except Exception as error:
            self._give_up(error)

    def _take(self, message: bytes) -> None:
        call_id, encoding, kind, *_ = CALL.unpack_from(message)
        if encoding == protocol.FEED:
            if call_id in self.pipes:
                self.pipes[call_id].take(kind, message[CALL.size :])
        elif encoding == protocol.CANCEL:
            # After the task's first step, without which it would not report its end.
            event_loop.get().call_soon(self._interrupt, call_id, _CANCELLED)
        else:
            self._tasks[call_id] = event_loop.get().create_task(
                self._run_task(message), context=self._new_context()
            )

    def _interrupt(self, call_id: int, ending: Ending) -> None:
        """Cancel a call's task. Unless it returns all the same, the call ends like that."""
        if call_id not in self._tasks or call_id in self._interrupted:
            return
        self._interrupted[call_id] = ending
        if (pipe := self.pipes.get(call_id)) is not None:
            pipe.close()
        # After whatever waits on the pipe has heard that it is closed.
        event_loop.get().call_soon(self._tasks[call_id].cancel)
        if self.abandon_after_s is not None:
            event_loop.get().call_later(self.abandon_after_s, self._abandon, call_id)

    def _abandon(self, call_id: int) -> None:
        if (task := self._tasks.get(call_id)) is not None:
            # The event loop holds its tasks only weakly.
            self._abandoned.add(task)
            task.add_done_callback(self._abandoned.discard)
            self._finish(call_id, self._interrupted[call_id])

    async def _run_task(self, message: bytes) -> None:
        call_id, encoding, reply, files, timeout_s, *rest = CALL.unpack_from(message)
        attempt, index, job, _ = rest
        context.task_call_id.set(call_id)
        context.task_attempt.set((attempt, index, job))
        if reply & protocol.STREAMED:
            reply &= ~protocol.STREAMED
            self.pipes[call_id] = Pipe(self.channel, call_id)
        timer = None
        if timeout_s:
            timer = event_loop.get().call_later(timeout_s, self._time_out, call_id, timeout_s)
        try:
            self._overlap.begin(call_id)
            result = await self._produce(message, call_id, encoding, files, reply)
            self._end_if_copy(None)
            ending: Ending = (SUCCEEDED, *encode_result(result, reply))
            del result
            # A stream that has lost its end is no success, however its producer took that.
            if call_id in self.pipes:
                ending = self._interrupted.get(call_id, ending)
        except BaseException as error:
            self._end_if_copy(error)
            ending = self._interrupted.get(call_id) or self._failed(error, reply)
            ending = self._with_arguments(ending, message, error)
        if timer is not None:
            timer.cancel()
        if call_id in self._tasks:
            self._finish(call_id, ending)

    def _time_out(self, call_id: int, timeout_s: float) -> None:
        text = f"ran for more than its timeout of {timeout_s:g} s"
        self._interrupt(call_id, (FAILED, PICKLE, b"", failures.describe("timeout", text)))

    def _finish(self, call_id: int, ending: Ending) -> None:
        try:
            if (pipe := self.pipes.pop(call_id, None)) is not None:
                pipe.close()
            del self._tasks[call_id]
            self._interrupted.pop(call_id, None)
            started_s = self._overlap.running[call_id][0]
            self._save(started_s, self._tasks.keys())
            if not self._tasks and not self._clear(started_s, copy_context(), call_id):
                context.is_last_call = True
            reading, was_shared = self._overlap.end(call_id)
            if not self._send(call_id, ending, reading, protocol.SHARED * was_shared):
                self._stop()
        except Exception as error:
            self._give_up(error)

    def _produce(
        self, message: bytes, call_id: int, encoding: int, files: int, reply: int
    ) -> Awaitable[object]:
        """Begin the call. What is returned gives its result."""
        result: Awaitable[object] = self._call(message, encoding, files)
        pipe = self.pipes.get(call_id)
        return result if pipe is None else send_items_async(result, pipe, reply)
