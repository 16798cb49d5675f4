"""The process of a script that runs whole on a node. `whole_script.py` starts it."""

from __future__ import annotations

import atexit
import io
import os
import pickle
import signal
import socket
import sys

from roost.components.coign.remote.files.opening import flush_all
from roost.components.coign.remote.handles import RemoteFile
from roost.components.coign.remote.machines import mounts_id
from roost.components.coign.remote.requests import place, stop
from roost.components.coign.remote.surroundings import Surroundings, take_on
from roost.model.components import CLIENT
from roost.model.errors import InvalidInput
from roost.model.split.paths import STREAMS
from roost.sdk.run import script


class _Input(RemoteFile):
    """The client's standard input, of which only as much is taken as the program reads."""

    name = "<stdin>"

    def isatty(self) -> bool:
        return bool(self.use("isatty"))

    def _new_descriptor(self) -> int:
        return 0


def main() -> None:
    """The arguments are the host's socket, the node's name and the guard's descriptor."""
    place.relay, node, guard_fd, place.is_whole = *sys.argv[1:], True
    given: Surroundings = pickle.load(sys.stdin.buffer)
    assert given.script is not None
    raw = _Input(CLIENT, STREAMS, None, os.O_RDONLY)
    raw.fileno()
    stdin = io.TextIOWrapper(io.BufferedReader(raw, 64 * 1024), *given.streams[0][:2], "\n")
    vars(sys).update(stdin=stdin, __stdin__=stdin)
    for stream, (encoding, errors, _) in zip(
        (sys.stdout, sys.stderr), given.streams[1:], strict=True
    ):
        stream.reconfigure(encoding=encoding, errors=errors)  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with socket.socket(fileno=int(guard_fd)) as guard:
        is_apart = given.mounts_id != mounts_id()
        take_on(given, node, os.path.dirname(place.relay), guard if is_apart else None)
    atexit.register(flush_all)
    try:
        script.run(given.script)
    except InvalidInput as error:
        stop(str(error))
