"""Readers for the kernel's files, such as those in /proc. These can vanish, so no reader raises."""

from __future__ import annotations

import os
import time

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
TICK_S = 1 / os.sysconf("SC_CLK_TCK")

_PF_FORKNOEXEC = 0x40
_CPUCLOCK_SCHED = 2


def read(path: str | os.PathLike[str]) -> bytes:
    """The whole file, or nothing if it cannot be read."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        chunks = []
        while chunk := os.read(fd, 16384):
            chunks.append(chunk)
        return b"".join(chunks)
    except OSError:
        return b""
    finally:
        os.close(fd)


def read_text(path: str | os.PathLike[str]) -> str:
    """The whole file without the white space around it, or nothing if it cannot be read."""
    return os.fsdecode(read(path)).strip()


def keep(path: str, flags: int = os.O_RDONLY) -> int:
    """A descriptor for `reread`, or -1. Opening costs several times as much as reading."""
    try:
        return os.open(path, flags)
    except OSError:
        return -1


def reread(fd: int, size_bytes: int = 448) -> bytes:
    """The present content of a kept file. The default size suits Python's fast allocator."""
    try:
        return os.pread(fd, size_bytes, 0)
    except OSError:
        return b""


def numbered(path: str) -> list[int]:
    """The processes, threads or descriptors that a directory lists."""
    try:
        return [int(name) for name in os.listdir(path) if name.isdigit()]
    except OSError:
        return []


def field(text: bytes, label: bytes) -> int | None:
    """The number after `label` at the start of any line but the first."""
    start = text.find(b"\n" + label)
    if start < 0:
        return None
    start += 1 + len(label)
    return int(text[start : start + 40].split(None, 1)[0])


class Stat:
    """The fields of /proc/PID/stat that Roost uses."""

    __slots__ = ("cpu_s", "faults", "has_execed", "parent", "reaped_cpu_s", "state")

    def __init__(self, text: bytes) -> None:
        # The name comes before these fields and may itself hold spaces and brackets.
        fields = text.rpartition(b")")[2].split(None, 15)
        self.state = fields[0].decode()
        self.parent = int(fields[1])
        self.has_execed = not int(fields[6]) & _PF_FORKNOEXEC
        self.faults = int(fields[7]) + int(fields[9])
        self.cpu_s = (int(fields[11]) + int(fields[12])) * TICK_S
        self.reaped_cpu_s = (int(fields[13]) + int(fields[14])) * TICK_S


def stat(pid: int) -> Stat | None:
    text = read(f"/proc/{pid}/stat")
    return Stat(text) if text else None


def own_cpu_s(pid: int, known: Stat) -> float:
    """The CPU time of all of a process's threads, without that of its children."""
    try:
        # What clock_getcpuclockid(3) computes. It counts nanoseconds where `stat` counts ticks.
        return time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED)
    except OSError:
        return known.cpu_s


def io_bytes(pid: int) -> int | None:
    """Bytes read from and written to block devices, reaped children included."""
    text = read(f"/proc/{pid}/io")
    read_bytes, written_bytes = field(text, b"read_bytes:"), field(text, b"write_bytes:")
    if read_bytes is None or written_bytes is None:
        return None
    return read_bytes + written_bytes


def totals(pids: list[int]) -> tuple[float, int, bool]:
    """(cpu_s, io_bytes, whether all I/O was readable) of processes and what they have reaped.

    List parents first: a child that is reaped meanwhile is then missed once, not counted twice.
    """
    cpu_s, total_io_bytes, complete = 0.0, 0, True
    for pid in pids:
        known, moved_bytes = stat(pid), io_bytes(pid)
        if known is not None:
            cpu_s += own_cpu_s(pid, known) + known.reaped_cpu_s
        if moved_bytes is None:
            complete = False
        else:
            total_io_bytes += moved_bytes
    return cpu_s, total_io_bytes, complete


def sockets(pid: int) -> dict[int, int]:
    """The inode behind each of a process's descriptors that is a socket."""
    inodes = {}
    for fd in numbered(f"/proc/{pid}/fd"):
        try:
            target = os.readlink(f"/proc/{pid}/fd/{fd}")
        except OSError:
            continue
        if target.startswith("socket:["):
            inodes[fd] = int(target[8:-1])
    return inodes


def mapped_files() -> set[str]:
    """The paths of the files that this process has mapped into its memory."""
    lines = os.fsdecode(read("/proc/self/maps")).split("\n")
    return {line[line.index("/") :] for line in lines if "/" in line}
