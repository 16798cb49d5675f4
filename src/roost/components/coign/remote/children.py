"""The processes that a program starts with `os.fork`, `multiprocessing` or joblib.

A child has no link to another site, so it sends its requests to a relay in a process that has.
"""

from __future__ import annotations

import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from roost.components.coign.remote.requests import place, receive, send, sent
from roost.sdk.loading.patching import patch_on_import

# A function, and its arguments.
Task = tuple[Callable[..., None], tuple[Any, ...]]

# The modules that start a pool's Pythons: the standard one, and those of its forks.
_SPAWNERS = (
    "multiprocessing.spawn", "multiprocess.spawn", "loky.backend.spawn",
    "joblib.externals.loky.backend.spawn",
)  # fmt: skip

_opening = threading.Lock()


def listen(folder: str) -> socket.socket:
    """Relay the requests that come to a new socket in that folder, until the socket is closed."""
    listener = socket.create_server(os.path.join(folder, "relay"), family=socket.AF_UNIX)
    threading.Thread(target=_accept, args=(listener,), name="roost-relay", daemon=True).start()
    return listener


def open_relay() -> None:
    """Start the client's relay, unless there is one. A child cannot start without it."""
    if place.relay is None:
        with _opening:
            # A socket's path is limited to about 100 bytes, so it cannot be under $TMPDIR.
            place.relay = place.relay or listen(tempfile.mkdtemp(dir="/tmp")).getsockname()


def close_relay() -> None:
    if place.relay is not None:
        shutil.rmtree(os.path.dirname(place.relay), ignore_errors=True)


def _accept(listener: socket.socket) -> None:
    with suppress(OSError):
        while True:
            relay = partial(_relay, listener.accept()[0])
            threading.Thread(target=relay, name="roost-relay", daemon=True).start()


def _relay(link: socket.socket) -> None:
    with link, suppress(OSError):
        while True:
            send(link, sent(*receive(link)))


def prepare_spawned(make_task: Callable[[], Task], cwd: Callable[[], str] = os.getcwd) -> None:
    """Have each new Python that a process pool starts run a task before it loads the program.

    `make_task` is called in the parent, for each child. No pool has a hook for this, so the task
    travels in the data that it pickles for the child.
    """
    # The tracker keeps `os.close` for the very end of Python's exit, when Roost's modules may be
    # gone. So it is imported now, before files are redirected.
    import multiprocessing.resource_tracker

    def with_task(real: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
        data = real(*args)
        return data | {"dir": cwd(), "roost": [*data.get("roost", ()), _Unpickled(make_task())]}

    def patch(spawn: Any) -> None:
        spawn.get_preparation_data = partial(with_task, spawn.get_preparation_data)

    patch_on_import(dict.fromkeys(_SPAWNERS, patch))
    if place.is_whole:
        # The fork server would look for the script on the node, and it is given no task.
        multiprocessing.set_forkserver_preload([])


class _Unpickled:
    """Runs a task when it is unpickled."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def __reduce__(self) -> Task:
        return self._task
