"""The worker's ends of its links to the invoker."""

from __future__ import annotations

import _socket
import sys
from _thread import RLock
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import ioctl

# Not those of `os`, which an app may replace, as eventlet and mocks do.
from posix import read, write
from termios import FIONREAD
from time import monotonic

from roost.wire.borrowing import borrow
from roost.wire.workers import protocol
from roost.wire.workers.protocol import CALL, MAX_MESSAGE_BYTES, PICKLE, RESULT

_NO_READING = (0.0, 0.0, 0.0, 0.0, 0, 0, 0, 0)
_ZERO = bytes(4)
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
        # Calls that arrived while a stream was waiting for its reader.
        self._early: list[bytes] = []
        # While it is corked: what has yet to be written.
        self._held: list[bytes] | None = None

    def receive(self) -> bytes:
        """Wait for the inbox's next message, which is empty once the invoker has gone."""
        return self._early.pop(0) if self._early else read(self.inbox, MAX_MESSAGE_BYTES)

    def receive_piece(self, call_id: int, *, wait: bool) -> tuple[int, bytes] | None:
        """The kind and the bytes of the next piece for the running call, if one has come.

        The kind is CANCEL if the call is to stop.
        """
        inbox = borrow(self.inbox)
        while True:
            try:
                message = inbox.recv(MAX_MESSAGE_BYTES, 0 if wait else _socket.MSG_DONTWAIT)
            except BlockingIOError:
                return None
            if not message:
                return protocol.CANCEL, b""
            call, encoding, kind, *_ = CALL.unpack_from(message)
            if encoding not in (protocol.FEED, protocol.CANCEL):
                self._early.append(message)
            elif call == call_id:
                return kind if encoding == protocol.FEED else encoding, message[CALL.size :]

    def receive_descriptor(self) -> int | None:
        """Receive a descriptor from the inbox, or None if this process has no room for it."""
        return self._receive_with_descriptor(1)[1]

    def receive_with_file(self) -> bytes:
        """Like `receive`, followed by the contents of the file that came with it, if one did."""
        message, fd = self._receive_with_descriptor(MAX_MESSAGE_BYTES)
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
        """Send what a call printed. `stream` is 0 for standard output and 1 for standard error."""
        for start in range(0, len(data), protocol.MAX_DATAGRAM_BYTES):
            part = data[start : start + protocol.MAX_DATAGRAM_BYTES]
            header = RESULT.pack(call_id, protocol.OUTPUT, 0, stream, *_NO_READING, len(part), 0)
            self._write(header + part)

    def send_piece(self, call_id: int, kind: int, data: bytes) -> None:
        header = RESULT.pack(call_id, protocol.PIECE, kind, PICKLE, *_NO_READING, len(data), 0)
        self._write(header + data)

    @contextmanager
    def corked(self) -> Iterator[None]:
        """Send all of the block's results at once, so that one commit can store them."""
        self._held = []
        try:
            yield
        finally:
            self._uncork()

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
        """Send a result. Returns False if the invoker, asked to confirm it, has overruled it."""
        _flush_streams()
        for pipe in self._pipes:
            ioctl(pipe, FIONREAD, self._unread)
            if self._unread != _ZERO:
                flags |= protocol.OUTPUT_PENDING
        header = RESULT.pack(call_id, event, flags, encoding, *reading, len(value), len(note))
        self._write(b"".join((header, value, note)))
        if flags & (protocol.OUTPUT_PENDING | protocol.UNCONFIRMED):
            if self._held:
                self._uncork()
                self._held = []
            return read(self._results, 1) == protocol.ACKNOWLEDGED
        return True

    def _uncork(self) -> None:
        held, self._held = self._held, None
        if held:
            self._write(b"".join(held))

    def _write(self, data: bytes) -> None:
        if self._held is not None:
            self._held.append(data)
            return
        with self._writing:
            sent_bytes = write(self._results, data)
            while sent_bytes < len(data):
                sent_bytes += write(self._results, memoryview(data)[sent_bytes:])
