"""Passing the client's Ctrl-C on to code on a node, and to the programs that it has started."""

from __future__ import annotations

import ctypes
import glob
import os
import signal
from contextlib import suppress
from pathlib import Path

from roost.components.calls import threads


def interrupt(thread: int) -> None:
    """Do to a call for that thread what Ctrl-C would, and wait until it has cleaned up."""
    if (own := threads.busy.get(thread)) is not None:
        raising = ctypes.pythonapi.PyThreadState_SetAsyncExc
        raising(ctypes.c_ulong(own), ctypes.py_object(KeyboardInterrupt))
        signal_all(descendants(os.getpid()), signal.SIGINT)
        with suppress(KeyboardInterrupt):
            threads.run_for(thread, int)


def descendants(pid: int) -> list[int]:
    found: list[int] = []
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError):
            for child in map(int, Path(listing).read_text().split()):
                found += (child, *descendants(child))
    return found


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
