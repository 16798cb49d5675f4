"""The bytes that pass through this process's TCP sockets.

The kernel counts them for each socket and forgets them when it closes, so each is read just before
Python closes or collects it. Sockets are remembered by descriptor and inode only: a reference or a
duplicate would keep the connection open after the app had let go of it.
"""

from __future__ import annotations

import _socket
import os
import struct
from _thread import RLock
from collections.abc import Callable
from posix import fstat
from typing import Any

from roost.wire.borrowing import borrow
from roost.worker.linux import procfs

# From struct tcp_info: bytes_acked, bytes_received and notsent_bytes (Linux 4.6), then bytes_sent
# and bytes_retrans (4.19).
_OLD_TCP_INFO = struct.Struct("=120xQQ8xI")
_TCP_INFO = struct.Struct("=120xQQ8xI52xQQ")

# Bound now, so that the app's subclasses and mocks never see Roost's use of it.
_fileno = _socket.socket.fileno

_LOCAL_FAMILIES = (_socket.AF_UNIX, _socket.AF_NETLINK)


def tcp_bytes(info: bytes) -> int | None:
    """Payload received and sent, from a struct tcp_info.

    Bytes that are queued count as sent, since they leave even after the socket is closed.
    """
    if len(info) >= _TCP_INFO.size:
        _, received, queued, sent, resent = _TCP_INFO.unpack_from(info)
        return int(received + queued + sent - resent)
    if len(info) >= _OLD_TCP_INFO.size:
        return int(sum(_OLD_TCP_INFO.unpack_from(info)))
    return None


class _Watched:
    __slots__ = ("inode", "moved_bytes")

    def __init__(self, inode: int) -> None:
        self.inode = inode
        self.moved_bytes = 0


class Traffic:
    """A running total. `gaps` rises whenever a socket is met whose bytes cannot all be counted."""

    __slots__ = ("_closed_bytes", "_lock", "_on_close", "_watched", "gaps")

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start from nothing, as a forked child must."""
        # Reentrant, because the collector can finalise a socket in the middle of any method.
        self._lock = RLock()
        self._watched: dict[int, _Watched] = {}
        self._closed_bytes = 0
        self._on_close: Callable[[int], None] | None = None
        self.gaps = 0

    def report_closed_bytes(self, on_close: Callable[[int], None]) -> None:
        """Pass the total of all closed sockets to `on_close`, now and whenever it changes."""
        self._on_close = on_close
        on_close(self._closed_bytes)

    def total_bytes(self) -> int:
        if not self._watched:
            return self._closed_bytes
        with self._lock:
            for fd, watched in list(self._watched.items()):
                if not self._refresh(fd, watched):
                    self._retire(fd, watched)
            by_inode = {each.inode: each.moved_bytes for each in list(self._watched.values())}
            return self._closed_bytes + sum(by_inode.values())

    def count_sockets(self) -> int:
        return len(self._watched)

    def discover(self) -> None:
        """Watch also the open sockets that were not made by the socket module."""
        for fd in procfs.sockets(os.getpid()):
            self._opened(fd)

    def patch_socket(self, socket: Any) -> None:
        """Watch every socket.socket, which ssl, http.client and asyncio all use."""
        cls = socket.socket
        initialise, close, finalise = cls.__init__, cls._real_close, cls.__del__

        def __init__(sock: Any, *args: Any, **kwargs: Any) -> None:
            initialise(sock, *args, **kwargs)
            self._opened(_fileno(sock))

        def _real_close(sock: Any, *args: Any) -> None:
            self._closing(_fileno(sock))
            close(sock, *args)

        def __del__(sock: Any) -> None:
            self._closing(_fileno(sock))
            finalise(sock)

        __init__.__wrapped__ = initialise  # type: ignore[attr-defined]
        cls.__init__, cls._real_close, cls.__del__ = __init__, _real_close, __del__

    def _opened(self, fd: int) -> None:
        try:
            inode = fstat(fd).st_ino
            family = _option(fd, _socket.SOL_SOCKET, _socket.SO_DOMAIN, 4)
        except OSError:
            return
        if struct.unpack("i", family)[0] in _LOCAL_FAMILIES:
            return
        with self._lock:
            previous = self._watched.get(fd)
            if previous is not None:
                # ssl moves a descriptor into a new object; the socket is the same.
                if previous.inode == inode:
                    return
                self.gaps += 1
                self._retire(fd, previous)
            self._watched[fd] = _Watched(inode)

    def _closing(self, fd: int) -> None:
        if fd in self._watched:
            with self._lock:
                if (watched := self._watched.get(fd)) is not None:
                    self._refresh(fd, watched)
                    self._retire(fd, watched)

    def _refresh(self, fd: int, watched: _Watched) -> bool:
        """Read a socket's count, and say whether the descriptor is still that socket's."""
        try:
            still_open = fstat(fd).st_ino == watched.inode
        except OSError:
            still_open = False
        moved_bytes = _read_tcp_bytes(fd) if still_open else None
        if moved_bytes is None:
            self.gaps += 1
        else:
            watched.moved_bytes = max(watched.moved_bytes, moved_bytes)
        return still_open

    def _retire(self, fd: int, watched: _Watched) -> None:
        if self._watched.get(fd) is not watched:
            return
        del self._watched[fd]
        for other in list(self._watched.values()):
            if other.inode == watched.inode:
                # A duplicate lives on, and is counted when it closes.
                other.moved_bytes = max(other.moved_bytes, watched.moved_bytes)
                return
        self._closed_bytes += watched.moved_bytes
        if self._on_close is not None:
            self._on_close(self._closed_bytes)


def _read_tcp_bytes(fd: int) -> int | None:
    try:
        return tcp_bytes(_option(fd, _socket.IPPROTO_TCP, _socket.TCP_INFO, _TCP_INFO.size))
    except OSError:
        return None


def _option(fd: int, level: int, option: int, size_bytes: int) -> bytes:
    return borrow(fd).getsockopt(level, option, size_bytes)
