"""The invoker's ends of a worker's inbox and result stream. It trusts nothing that it reads."""

import math
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from roost.bus.messages import Attempt
from roost.invoker.workers.memory_files import file_in_memory
from roost.model.apps import FunctionSpec
from roost.model.calls import Encoding, Failure
from roost.model.limits import INLINE_RESULT_BYTES, KB
from roost.model.usage import Usage
from roost.wire import line, protocol
from roost.wire.protocol import CALL, RESULT
from roost.wire.reading import USAGE_FIELDS

_READ_BYTES = 64 * KB
_ENCODINGS: tuple[Encoding, ...] = ("pickle", "json", "bytes", "plain")
_CODES = {name: code for code, name in enumerate(_ENCODINGS)}
_PARTIAL = [
    tuple(name for bit, name in enumerate(USAGE_FIELDS) if mask >> bit & 1) for mask in range(256)
]


class _Note(NamedTuple):
    """A `Failure`, of the kinds that a worker can know of."""

    kind: Literal["exception", "memory", "timeout", "bad_result", "crash"]
    message: str
    type: str | None
    traceback: str | None
    is_retryable: bool = True


_decode_failure = msgspec.json.Decoder(_Note).decode


class Garbled(Exception):
    """The worker sent something that no worker sends, as when user code writes to its socket."""


class Frame(NamedTuple):
    call: int
    event: int
    flags: int
    encoding: Encoding
    started_s: float
    run_s: float
    usage: Usage
    value: bytes
    note: bytes


def read_failure(note: bytes) -> Failure:
    try:
        return Failure(*_decode_failure(note))
    except (msgspec.MsgspecError, UnicodeError):
        return Failure("crash", "the worker's account of its failure could not be read")


def _header(attempt: Attempt, is_path: bool) -> bytes:
    return CALL.pack(
        attempt.call,
        _CODES[attempt.arguments.encoding],
        _CODES[attempt.reply],
        is_path,
        attempt.timeout_s or 0,
        attempt.number,
        -1 if attempt.job_index is None else attempt.job_index,
        attempt.job.encode() if attempt.job else b"",
    )


class Link:
    def __init__(self) -> None:
        self._inbox, self._their_inbox = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._results, self._their_results = socket.socketpair()
        self._offers, self._their_offers = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._offers.setblocking(False)
        self._inbox.setblocking(False)
        self._results.setblocking(False)
        self._buffer = bytearray()
        self.results_fd = self._results.fileno()
        self.at_end = False
        self.their_inodes = [
            os.fstat(end.fileno()).st_ino
            for end in (self._their_inbox, self._their_results, self._their_offers)
        ]

    def hand_over(self) -> list[int]:
        """The worker's two ends, which are the caller's to close."""
        return [os.dup(self._their_inbox.fileno()), self._their_results.detach()]

    def hand_over_offers(self) -> int:
        return self._their_offers.detach()

    def offer_line(self, end: socket.socket, function: FunctionSpec) -> None:
        """Raises OSError."""
        offer = line.OFFER.pack(function.retries) + function.name.encode()
        socket.send_fds(self._offers, [offer], [end.fileno()])

    def post_line(self, end: socket.socket) -> None:
        """To an idle worker. Raises OSError, after which it must be stopped."""
        self._inbox.send(CALL.pack(0, protocol.SERVE, 0, False, 0, *protocol.FIRST_ALONE))
        socket.send_fds(self._inbox, [b"."], [end.fileno()])

    def post(self, attempt: Attempt, path: bytes | None) -> bool:
        """False if the inbox is full. `path` is that of its arguments, if they are a blob."""
        try:
            self._inbox.send(_header(attempt, bool(path)) + (path or attempt.arguments.data))
        except BlockingIOError:
            return False
        return True

    def post_in_memory(self, attempt: Attempt, arguments: bytes) -> bool:
        """Like `post`, for an action's large arguments, which belong on no disk."""
        with file_in_memory("roost-arguments", arguments) as fd:
            try:
                socket.send_fds(self._inbox, [_header(attempt, False)], [fd])
            except BlockingIOError:
                return False
        return True

    def post_cancel(self, call: int) -> None:
        # If the inbox is full the worker is stuck, and will be killed for that.
        with suppress(BlockingIOError):
            self._inbox.send(CALL.pack(call, protocol.CANCEL, 0, False, 0, *protocol.FIRST_ALONE))

    def hang_up(self) -> None:
        """The worker finds its inbox at an end, and retires."""
        self._inbox.shutdown(socket.SHUT_WR)

    def take_back(self) -> list[int]:
        """Empty the inbox. Each call in it goes either to the worker or into this list."""
        calls = []
        with suppress(BlockingIOError):
            # The descriptor's blocking mode is shared with the worker, so it is left alone.
            while (
                len(header := self._their_inbox.recv(CALL.size, socket.MSG_DONTWAIT)) == CALL.size
            ):
                call, encoding, *_ = CALL.unpack(header)
                if encoding != protocol.CANCEL:
                    calls.append(call)
        return calls

    def acknowledge(self, *, stands: bool) -> None:
        with suppress(OSError):
            self._results.send(protocol.ACKNOWLEDGED if stands else protocol.OVERRULED)

    def has_unread(self) -> bool:
        try:
            return bool(self._results.recv(1, socket.MSG_PEEK))
        except OSError:
            return False

    def frames(self) -> Iterator[Frame]:
        """The results that have arrived whole."""
        buffer = self._buffer
        more = True
        while more:
            try:
                data = self._results.recv(_READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self.at_end = not data
            more = len(data) == _READ_BYTES
            buffer += data
            while len(buffer) >= RESULT.size and (frame := self._cut_frame()) is not None:
                yield frame

    def close(self) -> None:
        own = (self._inbox, self._results, self._offers)
        for end in (*own, self._their_inbox, self._their_results, self._their_offers):
            end.close()

    def _cut_frame(self) -> Frame | None:
        buffer = self._buffer
        (call, event, flags, encoding, started_s, run_s, cpu_s, wait_s, io, net, peak, partial,
         value_bytes, note_bytes) = RESULT.unpack_from(buffer)  # fmt: skip
        if (
            event > protocol.SPOILED
            or encoding >= len(_ENCODINGS)
            or value_bytes > INLINE_RESULT_BYTES
            or note_bytes > 2 * INLINE_RESULT_BYTES
            or not math.isfinite(started_s + run_s + cpu_s + wait_s)
        ):
            raise Garbled
        value_end = RESULT.size + value_bytes
        if len(buffer) < value_end + note_bytes:
            return None
        value = bytes(buffer[RESULT.size : value_end])
        note = bytes(buffer[value_end : value_end + note_bytes])
        del buffer[: value_end + note_bytes]
        usage = Usage(
            cpu_s if cpu_s >= 0 else None,
            wait_s if wait_s >= 0 else None,
            io if io >= 0 else None,
            net if net >= 0 else None,
            peak if peak >= 0 else None,
            _PARTIAL[partial],
            bool(flags & protocol.SHARED),
        )
        return Frame(call, event, flags, _ENCODINGS[encoding], started_s, run_s, usage, value, note)
