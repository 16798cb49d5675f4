"""Measuring a worker from outside, which works while a call runs and needs nothing of it."""

import os
import threading
import time
from collections.abc import Collection
from typing import TypeVar

from roost.host.call_watch import CallWatch, count_ready_threads
from roost.host.network.sockets import SocketTable
from roost.model.usage import Sample
from roost.wire.workers.board import Board
from roost.worker.linux import procfs
from roost.worker.linux.proctree import descendants
from roost.worker.measuring.memory import DescendantMemory, Inheritance, parse_statm
from roost.worker.measuring.waits import Waits

_Count = TypeVar("_Count", int, float)

_STAT_BYTES = 2048


def process_cpu_s(pid: int) -> float | None:
    """The CPU time of a process's own threads, without its children's. None if it is gone."""
    stat = procfs.stat(pid)
    return None if stat is None else procfs.own_cpu_s(pid, stat)


class WorkerProbe:
    """Reads the totals of a worker and its descendants. Any thread may use it."""

    def __init__(self, pid: int, board: Board, own_sockets: Collection[int] = ()) -> None:
        """`own_sockets` are the inodes of its links to the invoker, which need no looking up."""
        self._own_sockets = own_sockets
        self._pid = pid
        self._board = board
        self._lock = threading.Lock()
        # These stay tied to the process, so another that is given its id is never taken for it.
        self._stat_fd = procfs.keep(f"/proc/{pid}/stat")
        self._statm_fd = procfs.keep(f"/proc/{pid}/statm")
        self._inheritance = Inheritance(pid)
        self._descendant_memory = DescendantMemory()
        self._not_private_bytes = self._inherited_bytes = self._below_bytes = 0
        self._waits, self._child_waits = Waits(), Waits()
        self._watch = CallWatch(0.0, self._waits, self._child_waits)
        self._has_had_children = False
        # Estimates for children that ended between looks: in earlier calls, and in the latest.
        self._earlier_missed_wait_s = self._missed_wait_s = 0.0
        self._last = Sample.zero(0.0)
        # The call to which each of these figures belongs, then the figure.
        self._ended_wait_s_before = (0, 0.0)
        self._polled_peak_bytes = (0, 0)

    def sample(self, sockets: SocketTable) -> Sample | None:
        """The totals since the fork, or None if the worker is gone."""
        with self._lock:
            if self._stat() is None:
                return None
            call_id = self._follow_call()
            start = self._board.start_counters(call_id) or (None, None, None, None)
            below = descendants(self._pid)
            tree = [self._pid, *below]
            at_s = time.monotonic()
            cpu_s, io_bytes, io_complete = procfs.totals(tree)
            knows_io = io_complete or procfs.io_bytes(self._pid) is not None
            cpu_wait_s = self._wait_s(below, call_id)
            net_bytes = self._net_bytes(tree, sockets)
            memory_bytes = self._private_bytes(below)
            if memory_bytes is None:
                return None
            if call_id and self._has_had_children and cpu_wait_s is not None:
                self._note_look(tree, memory_bytes)
                if began := self._call_start():
                    self._missed_wait_s = self._watch.missed_wait_s(began, cpu_s, cpu_wait_s)
                cpu_wait_s += self._missed_wait_s
            # The true totals never fall, but these do when a child or a socket goes in the middle
            # of the reading, and they count reaped children in coarser ticks than the worker does.
            self._last = Sample(
                at_s,
                _at_least(cpu_s, start[0], self._last.cpu_s),
                _at_least(cpu_wait_s, self._last.cpu_wait_s),
                _at_least(io_bytes if knows_io else None, start[2], self._last.io_bytes),
                _at_least(net_bytes, start[3], self._last.net_bytes),
                memory_bytes,
                is_runnable=bool(call_id and count_ready_threads(tree)),
            )
            return self._last

    def look_at_children(self) -> None:
        """Note on the board what the running call's children would take with them if they ended."""
        pid = self._pid
        with self._lock:
            if not (call_id := self._follow_call()) or (stat := self._stat()) is None:
                return
            # Other threads' children are slower to find, so the first of those is left to `sample`.
            if self._has_had_children or procfs.read(f"/proc/{pid}/task/{pid}/children"):
                below = descendants(pid)
                self._wait_s(below, call_id)
                self._below_bytes = 0
                self._note_look([pid, *below], (self._private_bytes(below) or 0) if below else 0)
            else:
                self._watch.note(time.monotonic(), stat.state == "R")

    def call_start(self) -> Sample | None:
        """The totals when the call now on the board began, or None if there is no such call."""
        with self._lock:
            self._follow_call()
            return self._call_start()

    def private_bytes(self) -> int | None:
        """The tree's memory now, less what it shares with the zygote. None if it is gone."""
        with self._lock:
            return self._private_bytes(descendants(self._pid))

    def rough_bytes(self) -> int:
        """Estimate `private_bytes` with one cheap read, and the rest as it was last seen."""
        with self._lock:
            if not (statm := procfs.reread(self._statm_fd)):
                return 0
            if self._inheritance.inherited_bytes is None:
                return self._private_bytes(descendants(self._pid)) or 0
            return max(0, parse_statm(statm)[0] - self._inherited_bytes) + self._below_bytes

    def peak_bytes(self) -> int | None:
        """The most private memory since the latest call began, or None if that is unknown.

        The kernel keeps the worker's own peak. Descendants count as far as polls saw them, and
        polls are all that is left once the worker is gone.
        """
        with self._lock:
            peaks_bytes = []
            if self._private_bytes(descendants(self._pid)) is not None:
                peak_kb = procfs.field(procfs.read(f"/proc/{self._pid}/status"), b"VmHWM:")
                peaks_bytes.append((peak_kb or 0) * 1024 - self._not_private_bytes)
            call_id, polled_bytes = self._polled_peak_bytes
            if peaks_bytes or (polled_bytes and call_id == self._board.last_started()):
                peaks_bytes.append(polled_bytes)
            return max(peaks_bytes, default=None)

    def close(self) -> None:
        """Release the descriptors. The board stays the caller's to close."""
        with self._lock:
            for fd in (self._stat_fd, self._statm_fd):
                if fd >= 0:
                    os.close(fd)
            self._stat_fd = self._statm_fd = -1

    def _stat(self) -> procfs.Stat | None:
        text = procfs.reread(self._stat_fd, _STAT_BYTES)
        stat = procfs.Stat(text) if text else None
        return None if stat is None or stat.state in "ZX" else stat

    def _follow_call(self) -> int:
        """Begin a new watch if the worker has moved on. Returns the running call's id, or 0."""
        call_id, started_s = self._board.running()
        if started_s != self._watch.started_s:
            self._watch = CallWatch(started_s, self._waits, self._child_waits)
            self._earlier_missed_wait_s += self._missed_wait_s
            self._missed_wait_s = 0.0
        return call_id

    def _note_look(self, tree: list[int], memory_bytes: int) -> None:
        self._watch.note(time.monotonic(), count_ready_threads(tree), memory_bytes)
        self._board.set_seen(self._watch.started_s, self._watch.seen())

    def _call_start(self) -> Sample | None:
        call_id, started_s = self._board.running()
        counters = self._board.start_counters(call_id)
        if counters is None:
            return None
        cpu_s, cpu_wait_s, io_bytes, net_bytes = counters
        if self._ended_wait_s_before[0] != call_id and self._stat() is not None:
            self._wait_s(descendants(self._pid), call_id)
        if cpu_wait_s is not None:
            cpu_wait_s += self._ended_wait_s_before[1]
        return Sample(started_s, cpu_s, cpu_wait_s, io_bytes, net_bytes, None)

    def _wait_s(self, below: list[int], call_id: int) -> float | None:
        """The worker's CPU wait so far, without the estimate for the latest call."""
        own, children = self._waits, self._child_waits
        self._has_had_children |= children.update(below)
        if not own.update([self._pid]):
            return None
        ended_s = own.ended_wait_s + children.ended_wait_s + self._earlier_missed_wait_s
        if self._ended_wait_s_before[0] != call_id:
            # The board's figure covers only the threads that were alive as the call began.
            self._ended_wait_s_before = (call_id, ended_s)
        return own.live_wait_s + children.live_wait_s + ended_s

    def _net_bytes(self, tree: list[int], sockets: SocketTable) -> int | None:
        # In this order a socket that closes meanwhile is missed once, not counted twice.
        closed_bytes = self._board.closed_socket_bytes()
        if closed_bytes is None or not os.access(f"/proc/{self._pid}/fd", os.R_OK):
            return None
        inodes = {inode for pid in tree for inode in procfs.sockets(pid).values()}
        live_bytes = sockets.total_bytes(inodes.difference(self._own_sockets))
        return None if live_bytes is None else closed_bytes + live_bytes

    def _private_bytes(self, below: list[int]) -> int | None:
        call_id = self._board.last_started()
        stat, statm = self._stat(), procfs.reread(self._statm_fd)
        if stat is None or not statm:
            return None
        anonymous_bytes, file_bytes = parse_statm(statm)
        inherited_bytes = self._inheritance.update(anonymous_bytes, stat.faults)
        # From here, what the worker shares with its own children looks inherited too.
        if (claimed_bytes := self._board.inherited_bytes()) is not None:
            inherited_bytes = min(inherited_bytes, claimed_bytes)
        self._not_private_bytes = file_bytes + inherited_bytes
        self._inherited_bytes = inherited_bytes
        self._below_bytes = self._descendant_memory.private_bytes(below)
        total_bytes = max(anonymous_bytes - inherited_bytes, 0) + self._below_bytes
        polled_id, polled_bytes = self._polled_peak_bytes
        if polled_id != call_id or total_bytes > polled_bytes:
            self._polled_peak_bytes = (call_id, total_bytes)
        return total_bytes


def _at_least(value: _Count | None, *floors: _Count | None) -> _Count | None:
    if value is None:
        return None
    known = [floor for floor in floors if floor is not None]
    known.append(value)
    return max(known)
