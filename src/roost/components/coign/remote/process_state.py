"""Noticing that a program changes its process, which a part on a node does not share with the rest.

The profiler makes a constraint of such a change, and a node stops the run. What is set by a call
is seen by wrapping that function. What is set by assignment is compared between calls.
"""

from __future__ import annotations

import atexit
import builtins
import csv
import decimal
import faulthandler
import locale
import logging
import mimetypes
import os
import resource
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, update_wrapper
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from roost.components.coign.profiling.identity import identity
from roost.components.coign.remote.requests import is_roosts, place
from roost.components.outside.libraries import is_standard
from roost.components.outside.origins import apps_modules, is_apps_code, name_of
from roost.components.outside.readings import has_cache

# A node can repeat the client's calls of these, as it can those of `cache_clear`.
_REPEATABLE = {time: "tzset", mimetypes: "add_type", logging: "addLevelName"}
_OTHERS = {
    signal: "signal alarm setitimer raise_signal pause",
    os: "nice setpriority sched_setaffinity umask dup2 _exit",
    resource: "setrlimit",
    locale: "setlocale",
    socket: "setdefaulttimeout",
    sys: "setrecursionlimit set_int_max_str_digits",
    atexit: "register unregister",
    faulthandler: "enable disable register dump_traceback_later",
    logging: "disable setLogRecordFactory",
    logging.Logger: "setLevel addHandler removeHandler",
    logging.Handler: "setLevel setFormatter",
    logging.Filterer: "addFilter removeFilter",
}
_LOGGERS = logging.root.manager.loggerDict
# In the order of `_snapshot`. Imports change the last two, which is no change of the program's.
_ASSIGNED = (
    "sys.stdin", "sys.stdout", "sys.stderr", "sys.excepthook", "threading.excepthook", "print",
    "warnings.showwarning", "the context of decimal", "csv.field_size_limit",
    "a logger", "the filters of warnings",
)  # fmt: skip


class Call(NamedTuple):
    """The program's call of a function that changes its process."""

    setter: Setter
    caller: FrameType | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def is_incidental(self) -> bool:
        """Whether it only asks, or the standard library makes it for itself, as `asyncio.run`."""
        if self.setter.label == "locale.setlocale":
            return [*self.args, *self.kwargs.values()][1:] in ([], [None])
        if self.caller is None or self.caller.f_back is None:
            return False
        if self.caller.f_code.co_name == "basicConfig":
            return self.caller.f_back.f_globals is vars(logging)
        is_private = self.setter.label.startswith(("signal.", "atexit."))
        return is_private and is_standard(str(self.caller.f_globals.get("__name__")))

    @property
    def importing(self) -> str | None:
        """The module whose import makes it."""
        frame = self.caller
        while frame is not None and frame.f_back is not None:
            is_loaded = frame.f_back.f_code.co_name == "_call_with_frames_removed"
            if is_loaded and frame.f_code.co_name == "<module>":
                return str(frame.f_globals.get("__name__"))
            frame = frame.f_back
        return None


# Each is told of a call before it is made, and may return a function to call in its place.
listeners: list[Callable[[Call], Callable[..., Any] | None]] = []
# By label.
setters: dict[str, Setter] = {}


class Setter:
    """A stand-in for a function that changes the process, which tells the listeners of its use."""

    def __init__(self, real: Callable[..., Any], label: str, is_repeatable: bool) -> None:
        update_wrapper(self, real)
        self.real, self.label, self.is_repeatable = real, label, is_repeatable

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, caller = self.real, sys._getframe().f_back
        if place.pid == os.getpid() and not is_roosts(caller):
            for listener in listeners:
                function = listener(Call(self, caller, args, kwargs)) or function
        return function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_bound = instance is not None and isinstance(self.real, FunctionType)
        return MethodType(self, instance) if is_bound else self

    def __reduce__(self) -> tuple[Any, ...]:
        from pkgutil import resolve_name

        return resolve_name, (self.label,)


def wrap_setters(*, only_repeatable: bool = False) -> None:
    """Put stand-ins in place of the setters that have none yet, the app's caches' included."""
    wrap((*_REPEATABLE.items(), *_caches()), is_repeatable=True)
    if not only_repeatable:
        wrap(_OTHERS.items(), is_repeatable=False)


def wrap(found: Iterable[tuple[Any, str]], *, is_repeatable: bool) -> list[Setter]:
    """Put stand-ins in place of those names of each owner, and return the new ones."""
    new: dict[int, Setter] = {}
    for owner, names in found:
        path = name_of(owner) if issubclass(type(owner), ModuleType) else _path(owner)
        for name in names.split():
            if type(real := getattr(owner, name)) is not Setter:
                label = f"{path}.{name}"
                setters[label] = new.setdefault(id(real), Setter(real, label, is_repeatable))
                setattr(owner, name, setters[label])
    # A module may have taken one by `from signal import`.
    for module in apps_modules():
        members = list(vars(module).items())
        vars(module).update({key: new[id(each)] for key, each in members if id(each) in new})
    return list(new.values())


def _path(code: Any) -> str:
    return f"{code.__module__}.{code.__qualname__}"


def _caches() -> Iterator[tuple[Any, str]]:
    values = [each for module in apps_modules() for each in list(vars(module).values())]
    values += [each for cls in filter(is_apps_code, values) for each in list(vars(cls).values())]
    for value in values:
        cached = value.__func__ if type(value) in (staticmethod, classmethod) else value
        if type(cached).__module__ == "functools" and has_cache(cached):
            yield cached, "cache_clear"


class Assignments(threading.local):
    """What has been assigned to the process's settings, as one thread sees them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._last = _snapshot()

    def take_change(self) -> str | None:
        """Name a setting that has changed since the last look."""
        if (now := _snapshot()) == (last := self._last):
            return None
        self._last = now
        names = _ASSIGNED if last[-1] == now[-1] else _ASSIGNED[:-2]
        pairs = zip(names, last, now, strict=False)
        return next((name for name, before, after in pairs if before != after), None)


def _snapshot() -> tuple[object, ...]:
    """The profiler takes one at each call and return, so it asks the kernel for nothing."""
    context = decimal.getcontext()
    return (
        identity(sys.stdin), identity(sys.stdout), identity(sys.stderr), sys.excepthook,
        threading.excepthook, builtins.print, warnings.showwarning,
        (context.prec, context.rounding), csv.field_size_limit(),
        [each for each in _loggers(len(_LOGGERS)) if each.disabled or not each.propagate],
        warnings.filters[:], len(sys.modules),
    )  # fmt: skip


@lru_cache(maxsize=1)
def _loggers(count: int) -> list[logging.Logger]:
    return [each for each in list(_LOGGERS.values()) if isinstance(each, logging.Logger)]
