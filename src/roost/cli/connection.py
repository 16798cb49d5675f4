"""How commands reach a server, starting an embedded one where that makes sense."""

import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from roost.model.calls import format_id, parse_id
from roost.model.errors import InvalidInput, Unavailable
from roost.sdk.connection.home import find_address, home_path, local_address

START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 5
POLL_S = 0.005
EMBEDDED_LOG = "embedded.log"


def get(path: str, *, patient: bool = False, **query: object) -> Any:
    # Imported late, so that --help and bad input are answered without it.
    from roost.sdk import transport

    return transport.get(path, patient=patient, **query)


def send(method: str, path: str, body: object = None) -> Any:
    from roost.sdk import transport

    return transport.request_json(method, path, body)


def segment(name: str) -> str:
    """A user's word as one part of a path."""
    if not name:
        raise InvalidInput("a name cannot be empty")
    return quote(name.replace("/", "."), safe="", errors="backslashreplace")


def call_path(call_id: str) -> str:
    return f"/v1/calls/{format_id(parse_id(call_id.strip()))}"


def function_path(name: str) -> str:
    if not name:
        raise InvalidInput("a deployed function is named APP.FUNCTION, and this name is empty")
    return f"/v1/functions/{segment(name)}"


def need_running_server() -> None:
    if find_address().embedded:
        raise Unavailable("only a `roost run`'s own server is running; start `roost serve`")


class AnyServer:
    """The running server, or else an embedded one, which starts while the command does its work."""

    def __init__(self, nodes: int = 1, gpus: str | None = None) -> None:
        self._home = Path(home_path())
        self._arguments = [str(nodes)] if gpus is None else [str(nodes), gpus]
        self._lock: int | None = None
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def is_own(self) -> bool:
        return self._child is not None

    def __enter__(self) -> "AnyServer":
        # Imported late, since `roost call` and `deploy` have no use for it.
        from roost.server.home import CLIENTS_LOCK, open_lock

        if not os.environ.get("ROOST_URL", "").strip():
            self._lock = open_lock(self._home, CLIENTS_LOCK)
            # Waits if an embedded server is on its way out, and keeps the next one alive.
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            if not self._answers():
                self._start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock is None:
            return
        last = True
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            last = False
        # Closing would not do: a process that the app has forked may share the descriptor.
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        os.close(self._lock)
        # So that `roost serve` can follow at once.
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        while last and self._embedded_is_running() and time.monotonic() < deadline_s:
            time.sleep(POLL_S)

    def wait_until_ready(self) -> None:
        from roost.server.home import HOME_IN_USE_STATUS

        deadline_s = time.monotonic() + START_TIMEOUT_S
        while self._child is not None and not self._answers():
            status = self._child.poll()
            if time.monotonic() > deadline_s:
                raise Unavailable(f"the server on {self._home} does not answer")
            if status == HOME_IN_USE_STATUS:
                # The other server is still starting, or is stopping.
                self._start()
            elif status is not None:
                said = (self._home / EMBEDDED_LOG).read_text(errors="replace").strip()
                cause = said.rpartition("\n")[2] or f"it exited with status {status}"
                raise Unavailable(f"the embedded server could not start: {cause}")
            time.sleep(POLL_S)

    def _embedded_is_running(self) -> bool:
        if self._child is not None and self._child.poll() is None:
            return True
        address = local_address(str(self._home))
        return address is not None and address.embedded

    def _answers(self) -> bool:
        if local_address(str(self._home)) is None:
            return False
        with suppress(Unavailable):
            # Not /healthz: a server that is draining still holds the home, and says why it refuses.
            return get("/v1/sdk/protocol") is not None
        return False

    def _start(self) -> None:
        module = ["-P", "-m", "roost.server.embedded", str(self._home), *self._arguments]
        try:
            with open(self._home / EMBEDDED_LOG, "wb") as log:
                self._child = subprocess.Popen(
                    [sys.executable, *module],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    # Ctrl-C is for the command, which then cancels its calls.
                    process_group=0,
                )
        except OSError as error:
            raise Unavailable(f"the embedded server could not start: {error}") from None


@contextmanager
def any_server() -> Iterator[None]:
    """Use the running server or an embedded one, since records exist without a running server."""
    with AnyServer() as server:
        server.wait_until_ready()
        # A server of an earlier release says so here, before a command misreads its replies.
        get("/v1/sdk/protocol")
        yield
