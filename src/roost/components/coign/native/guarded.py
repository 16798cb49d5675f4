"""Putting this process, and all that it starts, under a guard."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import signal
import socket
import struct
import tempfile
import warnings
from collections.abc import Callable
from functools import wraps
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any

from roost.components.coign.native import seccomp, terms
from roost.components.coign.native.marking import Marked
from roost.components.coign.native.syscalls import PROFILED, Use
from roost.components.coign.remote.view import view

_PR_SET_PTRACER = 0x59616D61


def start(
    guard: socket.socket, cwd: str, *, may_use_machine: bool, journal: str | None = None
) -> str | None:
    """Agree with the guard on that socket, once `view` is set. Returns why that has failed."""
    given = terms.of_this_process(cwd, may_use_machine=may_use_machine, journal=journal)
    with guard, guard.makefile("rb") as replies:
        # The guard tries whether it can read this process's memory.
        guard.sendall(json.dumps([os.getpid(), id(given), given]).encode() + b"\n")
        if not (root := replies.readline().strip()):
            return "the kernel's ptrace_scope forbids that"
        try:
            held = seccomp.start_holding(PROFILED if given.is_profile_only else list(Use))
        except OSError as error:
            return f"seccomp refuses: {error.strerror}"
        # `socket.send_fds` imports a module, which would wait for the guard.
        guard.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", held))])
        os.close(held)
    if not given.is_profile_only:
        view.stand_in = os.fsdecode(root)
        resume()
    return None


def resume() -> None:
    """In a guarded Python: keep the guard out of imports, since code has rules of its own."""

    def marked(real: Callable[..., Any]) -> Any:
        @wraps(real)
        def call(*args: Any, **kwargs: Any) -> Any:
            with Marked():
                return real(*args, **kwargs)

        return call

    Marked.is_guarded = True
    PathFinder.find_spec = staticmethod(marked(PathFinder.find_spec))  # type: ignore[method-assign]
    for name in ("get_data", "path_stats", "set_data"):
        setattr(SourceFileLoader, name, marked(getattr(SourceFileLoader, name)))


def fork_guard(
    scratch: str, on_stop: Callable[[str], object], prepare: Callable[[], None]
) -> socket.socket:
    """For a worker, which has no parent to guard it: start a guard, and return the socket to it."""
    from roost.components.coign.native.guard import Guard

    ours, theirs = socket.socketpair()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        try:
            ours.close()
            # It must last as long as the worker, whose exit handlers use files.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
            prepare()
            Guard(theirs, scratch, on_stop).serve()
        finally:
            os._exit(0)
    theirs.close()
    ctypes.CDLL(None).prctl(*map(ctypes.c_long, (_PR_SET_PTRACER, pid, 0, 0, 0)))
    return ours


def scratch_folder(endings: list[Callable[[], None]], within: str | None = None) -> str:
    """In a worker: make a folder, and add its removal to those endings."""

    def remove() -> None:
        with Marked():
            shutil.rmtree(scratch, ignore_errors=True)

    scratch = tempfile.mkdtemp(dir=within)
    endings.append(remove)
    return scratch
