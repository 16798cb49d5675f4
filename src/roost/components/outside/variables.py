"""The app's variables that outlast a call: globals, class attributes, closures and defaults.

Each site has its own, which start as the app's import left them.
"""

from __future__ import annotations

import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

from roost.components.outside.origins import apps_modules, declared, is_apps_code
from roost.components.outside.parts import parts_of
from roost.components.outside.readings import TOO_LARGE, Reading, read, whole_mark

# How another site finds a variable: a module and a name in it, and then pairs of a place in the
# `code` of the value so far and a name in that code. Empty if it cannot be found.
Key = tuple[Any, ...]
# Names a mutable part of a value at all sites.
Token = int | bytes

# In place of a module, for the parts of a process that are treated as variables.
_PROCESS = ""
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_IN_CLOSURE = "closure "
# Large values are read for this share of the time. The share of a few seconds can be saved up.
MAX_READING_SHARE, _SAVED_UP_S = 0.1, 3.0


class Missing(Enum):
    VALUE = "the variable does not exist"


class _Large:
    """A large value of a program that is being split, which must not differ between sites unseen.

    It is read whole as often as a share of the run's time allows.
    """

    # The time before which no such value is read again.
    _rest_until_s = 0.0

    def __init__(self, value: object) -> None:
        self.mark, self.is_behind = whole_mark(value), False

    @staticmethod
    def of(value: object, reading: Reading) -> _Large | None:
        return _Large(value) if declared and reading.blind_spot == TOO_LARGE else None

    def has_changed(self, value: object) -> bool:
        self.is_behind = (began_s := time.monotonic()) < _Large._rest_until_s
        if self.is_behind:
            return False
        before, self.mark = self.mark, whole_mark(value)
        rest_s = (time.monotonic() - began_s) / MAX_READING_SHARE
        _Large._rest_until_s = max(_Large._rest_until_s, began_s - _SAVED_UP_S) + rest_s
        return self.mark != before


class Variable:
    def __init__(
        self, key: Key, label: str, get: Callable[[], Any], put: Callable[[Any], None]
    ) -> None:
        self.key, self.label, self.get, self.put = key, label, get, put
        # Whether its first reading was taken before the program could change it.
        self.has_baseline = False
        # By site: how many changes made there the value includes.
        self.versions: dict[str, int] = {}
        # Why the value here is not the program's latest.
        self.problem: str | None = None
        self.reading: Reading = read(value := get())
        self.parts: dict[Token, Any] = dict(enumerate(self._parts_of(value)))
        self._fixed: object = Missing
        self._large = _Large.of(value, self.reading)

    def look(self, here: str) -> bool:
        """Take a new reading, and count a change as made at this site. True if there was one."""
        if (value := self.get()) is self._fixed:
            return False
        reading = read(value)
        # Reading it again would show no more.
        self._fixed = value if reading.is_fixed else Missing
        if reading.mark != self.reading.mark:
            self._large = None
        elif not (self._large and self._large.has_changed(value)):
            return False
        self.reading = reading
        self.versions = self.versions | {here: self.versions.get(here, 0) + 1}
        tokens = {id(part): token for token, part in self.parts.items()}
        self.parts = {tokens.get(id(p), os.urandom(8)): p for p in self._parts_of(value)}
        return True

    def has_missed_change(self) -> bool:
        """Whether a large value has changed, and a look had no time to see that."""
        large = self._large
        return large is not None and large.is_behind and whole_mark(self.get()) != large.mark

    def accept(self, value: object, parts: dict[Token, Any]) -> None:
        """Take on the value that another site gave it. `reread` must follow."""
        if value is not self.get():
            self.put(value)
        self.parts = parts

    def reread(self) -> None:
        """Take a new reading, and count no change."""
        self.reading, self._fixed = read(self.get()), Missing
        self._large = _Large.of(self.get(), self.reading)

    def _parts_of(self, value: object) -> Iterator[Any]:
        is_plain = self.reading.is_fixed or self.reading.blind_spot
        return iter(()) if is_plain else parts_of(value)


# By the id of what holds it, which the variable keeps alive, and its name there.
_known: dict[tuple[int, str], Variable] = {}
# The ids of the namespaces that the import left. A variable that is new in one is a change.
_imported: set[int] = set()
_environment: dict[bytes, bytes] = {}


def remember_import() -> None:
    """Take the first reading of every variable, before the program has changed any."""
    _environment.update(_encoded_environment())
    waiting: list[Variable] = []
    for module in apps_modules():
        waiting += (in_module(vars(module), name) for name in names_in(module))
        _imported.add(id(vars(module)))
    while waiting:
        if not (variable := waiting.pop()).has_baseline:
            variable.has_baseline = True
            for code, key in code_in(variable):
                if is_apps_code(code):
                    waiting += (within(code, key, name) for name in names_in(code))
                    _imported.add(id(code))


def start_afresh() -> None:
    """Forget all readings in a new host, whose variables are as imported whatever its fork did."""
    _known.clear()
    _imported.clear()
    _environment.clear()
    _environment.update(_encoded_environment())


def known() -> list[Variable]:
    return list(_known.values())


def names_in(holder: Any) -> list[str]:
    """The variables of a module, class or function."""
    names = [
        name
        for name, value in list(vars(holder).items())
        if isinstance(name, str) and not _is_bookkeeping(holder, name, value)
    ]
    if type(holder) is FunctionType:
        names += (name for name in _DEFAULTS if getattr(holder, name))
        free = holder.__code__.co_freevars
        names += (_IN_CLOSURE + name for name in free if name != "__class__")
    return names


def code_in(variable: Variable) -> Iterator[tuple[object, Key]]:
    """The code within its value, each with the start of its own variables' keys."""
    for place, code in enumerate(variable.reading.code):
        yield code, variable.key and (*variable.key, place)


def key_of(code: Any) -> Key:
    """The start of the keys of a class's or function's variables, by its qualified name."""
    first, *others = code.__qualname__.split(".")
    key: Key = (code.__module__, first, 0)
    for name in others:
        key = (*key, name, 0)
    return () if "<" in code.__qualname__ else key


def in_module(namespace: dict[str, Any], name: str) -> Variable:
    def make() -> Variable:
        get, module = partial(namespace.get, name, Missing.VALUE), namespace["__name__"]
        return Variable((module, name), f"{module}.{name}", get, partial(_put, namespace, name))

    return _variable(namespace, name, make)


def in_closure(function: FunctionType, start: Key, name: str) -> Variable:
    return within(function, start, _IN_CLOSURE + name)


def within(code: Any, start: Key, name: str) -> Variable:
    """A variable of a class or function."""
    key, owner = start and (*start, name), code.__qualname__.replace(".<locals>", "")
    if name.startswith(_IN_CLOSURE):
        free = name.removeprefix(_IN_CLOSURE)
        cell = code.__closure__[code.__code__.co_freevars.index(free)]
        label = f"{free} in the closure of {owner}"
        access = partial(_cell_value, cell), partial(_assign, cell, "cell_contents")
        return _variable(cell, "", lambda: Variable(key, label, *access))
    if name in _DEFAULTS:
        label, get = f"a default argument of {owner}", partial(getattr, code, name)
    else:
        label, get = f"{owner}.{name}", partial(vars(code).get, name, Missing.VALUE)
    return _variable(code, name, lambda: Variable(key, label, get, partial(_assign, code, name)))


def in_process(name: str) -> Variable:
    """The variable for `os.environ`, `sys.argv`, or the generator of `random` or `numpy.random`."""

    def make() -> Variable:
        key = (_PROCESS, name)
        if name == "os.environ":
            return Variable(key, name, _environment_changes, _change_environment)
        if name == "sys.argv":
            return Variable(key, name, lambda: tuple(sys.argv), _set_arguments)
        module, label = importlib.import_module(name), f"the shared generator of {name}"
        if name == "random":
            return Variable(key, label, module.getstate, module.setstate)
        return Variable(key, label, module.get_state, module.set_state)

    return _variable(sys, name, make)


def find(key: Key) -> Variable | None:
    """The variable that another site knows by that key."""
    module, name, *steps = key
    if module == _PROCESS:
        return in_process(name)
    with suppress(ImportError, LookupError, ValueError, TypeError, AttributeError):
        variable = in_module(vars(importlib.import_module(module)), name)
        for place, inner in zip(steps[::2], steps[1::2], strict=True):
            code, start = list(code_in(variable))[place]
            variable = within(code, start, inner)
        return variable
    return None


def _variable(holder: object, name: str, make: Callable[[], Variable]) -> Variable:
    if (variable := _known.get((id(holder), name))) is None:
        variable = _known.setdefault((id(holder), name), make())
        if id(holder) in _imported:
            variable.reading, variable.has_baseline = read(Missing.VALUE), True
    return variable


def _is_bookkeeping(holder: object, name: str, value: object) -> bool:
    """Whether it is Python's own, and no state of the app's."""
    if name.startswith("__annotat"):
        return True
    if name.startswith("__") and name.endswith("__"):
        is_method = type(value) in (FunctionType, staticmethod, classmethod)
        return isinstance(holder, ModuleType) or not is_method
    is_enum = isinstance(holder, type) and issubclass(holder, Enum)
    return name.startswith("_abc_") or (is_enum and name[0] == name[-1] == "_")


def _cell_value(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return Missing.VALUE


def _put(namespace: Any, name: str, value: object) -> None:
    if value is Missing.VALUE:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _assign(holder: object, name: str, value: object) -> None:
    if value is Missing.VALUE:
        delattr(holder, name)
    else:
        setattr(holder, name, value)


def _set_arguments(arguments: tuple[str, ...]) -> None:
    sys.argv[:] = arguments


def _environment_changes() -> tuple[tuple[str, str | None], ...]:
    """What the program has changed in `os.environ`. The rest of a site's environment is its own."""
    # Encoded, since to decode them all would add a tenth to each call between sites.
    if (now := _encoded_environment()) == _environment:
        return ()
    names = {os.fsdecode(name) for name, _ in now.items() ^ _environment.items()}
    return tuple((name, os.environ.get(name)) for name in sorted(names))


def _encoded_environment() -> dict[bytes, bytes]:
    return dict(vars(os.environb)["_data"])


def _change_environment(changes: tuple[tuple[str, str | None], ...]) -> None:
    undone = {name: _environment.get(os.fsencode(name)) for name, _ in _environment_changes()}
    for name, value in (undone | dict(changes)).items():
        _put(os.environ, name, Missing.VALUE if value is None else os.fsdecode(value))
