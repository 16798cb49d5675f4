"""How a guarded process speaks to its guard, which sees only its system calls."""

from __future__ import annotations

import ctypes
import os
from _thread import get_native_id
from contextlib import suppress

_PR_SET_NAME, _PR_GET_NAME = 15, 16
# No such path can exist. A look at it has the guard check the copies that it has lent.
RECHECK = "/dev/null/recheck"

_prctl = ctypes.CDLL(None).prctl
_Name = ctypes.c_char * 16


class Marked:
    """A block in which this thread means this machine's files, since Python has routed its paths.

    The mark is the thread's name. It has the thread's id in it, since a new thread inherits it.
    """

    is_guarded = False

    def __init__(self, is_on: bool = True) -> None:
        self._is_on = is_on

    def __enter__(self) -> None:
        self._name = _Name() if self.is_guarded else None
        if self._name is not None:
            _prctl(_PR_GET_NAME, self._name)
            _prctl(_PR_SET_NAME, b"roost:%d" % (get_native_id() * self._is_on))

    def __exit__(self, *_: object) -> None:
        if self._name is not None:
            _prctl(_PR_SET_NAME, self._name)


def is_marked(thread_id: int) -> bool:
    """In the guard: whether that thread is within a `Marked` block."""
    name = os.open(f"/proc/{thread_id}/comm", os.O_RDONLY)
    try:
        return os.read(name, 16) == b"roost:%d\n" % thread_id
    finally:
        os.close(name)


def recheck_copies() -> None:
    """Stop the program if native code has a copy open that no longer equals its file."""
    if Marked.is_guarded:
        with suppress(OSError):
            os.readlink(RECHECK)
