"""Has the kernel report each file that a process opens to another process, which may refuse it.

This is seccomp's user notification; see seccomp_unotify(2).
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import select
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

# By machine: its AUDIT_ARCH, the number of `seccomp`, and the system calls that are reported.
_MACHINES = {
    "x86_64": (0xC000003E, 317, {2: "open", 83: "mkdir", 85: "creat", 257: "openat"}),
    "aarch64": (0xC00000B7, 277, {34: "mkdirat", 56: "openat"}),
}
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
# TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH. Linux before 5.7 refuses the last.
_FILTER_FLAGS = 1 | 4 | 8 | 16
# Classic BPF: an instruction's layout, three operations, two verdicts, and two fields' offsets.
_INSTRUCTION = struct.Struct("HBBI")
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_NUMBER_AT, _ARCH_AT = 0, 4
# (id, thread, system call, six arguments), and (id, result, error, flags).
_NOTIFICATION, _RESPONSE = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_IOCTL_RECEIVE, _IOCTL_SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_FDCWD = -100
_MAX_PATH_BYTES = 4096


class Opening(NamedTuple):
    """A use of `open`. One of `mkdir` has the flags O_CREAT and O_EXCL."""

    thread_id: int
    # Absolute.
    path: str
    flags: int
    mode: int
    is_mkdir: bool


def start_reporting() -> int | None:
    """Report the openings of this process and its children from now on.

    Returns the descriptor for `openings`, or None if the kernel cannot. Each opening waits for an
    answer, so the descriptor must go to another process before any file is opened.
    """
    if (machine := _MACHINES.get(os.uname().machine)) is None:
        return None
    arch, seccomp, calls = machine
    code = [(_LOAD, 0, 0, _ARCH_AT), (_JUMP_IF_EQUAL, 0, 2 * len(calls) + 1, arch)]
    code.append((_LOAD, 0, 0, _NUMBER_AT))
    for number in calls:
        code += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _NOTIFY)]
    code.append((_RETURN, 0, 0, _ALLOW))
    instructions = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*each) for each in code))
    program, libc = struct.pack("HP", len(code), ctypes.addressof(instructions)), ctypes.CDLL(None)
    libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    fd: int = libc.syscall(*map(ctypes.c_long, (seccomp, _SET_MODE_FILTER, _FILTER_FLAGS)), program)
    return fd if fd >= 0 else None


def openings(fd: int) -> Iterator[Opening]:
    """Yield each opening before it happens. It goes ahead when the next is asked for."""
    calls, waiting = _MACHINES[os.uname().machine][2], select.poll()
    waiting.register(fd, select.POLLIN)
    while waiting.poll()[0][1] != select.POLLHUP:
        # A thread that has been killed or interrupted meanwhile needs no answer.
        with suppress(FileNotFoundError, InterruptedError):
            fcntl.ioctl(fd, _IOCTL_RECEIVE, notification := bytearray(_NOTIFICATION.size))
            key, thread_id, number, *args = _NOTIFICATION.unpack(notification)
            if opening := _read(thread_id, calls[number], args):
                yield opening
            fcntl.ioctl(fd, _IOCTL_SEND, _RESPONSE.pack(key, 0, 0, _CONTINUE))


def _read(thread_id: int, call: str, args: list[int]) -> Opening | None:
    """Decode a system call's arguments. None if the path cannot be read from its thread."""
    dir_fd = ctypes.c_int(args.pop(0)).value if call in ("openat", "mkdirat") else _AT_FDCWD
    address, flags, mode = args[:3]
    if is_mkdir := call.startswith("mkdir"):
        flags, mode = os.O_CREAT | os.O_EXCL, flags
    elif call == "creat":
        flags, mode = os.O_CREAT | os.O_WRONLY | os.O_TRUNC, flags
    with suppress(OSError, OverflowError):
        memory = os.open(f"/proc/{thread_id}/mem", os.O_RDONLY)
        try:
            path = os.fsdecode(os.pread(memory, _MAX_PATH_BYTES, address).partition(b"\0")[0])
        finally:
            os.close(memory)
        if not path.startswith("/"):
            folder = "cwd" if dir_fd == _AT_FDCWD else f"fd/{dir_fd}"
            path = os.path.join(os.readlink(f"/proc/{thread_id}/{folder}"), path)
        return Opening(thread_id, path, flags, mode, is_mkdir)
    return None
