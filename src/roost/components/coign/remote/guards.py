"""What a program can do only on the machine that it means, as the audit events show it.

A profile makes constraints of these. A planned run that meets one elsewhere is stopped.
"""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any

from roost.components.coign.remote import programs
from roost.components.coign.remote.handles import CachedFile, by_descriptor, collect_writes, traffic
from roost.components.coign.remote.requests import (
    REMEDY,
    is_roosts,
    place,
    stop,
    stop_away_from_client,
)
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT

STARTS, CONNECTS = "starts another program", "uses the network"
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "pty.spawn")
_OF_THE_MACHINE = {
    **dict.fromkeys(_STARTS, STARTS),
    **dict.fromkeys(("socket.connect", "socket.bind", "socket.sendto"), CONNECTS),
    "socket.gethostname": "asks for the machine's name",
    "syslog.syslog": "writes to the system's log",
    "webbrowser.open": "opens a browser",
}
_SCREENS = ("_tkinter", "_curses", "PyQt5", "PyQt6", "PySide6", "wx", "gi", "pygame", "pyglet")
# A whole program takes these along to a node, and one part of a program cannot.
_OF_THE_PROCESS = {
    "os.fork": "forks",
    "os.chdir": "changes the working directory",
    "os.kill": "sends a signal",
}
# F_SETLK, F_SETLKW, and those of one descriptor.
_RECORD_LOCKS = (6, 7, 37, 38)
_OF_TEMPORARY_FILES = ("tempfile.mkstemp", "tempfile.mkdtemp")
OF_DESCRIPTORS = ("fcntl.fcntl", "mmap.__new__")
EVENTS = frozenset((
    *_OF_THE_MACHINE, *_OF_THE_PROCESS, *_OF_TEMPORARY_FILES, *OF_DESCRIPTORS,
    "import", "open", "sqlite3.connect",
))  # fmt: skip
_LOADERS = (
    "importlib._bootstrap", "importlib._bootstrap_external", "_frozen_importlib",
    "_frozen_importlib_external", "zipimport", "roost.sdk.run.script",
)  # fmt: skip


def machine_use(event: str, args: tuple[Any, ...]) -> str | None:
    """What the event does that needs the client's machine, in words."""
    if event == "import":
        return f"uses the screen, by {args[0]}" if args[0] in _SCREENS else None
    # The processes of `multiprocessing` meet at a socket in a temporary folder of its own.
    if event.startswith("socket.") and args[1:] and type(args[1]) is str and "/pymp-" in args[1]:
        return None
    return _OF_THE_MACHINE.get(event)


def is_started_by_import(event: str, frame: FrameType) -> bool:
    """Whether an import starts a program that a node could ask the client to run for it."""
    # `subprocess` may announce one program twice.
    while event == "os.posix_spawn" and frame.f_back and frame.f_code.co_name == "_posix_spawn":
        event, frame = "subprocess.Popen", frame.f_back
    if event != "subprocess.Popen" or getattr(frame.f_locals.get("self"), "stdin", "") is not None:
        return False
    return programs.is_importing(frame)


def process_use(event: str) -> str | None:
    """What the event does that needs the program's own process, in words."""
    return _OF_THE_PROCESS.get(event)


def descriptor_use(event: str, args: tuple[Any, ...]) -> str | None:
    """What the event does to a descriptor that works only at its file's site, as a verb."""
    if event == "fcntl.fcntl" and args[1] in _RECORD_LOCKS:
        return "sets a lock by fcntl on"
    return "maps" if event == "mmap.__new__" else None


def temporary_path(event: str, args: tuple[Any, ...]) -> str | None:
    """A new file or folder in the system's temporary folder."""
    if event in _OF_TEMPORARY_FILES:
        path = os.fsdecode(args[0])
        return path if os.path.dirname(path) == sys.modules["tempfile"].tempdir else None
    return None


def is_import(frame: FrameType) -> bool:
    """Whether code is being loaded there."""
    return frame.f_globals.get("__name__") in _LOADERS


def install(*, may_use_machine: bool) -> None:
    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event not in EVENTS:
            return
        if (frame := sys._getframe().f_back) is None or is_roosts(frame, is_wrapped=True):
            return
        what = machine_use(event, args) or (place.is_part and process_use(event))
        if what and place.name != CLIENT and not may_use_machine:
            stop_away_from_client(what)
        if view.sites and not is_import(frame) and not is_roosts(frame):
            _check_files(event, args)

    sys.addaudithook(audit)
    if place.name != CLIENT and not may_use_machine:
        programs.ask_client_during_imports()
        if place.is_part:
            _refuse_threads()


def _refuse_threads() -> None:
    """Stop the program if a part starts a thread on a node, where nothing would wait for it.

    Python 3.11 has no audit event for that.
    """
    real = threading.Thread.start

    def start(thread: threading.Thread) -> None:
        caller = sys._getframe().f_back
        # One that an import starts serves its library, and the client has that thread too.
        if not is_roosts(caller, is_wrapped=True) and not programs.is_importing(caller):
            stop_away_from_client("starts a thread")
        real(thread)

    threading.Thread.start = start  # type: ignore[method-assign,assignment]


def _check_files(event: str, args: tuple[Any, ...]) -> None:
    """Stop what would use a file of another site in a way that no link can carry."""
    if path := temporary_path(event, args):
        # A part cannot keep them to itself, since it may hand the path on.
        if place.is_whole:
            view.sites[path] = None
        elif place.name == CLIENT:
            view.sites[path] = CLIENT
    elif what := descriptor_use(event, args):
        file = by_descriptor.get(args[0])
        if file is not None and not (what == "maps" and isinstance(file, CachedFile)):
            stop(f"the program {what} {file.path}, which is on {file.where}; {REMEDY}")
    elif event in (*_STARTS, "os.fork"):
        # It may read what has been written.
        collect_writes()
        traffic.expect_children()


def path_in(value: object) -> str | None:
    """The path in an audit event's argument or SQLite URI, found without the program's code."""
    if type(value).__module__.startswith("pathlib"):
        value = str(value)
    if type(value) is not str and type(value) is not bytes:
        return None
    path = os.fsdecode(value)
    path = path[5:].partition("?")[0] if path.startswith("file:") else path
    return None if path in ("", ":memory:") or "\0" in path else path
