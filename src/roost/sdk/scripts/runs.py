"""The run that a script or a notebook starts at its first remote call, and ends as it exits.

A helper process does what the `roost run` command does: it holds the server, packs the files and
starts and ends the run. So this process loads none of that code, and if it is killed, as a kernel
is, its calls are still cancelled.

A version never changes. So after a change to what workers would import, to the working directory or
to the environment, the next call starts a further run.
"""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, NamedTuple

from roost.model import errors
from roost.model.errors import RoostError, Unavailable
from roost.sdk import boot
from roost.sdk.connection.home import find_address
from roost.sdk.context import context
from roost.sdk.definitions import Defined
from roost.sdk.loading.children import share_context_with_children
from roost.sdk.scripts import modules

# Earlier ones are ended once they have no calls left. Each has a process, and a zygote.
KEPT_RUNS = 4


class Request(NamedTuple):
    """What the helper is told, as one line of JSON."""

    name: str
    # The script's, or else the working directory.
    folder: str
    # The local modules, the script among them.
    files: list[str]
    import_paths: list[str]
    # The modules that have functions.
    modules: list[str]
    python: str
    search_path: list[str]


class Run:
    def __init__(self, homes: list[str]) -> None:
        # The options of each function that has been sent by value.
        self.options: dict[str, dict[str, Any]] = {}
        self._homes = homes
        self._surroundings = _surroundings()
        local = modules.local_modules()
        self._specs = {each.file: each.variables.get("__spec__") for each in local}
        self._helper = _start_helper(_request(local, homes))
        try:
            # The server takes a moment to start, in which these can be imported.
            from roost.sdk.run.relay import OutputRelay
            from roost.sdk.scripts import shipping  # noqa: F401
            from roost.wire.code.rules import load_cloudpickle

            load_cloudpickle()
            reply = _read_reply(self._helper)
        except BaseException:
            self._helper.terminate()
            self.release()
            raise
        self.app, self.version = reply["app"], reply["version"]
        self._packed_at_ns: dict[str, int] = reply["modified_at_ns"]
        self.relay = OutputRelay(self.version, reply["log_cursor"], "stdout")

    def is_current(self, homes: list[str]) -> bool:
        """Whether the run's workers have this process's modules, folder and environment."""
        if homes != self._homes or self._surroundings != _surroundings():
            return False
        # That extension changes functions in place, with no reload to be seen.
        follows_files = "IPython.extensions.autoreload" in sys.modules
        for file, _, variables in modules.local_modules():
            if follows_files or self._specs.get(file, self) is not variables.get("__spec__"):
                with suppress(FileNotFoundError):
                    if os.stat(file).st_mtime_ns != self._packed_at_ns.get(file):
                        return False
                self._specs[file] = variables.get("__spec__")
        return self._helper.poll() is None

    def is_idle(self) -> bool:
        from roost.sdk.transport import get

        with suppress(RoostError):
            return not get(f"/v1/sdk/runs/{self.version}")["unfinished"]
        return True

    def release(self) -> None:
        """Have the helper cancel what is left, and end the run."""
        # A line, since a fork may keep the pipe open.
        with suppress(OSError, ValueError):
            self._helper.communicate(b"\n")


_runs: list[Run] = []
_starting = threading.RLock()


def enter(function: Defined | None = None) -> tuple[str, str]:
    """The app and version for calls. Unless the process was given those, they are its own run's.

    `function` is about to be sent by value. With new options it needs a new run to keep its name.
    """
    with _starting:
        if context.app and context.version and not _runs:
            return context.app, context.version
        homes = dict.fromkeys(each._home for each in context.decorated())
        importable = [str(home) for home in homes if modules.is_importable(home)]
        name, options = (function._name, function._settings) if function else ("", {})
        for run in reversed(_runs):
            if run.options.get(name, options) == options and run.is_current(importable):
                break
        else:
            run = _start(importable)
        run.options[name] = options
        context.app, context.version = run.app, run.version
        return run.app, run.version


def has_exited() -> bool:
    """Whether the script's runs have ended, so that nothing would wait for a new call."""
    return context.is_script and context.version is None


def need_server() -> None:
    """Start a run only if there is no server that lasts without one."""
    if context.version is None:
        with suppress(Unavailable):
            if not find_address().embedded:
                return
        enter()


def _start(homes: list[str]) -> Run:
    run = Run(homes)
    if not context.is_script:
        context.is_script, context.unseen, context.await_output = True, set(), _await_output
        share_context_with_children()
        atexit.register(_end)
    _runs.append(run)
    for earlier in _runs[:-KEPT_RUNS]:
        if earlier.is_idle():
            _runs.remove(earlier)
            earlier.relay.finish()
            earlier.release()
    return run


def _await_output(version: str, cursor: str, finished_calls: list[str] | None) -> None:
    for run in _runs:
        if run.version == version:
            run.relay.catch_up(cursor, finished_calls)


def _end() -> None:
    """Finish the calls, as a pool does. After a failure, or at Ctrl-C, cancel them instead."""
    from roost.sdk.run.calling import run_endings
    from roost.sdk.run.finishing import await_calls

    if not _runs:
        return
    # At a prompt, the last exception is not what has ended the program.
    has_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    try:
        with suppress(KeyboardInterrupt, RoostError):
            run_endings()
            if not has_failed:
                await_calls([run.version for run in _runs])
        with suppress(KeyboardInterrupt):
            for run in _runs:
                run.relay.finish()
    finally:
        while _runs:
            _runs.pop().release()
        context.app = context.version = None


def _surroundings() -> tuple[str, dict[bytes, bytes]]:
    return os.getcwd(), dict(os.environb)


def _request(local: list[modules.LocalModule], homes: list[str]) -> Request:
    script = modules.script()
    local = [*filter(None, [script]), *local]
    search_path = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
    used = dict.fromkeys(each.import_path for each in local)
    import_paths = [*dict.fromkeys([*(each for each in search_path if each in used), *used])]
    folder = script.import_path if script else os.getcwd()
    files = [each.file for each in local]
    return Request(_name(), folder, files, import_paths, homes, sys.executable, search_path)


def _name() -> str:
    """Name the run after the script or notebook, so that its profiles are found the next time."""
    path = os.environ.get("JPY_SESSION_NAME") or "notebook"
    if "ipykernel" not in sys.modules:
        path = getattr(sys.modules["__main__"], "__file__", None) or "python"
    return os.path.splitext(os.path.basename(path.removesuffix("/__main__.py")))[0].strip("<>")


def _start_helper(request: Request) -> subprocess.Popen[bytes]:
    try:
        helper = subprocess.Popen(
            [sys.executable, boot.__file__, "roost.cli.apps.script_helper", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C is for this process, which may well go on.
            process_group=0,
        )
        assert helper.stdin is not None
        helper.stdin.write(json.dumps(request).encode() + b"\n")
        helper.stdin.flush()
    except OSError as error:
        raise Unavailable(f"a run could not be started: {error}") from None
    return helper


def _read_reply(helper: subprocess.Popen[bytes]) -> dict[str, Any]:
    assert helper.stdout is not None
    if not (line := helper.stdout.readline()):
        raise Unavailable(f"a run could not be started; is all of Roost in {sys.prefix}?")
    reply: dict[str, Any] = json.loads(line)
    if "error" in reply:
        raise getattr(errors, reply["error"], Unavailable)(reply["message"])
    return reply


def _leave_to_parent() -> None:
    """Forget the runs in a fork, which goes on using its parent's run and must not end it."""
    global _starting
    _starting = threading.RLock()
    _runs.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
