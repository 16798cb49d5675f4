"""How a guarded process speaks to its guard, which sees only its system calls."""

from __future__ import annotations

import ctypes
import errno
import os
import posix
from _thread import get_native_id
from functools import lru_cache
from io import FileIO

MAX_KEPT_NAMES = 64
_PR_SET_NAME, _PR_GET_NAME = 15, 16
# A look at one of these paths, which cannot exist, is a request to the guard: to send what native
# code has written to other sites' files, or to the one whose path follows; to check the copies
# that it reads; or to do both for the last time.
SEND, RECHECK, FINISH = "/dev/null/send", "/dev/null/recheck", "/dev/null/finish"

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
    try:
        name = os.pread(_name_file(thread_id).fileno(), 16, 0)
    except ProcessLookupError:
        # The id has gone to another thread.
        _name_file.cache_clear()
        name = os.pread(_name_file(thread_id).fileno(), 16, 0)
    return name == b"roost:%d\n" % thread_id


@lru_cache(MAX_KEPT_NAMES)
def _name_file(thread_id: int) -> FileIO:
    return FileIO(f"/proc/{thread_id}/comm")


def ask_guard(request: str) -> None:
    while Marked.is_guarded:
        try:
            with Marked(is_on=False):
                posix.readlink(request)
        except OSError as error:
            if error.errno != errno.EINTR:
                return
