"""The programs that imports start on a node, which the client runs for it."""

from __future__ import annotations

import inspect
import marshal
import os
import subprocess
import sys
import tempfile
from functools import wraps
from types import FrameType
from typing import Any

from roost.components.coign.remote.requests import ask, is_roosts, stop, stop_away_from_client
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT

MAX_IMPORT_PROGRAM_S = 30
_REPLAY = """
import marshal, os, sys
with open(sys.argv[1], "rb") as file:
    status, out, err = marshal.load(file)
os.remove(sys.argv[1])
sys.stdout.buffer.write(out), sys.stderr.buffer.write(err)
sys.exit(status)
"""


def is_importing(frame: FrameType | None) -> bool:
    """Whether the import of a module has led to that frame."""
    while frame is not None and frame.f_code.co_name != "_call_with_frames_removed":
        frame = frame.f_back
    return frame is not None


def ask_client_during_imports() -> None:
    """Have the client run the programs that imports start on this node, and refuse all others.

    Such a program, as `git describe` for a version, asks about the client's installation. The
    importing code gets a real process, which repeats that program's output and exit status.
    """
    real = subprocess.Popen.__init__
    signature = inspect.signature(real)

    @wraps(real)
    def start(process: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        if is_roosts(caller := sys._getframe().f_back, is_wrapped=True):
            real(process, *args, **kwargs)
            return
        given = signature.bind(process, *args, **kwargs).arguments
        if given.get("stdin") not in (None, subprocess.DEVNULL) or not is_importing(caller):
            stop_away_from_client("starts another program")
        command, cwd = given.pop("args"), given.pop("cwd", None)
        options = {name: given.pop(name, None) for name in ("executable", "shell", "env")}
        options |= {
            "cwd": view.locate(cwd or ".")[1],
            "env": dict(os.environ if options["env"] is None else options["env"]),
            "stdin": given.get("stdin"),
            "stderr": subprocess.STDOUT if given.get("stderr") == subprocess.STDOUT else None,
        }
        outcome = ask(CLIENT, _run, command, options)
        with tempfile.NamedTemporaryFile(delete=False) as file:
            file.write(marshal.dumps(outcome))
        del given["self"]
        real(process, [sys.executable, "-I", "-S", "-c", _REPLAY, file.name], **given)
        process.args = command

    subprocess.Popen.__init__ = start  # type: ignore[assignment,method-assign]


def _run(command: Any, options: dict[str, Any]) -> tuple[int, bytes, bytes]:
    options |= {"stdout": subprocess.PIPE, "stderr": options["stderr"] or subprocess.PIPE}
    try:
        done = subprocess.run(command, **options, timeout=MAX_IMPORT_PROGRAM_S, check=False)
    except subprocess.TimeoutExpired:
        stop(
            f"an import on a node started {command!s:.200}, which has not ended within "
            f"{MAX_IMPORT_PROGRAM_S} s; plan again with --at main=client"
        )
    return done.returncode, done.stdout, done.stderr or b""
