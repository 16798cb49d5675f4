"""One page of memory on which a worker shows its invoker what it is doing.

The page outlives the worker, so after a crash it tells which calls had begun. Each field is one
aligned 8-byte word that is stored whole: a worker killed between two stores leaves no field half
written. User code can overwrite the page, so readers turn nonsense into "unknown" and never raise.
"""

from __future__ import annotations

import mmap
from time import monotonic

from roost.wire.workers.reading import Seen

_RUNNING, _STARTED_S, _LAST_STARTED = 0, 1, 2
# The id of the call to which the four counters after it belong.
_COUNTED, _CPU_S, _CPU_WAIT_S, _IO_BYTES, _NET_BYTES = 3, 4, 5, 6, 7
_CLOSED_SOCKET_BYTES = 8
# Stored plus one, so that a fresh page reads as unknown.
_INHERITED_BYTES = 9
# The invoker writes only from here on.
_LEASE = 10
# The start of the call to which the four figures after it belong. Calls that overlap in a worker
# are measured in stretches, which an id would not tell apart.
_SEEN_SINCE_S, _SEEN_RAN_S, _SEEN_WAIT_S, _SEEN_READY, _SEEN_PEAK_BYTES = 11, 12, 13, 14, 15
# From this byte on, ended by a zero.
_URLS_AT = 128

SIZE_BYTES = 4096
# No real count of seconds comes near this, and infinity and NaN fail the comparison.
_MAX_S = 1e15


class Board:
    """A page that a worker writes and its invoker reads. Call ids are positive; 0 means none."""

    __slots__ = ("_floats", "_ints", "_page")

    def __init__(self, fd: int) -> None:
        """Map the page behind `fd`, which stays the caller's to close."""
        self._page = mmap.mmap(fd, SIZE_BYTES)
        self._view(memoryview(self._page))

    def _view(self, page: memoryview) -> None:
        self._ints = page.cast("q")
        self._floats = page.cast("d")

    def close(self) -> None:
        """Unmap the page. From then on the board reads as a fresh one."""
        self._view(memoryview(bytearray(SIZE_BYTES)))
        self._page.close()

    # The worker's side.

    def begin(self, call_id: int, started_s: float) -> None:
        ints = self._ints
        ints[_LAST_STARTED] = call_id
        self._floats[_STARTED_S] = started_s
        ints[_RUNNING] = call_id

    def set_start_counters(
        self, call_id: int, cpu_s: float, cpu_wait_s: float, io_bytes: int, net_bytes: int
    ) -> None:
        ints, floats = self._ints, self._floats
        floats[_CPU_S] = cpu_s
        floats[_CPU_WAIT_S] = cpu_wait_s
        ints[_IO_BYTES] = io_bytes
        ints[_NET_BYTES] = net_bytes
        ints[_COUNTED] = call_id

    def end(self) -> None:
        ints = self._ints
        ints[_RUNNING] = ints[_COUNTED] = 0

    def set_closed_socket_bytes(self, total_bytes: int) -> None:
        self._ints[_CLOSED_SOCKET_BYTES] = total_bytes

    def set_inherited_bytes(self, inherited_bytes: int) -> None:
        self._ints[_INHERITED_BYTES] = inherited_bytes + 1

    def lease(self) -> int:
        """The first id for the worker's calls while it is lent to a caller."""
        return self._ints[_LEASE]

    def seen(self, started_s: float) -> Seen:
        """What the invoker has seen so far of the call that began then."""
        floats = self._floats
        if floats[_SEEN_SINCE_S] != started_s:
            return Seen(0.0, 0.0, 0.0, 0)
        peak_bytes = self._ints[_SEEN_PEAK_BYTES]
        return Seen(floats[_SEEN_RAN_S], floats[_SEEN_WAIT_S], floats[_SEEN_READY], peak_bytes)

    def urls(self) -> str:
        """The controllers' URLs, which may have changed since the worker's zygote was started."""
        text = self._ints.cast("B")[_URLS_AT:].tobytes().partition(b"\0")[0]
        return text.decode(errors="replace")

    # The invoker's side.

    def set_urls(self, urls: str) -> None:
        """Publish the controllers' URLs. If they do not fit, the worker keeps those that it has."""
        data = urls.encode() + b"\0"
        data = data if len(data) <= SIZE_BYTES - _URLS_AT else b"\0"
        self._ints.cast("B")[_URLS_AT : _URLS_AT + len(data)] = data

    def set_lease(self, lease: int) -> None:
        self._ints[_LEASE] = lease

    def set_seen(self, started_s: float, seen: Seen) -> None:
        floats, ints = self._floats, self._ints
        floats[_SEEN_RAN_S], floats[_SEEN_WAIT_S], floats[_SEEN_READY], ints[_SEEN_PEAK_BYTES] = (
            seen
        )
        floats[_SEEN_SINCE_S] = started_s

    def running(self) -> tuple[int, float]:
        """The running call's id and its start on time.monotonic(), or (0, 0.0) when idle."""
        # The start is read second: if the worker moves on in between, the call looks younger
        # than it is, and so is never timed out early.
        call_id = self._ints[_RUNNING]
        started_s = self._floats[_STARTED_S]
        if call_id <= 0:
            return 0, 0.0
        now_s = monotonic()
        return call_id, started_s if 0 <= started_s <= now_s else now_s

    def last_started(self) -> int:
        """The id of the last call that began, whether or not it has ended."""
        return max(self._ints[_LAST_STARTED], 0)

    def start_counters(
        self, call_id: int
    ) -> tuple[float | None, float | None, int | None, int | None] | None:
        """(cpu_s, cpu_wait_s, io_bytes, net_bytes) at the start of that call, while it runs.

        The wait is that of the threads and descendants that were alive at that moment.
        """
        ints, floats = self._ints, self._floats
        if call_id <= 0 or ints[_COUNTED] != call_id:
            return None
        cpu_s, cpu_wait_s = floats[_CPU_S], floats[_CPU_WAIT_S]
        io_bytes, net_bytes = ints[_IO_BYTES], ints[_NET_BYTES]
        if ints[_COUNTED] != call_id:
            return None
        return (
            cpu_s if 0 <= cpu_s < _MAX_S else None,
            cpu_wait_s if 0 <= cpu_wait_s < _MAX_S else None,
            io_bytes if io_bytes >= 0 else None,
            net_bytes if net_bytes >= 0 else None,
        )

    def closed_socket_bytes(self) -> int | None:
        """All that passed through the TCP sockets which the worker has closed."""
        total_bytes = self._ints[_CLOSED_SOCKET_BYTES]
        return total_bytes if total_bytes >= 0 else None

    def inherited_bytes(self) -> int | None:
        """The memory that the worker still shared with its zygote when it last looked."""
        stored = self._ints[_INHERITED_BYTES]
        return stored - 1 if stored > 0 else None
