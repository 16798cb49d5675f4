"""Settings of the client's process that change what code does, and so follow its calls."""

from __future__ import annotations

import builtins
import csv
import decimal
import locale
import logging
import os
import sys
import warnings
from typing import Any

from roost.components.coign.remote.requests import ask
from roost.components.coign.remote.view import umask, view
from roost.components.outside.origins import is_apps
from roost.components.outside.readings import is_constant
from roost.model.components import CLIENT

_applied = 0


def read() -> dict[str, Any]:
    """This process's settings, in a form that compares equal while nothing has changed."""
    loggers = list(logging.root.manager.loggerDict.items())
    context = decimal.getcontext()
    return {
        "applied": _applied,
        "cwd": view.cwd,
        "umask": umask(),
        "levels": {
            name: getattr(each, "level", 0) for name, each in [*loggers, ("", logging.root)]
        },
        "disabled": logging.root.manager.disable,
        "decimal": (context.prec, context.rounding, dict(context.traps)),
        "field_size": csv.field_size_limit(),
        "locale": locale.setlocale(locale.LC_ALL),
        "filters": list(warnings.filters),
        "digits": sys.get_int_max_str_digits(),
    }


def apply(settings: dict[str, Any]) -> None:
    global _applied
    _applied += 1
    if settings["cwd"]:
        view.enter(settings["cwd"])
    os.umask(settings["umask"])
    for name, level in settings["levels"].items():
        logging.getLogger(name).setLevel(level)
    logging.disable(settings["disabled"])
    # A call can come on any thread, and a new one starts with the default.
    for context in (decimal.getcontext(), decimal.DefaultContext):
        context.prec, context.rounding, context.traps = settings["decimal"]
    csv.field_size_limit(settings["field_size"])
    locale.setlocale(locale.LC_ALL, settings["locale"])
    if warnings.filters != settings["filters"]:
        warnings.resetwarnings()
        warnings.filters.extend(settings["filters"])  # type: ignore[attr-defined]
    sys.set_int_max_str_digits(settings["digits"])


def hash_as_the_client() -> None:
    """Make the program's `hash()` on a node ask the client, since each Python has its own."""
    real = builtins.hash

    def hash(value: object, /) -> int:
        caller = sys._getframe(1)
        # What `__hash__` returns serves only this process's own sets and dicts.
        is_seen = is_apps(caller.f_globals.get("__name__")) and caller.f_code.co_name != "__hash__"
        return ask(CLIENT, _hash, value) if is_seen and is_constant(value) else real(value)

    hash.__module__, hash.__qualname__ = "builtins", "hash"
    builtins.hash = hash


def _hash(value: object) -> int:
    return hash(value)


def changed_since(before: dict[str, Any]) -> str | None:
    """Which setting a part on a node has changed. Imports add loggers and filters of warnings."""
    now = read()
    levels = {name: now["levels"].get(name) for name in before["levels"]}
    now |= {"levels": levels, "filters": before["filters"]}
    changed = (name for name in before if before[name] != now[name])
    # A call back to the client may have brought new ones.
    return None if now["applied"] != before["applied"] else next(changed, None)
