"""Measures each call from inside its worker, which is exact, needs no root and takes microseconds.

The meter keeps totals for the worker and everything below it, and a call's usage is their growth
from `begin` to `end`. Most calls are short and start nothing, so cheap readings decide whether the
costly ones are needed:

- With no page fault and no context switch, nothing has waited, forked or grown.
- If the main thread accounts for all the CPU time, no other thread has run.

A child that ends takes its wait for a CPU and its memory with it. The worker has no thread to watch
its children, since that would make its forks unsafe. So the invoker watches, and tells the board.
"""

from __future__ import annotations

import os
from _thread import get_native_id
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage, struct_rusage
from time import monotonic, thread_time
from typing import Any

from roost.sdk.loading.patching import patch_on_import
from roost.wire.workers.board import Board
from roost.wire.workers.reading import (
    PARTIAL_CPU_WAIT,
    PARTIAL_IO,
    PARTIAL_MEMORY,
    PARTIAL_NET,
    UNKNOWN,
    Reading,
)
from roost.worker.debugger import patch_pdb
from roost.worker.linux import procfs
from roost.worker.linux.proctree import descendants, has_children
from roost.worker.measuring.ended_children import missed_wait_s
from roost.worker.measuring.memory import DescendantMemory, Inheritance, parse_statm
from roost.worker.measuring.native import NativeCode
from roost.worker.measuring.traffic import Traffic
from roost.worker.measuring.waits import Waits

# getrusage gives /proc/PID/io's read_bytes and write_bytes in these units.
_BLOCK_BYTES = 512
# The process's CPU time and the main thread's are read microseconds apart, so they differ a
# little even when no other thread runs. Starting a thread or a process takes longer than this.
_CLOCK_SLACK_S = 30e-6
# CPU wait is partial if the threads whose wait is unknown used more than both of these.
_UNSEEN_CPU_S, _UNSEEN_CPU_SHARE = 0.002, 0.05
# The kernel's resident sizes are approximate, so a child must beat the worker's by this factor.
_CHILD_MARGIN = 1.1
# Room for /proc/self/status with a long list of groups.
_STATUS_BYTES = 16384
# Reading a socket takes microseconds, and a busy web app has a pool of them. While calls overlap,
# more than a few are read only once in this time for each.
_FEW_SOCKETS, _SOCKET_PAUSE_S = 4, 0.0002


class _Hooks:
    """What the patched modules feed. Patches are process-wide, so there is one of these."""

    def __init__(self) -> None:
        self.traffic = Traffic()
        self.native = NativeCode()
        self.waits: Waits | None = None  # only in a process that has a meter
        self.installed_in_pid = 0
        self.forks = 0

    def install(self) -> None:
        if self.installed_in_pid:
            return
        self.installed_in_pid = os.getpid()
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)
        patch_on_import(
            {
                "ctypes": self.native.patch_ctypes,
                "pdb": patch_pdb,
                "socket": self.traffic.patch_socket,
                "threading": self._patch_threading,
            }
        )

    def _before_fork(self) -> None:
        self.forks += 1
        if self.waits is None:
            # Inspecting libraries once in the zygote spares each worker from doing it.
            self.native.check(procfs.read("/proc/self/status"))

    def _in_child(self) -> None:
        self.traffic.reset()
        self.waits = None

    def _patch_threading(self, threading: Any) -> None:
        run = threading.Thread._bootstrap_inner

        def _bootstrap_inner(thread: Any) -> None:
            try:
                run(thread)
            finally:
                if self.waits is not None:
                    thread_time()  # makes the kernel add the slice that is now running
                    self.waits.note(os.getpid(), get_native_id())

        threading.Thread._bootstrap_inner = _bootstrap_inner


_hooks = _Hooks()


def install_hooks() -> None:
    """Prepare to watch sockets and threads. Call this before the app is imported."""
    _hooks.install()


class Meter:
    """Measures one call at a time. Make it in the worker, and use it on the main thread."""

    def __init__(self, board: Board) -> None:
        _hooks.install()
        self.board = board
        # Set while each `begin` follows an `end` at once, so that bytes counted late are not lost.
        self.is_mid_overlap = False
        self._net_bytes, self._net_due_s = 0, 0.0
        self._pid = os.getpid()
        self._traffic, self._native = _hooks.traffic, _hooks.native
        self._traffic.report_closed_bytes(board.set_closed_socket_bytes)
        self._waits = _hooks.waits = Waits()

        self._schedstat_fd = procfs.keep(f"/proc/self/task/{self._pid}/schedstat")
        self._children_fd = procfs.keep(f"/proc/self/task/{self._pid}/children")
        self._statm_fd = procfs.keep("/proc/self/statm")
        self._status_fd = procfs.keep("/proc/self/status")
        self._clear_refs_fd = procfs.keep("/proc/self/clear_refs", os.O_WRONLY)
        self._counts_io = os.path.exists("/proc/self/io")

        # Faults, blocks and context switches, as of the last `_count`.
        self._events: tuple[float, ...] | None = None
        # The totals at that moment: disk traffic, and live threads' waits for a CPU.
        self.io_bytes, self.live_wait_s = 0, 0.0
        self._faults = 0
        self._ran_s = self._wait_s = 0.0
        self._other_threads_cpu_s = 0.0
        self._descendants: list[int] = []
        self._children_cpu_s = self._reaped_cpu_s = 0.0
        self._children_io_bytes = self._largest_child_bytes = 0
        self._children_io_complete = True

        # Memory, as of the last `_own_peak_bytes`.
        self._statm = b""
        self._status_faults = -1
        self._private_bytes = self._not_private_bytes = 0
        self._peak_was_reset = False
        # The last call left memory as it found it, so the kernel's peak needs no reset.
        self._is_steady = False
        self._descendant_memory = DescendantMemory()
        # Just after a fork everything is inherited, which saves a walk of the page tables.
        statm = procfs.reread(self._statm_fd)
        just_forked = statm and _hooks.installed_in_pid != self._pid
        self._inheritance = Inheritance(self._pid, parse_statm(statm)[0] if just_forked else None)
        if self._inheritance.inherited_bytes is not None:
            # Or the invoker would take what the first call shares with its forks for the zygote's.
            board.set_inherited_bytes(self._inheritance.inherited_bytes)

        self._count(getrusage(RUSAGE_SELF), look_for_children=True)

    def begin(self, call_id: int) -> None:
        started_s = monotonic()
        self.board.begin(call_id, started_s)
        if not self.is_mid_overlap:
            self._count_traffic(started_s)
        net_bytes = self._net_bytes
        own = getrusage(RUSAGE_SELF)
        if own[6:] != self._events or self._descendants:
            self._count(own, look_for_children=False)
        if not self._is_steady or self._faults != self._status_faults:
            self._reset_peak()
        cpu_s = own[0] + own[1] + self._children_cpu_s
        self.board.set_start_counters(call_id, cpu_s, self.live_wait_s, self.io_bytes, net_bytes)
        self._start = (
            started_s,
            cpu_s,
            self._ran_s,
            self._wait_s,
            self.io_bytes,
            net_bytes,
            self._traffic.gaps,
            self._children_cpu_s,
        )
        self._children_at_start = (self._descendants, self._largest_child_bytes, _hooks.forks)

    def end(self) -> Reading:
        own = getrusage(RUSAGE_SELF)
        ended_s = monotonic()
        started_s, cpu_s, ran_s, wait_s, io_bytes, net_bytes, gaps, children_cpu_s = self._start
        eventful = own[6:] != self._events or self._descendants
        if eventful:
            self._count(own, look_for_children=True)
        cpu_s = own[0] + own[1] + self._children_cpu_s - cpu_s
        peak_bytes = self._own_peak_bytes()
        partial = 0 if self._peak_was_reset else PARTIAL_MEMORY

        if not self.is_mid_overlap or ended_s >= self._net_due_s:
            self._count_traffic(ended_s)
        net_bytes = self._net_bytes - net_bytes
        if self._native.opens_sockets or self._traffic.gaps != gaps:
            partial |= PARTIAL_NET

        wait_s = self._wait_s - wait_s
        if eventful:
            unseen_cpu_s = cpu_s - (self._ran_s - ran_s)
            if unseen_cpu_s > max(_UNSEEN_CPU_S, cpu_s * _UNSEEN_CPU_SHARE):
                partial |= PARTIAL_CPU_WAIT
            seen_bytes = 0
            if self._children_cpu_s != children_cpu_s:
                # Their sockets are out of sight, and their joint peak can fall between two looks.
                partial |= PARTIAL_NET | PARTIAL_MEMORY
                if not self._children_io_complete:
                    partial |= PARTIAL_IO
                seen = self.board.seen(started_s)
                seen_bytes = seen.peak_bytes
                if seen.ran_s > 0:
                    # Children that are still alive were seen too, but are already counted.
                    wait_s += seen.wait_s * max(0.0, min(1.0, unseen_cpu_s / seen.ran_s))
                missed_cpu_s = unseen_cpu_s - seen.ran_s
                wait_s += missed_wait_s(seen, missed_cpu_s, ended_s - started_s, cpu_s, wait_s)
            if peak_bytes != UNKNOWN:
                peak_bytes = max(self._peak_with_children_bytes(peak_bytes), seen_bytes)

        io_bytes = self.io_bytes - io_bytes
        self.board.end()
        # A total can fall: a child that nobody waits for takes its counters with it.
        return Reading(
            started_s,
            ended_s - started_s,
            cpu_s if cpu_s >= 0 else 0.0 if cpu_s > -_CLOCK_SLACK_S else UNKNOWN,
            (wait_s if wait_s > 0 else 0.0) if self._schedstat_fd >= 0 else UNKNOWN,
            io_bytes if io_bytes >= 0 and self._counts_io else UNKNOWN,
            net_bytes,
            peak_bytes,
            partial,
        )

    def children_cpu_s(self) -> float:
        """The part of the last reading's CPU time that child processes used."""
        return self._children_cpu_s - self._start[-1]

    def _count_traffic(self, now_s: float) -> None:
        if self._native.opens_sockets:
            self._traffic.discover()
        self._net_bytes = self._traffic.total_bytes()
        if (sockets := self._traffic.count_sockets()) > _FEW_SOCKETS:
            self._net_due_s = now_s + sockets * _SOCKET_PAUSE_S

    def _count(self, own: struct_rusage, look_for_children: bool) -> None:
        """Bring the totals up to date."""
        # Faults, blocks and context switches. Some sandboxes report none, ever.
        self._events = own[6:] if own.ru_minflt else None
        self._faults = own.ru_minflt + own.ru_majflt
        ran_ns, wait_ns, _ = procfs.reread(self._schedstat_fd).split() or (b"0", b"0", b"0")
        main_ran_s = int(ran_ns) / 1e9
        other_threads_cpu_s = own[0] + own[1] - main_ran_s
        others_ran = abs(other_threads_cpu_s - self._other_threads_cpu_s) > _CLOCK_SLACK_S
        if others_ran or self._descendants:
            self._count_children(main_thread_only=False)
        elif look_for_children:
            self._count_children(main_thread_only=True)
        waits = self._waits
        if others_ran or self._descendants:
            self._other_threads_cpu_s = other_threads_cpu_s
            waits.update([self._pid, *self._descendants], without_thread=self._pid)
        self._ran_s = main_ran_s + waits.ran_s
        self.live_wait_s = int(wait_ns) / 1e9 + waits.live_wait_s
        self._wait_s = self.live_wait_s + waits.ended_wait_s
        self.io_bytes = (own.ru_inblock + own.ru_oublock) * _BLOCK_BYTES + self._children_io_bytes

    def _count_children(self, main_thread_only: bool) -> None:
        reaped = getrusage(RUSAGE_CHILDREN)
        # A child that has ended may have left orphans, which are not this process's children.
        may_have_orphans = self._descendants or reaped[0] + reaped[1] != self._reaped_cpu_s
        self._children_cpu_s = self._reaped_cpu_s = reaped[0] + reaped[1]
        self._children_io_bytes = (reaped.ru_inblock + reaped.ru_oublock) * _BLOCK_BYTES
        self._largest_child_bytes = reaped.ru_maxrss * 1024
        if main_thread_only and self._children_fd >= 0:
            is_parent = bool(procfs.reread(self._children_fd))
        else:
            is_parent = has_children()
        below = descendants(self._pid) if is_parent or may_have_orphans else []
        if not below:
            self._children_io_complete = True
            if self._descendants:
                self._descendants = []
                self._waits.update([self._pid], without_thread=self._pid)
            return
        self._descendants = below
        cpu_s, io_bytes, self._children_io_complete = procfs.totals(self._descendants)
        self._children_cpu_s += cpu_s
        self._children_io_bytes += io_bytes

    def _reset_peak(self) -> None:
        try:
            os.write(self._clear_refs_fd, b"5")
            self._peak_was_reset = True
        except OSError:
            self._peak_was_reset = False

    def _own_peak_bytes(self) -> int:
        statm = procfs.reread(self._statm_fd)
        faulted = self._faults != self._status_faults
        self._is_steady = bool(statm) and statm == self._statm and not faulted
        if self._is_steady:
            return self._private_bytes
        if not statm:
            return UNKNOWN
        self._statm, self._status_faults = statm, self._faults
        anonymous_bytes, file_bytes = parse_statm(statm)
        # Read before the work below, which takes memory of its own.
        status = procfs.reread(self._status_fd, _STATUS_BYTES)
        inherited_bytes = self._inheritance.update(anonymous_bytes, self._faults)
        self.board.set_inherited_bytes(inherited_bytes)
        self._private_bytes = max(anonymous_bytes - inherited_bytes, 0)
        self._not_private_bytes = file_bytes + inherited_bytes
        # Loading a library faults too, so this is the time to look for new ones.
        self._native.check(status)
        peak_kb = procfs.field(status, b"VmHWM:")
        if peak_kb is None or not self._peak_was_reset:
            self._peak_was_reset = False
            return self._private_bytes
        return max(peak_kb * 1024 - self._not_private_bytes, self._private_bytes)

    def _peak_with_children_bytes(self, own_peak_bytes: int) -> int:
        peak_bytes = own_peak_bytes
        if self._descendants:
            live_bytes = self._descendant_memory.private_bytes(self._descendants)
            peak_bytes = max(peak_bytes, self._private_bytes + live_bytes)
        # Of reaped children the kernel keeps only the largest resident size ever, and each child
        # starts with the worker's. So it tells something only if a child of this call set a new
        # record that is above the worker's own peak.
        older_children, record_bytes, forks = self._children_at_start
        child_bytes = self._largest_child_bytes
        if older_children or child_bytes <= record_bytes:
            return peak_bytes
        if child_bytes <= (own_peak_bytes + self._not_private_bytes) * _CHILD_MARGIN:
            return peak_bytes
        if _hooks.forks != forks:
            # A forked copy's size includes the worker's own.
            return max(peak_bytes, child_bytes - self._not_private_bytes)
        return max(peak_bytes, child_bytes + self._private_bytes)
