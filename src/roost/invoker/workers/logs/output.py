"""A worker's standard output and error, as bounded logs of valid text, one a call."""

import asyncio
import codecs
import fcntl
import os
import select
import sys
import termios
from collections import deque
from collections.abc import Callable

from roost.invoker.workers.logs.redaction import Redactor, StreamRedactor
from roost.model.calls import Stream
from roost.model.limits import MAX_LOG_BYTES

# How a call began and how it ended both matter, so a long log loses its middle.
TAIL_BYTES = MAX_LOG_BYTES // 4
HEAD_BYTES = MAX_LOG_BYTES - TAIL_BYTES
# How long a few bytes that may begin a secret wait for the rest.
HOLD_S = 0.3
# While the tail is held back, so much of its end is sent at most so often.
PREVIEW_BYTES, PREVIEW_EVERY_S = 8192, 2.0

_Decoder = codecs.getincrementaldecoder("utf-8")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class CallLog:
    """Emits the head as it comes, and the tail on `flush`. No cut falls inside a character."""

    def __init__(
        self, call: int, emit: Callable[[int, Stream, str], None], head_bytes: int = HEAD_BYTES
    ) -> None:
        self.call = call
        self.preview: Callable[[int, str], None] | None = None
        self._preview_timer: asyncio.TimerHandle | None = None
        self._emit = emit
        self._decoders = {"stdout": _Decoder("replace"), "stderr": _Decoder("replace")}
        self._head_left_bytes = head_bytes
        self._tail: deque[tuple[Stream, bytes]] = deque()
        self._tail_bytes = self._cut_bytes = 0

    def add(self, stream: Stream, data: bytes) -> None:
        head, rest = data[: self._head_left_bytes], data[self._head_left_bytes :]
        self._head_left_bytes -= len(head)
        self._write(stream, head)
        if not rest:
            return
        self._tail.append((stream, rest))
        self._tail_bytes += len(rest)
        if self.preview is not None and self._preview_timer is None:
            later = asyncio.get_running_loop().call_later
            self._preview_timer = later(PREVIEW_EVERY_S, self._send_preview, self.preview)
        while (excess_bytes := self._tail_bytes - TAIL_BYTES) > 0:
            oldest_stream, oldest = self._tail.popleft()
            if len(oldest) > excess_bytes:
                self._tail.appendleft((oldest_stream, oldest[excess_bytes:]))
            self._tail_bytes -= min(len(oldest), excess_bytes)
            self._cut_bytes += min(len(oldest), excess_bytes)

    def _send_preview(self, preview: Callable[[int, str], None]) -> None:
        self._preview_timer, end = None, b""
        for _, data in reversed(self._tail):
            if len(end := data[-PREVIEW_BYTES:] + end) >= PREVIEW_BYTES:
                break
        preview(self.call, end[-PREVIEW_BYTES:].decode(errors="ignore"))

    def flush(self) -> None:
        if self._preview_timer is not None:
            self._preview_timer.cancel()
            self._preview_timer = None
        torn = set(self._decoders) if self._cut_bytes else set()
        if torn:
            self.mark_cut(self._tail[0][0], f"\n[roost: {self._cut_bytes:,} bytes of output cut]\n")
        for stream, data in self._tail:
            if stream in torn and (data := data.lstrip(_CONTINUATION_BYTES)):
                torn.discard(stream)
            self._write(stream, data)
        self._tail.clear()
        self._tail_bytes = self._cut_bytes = 0
        self._write("stdout", b"", final=True)
        self._write("stderr", b"", final=True)

    def mark_cut(self, stream: Stream, notice: str) -> None:
        """Emit a notice in place of output that was cut, and drop any character that was torn."""
        for decoder in self._decoders.values():
            decoder.reset()
        self._emit(self.call, stream, notice)

    def _write(self, stream: Stream, data: bytes, *, final: bool = False) -> None:
        if text := self._decoders[stream].decode(data, final):
            self._emit(self.call, stream, text)


class MaskedLog(CallLog):
    """The log of a function with secrets, which are masked before it is decoded or cut."""

    def __init__(
        self, call: int, emit: Callable[[int, Stream, str], None], redactor: Redactor
    ) -> None:
        super().__init__(call, emit)
        self._streams: dict[Stream, StreamRedactor] = {
            "stdout": StreamRedactor(redactor),
            "stderr": StreamRedactor(redactor),
        }
        self._timer: asyncio.TimerHandle | None = None

    def add(self, stream: Stream, data: bytes) -> None:
        super().add(stream, self._streams[stream].feed(data))
        self._stop_timer()
        if any(each.is_holding for each in self._streams.values()):
            self._timer = asyncio.get_running_loop().call_later(HOLD_S, self._release, True)

    def flush(self) -> None:
        self._release(only_harmless=False)
        super().flush()

    def _release(self, only_harmless: bool) -> None:
        self._stop_timer()
        for stream, redactor in self._streams.items():
            super().add(stream, redactor.release(only_harmless=only_harmless))

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class ActionLog(CallLog):
    """The log of an OpenWhisk action, which has its own limit and loses its end."""

    def __init__(
        self, call: int, emit: Callable[[int, Stream, str], None], limit_bytes: int
    ) -> None:
        super().__init__(call, emit, head_bytes=limit_bytes)
        self._limit_bytes = self._left_bytes = limit_bytes
        self._is_cut = limit_bytes == 0
        self._stderr_in_line = False

    def add(self, stream: Stream, data: bytes) -> None:
        if self._is_cut:
            return
        self._is_cut = len(data) > self._left_bytes
        kept = data[: self._left_bytes]
        self._left_bytes -= len(kept)
        if kept and stream == "stderr":
            self._stderr_in_line = not kept.endswith(b"\n")
        super().add(stream, kept)
        if self._is_cut:
            limit = f"{self._limit_bytes:,} bytes"
            warning = f"Logs were truncated because they exceed the limit of {limit}.\n"
            self.mark_cut("stderr", f"\n{warning}" if self._stderr_in_line else warning)


class OutputPipes:
    """Reads the two pipes, and gives each byte to the call that wrote it.

    A worker whose call ends with bytes still in a pipe waits until they are read. So: count the
    bytes, then take in the results that have arrived, and the bytes belong to the call that is
    then first in line.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        guarded: Callable[..., None],
        take_results: Callable[[], None],
        current_call: Callable[[], int],
        new_log: Callable[[int], CallLog],
    ) -> None:
        self._loop = loop
        self._guarded = guarded
        self._take_results = take_results
        self._current_call = current_call
        self._new_log = new_log
        self._log: CallLog | None = None
        # Whether anything has been logged since `end_call`.
        self.is_unflushed = False
        self._drains = 0
        self._fds: dict[Stream, int] = {}

    def open(self, stream: Stream) -> int:
        """Open a stream's pipe, and return its writing end, which the caller closes."""
        self._fds[stream], writing = os.pipe()
        os.set_blocking(self._fds[stream], False)
        self._loop.add_reader(self._fds[stream], self._guarded, self._on_readable, stream)
        return writing

    def drain(self) -> None:
        self._drains += 1
        for stream, fd in self._fds.items():
            self._read(stream, _unread_bytes(fd))

    def add(self, stream: Stream, data: bytes) -> None:
        call = self._current_call()
        if self._log is None or self._log.call != call:
            self.end_call()
            self._log = self._new_log(call)
        self._log.add(stream, data)
        self.is_unflushed = True

    def end_call(self) -> None:
        # The log stays open for what the call's threads and children write later.
        self.is_unflushed = False
        if self._log is not None:
            self._log.flush()

    def close(self) -> None:
        while self._fds:
            _, fd = self._fds.popitem()
            self._loop.remove_reader(fd)
            os.close(fd)
        self.end_call()

    def _on_readable(self, stream: Stream) -> None:
        fd = self._fds[stream]
        size_bytes = _unread_bytes(fd)
        if not size_bytes:
            poll = select.poll()
            poll.register(fd, select.POLLIN)
            if poll.poll(0) == [(fd, select.POLLHUP)]:
                self._loop.remove_reader(fd)
            return
        drains = self._drains
        self._take_results()
        if drains == self._drains:
            self._read(stream, size_bytes)

    def _read(self, stream: Stream, size_bytes: int) -> None:
        if size_bytes:
            self.add(stream, os.read(self._fds[stream], size_bytes))


def _unread_bytes(fd: int) -> int:
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
