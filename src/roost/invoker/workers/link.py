"""The invoker's ends of a worker's inbox and result stream. It trusts nothing that it reads."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fcntl import ioctl
from math import isfinite
from termios import FIONREAD
from typing import Annotated, Literal, NamedTuple

import msgspec

from roost.bus.messages import Attempt, Piece
from roost.host.files import file_in_memory
from roost.invoker.workers.sandbox import Sandbox
from roost.model.apps import FunctionSpec
from roost.model.calls import Encoding, Failure
from roost.model.limits import INLINE_RESULT_BYTES, KB, MAX_PARTS, MAX_VIEW_CHARS
from roost.model.usage import Usage
from roost.store.blobs.encrypted_arguments import read_arguments
from roost.store.blobs.files import Blobs
from roost.wire import frames
from roost.wire.workers import line, protocol
from roost.wire.workers.protocol import CALL, RESULT
from roost.wire.workers.reading import USAGE_FIELDS

_READ_BYTES = 64 * KB
_ZERO = bytes(4)
_HEADER_BYTES = RESULT.size
# A call's own blob, and the parts that its client made.
_NAMED_FILES = 1 + MAX_PARTS
_MAX_NOTE_BYTES = 2 * INLINE_RESULT_BYTES
_ENCODINGS: tuple[Encoding, ...] = ("pickle", "json", "bytes", "plain")
_CODES = {name: code for code, name in enumerate(_ENCODINGS)}
_PARTIAL = [
    tuple(name for bit, name in enumerate(USAGE_FIELDS) if mask >> bit & 1) for mask in range(256)
]


class _Note(NamedTuple):
    """A `Failure`, of the kinds that a worker can know of."""

    kind: Literal["exception", "memory", "timeout", "bad_arguments", "bad_result", "crash"]
    message: str
    type: str | None
    traceback: str | None
    is_retryable: bool = True
    arguments: Annotated[str, msgspec.Meta(max_length=MAX_VIEW_CHARS)] | None = None
    is_from_loading: bool = False


_decode_failure = msgspec.json.Decoder(_Note).decode


class ProtocolError(Exception):
    """The worker sent something that no worker sends, as when user code writes to its socket."""


class Frame(msgspec.Struct, gc=False):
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


class WorkerLink:
    def __init__(self, sandbox: Sandbox, blobs: Blobs, function: FunctionSpec) -> None:
        self._sandbox = sandbox
        self._blobs = blobs
        # What waits for room in the inbox. Other workers' calls are better off elsewhere.
        self._backlog: deque[bytes] | None = (
            deque() if function.overlaps or function.streams else None
        )
        # The calls of the last batch.
        self.batch: list[int] = []
        self._inbox, self._their_inbox = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._results, self._their_results = socket.socketpair()
        self._offers, self._their_offers = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._offers.setblocking(False)
        self._inbox.setblocking(False)
        self._results.setblocking(False)
        # The beginning of a frame.
        self._rest = b""
        self.results_fd = self._results.fileno()
        self.at_end = False
        self.their_inodes = [
            os.fstat(end.fileno()).st_ino
            for end in (self._their_inbox, self._their_results, self._their_offers)
        ]

    def hand_over(self) -> list[int]:
        """Return the worker's ends of the inbox and the result stream. The caller closes them."""
        return [os.dup(self._their_inbox.fileno()), self._their_results.detach()]

    def hand_over_offers(self) -> int:
        return self._their_offers.detach()

    def offer_line(self, end: socket.socket, function: FunctionSpec) -> None:
        """Send a caller its end of a line to a fused function. Raises OSError."""
        offer = line.OFFER.pack(function.retries) + function.name.encode()
        socket.send_fds(self._offers, [offer], [end.fileno()])

    def post_line(self, end: socket.socket) -> None:
        """Send an idle worker its end of a line. Raises OSError, after which it must be stopped."""
        self._inbox.send(CALL.pack(0, protocol.SERVE, 0, False, 0, *protocol.FIRST_ALONE))
        socket.send_fds(self._inbox, [b"."], [end.fileno()])

    def post(self, attempt: Attempt) -> bool:
        """Put a call in the worker's inbox. Returns False if the inbox is full."""
        try:
            if attempt.arguments.is_encrypted:
                # An action's large arguments belong on no disk.
                plain = read_arguments(self._blobs, attempt.arguments)
                self._send_with_file(_header(attempt, 0), plain)
            else:
                self._send(self._message(attempt))
        except BlockingIOError:
            return False
        return True

    def post_batch(self, attempts: list[Attempt]) -> bool:
        """Like `post`, in one message, so that the worker takes all of the calls or none."""
        self.batch = [attempt.call for attempt in attempts]
        header = CALL.pack(self.batch[0], protocol.BATCH, 0, False, 0, *protocol.FIRST_ALONE)
        body = frames.pack([self._message(attempt) for attempt in attempts])
        try:
            if len(header) + len(body) > protocol.MAX_MESSAGE_BYTES:
                self._send_with_file(header, body)
            else:
                self._send(header + body)
        except BlockingIOError:
            return False
        return True

    def post_cancel(self, call: int) -> None:
        with suppress(BrokenPipeError):
            self._send(CALL.pack(call, protocol.CANCEL, 0, False, 0, *protocol.FIRST_ALONE))

    def post_piece(self, piece: Piece) -> None:
        header = CALL.pack(piece.call, protocol.FEED, piece.kind, False, 0, *protocol.FIRST_ALONE)
        with suppress(BrokenPipeError):
            self._send(header + piece.data)

    def _message(self, attempt: Attempt) -> bytes:
        _, _, data, blob, parts, _ = attempt.arguments
        if not (blob or parts):
            return _header(attempt, 0) + data
        files = [each.blob for each in attempt.arguments.blobs]
        paths = self._sandbox.offer_arguments(attempt.call, files)[:_NAMED_FILES]
        return _header(attempt, len(paths)) + b"\0".join([*paths, data])

    def _send_with_file(self, header: bytes, data: bytes) -> None:
        with file_in_memory("roost-arguments", data) as fd:
            socket.send_fds(self._inbox, [header], [fd])

    def _send(self, message: bytes) -> None:
        if self._backlog:
            self._backlog.append(message)
            return
        try:
            self._inbox.send(message)
        except BlockingIOError:
            if self._backlog is None:
                raise
            self._backlog.append(message)
            asyncio.get_running_loop().add_writer(self._inbox.fileno(), self._send_backlog)

    def _send_backlog(self) -> None:
        with suppress(BlockingIOError):
            while self._backlog:
                self._inbox.send(self._backlog[0])
                self._backlog.popleft()
            asyncio.get_running_loop().remove_writer(self._inbox.fileno())

    def _take_backlog(self) -> list[bytes]:
        taken = list(self._backlog or ())
        if self._backlog:
            self._backlog.clear()
            asyncio.get_running_loop().remove_writer(self._inbox.fileno())
        return taken

    def hang_up(self) -> bool:
        """Close the inbox, which tells the worker to retire. Returns whether it could be told."""
        self._take_backlog()
        self._inbox.shutdown(socket.SHUT_WR)
        return True

    def take_back(self) -> list[int]:
        """Empty the inbox. Each call in it goes either to the worker or into this list."""
        headers, calls = [], []
        with suppress(BlockingIOError):
            # The descriptor's blocking mode is shared with the worker, so it is left alone.
            while (
                len(header := self._their_inbox.recv(CALL.size, socket.MSG_DONTWAIT)) == CALL.size
            ):
                headers.append(header)
        for call, encoding, *_ in map(CALL.unpack_from, (*headers, *self._take_backlog())):
            if encoding == protocol.BATCH:
                calls += self.batch
            elif encoding not in (protocol.CANCEL, protocol.FEED):
                calls.append(call)
        return calls

    def acknowledge(self, *, stands: bool) -> None:
        with suppress(OSError):
            self._results.send(protocol.ACKNOWLEDGED if stands else protocol.OVERRULED)

    def has_untaken(self) -> bool:
        """Whether messages wait in the inbox."""
        return ioctl(self._their_inbox, FIONREAD, _ZERO) != _ZERO

    def has_unread(self) -> bool:
        try:
            return bool(self._results.recv(1, socket.MSG_PEEK))
        except OSError:
            return False

    def frames(self) -> Iterator[Frame]:
        """The results that have arrived whole. Raises ProtocolError."""
        more = True
        while more:
            try:
                data = self._results.recv(_READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self.at_end, more = not data, len(data) == _READ_BYTES
            data, self._rest = self._rest + data, b""
            at, size_bytes = 0, len(data)
            while (value_at := at + _HEADER_BYTES) <= size_bytes:
                (call, event, flags, encoding, started_s, run_s, cpu_s, wait_s, io, net, peak,
                 partial, value_bytes, note_bytes) = RESULT.unpack_from(data, at)  # fmt: skip
                if (
                    event > protocol.PIECE
                    or encoding >= len(_ENCODINGS)
                    or value_bytes > INLINE_RESULT_BYTES
                    or note_bytes > _MAX_NOTE_BYTES
                    or not isfinite(started_s + run_s + cpu_s + wait_s)
                ):
                    self._rest = data[at:value_at]
                    raise ProtocolError
                note_at = value_at + value_bytes
                if note_at + note_bytes > size_bytes:
                    break
                at = note_at + note_bytes
                usage = Usage(
                    cpu_s if cpu_s >= 0.0 else None, wait_s if wait_s >= 0.0 else None,
                    io if io >= 0 else None, net if net >= 0 else None, peak if peak >= 0 else None,
                    _PARTIAL[partial], flags & protocol.SHARED != 0,
                )  # fmt: skip
                yield Frame(
                    call, event, flags, _ENCODINGS[encoding], started_s, run_s, usage,
                    data[value_at:note_at], data[note_at:at],
                )  # fmt: skip
            self._rest = data[at:]

    def close(self) -> None:
        self._take_backlog()
        own = (self._inbox, self._results, self._offers)
        for end in (*own, self._their_inbox, self._their_results, self._their_offers):
            end.close()


def _header(attempt: Attempt, files: int) -> bytes:
    return CALL.pack(
        attempt.call,
        _CODES[attempt.arguments.encoding],
        _CODES[attempt.reply] | protocol.STREAMED * attempt.is_streamed,
        files,
        attempt.timeout_s or 0,
        attempt.number,
        -1 if attempt.job_index is None else attempt.job_index,
        attempt.job.encode() if attempt.job else b"",
        attempt.threads,
    )
