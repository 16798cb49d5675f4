"""Notices the app's code taking a value that each process should have for itself."""

from __future__ import annotations

import os
from functools import partial
from time import time
from types import FrameType
from typing import Any

from roost.worker.forking.app_code import AppCode
from roost.worker.forking.spies import SpiedCall, Spies
from roost.worker.linux import procfs

# A module's functions that give something new at each call, and what that is.
_SOURCES = {
    "os": {"urandom": "random bytes", "getrandom": "random bytes"},
    # It is behind `secrets` and SystemRandom.
    "random": {"_urandom": "random bytes"},
    "ssl": {"RAND_bytes": "random bytes"},
    "tempfile": {"mktemp": "a temporary name"},
    "uuid": dict.fromkeys(("uuid1", "uuid4", "uuid6", "uuid7", "uuid8"), "a UUID"),
}
_ID_SOURCES = {"os": ("getpid",), "threading": ("get_native_id",)}
# These hand the pid to the app. Other libraries ask for it to log it, or to notice a fork.
_PID_GIVERS = {("psutil", "_init"), ("psutil", "__init__"), ("multiprocessing.process", "ident")}
# These draw UUIDs only to name things of their own: joblib the loops of scikit-learn's fits, and
# Numba what it compiles.
_KEEP_NO_DRAW = ("joblib.", "numba.")
_OUTPUT_FUNCTIONS = (b"print", b"debug", b"info", b"warning", b"error")


class DrawWatch:
    def __init__(self, app: AppCode, spies: Spies) -> None:
        self.hazard: str | None = None
        self._app = app
        self._spies = spies
        self._last_bytes = b""

    def on_import(self, name: str, module: Any) -> None:
        for function, what in _SOURCES.get(name, {}).items():
            on_draw = partial(self._on_draw, what)
            self._spies.place(module, function, before=on_draw, after=self._on_drawn)
        for function in _ID_SOURCES.get(name, ()):
            self._spies.place(module, function, before=self._on_id)
        if name == "os":
            self._spies.place(os, "register_at_fork", before=self._on_fork_hook)

    def is_by_chance(self, seed: object) -> bool:
        """Whether a seed is the latest random bytes, or the time in any usual unit."""
        if type(seed) is bytes:
            return bool(seed) and seed == self._last_bytes
        if type(seed) is not int and type(seed) is not float:
            return False
        drawn = self._last_bytes
        if len(drawn) >= 4 and seed in (int.from_bytes(drawn), int.from_bytes(drawn, "little")):
            return True
        now_s = time()
        return any((now_s - 2) * 10**unit < seed <= now_s * 10**unit for unit in (0, 3, 6, 9))

    def _on_drawn(self, _: SpiedCall, value: object) -> None:
        if type(value) is bytes:
            self._last_bytes = value

    def _on_draw(self, what: str, call: SpiedCall) -> None:
        frame = self._app.behind(call.caller)
        if frame and call.caller and not _function(call.caller)[0].startswith(_KEEP_NO_DRAW):
            self._note(f"drew {what}", frame)

    def _on_id(self, call: SpiedCall) -> None:
        frame = None if self.hazard else call.caller
        while frame and _function(frame) in _PID_GIVERS:
            frame = frame.f_back
        if frame and self._app.owns(frame.f_code.co_filename) and not _only_prints(frame):
            self._note("took the id of its process", frame)

    def _on_fork_hook(self, call: SpiedCall) -> None:
        # A library's hook mends the library. What the app's does is unknown.
        if (frame := self._app.behind(call.caller)) and frame is call.caller:
            self._note("registered a function to run at each fork", frame)

    def _note(self, hazard: str, frame: FrameType) -> None:
        self.hazard = self.hazard or f"{hazard} ({self._app.place(frame)})"


def _function(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")), frame.f_code.co_name


def _only_prints(frame: FrameType) -> bool:
    """Whether the frame's present line is a call of `print` or of a logger, and keeps nothing."""
    lines = procfs.read(frame.f_code.co_filename).splitlines()
    line = b"".join(lines[frame.f_lineno - 1 : frame.f_lineno]).strip()
    callee = line.partition(b"(")[0]
    return (
        callee.rpartition(b".")[2] in _OUTPUT_FUNCTIONS
        and b"=" not in callee
        and b" " not in callee
        and b";" not in line
        and b":=" not in line
    )
