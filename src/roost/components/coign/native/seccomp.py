"""Has the kernel hold a process's system calls until another process has answered them.

This is seccomp's user notification; see seccomp_unotify(2).
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import select
import struct
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from roost.components.coign.native.syscalls import MACHINES, OPAQUE, SYSCALLS, Use
from roost.components.coign.remote.view import umask
from roost.model.errors import RoostError

_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
# TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH.
_FILTER_FLAGS = 1 | 4 | 8 | 16
# From Linux 5.19, a signal does not interrupt a call that is being answered.
_WAIT_KILLABLE = 32
# Classic BPF: an instruction's layout, four operations, three verdicts, and three fields' offsets.
_INSTRUCTION = struct.Struct("HBBI")
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
# (id, thread, system call, six arguments); (id, result, error, flags); and
# (id, flags, our descriptor, theirs, its flags).
_NOTIFICATION, _RESPONSE, _ADDITION = map(struct.Struct, ("QI4xi12x6Q", "QqiI", "QIIII"))
_RECEIVE, _SEND, _CHECK_ID = 0xC0502100, 0xC0182101, 0x40082102
_ADD_FD, _SET_FLAGS = 0x40182103, 0x40082104
_CONTINUE = _WAKE_ON_SAME_CPU = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_MAX_PATH_BYTES = 4096
_RESULT_BYTES = {"statx": 256, "statfs": 120}

_libc = ctypes.CDLL(None, use_errno=True)
_machine = os.uname().machine
_column = list(MACHINES).index(_machine) if _machine in MACHINES else 0
_names = {each.numbers[_column]: name for name, each in SYSCALLS.items()}


def start_holding(uses: Collection[Use]) -> int:
    """Hold these calls of this process and of its descendants from now on, or raise OSError.

    Returns the descriptor for `held_calls`, which must go to another process before any such call.
    """
    if _machine not in MACHINES:
        raise OSError(errno.ENOSYS, f"it is for x86-64 and ARM64, not {_machine}")
    code = _filter(uses)
    instructions = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(instructions))
    flags = _FILTER_FLAGS | _WAIT_KILLABLE
    for _ in range(3):
        arguments = map(ctypes.c_long, (MACHINES[_machine][1], _SET_MODE_FILTER, flags))
        if (fd := int(_libc.syscall(*arguments, program))) >= 0:
            return fd
        if (error := ctypes.get_errno()) == errno.EACCES:
            # Only root may filter a process that can still gain privileges.
            _libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        else:
            flags = _FILTER_FLAGS
    raise OSError(error, os.strerror(error))


def _filter(uses: Collection[Use]) -> list[tuple[int, int, int, int]]:
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    sees_all = Use.LOOK in uses
    verdicts = {number: [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)] for number in OPAQUE if sees_all}
    for each in SYSCALLS.values():
        if each.use not in uses or (number := each.numbers[_column]) is None:
            continue
        verdicts[number] = [notify]
        # That is how the C library spells `fstat`; and a profile has no use for listings.
        letter, flag = ("f", _AT_EMPTY_PATH) if sees_all else ("o", os.O_DIRECTORY)
        if each.use in (Use.LOOK, Use.OPEN) and letter in each.arguments:
            load = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * each.arguments.index(letter))
            verdicts[number] = [load, (_JUMP_IF_SET, 0, 1, flag), allow, notify]
    code = [(_LOAD, 0, 0, _ARCH_AT), (_JUMP_IF_EQUAL, 1, 0, MACHINES[_machine][0]), allow]
    code.append((_LOAD, 0, 0, _NUMBER_AT))
    for number, verdict in verdicts.items():
        code += [(_JUMP_IF_EQUAL, 0, len(verdict), number), *verdict]
    return [*code, allow]


def held_calls(fd: int, until_fd: int | None = None) -> Iterator[HeldCall]:
    """Yield each call, until no process is left or `until_fd` can be read."""
    with suppress(OSError):
        fcntl.ioctl(fd, _SET_FLAGS, _WAKE_ON_SAME_CPU)
    waiting = select.poll()
    for each in (fd, fd if until_fd is None else until_fd):
        waiting.register(each, select.POLLIN)
    while waiting.poll() == [(fd, select.POLLIN)]:
        try:
            fcntl.ioctl(fd, _RECEIVE, notification := bytearray(_NOTIFICATION.size))
        except (FileNotFoundError, InterruptedError):
            continue
        yield HeldCall(fd, *_NOTIFICATION.unpack(notification))


def has_processes(fd: int) -> bool:
    waiting = select.poll()
    waiting.register(fd, select.POLLHUP)
    return not waiting.poll(0)


def read_memory(thread_id: int, address: int, most_bytes: int) -> bytes:
    memory = os.open(f"/proc/{thread_id}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, most_bytes, address)
    finally:
        os.close(memory)


def perform(name: str, values: list[Any]) -> int:
    """Make a system call, and return its result or raise OSError."""
    if _machine not in MACHINES or (number := SYSCALLS[name].numbers[_column]) is None:
        raise RoostError(f"native code calls {name} for a file on {_machine}, which lacks it")
    typed = (ctypes.c_ulong(each) if type(each) is int else each for each in (number, *values))
    if (result := int(_libc.syscall(*typed))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class HeldCall:
    """A system call that waits for one answer: `allow`, `fail`, `give_file`, `give` or `repeat`."""

    def __init__(self, fd: int, key: int, thread_id: int, number: int, *values: int) -> None:
        self._fd, self._key, self._values = fd, key, values
        self.thread_id, self.name = thread_id, _names[number]
        _, self.use, self._letters = SYSCALLS[self.name]

    def argument(self, letter: str) -> int:
        """The argument that has this letter in `SYSCALLS`, or else 0."""
        return self._values[at] if (at := self._letters.find(letter)) >= 0 else 0

    @property
    def open_flags(self) -> int:
        is_creat = self.name == "creat"
        return os.O_CREAT | os.O_WRONLY | os.O_TRUNC if is_creat else self.argument("o") % 2**32

    @property
    def permissions(self) -> int:
        """The mode of the file that it makes, after the caller's umask."""
        return self.argument("m") % 2**32 & ~umask(self.thread_id)

    @property
    def is_removal(self) -> bool:
        """Whether its first path is to be gone afterwards."""
        return self.name.startswith(("rmdir", "unlink", "rename"))

    @property
    def follows_link(self) -> bool:
        is_told = self.argument("f") & _AT_SYMLINK_NOFOLLOW or self.open_flags & os.O_NOFOLLOW
        return "p" in self._letters and not is_told

    def paths(self, of_folder: Callable[[str], str] = str) -> list[str]:
        """The paths that it names, made absolute. Raises OSError if they cannot be read.

        `of_folder` may put another folder in place of the one from which a path starts.
        """
        found, dir_fd = [], _AT_FDCWD
        for letter, value in zip(self._letters, self._values, strict=False):
            if letter == "d":
                dir_fd = ctypes.c_int(value).value
            elif letter == "h":
                found.append(of_folder(self.folder(ctypes.c_int(value).value)))
            elif letter in "pl" and value:
                text = read_memory(self.thread_id, value, _MAX_PATH_BYTES).partition(b"\0")[0]
                if path := os.fsdecode(text):
                    start = "/" if path[0] == "/" else of_folder(self.folder(dir_fd))
                    found.append(os.path.join(start, path))
        return found

    def folder(self, dir_fd: int = _AT_FDCWD) -> str:
        """The path of one of the caller's descriptors, or else of its working directory."""
        name = "cwd" if dir_fd == _AT_FDCWD else f"fd/{dir_fd}"
        return os.readlink(f"/proc/{self.thread_id}/{name}").removesuffix(" (deleted)")

    def allow(self) -> None:
        self._respond(0, 0, _CONTINUE)

    def fail(self, number: int) -> None:
        self._respond(0, -number, 0)

    def give_file(self, fd: int) -> None:
        """Have it return a duplicate of this descriptor."""
        addition = _ADDITION.pack(self._key, 0, fd, 0, self.open_flags & os.O_CLOEXEC)
        self._respond(fcntl.ioctl(self._fd, _ADD_FD, bytearray(addition)), 0, 0)

    def give(self, data: bytes, result: int) -> None:
        """Have it return that result, with this data in its buffer."""
        if data:
            with open(f"/proc/{self.thread_id}/mem", "r+b", buffering=0) as memory:
                # A caller that has been interrupted may use its buffer for something else by now.
                fcntl.ioctl(self._fd, _CHECK_ID, struct.pack("Q", self._key))
                os.pwrite(memory.fileno(), data, self.argument("b"))
        self._respond(result, 0, 0)

    def with_paths(self, *paths: str) -> list[int | bytes]:
        """Its arguments for `perform` in another process, with these absolute paths."""
        others, values = iter(paths), list[int | bytes]()
        for letter, value in zip(self._letters.ljust(len(self._values)), self._values, strict=True):
            if letter in "pl":
                values.append(os.fsencode(next(others)))
            elif letter in "xt" and value:
                values.append(read_memory(self.thread_id, value, _MAX_PATH_BYTES))
            else:
                values.append(self.permissions if letter == "m" else value)
        return values

    def repeat(self, path: str) -> None:
        """Look at that absolute path as this call would, and give it the answer."""
        buffer = ctypes.create_string_buffer(_MAX_PATH_BYTES)
        values: list[Any] = self.with_paths(path)
        for letter, own in (("b", buffer), ("n", min(self.argument("n"), _MAX_PATH_BYTES))):
            if letter in self._letters:
                values[self._letters.index(letter)] = own
        result = size_bytes = perform(self.name, values)
        if "b" in self._letters and "n" not in self._letters:
            size_bytes = _RESULT_BYTES.get(self.name, MACHINES[_machine][2])
        self.give(buffer.raw[:size_bytes], result)

    def _respond(self, result: int, error: int, flags: int) -> None:
        # A caller that has been killed or interrupted needs no answer.
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._fd, _SEND, _RESPONSE.pack(self._key, result, error, flags))


def main() -> None:
    """Allow all that is held on the descriptor in the one argument."""
    for call in held_calls(int(sys.argv[1])):
        call.allow()
