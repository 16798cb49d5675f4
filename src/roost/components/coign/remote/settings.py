"""Settings of the client's process that change what code does, and so follow its calls.

They follow in one direction only, so a part that changes its process on a node stops the run.
"""

from __future__ import annotations

import builtins
import csv
import decimal
import locale
import logging
import os
import signal
import socket
import sys
import warnings
from collections.abc import Callable
from itertools import count
from typing import Any, NoReturn

from roost.components.calls.calling import caller_at
from roost.components.coign.remote import output
from roost.components.coign.remote.process_state import Assignments, Call, setters
from roost.components.coign.remote.requests import REMEDY, ask, place, sent, stop
from roost.components.coign.remote.view import umask, view
from roost.components.outside.origins import is_apps
from roost.components.outside.readings import is_constant
from roost.components.rules import is_adopted
from roost.model.components import CLIENT

_DECIMAL = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")

assignments = Assignments()
# On a node, that of all its threads.
_decimal_context = decimal.Context()
_numbers = count(1)
# The client's calls that a node repeats, each with its number. An equal call replaces another.
_repeats: dict[str, tuple[int, str, tuple[Any, ...], dict[str, Any]]] = {}
# The settings as the client has last read them, or this node taken them. Later ones count higher.
_latest: tuple[int, dict[str, Any]] = 0, {}


def latest() -> tuple[int, dict[str, Any]]:
    global _latest
    if place.name == CLIENT and (now := _read()) != _latest[1]:
        _latest = next(_numbers), now
    return _latest


def _read() -> dict[str, Any]:
    loggers = [*list(logging.root.manager.loggerDict.items()), ("", logging.root)]
    context = decimal.getcontext()
    return {
        "cwd": view.cwd,
        "umask": umask(),
        "loggers": {
            name: (each.level, each.propagate, each.disabled, len(each.handlers))
            for name, each in loggers
            if isinstance(each, logging.Logger)
        },
        "disabled": logging.root.manager.disable,
        "decimal": {name: getattr(context, name) for name in _DECIMAL},
        "traps": dict(context.traps),
        "field_size": csv.field_size_limit(),
        "locale": locale.setlocale(locale.LC_ALL),
        "filters": list(warnings.filters),
        "digits": sys.get_int_max_str_digits(),
        "timeout_s": socket.getdefaulttimeout(),
        "depth": sys.getrecursionlimit(),
        "streams": output.describe_streams(),
        "repeats": list(_repeats.values()),
    }


def apply(number: int, settings: dict[str, Any]) -> None:
    global _latest
    if number <= (applied := _latest[0]):
        return
    _latest = number, settings
    if settings["cwd"]:
        view.enter(settings["cwd"])
    os.umask(settings["umask"])
    for name, (level, propagates, is_disabled, handlers) in settings["loggers"].items():
        logger = logging.getLogger(name)
        logger.level, logger.propagate, logger.disabled = level, propagates, is_disabled
        # They handle nothing, but code that configures logging first looks whether there are any.
        logger.handlers = [output.HANDLER] * handlers
    # This also clears what the loggers have cached of their levels.
    logging.disable(settings["disabled"])
    for name, value in (*settings["decimal"].items(), ("traps", settings["traps"])):
        setattr(_decimal_context, name, value)
    csv.field_size_limit(settings["field_size"])
    locale.setlocale(locale.LC_ALL, settings["locale"])
    if warnings.filters != settings["filters"]:
        warnings.resetwarnings()
        warnings.filters.extend(settings["filters"])  # type: ignore[attr-defined]
    sys.set_int_max_str_digits(settings["digits"])
    socket.setdefaulttimeout(settings["timeout_s"])
    sys.setrecursionlimit(max(settings["depth"], sys.getrecursionlimit()))
    output.follow_streams(settings["streams"])
    for made, label, args, kwargs in settings["repeats"]:
        if made > applied and label in setters:
            setters[label].real(*args, **kwargs)
    begin_call()


def begin_call() -> None:
    """Give this thread of a node the client's settings, and note them to compare with later."""
    decimal.setcontext(_decimal_context)
    assignments.reset()


def refuse_assignments() -> None:
    if changed := assignments.take_change():
        _refuse(f"changes {changed}")


def note_for_nodes(call: Call) -> None:
    if call.setter.is_repeatable:
        made = call.setter.label, call.args, call.kwargs
        _repeats.pop(key := repr(made), None)
        _repeats[key] = next(_numbers), *made


def check_on_node(call: Call) -> Callable[..., Any] | None:
    """Stop a part that changes its process. Imports may, as far as a node needs it."""
    label, cell, module = call.setter.label, caller_at(call.caller), call.importing
    if call.is_incidental or (cell is not None and not is_adopted(cell.cls)):
        return None
    if label == "os._exit":
        return _exit_at_client
    if cell is not None and (not module or (is_apps(module) and not ask(CLIENT, _has, module))):
        _refuse(f"calls {label}")
    # The client gets the program's signals, and runs its exit handlers.
    if label == "signal.signal":
        return lambda signalnum, handler: signal.getsignal(signalnum)
    if label in ("signal.alarm", "signal.setitimer"):
        return lambda *_: 0
    if label == "atexit.register" and (not module or is_apps(module)):
        return lambda function, /, *_, **__: function
    return None


def _has(module: str) -> bool:
    return module in sys.modules


def _exit_at_client(status: int) -> None:
    if place.name == CLIENT:
        os._exit(status)
    output.flush()
    sent(CLIENT, _exit_at_client, (status,))


def _refuse(what: str) -> NoReturn:
    stop(
        f"a part {what} on {place.name}, which the rest of the program would not see; {REMEDY}, "
        "or keep it at the client with --at"
    )


def hash_as_the_client() -> None:
    """Make the program's `hash()` on a node ask the client, since each Python has its own."""
    real = builtins.hash

    def hash(value: object, /) -> int:
        caller = sys._getframe().f_back or sys._getframe()
        # What `__hash__` returns serves only this process's own sets and dicts.
        is_seen = is_apps(caller.f_globals.get("__name__")) and caller.f_code.co_name != "__hash__"
        return ask(CLIENT, _hash, value) if is_seen and is_constant(value) else real(value)

    hash.__module__, hash.__qualname__ = "builtins", "hash"
    builtins.hash = hash


def _hash(value: object) -> int:
    return hash(value)
