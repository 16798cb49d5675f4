"""The process in which `roost run` has an app's `main` called.

It is a new Python with the command's streams and process group, so `main` meets none of the
command's modules, threads or signal handlers. However it ends, the command is left to cancel the
run's calls.
"""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from roost.cli.apps.forwarding import signals_forwarded
from roost.model.errors import RoostError
from roost.sdk import boot
from roost.sdk.context import context
from roost.sdk.run import command
from roost.sdk.run.calling import run_endings
from roost.sdk.run.program import Launch
from roost.sdk.run.relay import OutputRelay
from roost.worker.linux import prctl, proctree

Version = dict[str, Any]

_CREDENTIALS = struct.Struct("iII")
# Seconds and microseconds.
_SIGNAL_DELAY = struct.pack("ll", 0, 200_000)


class MainProcess:
    def __init__(
        self,
        launch: Launch,
        python: Path,
        variables: Mapping[str, str],
        new_version: AbstractContextManager[Version] | None,
    ) -> None:
        """`new_version` is entered once the app is imported. Without one, calls run inline."""
        self._launch = launch
        self._python = python
        self._variables = variables
        self._new_version = new_version
        # Closing it shows the calls' last output, and cancels those that are left.
        self._calls = ExitStack()
        # What `--json` shows of main's value.
        self.result: object = None
        self.version: Version | None = None
        self._relay: OutputRelay | None = None
        self._is_starting = self._was_signalled = False
        self._stop_cause: str | None = None

    def run(self) -> int:
        """Start the process, and serve it until it ends. Returns its exit status."""
        with self._started() as listener, self._calls, self._guarding():
            while link := _accept(listener):
                with link:
                    if request := self._read(link):
                        reply = json.dumps(self._answer(*request)).encode()
                        with suppress(OSError):
                            link.sendall(reply)
            status = self._child.wait()
            # Whoever has killed it does not want to wait for a server that is away.
            context.has_given_up |= status < 0
        if self._stop_cause is not None:
            raise RoostError(self._stop_cause)
        return status if status >= 0 else 128 - status

    @contextmanager
    def _guarding(self) -> Iterator[None]:
        """Be the guard of a profiled or planned run's native code."""
        with ExitStack() as stack:
            if self._launch.orders is not None:
                from roost.components.coign.native.guard import Guard

                # The guard may start hosts of its own.
                context.adapts = False
                stack.callback(run_endings)
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="roost-"))
                stack.enter_context(Guard(self._guard_link, scratch, self._stop).serving())
            yield

    def _stop(self, cause: str) -> None:
        self._stop_cause = cause
        if self._child.returncode is None:
            proctree.kill_tree(self._child.pid)

    def _answer(self, request: str, *arguments: Any) -> object:
        if request == command.LAUNCH:
            return self._launch
        if request == command.START:
            return self._start(), context.has_met_server
        if request == command.SHOW_OUTPUT and self._relay is not None:
            return self._relay.catch_up(*arguments)
        if request == command.RESULT:
            (self.result,) = arguments
        elif request == command.CANCEL:
            (context.has_given_up,) = arguments
            run_endings()
            self._calls.close()
        return None

    def _start(self) -> Version | None:
        if self._new_version is None:
            return None
        self._is_starting = True
        self.version = self._calls.enter_context(self._new_version)
        self._is_starting = False
        # For the hosts that the guard may start.
        context.app, context.version = self.version["app"], self.version["version"]
        output: Literal["stdout", "stderr"] = "stderr" if self._launch.as_json else "stdout"
        self._relay = OutputRelay(self.version["version"], self.version["log_cursor"], output)
        self._calls.callback(self._relay.finish)
        return self.version

    @contextmanager
    def _started(self) -> Iterator[socket.socket]:
        address = f"roost-run-{os.urandom(8).hex()}"
        module = "sdk.run.program" if self._launch.orders is None else "components.coign.launching"
        self._guard_link, childs_end = socket.socketpair()
        if self._launch.orders is not None:
            childs_end.set_inheritable(True)
            self._launch = self._launch._replace(guard_fd=childs_end.fileno())
        with socket.socket(socket.AF_UNIX) as listener, self._guard_link, childs_end:
            listener.bind(f"\0{address}")
            listener.listen(socket.SOMAXCONN)
            sys.stdout.flush()
            self._child = subprocess.Popen(
                [self._python, boot.__file__, f"roost.{module}", address],
                stdout=sys.stderr if self._launch.as_json else None,
                env=self._variables,
                # It gets what the shell has opened for it, as by `<(sort names)`.
                close_fds=False,
                preexec_fn=prctl.die_with_parent,
            )
            childs_end.close()
            with signals_forwarded(self._child, self._on_signal):
                try:
                    threading.Thread(target=self._await_end, args=(listener,), daemon=True).start()
                    yield listener
                finally:
                    # A child that is still waiting to start then ends by itself.
                    self._is_starting = False
                    listener.close()
                    self._child.wait()

    def _await_end(self, listener: socket.socket) -> None:
        self._child.wait()
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)

    def _on_signal(self, number: int) -> None:
        """Interrupt the command only while `main` starts or once it is over. Else it decides."""
        is_over = self._child.returncode is not None and self._was_signalled
        self._was_signalled = True
        if number in (signal.SIGINT, signal.SIGTERM) and (self._is_starting or is_over):
            raise KeyboardInterrupt

    def _read(self, link: socket.socket) -> list[Any] | None:
        """Read a request. Returns None for another user's, and for one that was interrupted."""
        peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(peer)
        if pid == self._child.pid or uid == os.geteuid():
            with suppress(OSError, ValueError), link.makefile("rb") as stream:
                return list(json.load(stream))
        return None


def _accept(listener: socket.socket) -> socket.socket | None:
    """Accept the next connection, or return None once the listener has been shut down."""
    # Python leaves a signal that comes just before a wait unhandled until the wait is over.
    # With `settimeout`, the shutdown would go unnoticed.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _SIGNAL_DELAY)
    while True:
        try:
            return listener.accept()[0]
        except BlockingIOError:
            continue
        except OSError:
            return None
