"""Private memory: a process's anonymous pages, less those it still shares with its parent.

    private = resident − file-backed − inherited

The first two terms are cheap to read. The third shrinks unseen as the process writes to inherited
pages, and only a walk of the page tables (smaps_rollup, about 10 ms a gigabyte) reveals it. Each
such write is a page fault, so the count of faults says when a new walk could be worth its cost.
"""

from __future__ import annotations

from time import monotonic

from roost.worker.linux import procfs
from roost.worker.linux.procfs import PAGE_BYTES

# An error of this size is not worth a walk.
_TOLERATED_BYTES = 1 << 20
# A walk waits this many times as long as the last one took, which holds walks to 2% of the time,
_REST_FACTOR = 50
# unless the error could have reached this share of what is inherited.
_URGENT_SHARE = 1 / 16
# The wait before the first walk, which keeps it out of a new worker's first short call.
_FIRST_REST_S = 0.05
# More than a child has between vfork and exec, and fewer than a fork of Python has at once.
_VFORK_FAULTS = 32


def parse_statm(text: bytes) -> tuple[int, int]:
    """(anonymous bytes, file-backed bytes) that are resident."""
    fields = text.split(None, 3)
    file_pages = int(fields[2])
    return (int(fields[1]) - file_pages) * PAGE_BYTES, file_pages * PAGE_BYTES


class Inheritance:
    """Follows how much of one process's anonymous memory is still its parent's too."""

    __slots__ = ("_anonymous_bytes", "_faults", "_pid", "_rest_until_s", "inherited_bytes")

    def __init__(self, pid: int, inherited_bytes: int | None = None) -> None:
        """`inherited_bytes` is the amount at the fork, if that is known."""
        self._pid = pid
        self.inherited_bytes = inherited_bytes
        self._anonymous_bytes = inherited_bytes or 0
        self._faults = 0
        self._rest_until_s = monotonic() + _FIRST_REST_S

    def update(self, anonymous_bytes: int, faults: int) -> int:
        """The inherited bytes, given the process's present size and count of page faults."""
        inherited_bytes = self.inherited_bytes
        if inherited_bytes is None:
            inherited_bytes = anonymous_bytes
        else:
            # The change in size covers inherited pages that were freed, which takes no fault.
            doubt_bytes = (faults - self._faults) * PAGE_BYTES
            doubt_bytes += abs(anonymous_bytes - self._anonymous_bytes)
            if min(doubt_bytes, inherited_bytes) < _TOLERATED_BYTES or (
                doubt_bytes < inherited_bytes * _URGENT_SHARE and monotonic() < self._rest_until_s
            ):
                return inherited_bytes
        began_s = monotonic()
        shared_bytes = _shared_bytes(self._pid)
        ended_s = monotonic()
        self._rest_until_s = ended_s + (ended_s - began_s) * _REST_FACTOR
        self._anonymous_bytes, self._faults = anonymous_bytes, faults
        # It never grows: what a process shares with its own children is still charged to it.
        if shared_bytes is not None:
            inherited_bytes = min(inherited_bytes, shared_bytes)
        self.inherited_bytes = inherited_bytes
        return inherited_bytes


def _shared_bytes(pid: int) -> int | None:
    text = procfs.read(f"/proc/{pid}/smaps_rollup")
    if not text:
        return None
    anonymous_kb, shared_dirty_kb, private_dirty_kb, private_clean_kb = (
        procfs.field(text, label) or 0
        for label in (b"Anonymous:", b"Shared_Dirty:", b"Private_Dirty:", b"Private_Clean:")
    )
    # Anonymous pages are dirty unless they came back from swap; the second term covers those.
    shared_kb = max(shared_dirty_kb, anonymous_kb - private_dirty_kb - private_clean_kb)
    return min(shared_kb, anonymous_kb) * 1024


class DescendantMemory:
    """The private memory of a changing set of processes."""

    __slots__ = ("_known",)

    def __init__(self) -> None:
        self._known: dict[int, Inheritance] = {}

    def private_bytes(self, pids: list[int]) -> int:
        total_bytes = 0
        known, self._known = self._known, {}
        for pid in pids:
            stat = procfs.stat(pid)
            # Between vfork and exec a child shows all its parent's memory as its own. One that
            # has hardly run or faulted can have little, so leaving it out is safe.
            if stat is None or not (stat.has_execed or stat.cpu_s or stat.faults > _VFORK_FAULTS):
                continue
            if statm := procfs.read(f"/proc/{pid}/statm"):
                # A new program inherits nothing, so what it shares is with its own children.
                inheritance = Inheritance(pid, 0) if stat.has_execed else known.get(pid)
                inheritance = self._known[pid] = inheritance or Inheritance(pid)
                anonymous_bytes, _ = parse_statm(statm)
                inherited_bytes = inheritance.update(anonymous_bytes, stat.faults)
                total_bytes += max(anonymous_bytes - inherited_bytes, 0)
        return total_bytes
