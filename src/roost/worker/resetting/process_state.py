"""The state of a process that a call can change, and how each part is read and put back.

The state is compared after each call, since wrapping every setter would miss changes made in C.

What is not listed stays: modules with their globals, and threads, child processes and connections,
which is where kept clients and pools live. `STATE` is read after every call, so each reading must
take well under a microsecond. What is slower to read is in `SETTERS`.

Functions are taken from the C modules, since gevent and test tools replace those of `os`,
`signal` and `socket`.
"""

from __future__ import annotations

import _locale
import _signal  # type: ignore[import-not-found]
import _socket
import _tracemalloc
import gc
import io
import os
import posix
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, NamedTuple

_SIGNALS = sorted(_signal.valid_signals())
_LIMITS = [number for name, number in vars(resource).items() if name.startswith("RLIMIT_")]
_DECIMAL = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_STREAMS = ("stdin", "stdout", "stderr")
_modules, _of_sys = sys.modules, vars(sys).get
# Decoding all of `os.environ` would take twice as long as everything else here.
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
# Duplicates of what descriptors 0 to 2 are to be, by inode.
_duplicates: dict[int, int] = {}


class StatePart(NamedTuple):
    """A piece of process state. `write` restores what `read` gave, or else the worker retires."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    # Whether code that runs once, such as a cache's loader, may set it for good.
    is_setting: bool = True
    # Is told what the value is to be from now on, while the process has that value.
    hold: Callable[[Any], None] | None = None


class Setter(NamedTuple):
    """A part that is read only when a call uses one of the functions that change it."""

    name: str
    module: str
    functions: tuple[str, ...]
    # Both are given the module.
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]


def _directory() -> str | None:
    try:
        return posix.getcwd()
    except OSError:
        return None


def _set_streams(streams: tuple[Any, ...]) -> None:
    for name in _STREAMS[1:]:
        with suppress(Exception):
            getattr(sys, name).flush()
    sys.stdin, sys.stdout, sys.stderr = streams


def _inodes() -> tuple[int, ...]:
    try:
        return posix.fstat(0)[1], posix.fstat(1)[1], posix.fstat(2)[1]
    except OSError:
        return ()


def _hold_descriptors(inodes: tuple[int, ...]) -> None:
    for fd, inode in enumerate(inodes):
        if inode not in _duplicates:
            _duplicates[inode] = posix.dup(fd)


def _set_descriptors(inodes: tuple[int, ...]) -> None:
    for fd, inode in enumerate(inodes):
        posix.dup2(_duplicates[inode], fd)


def _set_blocking(modes: tuple[bool, bool]) -> None:
    posix.set_blocking(1, modes[0])
    posix.set_blocking(2, modes[1])


def _is_closed(stream: Any) -> bool:
    try:
        return getattr(stream, "closed", False) is True
    except ValueError:
        return True


def _streams_closed() -> tuple[bool, ...]:
    streams: tuple[Any, ...] = sys.__stdin__, sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr
    a, b, c, d, e = streams
    try:
        return a.closed, b.closed, c.closed, d.closed, e.closed
    except (AttributeError, ValueError):
        # One is detached, or is not a file.
        return tuple(map(_is_closed, streams))


def _reopen_streams(closed: tuple[bool, ...]) -> None:
    for fd, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        if stream is not None and _is_closed(stream) and not closed[fd]:
            raw = io.FileIO(fd, "w" if fd else "r", closefd=False)
            # The same object, since logging's handlers hold it.
            io.TextIOWrapper.__init__(
                stream, raw if fd else io.BufferedReader(raw), stream.encoding, stream.errors,
                write_through=True,
            )  # fmt: skip
    if _streams_closed() != closed:
        raise ValueError("it is not one that Python opened")


def _armed_timers() -> tuple[bool, ...]:
    read = _signal.getitimer
    return read(0)[0] > 0.0, read(1)[0] > 0.0, read(2)[0] > 0.0


def _disarm_timers(armed: tuple[bool, ...]) -> None:
    for timer, stays in enumerate(armed):
        if not stays:
            _signal.setitimer(timer, 0)


def _blocked_signals() -> set[int]:
    return _signal.pthread_sigmask(_signal.SIG_BLOCK, ())  # type: ignore[no-any-return]


def _block_signals(blocked: set[int]) -> None:
    # One that is pending was meant for the call.
    while _signal.sigtimedwait(_blocked_signals() - blocked, 0):
        pass
    _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)


def watch_handlers() -> None:
    """Have the signal handlers read again only after one is set, which only this function does."""
    set_handler = _signal.signal

    @wraps(set_handler)
    def signal(*args: object) -> object:
        try:
            return set_handler(*args)
        finally:
            _handlers.cache_clear()

    _signal.signal = signal
    _handlers.cache_clear()


@cache
def _handlers() -> tuple[Any, ...]:
    return tuple(map(_signal.getsignal, _SIGNALS))


def _set_handlers(handlers: tuple[Any, ...]) -> None:
    for number, handler in zip(_SIGNALS, handlers, strict=True):
        if _signal.getsignal(number) is not handler:
            _signal.signal(number, _signal.SIG_DFL if handler is None else handler)


def _set_environment(variables: dict[bytes, bytes]) -> None:
    for name in _environment.keys() - variables.keys():
        del os.environb[name]
    for name, value in variables.items() - _environment.items():
        os.environb[name] = value
    time.tzset()


def _set_path(path: list[str]) -> None:
    sys.path[:] = path


def _set_argv(argv: list[str]) -> None:
    sys.argv = argv.copy()


def _set_identity(_: object, ids: tuple[int, int]) -> None:
    posix.seteuid(ids[0])
    posix.setegid(ids[1])


def _set_tracing(hooks: tuple[Any, Any, bool]) -> None:
    sys.settrace(hooks[0])
    sys.setprofile(hooks[1])
    if not hooks[2]:
        _tracemalloc.stop()


def _profiler() -> str | None:
    """From Python 3.12 cProfile is one of `sys.monitoring`'s tools, and only one can run."""
    if sys.version_info >= (3, 12):
        return sys.monitoring.get_tool(sys.monitoring.PROFILER_ID)
    return None


def _stop_profiler(name: str | None) -> None:
    if sys.version_info >= (3, 12) and name is None:
        sys.monitoring.set_events(sys.monitoring.PROFILER_ID, 0)
        sys.monitoring.free_tool_id(sys.monitoring.PROFILER_ID)


def _interpreter() -> tuple[Any, ...]:
    return (
        sys.getrecursionlimit(), sys.getswitchinterval(), sys.get_int_max_str_digits(),
        gc.isenabled(), gc.get_threshold(), sys.excepthook,
    )  # fmt: skip


def _set_interpreter(settings: tuple[Any, ...]) -> None:
    depth, interval_s, digits, collects, thresholds, sys.excepthook = settings
    sys.setrecursionlimit(depth)
    if sys.getswitchinterval() != interval_s:
        sys.setswitchinterval(interval_s)
    sys.set_int_max_str_digits(digits)
    (gc.enable if collects else gc.disable)()
    gc.set_threshold(*thresholds)


def _of_module(
    name: str, module: str, read: Callable[[Any], Any], write: Callable[[Any, Any], object]
) -> StatePart:
    """It reads as None until the app has imported that module."""

    def read_if_loaded() -> Any:
        if (loaded := _modules.get(module)) is None:
            return None
        try:
            return read(loaded)
        except AttributeError:
            # It is still being imported, or is a module of the app's with that name.
            return None

    return StatePart(name, read_if_loaded, lambda value: value and write(_modules[module], value))


def _set_filters(warnings: Any, filters: tuple[list[Any]]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters[0]


def _decimal(decimal: Any) -> tuple[Any, ...]:
    c = decimal.getcontext()
    return c.prec, c.rounding, c.Emin, c.Emax, c.capitals, c.clamp, c.traps.copy()


def _set_decimal(decimal: Any, settings: tuple[Any, ...]) -> None:
    for name, value in zip((*_DECIMAL, "traps"), settings, strict=True):
        setattr(decimal.getcontext(), name, value)


def _umask(_: object) -> int:
    posix.umask(mask := posix.umask(0o077))
    return mask


def _set_limits(_: object, limits: list[tuple[int, int]]) -> None:
    for number, limit in zip(_LIMITS, limits, strict=True):
        try:
            if resource.getrlimit(number) != limit:
                _setrlimit(number, limit)
        except ValueError:
            # A hard limit cannot be raised again. That on core dumps harms no later call.
            if number != resource.RLIMIT_CORE:
                raise


def _set_priority(_: object, niceness: int) -> None:
    # Only root can undo it, and it changes no result, so it is not worth a new worker.
    with suppress(PermissionError):
        posix.setpriority(posix.PRIO_PROCESS, 0, niceness)


_setrlimit = resource.setrlimit

# Writing this one is cheaper than reading it, so it is written after every call.
DESCRIPTORS = StatePart("descriptors 0 to 2", _inodes, _set_descriptors, False, _hold_descriptors)

# They are restored in this order. Dropping a stream that the call made can close what it wraps.
STATE = (
    StatePart("timers", _armed_timers, _disarm_timers, False),
    StatePart("working directory", _directory, posix.chdir, False),
    StatePart(
        "standard streams",
        lambda: (_of_sys("stdin"), _of_sys("stdout"), _of_sys("stderr")),
        _set_streams,
        False,
    ),
    DESCRIPTORS,
    StatePart(
        "blocking mode of its output",
        lambda: (posix.get_blocking(1), posix.get_blocking(2)),
        _set_blocking,
        False,
    ),
    StatePart("standard streams", _streams_closed, _reopen_streams, False),
    StatePart("signal mask", _blocked_signals, _block_signals),
    StatePart("signal handlers", _handlers, _set_handlers),
    StatePart("environment variables", _environment.copy, _set_environment),
    StatePart("sys.path", lambda: list(sys.path), _set_path),
    StatePart("sys.argv", lambda: list(sys.argv), _set_argv, False),
    StatePart(
        "tracing hooks",
        lambda: (sys.gettrace(), sys.getprofile(), _tracemalloc.is_tracing()),
        _set_tracing,
    ),
    StatePart("profiler", _profiler, _stop_profiler),
    StatePart("interpreter settings", _interpreter, _set_interpreter),
    StatePart("default timeout of sockets", _socket.getdefaulttimeout, _socket.setdefaulttimeout),
    _of_module("warnings filters", "warnings", lambda m: (list(m.filters),), _set_filters),
    _of_module("decimal context", "decimal", _decimal, _set_decimal),
    _of_module(
        "start method of multiprocessing",
        "multiprocessing",
        lambda m: (m.get_start_method(allow_none=True),),
        lambda m, method: m.set_start_method(method[0], force=True),
    ),
    _of_module(
        "temporary directory",
        "tempfile",
        lambda m: (m.tempdir,),
        lambda m, folder: setattr(m, "tempdir", folder[0]),
    ),
)

# The invoker also changes priority and affinity, so for those a comparison would not do anyway.
SETTERS = (
    Setter(
        "user and group",
        "os",
        (
            "setuid",
            "seteuid",
            "setreuid",
            "setresuid",
            "setgid",
            "setegid",
            "setregid",
            "setresgid",
        ),
        lambda _: (posix.geteuid(), posix.getegid()),
        _set_identity,
    ),
    Setter(
        "locale",
        "locale",
        ("setlocale",),
        lambda m: _locale.setlocale(m.LC_ALL),
        lambda m, name: _locale.setlocale(m.LC_ALL, name),
    ),
    Setter("umask", "os", ("umask",), _umask, lambda _, mask: posix.umask(mask)),
    Setter(
        "priority",
        "os",
        ("nice", "setpriority"),
        lambda _: posix.getpriority(posix.PRIO_PROCESS, 0),
        _set_priority,
    ),
    Setter(
        "CPU affinity",
        "os",
        ("sched_setaffinity",),
        lambda _: posix.sched_getaffinity(0),
        lambda _, cpus: posix.sched_setaffinity(0, cpus),
    ),
    Setter(
        "resource limits",
        "resource",
        ("setrlimit", "prlimit"),
        lambda _: list(map(resource.getrlimit, _LIMITS)),
        _set_limits,
    ),
    Setter(
        "seed of random", "random", ("seed",), lambda m: m.getstate(), lambda m, s: m.setstate(s)
    ),
    Setter(
        "seed of NumPy",
        "numpy.random",
        ("seed",),
        lambda m: m.get_state(legacy=False),
        lambda m, state: m.set_state(state),
    ),
    Setter(
        "seed of PyTorch",
        "torch",
        ("manual_seed",),
        lambda m: m.get_rng_state(),
        lambda m, state: m.set_rng_state(state),
    ),
)
