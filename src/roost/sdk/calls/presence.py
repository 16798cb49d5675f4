"""Shows the server that a map's caller is alive, by keeping a connection open.

Heartbeats would stop while an input's generator holds the GIL. A connection stays open then, and
the kernel closes it the moment that the process is killed. A thread only replaces a lost one.
"""

import http.client
import os
import socket
import threading
import time
from contextlib import suppress

from roost.model.errors import RoostError
from roost.sdk.connection.link import HANG_S, open_request
from roost.wire.sdk_protocol import PRESENCE_BEAT_S

RETRY_S = 0.25
# After a refusal, which is unlikely to end soon.
RETRY_REFUSED_S = 5.0
# By then the server has seen a new connection.
ARRIVAL_S = 1.0
# The thread ends at once, unless it is connecting to a machine that does not answer.
JOIN_S = 0.1


class Presence:
    """The connection that shows one job's caller to be alive. It is opened only by `show`."""

    def __init__(self, job_id: str) -> None:
        self.shown_s = float("-inf")
        self._path = f"/v1/sdk/jobs/{job_id}/caller"
        self._socket: socket.socket | None = None
        self._thread: threading.Thread | None = None
        self._is_ended = False

    def begin(self) -> None:
        """Note that the server knows the job."""
        _begun.setdefault(self, None)

    def show(self) -> None:
        """Connect, unless that has been done or the job has not begun."""
        # Not under a lock, since the garbage collector may end a map in any thread at any time.
        if self not in _begun or _shown.setdefault(self, mine := object()) is not mine:
            return
        # In the caller's thread, which may keep the GIL from here on.
        self._connect()
        self.shown_s = time.monotonic()
        thread = threading.Thread(target=self._keep_connected, name="roost-map", daemon=True)
        # A process that can start no thread still has its first connection.
        with suppress(RuntimeError):
            thread.start()
            self._thread = thread

    def end(self) -> None:
        self._is_ended = True
        _begun.pop(self, None)
        if (connection := self._socket) is not None:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._thread is None:
            self.disconnect()
        elif self._thread is not threading.current_thread():
            # A process with a thread left over would not be forked. One that exits cannot join.
            with suppress(RuntimeError):
                self._thread.join(JOIN_S)
        _shown.pop(self, None)

    def disconnect(self) -> None:
        """Close this process's descriptor, which leaves the connection to any other that has it."""
        connection, self._socket = self._socket, None
        if connection is not None:
            with suppress(OSError):
                connection.close()

    def leave_to_parent(self) -> None:
        """Drop the connection in a fork, which must neither keep its parent's open nor end it."""
        self._thread = None
        self.disconnect()

    def _connect(self) -> None:
        with suppress(RoostError, OSError, http.client.HTTPException):
            self._socket = open_request("POST", self._path, PRESENCE_BEAT_S + HANG_S)

    def _keep_connected(self) -> None:
        while not self._is_ended:
            began_s = time.monotonic()
            due_s = began_s + (RETRY_REFUSED_S if self._read_to_end() else RETRY_S)
            self.disconnect()
            while not self._is_ended and time.monotonic() < due_s:
                time.sleep(JOIN_S / 2)
            if not self._is_ended:
                self._connect()
        self.disconnect()

    def _read_to_end(self) -> bool:
        """Wait until the connection is lost or silent. Returns whether the request was refused."""
        if (connection := self._socket) is not None:
            # TLS raises ValueError if another thread has shut the socket down.
            with suppress(OSError, ValueError):
                if connection.recv(4096)[9:10] == b"4":
                    return True
                while connection.recv(4096):
                    pass
        return False


_begun: dict[Presence, None] = {}
_shown: dict[Presence, object] = {}


def show_all() -> bool:
    """Show that this process reads its maps. Returns whether the server may not know that yet."""
    maps = list(_begun)
    for each in maps:
        each.show()
    return any(time.monotonic() < each.shown_s + ARRIVAL_S for each in maps)


def _after_fork() -> None:
    for each in list(_shown):
        each.leave_to_parent()
    _begun.clear()
    _shown.clear()


os.register_at_fork(after_in_child=_after_fork)
