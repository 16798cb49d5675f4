"""A worker's loop: take a call, run and measure it, send the result."""

from __future__ import annotations

import fcntl
import os
import sys
import termios
from collections.abc import Callable
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from roost.model.limits import INLINE_RESULT_BYTES, MB
from roost.sdk.context import context
from roost.wire import protocol
from roost.wire.protocol import CALL, FAILED, PICKLE, RESULT, SUCCEEDED
from roost.worker import failures
from roost.worker.meter import Meter
from roost.worker.payloads import BadResult, decode_arguments, encode_result

if TYPE_CHECKING:
    import asyncio

_NO_READING = (0.0, 0.0, 0.0, 0.0, 0, 0, 0, 0)
_ZERO = bytes(4)


class Channel:
    """The worker's ends of its links to the invoker."""

    def __init__(self, inbox: int, results: int, pipes: tuple[int, int]) -> None:
        self._inbox = inbox
        self._results = results
        # Not 1 and 2, which user code may point elsewhere.
        self._pipes = pipes

    def receive(self) -> bytes:
        """Empty once the invoker has gone."""
        return os.read(self._inbox, protocol.MAX_DATAGRAM_BYTES // 2)

    def announce(self, failure: bytes = b"") -> None:
        event = protocol.NOT_READY if failure else protocol.READY
        self.send(0, event, 0, PICKLE, _NO_READING, b"", failure)

    def send(
        self,
        call_id: int,
        event: int,
        flags: int,
        encoding: int,
        reading: tuple[float, ...],
        value: bytes,
        note: bytes,
    ) -> None:
        if self._has_unread_output():
            flags |= protocol.OUTPUT_PENDING
        header = RESULT.pack(call_id, event, flags, encoding, *reading, len(value), len(note))
        unsent = memoryview(b"".join((header, value, note)))
        while unsent:
            unsent = unsent[os.write(self._results, unsent) :]
        if flags & protocol.OUTPUT_PENDING:
            os.read(self._results, 1)

    def _has_unread_output(self) -> bool:
        for stream in (sys.stdout, sys.stderr):
            # The app may have replaced it with one that buffers, or closed it.
            try:  # noqa: SIM105 - suppress() would cost more than the flush
                stream.flush()
            except Exception:
                pass
        stdout, stderr = self._pipes
        return (
            fcntl.ioctl(stdout, termios.FIONREAD, _ZERO) != _ZERO
            or fcntl.ioctl(stderr, termios.FIONREAD, _ZERO) != _ZERO
        )


class Runner:
    def __init__(
        self, function: Callable[..., Any], channel: Channel, meter: Meter, setup: dict[str, Any]
    ) -> None:
        self._function = function
        self._channel = channel
        self._meter = meter
        self._setup = setup
        self._pid = os.getpid()
        self._loop: asyncio.AbstractEventLoop | None = None

    def serve(self) -> None:
        self._channel.announce()
        while (message := self._channel.receive()) and self._run(message):
            pass

    def _run(self, message: bytes) -> bool:
        """False if this worker must not run another call."""
        call_id, encoding, reply, is_path = CALL.unpack_from(message)
        context.call_id = call_id
        # Unpickling can run user code, so the call has begun before it.
        self._meter.begin(call_id)
        event, encoding, value, note = self._attempt(message[CALL.size :], encoding, reply, is_path)
        if os.getpid() != self._pid:
            # The function forked, and this is the copy.
            return False
        reading = self._meter.end()
        context.call_id = None

        flags = 0
        limit_mb = self._setup["polled_memory_mb"]
        if limit_mb and reading.peak_memory_bytes > limit_mb * MB:
            # It rose and fell between two of the invoker's looks.
            text = (
                f"used {reading.peak_memory_bytes / MB:,.0f} MB, over its limit of {limit_mb:,} MB"
            )
            event, flags, value, note = (
                FAILED,
                protocol.LAST,
                b"",
                failures.describe("memory", text),
            )
        elif len(value) > INLINE_RESULT_BYTES:
            try:
                self._spool(call_id, value)
                flags = protocol.SPOOLED
            except OSError as error:
                text = f"the result ({len(value):,} bytes) cannot be stored: {error.strerror}"
                event, note = FAILED, failures.describe("bad_result", text)
            value = b""
        self._channel.send(call_id, event, flags, encoding, reading, value, note)
        return not flags & protocol.LAST

    def _attempt(
        self, data: bytes, encoding: int, reply: int, is_path: bool
    ) -> tuple[int, int, bytes, bytes]:
        try:
            if is_path:
                with open(data, "rb") as file:
                    data = file.read()
            args, kwargs = decode_arguments(encoding, data)
            del data
            result = self._function(*args, **kwargs)
            if type(result) is CoroutineType:
                result = self._event_loop().run_until_complete(result)
            return SUCCEEDED, *encode_result(result, reply)
        except BadResult as error:
            return FAILED, PICKLE, b"", failures.describe("bad_result", str(error))
        except BaseException as error:
            note = failures.describe_exception(error, self._setup["root"], self._setup["origin"])
            return (
                FAILED,
                PICKLE,
                failures.pickle_exception(error) if reply == PICKLE else b"",
                note,
            )

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        # One loop for the worker's life, so that clients kept between calls stay usable.
        if self._loop is None:
            import asyncio

            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._loop

    def _spool(self, call_id: int, value: bytes) -> None:
        name = protocol.spool_name(self._setup["worker"], call_id)
        with open(os.path.join(self._setup["spool"], name), "wb") as file:
            file.write(value)
