"""Starting the Python process that becomes a zygote, ahead of need where possible."""

import os
import site
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from roost.host.environments import activated
from roost.invoker.variables import worker_environment
from roost.model.calls import Stream
from roost.model.settings.variables import Variables
from roost.sdk import boot


class Interpreter:
    """A new process that waits on `control` to be told which app it is for."""

    def __init__(
        self,
        environment: Path | None = None,
        given: Variables | None = None,
        python: str = sys.executable,
    ) -> None:
        """`python` counts only without an environment."""
        variables = worker_environment(os.environ, given)
        if environment is not None:
            # The node's own PYTHONPATH would let the server's packages in.
            variables = activated(environment, variables)
            if given and (path := given.named.get("PYTHONPATH")):
                variables["PYTHONPATH"] = os.fsdecode(path)
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Never written to. The other end learns from its closing that this process has died.
        their_lifeline, self._lifeline = socket.socketpair()
        with theirs, their_lifeline:
            self.process = subprocess.Popen(
                [
                    environment / "bin" / "python" if environment else python,
                    # Unbuffered, so that a worker that dies loses no output.
                    "-u",
                    boot.__file__,
                    "roost.worker.starting.entry",
                    str(theirs.fileno()),
                    str(their_lifeline.fileno()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=variables,
                pass_fds=[theirs.fileno(), their_lifeline.fileno()],
                # Ctrl-C at the server's terminal asks it to drain, and must not reach the calls.
                process_group=0,
            )
        stdout, stderr = self.process.stdout, self.process.stderr
        assert stdout is not None and stderr is not None
        self.pipes: dict[Stream, IO[bytes]] = {"stdout": stdout, "stderr": stderr}
        for pipe in self.pipes.values():
            os.set_blocking(pipe.fileno(), False)
        self.control.setblocking(False)

    def close(self) -> None:
        self.control.close()
        self._lifeline.close()
        for pipe in self.pipes.values():
            pipe.close()

    def discard(self) -> None:
        """End an interpreter that was never given an app."""
        self.process.kill()
        self.close()
        self.process.wait()


class SpareInterpreter:
    """One interpreter kept ready, so that a cold start costs little more than the app's import."""

    def __init__(self) -> None:
        self._interpreter: Interpreter | None = None
        self._packages: list[int] = []

    @property
    def pid(self) -> int | None:
        return self._interpreter.process.pid if self._interpreter else None

    def replenish(self) -> None:
        if self._interpreter is None:
            self._packages = _package_folder_times()
            # If processes cannot be started now, the next call that needs one will say so.
            with suppress(OSError):
                self._interpreter = Interpreter()

    def take(self) -> Interpreter:
        """The spare, or else a new one."""
        spare = self._interpreter
        # An interpreter reads `.pth` files only as it starts, and would miss a new package's.
        if spare and spare.process.poll() is None and self._packages == _package_folder_times():
            self._interpreter = None
            return spare
        self.discard()
        return Interpreter()

    def discard(self) -> None:
        if self._interpreter is not None:
            self._interpreter.discard()
            self._interpreter = None


def _package_folder_times() -> list[int]:
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return [os.stat(folder).st_mtime_ns for folder in folders if os.path.isdir(folder)]
