"""The process of a script that runs whole on a node. `whole_script.py` starts it."""

from __future__ import annotations

import atexit
import io
import os
import pickle
import signal
import sys

from roost.components.coign.remote.files.opening import flush_all
from roost.components.coign.remote.handles import RemoteFile
from roost.components.coign.remote.native_files import report_to_host
from roost.components.coign.remote.requests import place, stop
from roost.components.coign.remote.surroundings import Surroundings, mounts_id, take_on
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
    """The arguments are the host's socket, the node's name and a descriptor for `native_files`."""
    place.relay, node, guard_fd, place.is_whole = *sys.argv[1:], True
    given: Surroundings = pickle.load(sys.stdin.buffer)
    assert given.script is not None
    # To read the descriptor itself is then an error, and not the end of the input.
    os.dup2(unreadable := os.open(os.devnull, os.O_WRONLY), 0)
    os.close(unreadable)
    raw = _Input(CLIENT, STREAMS, None, os.O_RDONLY)
    raw.fileno()
    stdin = io.TextIOWrapper(io.BufferedReader(raw, 64 * 1024), *given.streams[0][:2], "\n")
    vars(sys).update(stdin=stdin, __stdin__=stdin)
    for stream, (encoding, errors, _) in zip(
        (sys.stdout, sys.stderr), given.streams[1:], strict=True
    ):
        stream.reconfigure(encoding=encoding, errors=errors)  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    take_on(given, node, os.path.dirname(place.relay))
    if given.mounts_id == mounts_id():
        os.close(int(guard_fd))
    else:
        report_to_host(int(guard_fd))
    atexit.register(flush_all)
    try:
        script.run(given.script)
    except InvalidInput as error:
        stop(str(error))
