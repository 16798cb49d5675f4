"""A script that runs whole on a node, with the client's streams, signals and exit status.

It has a new Python there, so it has a main thread, real descriptors and its own exit handlers.
The host that starts it relays its requests for the client's files and modules, and is its guard.
"""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
import tty
from contextlib import ExitStack, suppress
from typing import NoReturn

from roost.components.calls.interrupting import descendants, signal_all
from roost.components.coign.native.guard import Guard
from roost.components.coign.native.guarded import scratch_folder
from roost.components.coign.remote import children
from roost.components.coign.remote.requests import ask, sent, stop_at_client
from roost.components.coign.remote.surroundings import Surroundings, python_version
from roost.components.coign.remote.view import umask
from roost.components.sites import hosting
from roost.components.sites.exchange import in_a_thread
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.model.limits import KB
from roost.sdk import boot

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# Python reads these only as it starts.
_AT_START = ("PYTHON", "LANG", "LC_")
_OF_THE_INSTALLATION = ("PYTHONPATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONUSERBASE")
_READ_BYTES = 256 * KB
# Output waits this long for more, so that a program that flushes each line sends few messages.
_GATHER_S = 0.05

_children: list[subprocess.Popen[bytes]] = []


def run_at(node: str, given: Surroundings) -> NoReturn:
    """Run the script on a node, and end the client's process with its exit status."""

    def forward(number: int, _: object) -> None:
        in_a_thread(lambda: ask(node, _signal, number))

    if (theirs := ask(node, python_version)) != given.python:
        raise RoostError(f"the script is for Python {given.python}, and {node} has {theirs}")
    for number in _FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward)
    # One pipe keeps the order of two streams that go to one place.
    fds = (1,) if os.path.sameopenfile(1, 2) else (1, 2)
    sizes = {fd: termios.tcgetwinsize(fd) if os.isatty(fd) else None for fd in fds}
    status = ask(node, _host, node, given, sizes, umask())
    sys.exit(status if status >= 0 else 128 - status)


def _signal(number: int) -> None:
    for child in _children:
        # These two come from a terminal, which signals all of a command's processes.
        is_for_all = number in (signal.SIGINT, signal.SIGHUP) and child.returncode is None
        others = descendants(child.pid) if is_for_all else []
        # The script is first, or it would go on as if its child had ended by itself.
        child.send_signal(number)
        signal_all(others, number)


def _host(
    node: str, given: Surroundings, sizes: dict[int, tuple[int, int] | None], mask: int
) -> int:
    def at_start(name: str) -> bool:
        return name.startswith(_AT_START) and name not in _OF_THE_INSTALLATION

    variables = {name: value for name, value in os.environ.items() if not at_start(name)}
    variables |= {name: value for name, value in given.variables.items() if at_start(name)}
    with ExitStack() as stack:
        # A socket's path is limited to about 100 bytes.
        scratch = scratch_folder(hosting.endings, "/tmp")
        relay = stack.enter_context(children.listen(scratch)).getsockname()
        ends = {fd: _new_stream(size) for fd, size in sizes.items()}
        guards_end, scripts_end = socket.socketpair()
        command = [sys.executable, boot.__file__, "roost.components.coign.remote.script_process"]
        child = subprocess.Popen(
            [*command, relay, node, str(scripts_end.fileno())],
            pass_fds=[scripts_end.fileno()],
            stdin=subprocess.PIPE,
            stdout=ends[1][1],
            stderr=ends.get(2, ends[1])[1],
            env=variables,
            umask=mask,
        )
        _children.append(child)
        scripts_end.close()
        stack.enter_context(Guard(guards_end, scratch, stop_at_client).serving())
        pumps = [threading.Thread(target=_pump, args=(ends[fd][0], fd)) for fd in ends]
        for pump, (_, theirs) in zip(pumps, ends.values(), strict=True):
            os.close(theirs)
            pump.start()
        child.communicate(pickle.dumps(given))
        for pump in pumps:
            pump.join()
        return child.returncode


def _new_stream(terminal_size: tuple[int, int] | None) -> tuple[int, int]:
    if terminal_size is None:
        return os.pipe()
    ours, theirs = os.openpty()
    # The client's own terminal translates the line ends.
    tty.setraw(theirs)
    termios.tcsetwinsize(theirs, terminal_size)
    return ours, theirs


def _pump(source: int, fd: int) -> None:
    """Send the program's output to the client. If nobody reads it there, close the pipe."""
    with suppress(OSError):
        while (data := _gather(source)) and sent(CLIENT, _write, (fd, data))[0]:
            pass
    os.close(source)


def _gather(source: int) -> bytes:
    """The program's next output, or nothing at its end."""
    data, until_s = bytearray(os.read(source, _READ_BYTES)), time.monotonic() + _GATHER_S
    waiting = select.poll()
    waiting.register(source, select.POLLIN)
    # A terminal ends with an error, which the next read raises again.
    with suppress(OSError):
        while 0 < len(data) < _READ_BYTES and (left_s := until_s - time.monotonic()) > 0:
            if not waiting.poll(1000 * left_s) or not (more := os.read(source, _READ_BYTES)):
                break
            data += more
    return bytes(data)


def _write(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]
