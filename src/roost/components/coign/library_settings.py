"""Noticing that a program changes a library's settings, which each site has for itself.

Only what the program's code names is watched: the library's variables that it could assign, and
the functions whose names say that they set or register something.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Set
from types import ModuleType
from typing import Any

from roost.components.coign.profiling.weighing import Weight, weigh
from roost.components.coign.remote import process_state
from roost.components.outside.holds import app_names
from roost.components.outside.libraries import package_of
from roost.components.outside.origins import apps_modules, attribute, is_apps, name_of

_SETTER = re.compile(
    r"(set|reset|register|unregister|enable|disable)_\w+|add_\w*(constructor|representer|resolver)"
    r"|register|seterr|setfirstweekday|manual_seed|rc|use|install|textdomain|bindtextdomain"
    r"|errstate|printoptions|(option|config|rc)_context"
)
# Their settings follow the calls in other ways, or change no result.
_LEFT_OUT = (
    "roost", "sys", "signal", "atexit", "faulthandler", "gc", "threading", "multiprocessing",
    "asyncio", "logging", "warnings", "mimetypes", "__future__", "builtins", "decimal",
)  # fmt: skip
_FOLLOWING = ("time.tzname", "time.timezone", "time.altzone", "time.daylight", "os.environ")


class LibrarySettings:
    """The settings as they are when this is made, which is after the program's import."""

    def __init__(self, names: Set[str] | None = None) -> None:
        """A node is given the client's `names`, and so need not fetch the program's code again."""
        named = list(_named(app_names() if names is None else names))
        self.names = {name for _, name, _ in named}
        self._change: str | None = None
        found = [(owner, name) for owner, name, _ in named if _is_setter(owner, name)]
        self._setters = process_state.wrap(found, is_repeatable=False)
        process_state.listeners.append(self._note_call)
        # For each variable: its label, where it is, its first value, and that value's state.
        self._variables: list[tuple[str, Mapping[str, Any], str, object, int | None]] = []
        for owner, name, label in named:
            value = (members := _members(owner))[name]
            # Any other object may fill a cache within it. pandas keeps its settings in `options`.
            is_table = issubclass(type(value), dict | list | set) or name == "options"
            state = _weigh(value).state if is_table else None
            self._variables.append((label, members, name, value, state))

    def change(self) -> str | None:
        """What the program has done to a library since, in words."""
        for label, members, name, first, state in () if self._change else self._variables:
            if members.get(name) is not first or (state and _weigh(first).state != state):
                self._change = f"changes {label}"
        return self._change

    def _note_call(self, call: process_state.Call) -> None:
        caller = call.caller and call.caller.f_globals.get("__name__")
        if call.setter in self._setters and is_apps(caller):
            self._change = f"calls {call.setter.label}"


def _weigh(value: object) -> Weight:
    return weigh([value], lambda _: None)


def _members(owner: object) -> Any:
    """As `vars`, which would load a lazy module."""
    return attribute(owner, "__dict__") or {}


def _is_setter(owner: Any, name: str) -> bool:
    is_librarys = issubclass(type(owner), ModuleType) and name_of(owner) != "os"
    return is_librarys and callable(_members(owner)[name]) and bool(_SETTER.fullmatch(name))


def _named(names: Set[str]) -> Iterator[tuple[Any, str, str]]:
    """The members with such a name of the libraries that the program has imported."""
    public = {name for name in names if not name.startswith("_")}
    waiting = [each for module in apps_modules() for each in list(vars(module).values())]
    # A function that the program has imported by name leads to its module.
    waiting += [sys.modules.get(str(attribute(each, "__module__"))) for each in waiting]
    seen, of_libraries = set[int](), set[int]()
    while waiting:
        is_module = issubclass(type(owner := waiting.pop()), ModuleType)
        # An object of a library's class is the program's own, unless the library holds it.
        is_owner = is_module or issubclass(type(owner), type) or id(owner) in of_libraries
        if id(owner) in seen or not is_owner:
            continue
        seen.add(id(owner))
        module = attribute(owner, "__name__" if is_module else "__module__")
        if is_apps(module) or package_of(str(module)) in _LEFT_OUT:
            continue
        for name in public & _members(owner).keys():
            waiting.append(_members(owner)[name])
            of_libraries.add(id(waiting[-1]))
            if (label := f"{name_of(owner)}.{name}") not in _FOLLOWING:
                yield owner, name, label
