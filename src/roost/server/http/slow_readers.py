"""Bounds what slow clients cost: their replies wait in memory, then on disk, and not for ever.

A client that keeps reading is served however slowly, so long as its tenant's replies fit.
"""

import asyncio
import fcntl
import socket
import struct
import termios
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from roost.api.http.slow_readers import slow_readers
from roost.api.http.tenancy import ANONYMOUS
from roost.model import events
from roost.model.limits import MB
from roost.policy.allotment import Allotment
from roost.server.http.spool import PIECE_BYTES, Slot, Spool

MAX_MEMORY_BYTES = 16 * MB
MAX_SPOOLED_BYTES = 1024 * MB
# TCP shows a reader's progress in steps of up to about 100 KB, so this must be long.
STALLED_FOR_S = 60.0

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Reader:
    """Tracks how fast one connection's client reads its replies."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        # That of its latest request.
        self.tenant = ANONYMOUS
        self.writes = 0
        # Its reply is bounded by a window, and it may take as long as it likes over an item.
        self.may_stall = False
        # At the last look, it had taken some of a reply that was waiting at the look before.
        self.is_steady = False
        self._seen_writes = self._seen_queued_bytes = 0
        self._moved_s = 0.0

    def look(self, now_s: float) -> float:
        """Return for how long the client has had bytes waiting without taking any."""
        seen = (self._seen_writes, self._seen_queued_bytes)
        if seen == (self.writes, 0) or self.may_stall:
            return 0.0
        self._seen_writes, self._seen_queued_bytes = self.writes, self._queued_bytes()
        if seen == (self._seen_writes, self._seen_queued_bytes):
            self.is_steady = False
        else:
            self.is_steady, self._moved_s = bool(seen[1]), now_s
        return now_s - self._moved_s

    def drop(self) -> None:
        # After an ordinary close, the kernel would go on holding what it has yet to send.
        with suppress(OSError):
            if (link := self.transport.get_extra_info("socket")) is not None:
                link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.transport.abort()

    def _queued_bytes(self) -> int:
        """The bytes that wait in the transport's buffer and in the kernel's."""
        link = self.transport.get_extra_info("socket")
        if link is None or link.fileno() < 0:
            return 0
        (in_kernel,) = struct.unpack("i", fcntl.ioctl(link.fileno(), termios.TIOCOUTQ, bytes(4)))
        return int(in_kernel) + self.transport.get_write_buffer_size()


class Unsent:
    """The rest of a reply, in pieces. Each counts in an allotment until it is taken."""

    def __init__(self, reader: Reader, allotment: Allotment, spool: Spool) -> None:
        self.tenant = reader.tenant
        self.pieces: deque[bytes | Slot] = deque()
        self._allotment = allotment
        self._spool = spool

    def add(self, piece: bytes | Slot) -> None:
        self.pieces.append(piece)
        self._count(piece, 1)

    def take(self) -> bytes:
        piece = self.pieces[0]
        data = self._spool.get(piece) if isinstance(piece, Slot) else piece
        self._free_first()
        return data

    def clear(self) -> None:
        while self.pieces:
            self._free_first()

    def _free_first(self) -> None:
        self._count(piece := self.pieces.popleft(), -1)
        if isinstance(piece, Slot):
            self._spool.free(piece)

    def _count(self, piece: bytes | Slot, sign: int) -> None:
        size_bytes = sign * (piece.size_bytes if isinstance(piece, Slot) else len(piece))
        self._allotment.add(self.tenant, size_bytes)
        slow_readers.unsent_bytes += size_bytes


class Readers:
    def __init__(self, spool_folder: Path | None) -> None:
        self._memory = Allotment(MAX_MEMORY_BYTES)
        self._disk = Allotment(MAX_SPOOLED_BYTES)
        self._spool = Spool(spool_folder)
        self._stalled = 0
        # Oldest first.
        self._unsent: dict[Reader, Unsent] = {}
        # By tenant, since the last look.
        self._dropped: Counter[str] = Counter()

    def keep(self, reader: Reader, rest: memoryview) -> Unsent:
        """Hold the rest of a reply until `release`. Only its own tenant's clients make room."""
        pieces = [rest[at : at + PIECE_BYTES] for at in range(0, len(rest), PIECE_BYTES)]
        unsent = None
        while unsent is None and self._memory.room(reader.tenant) < len(rest):
            unsent = self._spooled(reader, pieces, len(rest))
            if unsent is None and not self._drop_one_of(reader.tenant):
                # A tenant can always have one reply, whatever its size.
                break
        if unsent is None:
            unsent = Unsent(reader, self._memory, self._spool)
            for piece in pieces:
                unsent.add(bytes(piece))
        self._unsent[reader] = unsent
        return unsent

    def release(self, reader: Reader) -> None:
        if (unsent := self._unsent.pop(reader, None)) is not None:
            unsent.clear()

    def look(self, readers: Iterable[Reader]) -> None:
        """Drop the clients that have stalled, and log all who were dropped since the last look."""
        now_s, stalled = time.monotonic(), 0
        for reader in readers:
            if (stalled_s := reader.look(now_s)) >= STALLED_FOR_S:
                self._drop(reader)
            elif stalled_s:
                stalled += 1
        if stalled and not slow_readers.stalled:
            events.warning("readers_stalled", "clients do not read their replies", count=stalled)
        # A process has several servers if it has nodes of a cluster.
        slow_readers.stalled += stalled - self._stalled
        self._stalled = stalled
        for tenant, count in self._dropped.items():
            events.warning("readers_dropped", namespace=tenant, count=count)
        self._dropped.clear()

    def _spooled(self, reader: Reader, pieces: list[memoryview], size_bytes: int) -> Unsent | None:
        if self._disk.room(reader.tenant) < size_bytes:
            return None
        unsent = Unsent(reader, self._disk, self._spool)
        try:
            for piece in pieces:
                unsent.add(self._spool.put(piece))
        except OSError:
            unsent.clear()
            return None
        return unsent

    def _drop_one_of(self, tenant: str) -> bool:
        """Drop the client that has waited longest, and a steady one only if there is no other."""
        own = [reader for reader, unsent in self._unsent.items() if unsent.tenant == tenant]
        if own:
            self._drop(min(own, key=lambda reader: reader.is_steady))
        return bool(own)

    def _drop(self, reader: Reader) -> None:
        reader.drop()
        self.release(reader)
        self._dropped[reader.tenant] += 1
        slow_readers.dropped += 1
