"""The worker's ends of its links to the invoker."""

from __future__ import annotations

import _socket
import sys
from _thread import RLock
from contextlib import suppress
from fcntl import ioctl

# Not those of `os`, which an app may replace, as eventlet and mocks do.
from posix import read, write
from termios import FIONREAD
from time import monotonic

from roost.wire.borrowing import borrow
from roost.wire.workers import protocol
from roost.wire.workers.protocol import PICKLE, RESULT

_NO_READING = (0.0, 0.0, 0.0, 0.0, 0, 0, 0, 0)
_ZERO = bytes(4)
_MESSAGE_BYTES = protocol.MAX_DATAGRAM_BYTES // 2
# On both of a zygote's streams: what follows is its setup's, and belongs in a call's log.
SETUP_MARK = b"\0roost: setup\0"


def mark_setup_output() -> None:
    """Separate what a zygote's setup prints from what its import has printed."""
    _flush_streams()
    for fd in (1, 2):
        with suppress(OSError):
            write(fd, SETUP_MARK)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        # The app may have replaced it with one that buffers, or closed it.
        try:  # noqa: SIM105 - suppress() would cost more than the flush
            stream.flush()
        except Exception:
            pass


class Channel:
    def __init__(self, inbox: int, results: int, pipes: tuple[int, int]) -> None:
        self.inbox = inbox
        self._results = results
        # Not 1 and 2, which user code may point elsewhere.
        self._pipes = pipes
        # Threads may print while a result is on its way.
        self._writing = RLock()
        # `ioctl` is twice as fast with a buffer that it can write to.
        self._unread = bytearray(_ZERO)

    def receive(self) -> bytes:
        """Empty once the invoker has gone."""
        return read(self.inbox, _MESSAGE_BYTES)

    def receive_descriptor(self) -> int | None:
        """None if this process has no room for it."""
        return self._receive_with_descriptor(1)[1]

    def receive_with_file(self) -> bytes:
        """Like `receive`, followed by the contents of the file that came with it, if one did."""
        message, fd = self._receive_with_descriptor(_MESSAGE_BYTES)
        if fd is None:
            return message
        with open(fd, "rb") as file:
            return message + file.read()

    def _receive_with_descriptor(self, max_bytes: int) -> tuple[bytes, int | None]:
        message, ancillary, _, _ = borrow(self.inbox).recvmsg(
            max_bytes, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC
        )
        return message, memoryview(ancillary[0][2]).cast("i")[0] if ancillary else None

    def tell(self, event: int, call_id: int = 0, value: bytes = b"", note: bytes = b"") -> None:
        reading = (monotonic(), *_NO_READING[1:])
        header = RESULT.pack(call_id, event, 0, PICKLE, *reading, len(value), len(note))
        self._write(b"".join((header, value, note)))

    def announce(self, failure: bytes = b"") -> None:
        event = protocol.NOT_READY if failure else protocol.READY
        self.send(0, event, 0, PICKLE, _NO_READING, b"", failure)

    def send_output(self, call_id: int, stream: int, data: bytes) -> None:
        """`stream` is 0 for standard output and 1 for standard error."""
        for start in range(0, len(data), protocol.MAX_DATAGRAM_BYTES):
            part = data[start : start + protocol.MAX_DATAGRAM_BYTES]
            header = RESULT.pack(call_id, protocol.OUTPUT, 0, stream, *_NO_READING, len(part), 0)
            self._write(header + part)

    def send(
        self,
        call_id: int,
        event: int,
        flags: int,
        encoding: int,
        reading: tuple[float, ...],
        value: bytes,
        note: bytes,
    ) -> bool:
        """False if the invoker was asked, and does not let the result stand."""
        _flush_streams()
        for pipe in self._pipes:
            ioctl(pipe, FIONREAD, self._unread)
            if self._unread != _ZERO:
                flags |= protocol.OUTPUT_PENDING
        header = RESULT.pack(call_id, event, flags, encoding, *reading, len(value), len(note))
        self._write(b"".join((header, value, note)))
        if flags & (protocol.OUTPUT_PENDING | protocol.UNCONFIRMED):
            return read(self._results, 1) == protocol.ACKNOWLEDGED
        return True

    def _write(self, data: bytes) -> None:
        with self._writing:
            sent_bytes = write(self._results, data)
            while sent_bytes < len(data):
                sent_bytes += write(self._results, memoryview(data)[sent_bytes:])
