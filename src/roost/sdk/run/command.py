"""How the process of an app's `main` talks to the `roost run` command that started it.

Each request has a connection of its own. So the app sees no descriptor and no thread, and its own
threads, greenlets and children need no lock.
"""

import _socket
import json
from contextlib import suppress
from typing import Any

# The requests, in their order. `cli/apps/main_process.py` answers them.
LAUNCH, START, SHOW_OUTPUT, RESULT, CANCEL = "launch", "start", "show_output", "result", "cancel"


class Command:
    def __init__(self, address: str) -> None:
        """Take the address of the command's abstract Unix socket, without its leading zero."""
        self._address = address
        # No output up to this cursor is yet to be shown.
        self._shown = ""

    def ask(self, request: str, *arguments: object) -> Any:
        """Send a request and return the reply. Raises ConnectionError if the run is over."""
        # Not `socket`, which gevent and the app's own tests may have patched.
        link = _socket.socket(_socket.AF_UNIX)
        try:
            link.settimeout(None)
            link.connect(f"\0{self._address}")
            link.sendall(json.dumps([request, *arguments]).encode(), _socket.MSG_NOSIGNAL)
            link.shutdown(_socket.SHUT_WR)
            reply = b"".join(iter(lambda: link.recv(1 << 16), b""))
        finally:
            link.close()
        if not reply:
            raise ConnectionResetError("`roost run` has ended")
        return json.loads(reply)

    def await_output(self, version: str, cursor: str, finished_calls: list[str] | None) -> None:
        """Return once the functions' output is shown up to `cursor`, and those calls' in full."""
        if cursor > self._shown:
            with suppress(ConnectionError):
                self._shown = self.ask(SHOW_OUTPUT, cursor, finished_calls)
