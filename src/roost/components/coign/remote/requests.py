"""Asking another site to run a function, and stopping a program that cannot go on as planned."""

from __future__ import annotations

import _socket
import errno
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn, TypeVar

from roost.components.coign.native.marking import SEND, Marked, ask_guard
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.model.text import one_line

T = TypeVar("T")

LENGTH_BYTES = 8
REMEDY = "profile this scenario and plan again"


class Place:
    """Where this process is."""

    def __init__(self) -> None:
        self.name = CLIENT
        # Of the site's process, and not of a fork of that.
        self.pid = os.getpid()
        # Whether all of the program runs on this node.
        self.is_whole = False
        # Whether this process runs none of the program, and only guards the one that does.
        self.is_guard = False
        # Why no guard checks its native code, if that needs one.
        self.why_unguarded: str | None = None
        # The socket of a process that has the links, for one that has none itself.
        self.relay: str | None = None
        # Hands on the output that the client has yet to see.
        self.flush: Callable[[], None] = lambda: None

    @property
    def is_part(self) -> bool:
        """Whether this is a node that has only some of the program's objects and functions."""
        return self.name != CLIENT and not self.is_whole

    @property
    def has_links(self) -> bool:
        return not self.is_whole and self.pid == os.getpid()


place = Place()
_thread = threading.local()


def ask(where: str, function: Callable[..., T], *args: Any) -> T:
    """Run a function at a site, and return or raise as it does. A lost site stops the program."""
    if where == place.name:
        return function(*args)
    if not place.has_links and place.relay is None:
        stop(f"a child process needs {where}, to which only its parent has a link")
    succeeded, value = (sent if place.has_links else _relayed)(where, function, args)
    if succeeded:
        return value  # type: ignore[no-any-return]
    if isinstance(value, RoostError):
        stop(str(value))
    raise value


def sent(where: str, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bool, Any]:
    """Whether it succeeded, and its result or exception."""
    from roost.components import runtime  # noqa: F401 - it joins the parts that a host needs
    from roost.components.errors import Unsent
    from roost.components.sites import hosts, sites

    try:
        hosts.ensure(where)
        return sites.run_at(where, _outcome, function, args)
    except (RoostError, Unsent) as error:
        return False, RoostError(str(error))


def _outcome(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bool, Any]:
    try:
        with Marked():
            return True, function(*args)
    except OSError as error:
        # The commonest answer to a look at a file, so it travels without its traceback.
        return (
            (False, error.with_traceback(None)) if error.errno is None else (False, _Errno(error))
        )
    except Exception as error:
        return False, error


class _Errno:
    """Arrives as an OSError, with a file name only if a symbolic link has led to nothing."""

    def __init__(self, error: OSError) -> None:
        self._args = error.args
        if error.errno == errno.ENOENT and type(path := error.filename) is str:
            real = os.path.realpath(path)
            self._args += (real,) if real != os.path.normpath(path) else ()

    def __reduce__(self) -> tuple[Any, ...]:
        return OSError, self._args


def _relayed(where: str, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    # Each thread and each fork has a connection of its own.
    if getattr(_thread, "pid", None) != os.getpid():
        _thread.link, _thread.pid = _Link(), os.getpid()
    link, _thread.pid = _thread.link, None
    send(link.socket, (where, function, args))
    reply = receive(link.socket)
    # After an interruption the reply may still come, so only a finished one's link is used again.
    _thread.pid = os.getpid()
    return reply


class _Link:
    def __init__(self) -> None:
        # Not `socket`, which the program may have patched.
        self.socket = _socket.socket(_socket.AF_UNIX)
        self.socket.settimeout(None)
        self.socket.connect(str(place.relay))

    def __del__(self) -> None:
        self.socket.close()


def send(link: _socket.socket, message: object) -> None:
    data = pickle.dumps(message)
    link.sendall(len(data).to_bytes(LENGTH_BYTES) + data, _socket.MSG_NOSIGNAL)


def receive(link: _socket.socket) -> Any:
    """Read one message. Raises ConnectionError once the other end has gone."""
    return pickle.loads(_exactly(link, int.from_bytes(_exactly(link, LENGTH_BYTES))))


def _exactly(link: _socket.socket, size_bytes: int) -> bytearray:
    data = bytearray()
    while len(data) < size_bytes:
        if not (more := link.recv(size_bytes - len(data))):
            raise ConnectionError("the link to the program's host has ended")
        data += more
    return data


def stop(cause: str) -> NoReturn:
    """End the program. It could catch an exception, and go on to a wrong answer."""
    if place.is_guard:
        raise RoostError(cause)
    ask_guard(SEND)
    if place.is_part and place.has_links:
        place.flush()
        stop_at_client(cause)
        raise RoostError(cause)
    with suppress(Exception):
        sys.stdout.flush()
    say_stop(cause)
    if place.pid != os.getpid():
        os.kill(place.pid, signal.SIGKILL)
    os._exit(1)


def stop_at_client(cause: str) -> None:
    sent(CLIENT, stop, (cause,))


def say_stop(cause: str) -> None:
    os.write(2, f"roost: {one_line(cause, 600)}\n".encode(errors="replace"))


def stop_away_from_client(what: str) -> NoReturn:
    """End a program that has done on a node what only the client may do."""
    stop(f"the program {what} on {place.name}, and not at the client; {REMEDY}")


def call_for_program(function: Callable[..., T], *args: Any) -> T:
    """Call a function that the program has given Roost, whose work `is_roosts` must not claim."""
    return function(*args)


def is_roosts(frame: FrameType | None, *, is_wrapped: bool = False) -> bool:
    """Whether Roost's own code is at work there, perhaps by way of the standard library.

    For a function that `is_wrapped` by workers, as `os.system` is, the wrapper's caller decides.
    """
    is_in_worker = False
    while frame is not None:
        name = frame.f_globals.get("__name__")
        is_programs = name == "roost.sdk.run.script" or frame.f_code is call_for_program.__code__
        if type(name) is not str or is_programs:
            return False
        if is_wrapped and name.startswith("roost.worker."):
            is_in_worker = True
        elif (package := name.partition(".")[0]) not in sys.stdlib_module_names:
            return package == "roost" or (is_in_worker and frame.f_back is None)
        frame = frame.f_back
    return is_in_worker
