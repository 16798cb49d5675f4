"""All the variables and library names that some code can come to use, by way of the app's code.

It errs towards too much. A method of one of the app's classes counts if the class is within reach,
and so is code that uses the method's name.
"""

from __future__ import annotations

import builtins
import importlib.util
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from roost.components.outside import bytecode, variables
from roost.components.outside.bytecode import Use
from roost.components.outside.origins import attribute, is_apps, is_apps_code, name_of
from roost.components.outside.readings import has_cache
from roost.components.outside.variables import Key, Variable
from roost.components.rules import Rules, rules_of

_CONSTRUCTORS = ("__init__", "__post_init__")


class Reach:
    """What some code can use, each with the name of the first function seen to use it."""

    def __init__(self, here: str, enters: Callable[[Rules], bool]) -> None:
        """Start with nothing.

        `enters` says whether a component's class counts if it is only named.
        """
        self.variables: dict[Variable, str] = {}
        self.written: dict[Variable, str] = {}
        self.libraries: dict[str, str] = {}
        self.caches: dict[str, str] = {}
        # All the names in its code, of which some are methods of unknown objects.
        self.names: dict[str, str] = {}
        self._here, self._enters = here, enters
        self._seen: dict[int, object] = {}
        self._bases: set[object] = set()
        self._waiting: deque[Callable[[], None]] = deque()
        # By name: members of classes, for when that name is used.
        self._unnamed: dict[str, list[Callable[[], None]]] = {}
        self._sizes: list[tuple[Any, int]] = [(sys.modules, len(sys.modules))]

    @property
    def has_grown(self) -> bool:
        """Whether a module has been imported since, or a class has gained an attribute."""
        return any(len(namespace) != size for namespace, size in self._sizes)

    def includes(self, code: object) -> bool:
        return id(code) in self._seen or code in self._bases

    def add_component(self, cls: type, *, is_made: bool = False) -> None:
        """Add a class's members. If its instance `is_made` already, leave out the constructor."""
        for base in cls.__mro__[:-1]:
            if is_apps_code(base):
                self._bases.add(base)
                self._sizes.append((vars(base), len(vars(base))))
                for name in variables.names_in(base):
                    if not (is_made and name in _CONSTRUCTORS):
                        self._member(base, variables.key_of(base), name, cls.__name__)
            else:
                self._code(base, (), cls.__name__)
        self._finish()

    def add(self, code: Iterable[object], user: str) -> None:
        for each in code:
            self._code(each, variables.key_of(each) if is_apps_code(each) else (), user)
        self._finish()

    def add_variable(self, variable: Variable, user: str) -> None:
        self._variable(variable, user)
        self._finish()

    def _finish(self) -> None:
        while self._waiting:
            self._waiting.popleft()()

    def _variable(self, variable: Variable, user: str) -> None:
        if variable not in self.variables:
            self.variables[variable] = user
            variable.look(self._here)
            for code, key in variables.code_in(variable):
                # What a module is used for shows in the attributes that are taken of it.
                if code is not variable.get() or not isinstance(code, ModuleType):
                    self._waiting.append(partial(self._code, code, key, user))

    def _member(self, code: object, key: Key, name: str, user: str) -> None:
        self._variable(variables.within(code, key, name), user)

    def _code(self, code: Any, key: Key, user: str) -> None:
        if id(code) in self._seen:
            return
        self._seen[id(code)] = code
        if isinstance(code, ModuleType) and is_apps(code.__name__):
            for name in variables.names_in(code):
                self._variable(variables.in_module(vars(code), name), user)
        elif has_cache(code):
            self.caches.setdefault(str(attribute(code, "__qualname__")), user)
        elif not is_apps_code(code):
            # Python compiles some, as the methods of a named tuple, in a module of no name.
            if type(code) is not FunctionType or code.__globals__.get("__name__") in sys.modules:
                self.libraries.setdefault(name_of(code), user)
        elif isinstance(code, type):
            self._class(code, variables.key_of(code) or key, user)
        else:
            self._function(code, key)

    def _class(self, cls: type, key: Key, user: str) -> None:
        rules = rules_of(cls)
        if rules is not None and not self._enters(rules):
            return
        self._sizes.append((vars(cls), len(vars(cls))))
        for name in variables.names_in(cls):
            visit = partial(self._member, cls, key, name, user)
            if rules or name.startswith("__") or name in self.names or "getattr" in self.names:
                self._waiting.append(visit)
            else:
                self._unnamed.setdefault(name, []).append(visit)
        for base in cls.__bases__:
            self._code(base, variables.key_of(base), user)

    def _function(self, function: FunctionType, key: Key) -> None:
        code, user = function.__code__, function.__code__.co_qualname.replace(".<locals>", "")
        for name in sorted(bytecode.names_of(code)):
            self.names.setdefault(name, user)
            for each in list(self._unnamed) if name == "getattr" else [name]:
                self._waiting += self._unnamed.pop(each, ())
        for name in variables.names_in(function):
            self._member(function, key, name, user)
        for use in bytecode.uses_in(code, code.co_freevars):
            if use.scope == bytecode.IMPORT:
                self._import(use.name, function, user)
            elif use.scope == bytecode.FREE:
                if use.name != "__class__":
                    self._use(variables.in_closure(function, key, use.name), use, user)
            elif use.name in function.__globals__ or not hasattr(builtins, use.name):
                self._use(variables.in_module(function.__globals__, use.name), use, user)
            elif (use.name, code.co_name) != ("hash", "__hash__"):
                self.libraries.setdefault(f"builtins.{use.name}", user)

    def _use(self, variable: Variable, use: Use, user: str) -> None:
        value, attributes = variable.get(), use.attributes
        is_library = isinstance(value, ModuleType) and not is_apps(value.__name__)
        if is_library or name_of(value).startswith(("sys.", "os._Environ")):
            self._library(value, attributes, user)
            if use.is_bound:
                self.written.setdefault(variable, user)
            return
        self._variable(variable, user)
        if isinstance(value, ModuleType) and attributes:
            self._use_attribute(variables.in_module(vars(value), attributes[0]), use, user)
        elif isinstance(value, ModuleType):
            self._code(value, (), user)
        elif isinstance(value, type) and not is_apps_code(value):
            self._library(value, attributes, user)
        elif is_apps_code(value) and attributes and attributes[0] in variables.names_in(value):
            start = variable.key and (*variable.key, 0)
            self._use_attribute(variables.within(value, start, attributes[0]), use, user)
        elif use.is_bound or (use.is_mutated and variable.parts):
            self.written.setdefault(variable, user)

    def _use_attribute(self, variable: Variable, use: Use, user: str) -> None:
        """Follow `module.name` or `Class.name`, where the variable is that name's."""
        is_bound = use.is_mutated and len(use.attributes) == 1 and not variable.reading.code
        self._use(variable, use._replace(attributes=use.attributes[1:], is_bound=is_bound), user)

    def _library(self, value: object, attributes: Iterable[str], user: str) -> None:
        name = name_of(value)
        for each in attributes:
            inner = vars(value).get(each) if isinstance(value, ModuleType) else None
            if is_apps_code(inner):
                # The program has patched the library.
                self._variable(variables.in_module(vars(value), each), user)
            name, value = name_of(inner) if type(inner) is ModuleType else f"{name}.{each}", inner
        self.libraries.setdefault(name, user)

    def _import(self, name: str, function: FunctionType, user: str) -> None:
        """Follow an import inside a function.

        What it binds is a local variable, so any of the function's names may be taken of it.
        """
        with suppress(ImportError):
            name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
        if (module := sys.modules.get(name)) is None:
            self.libraries.setdefault(name, user)
            return
        names = bytecode.names_of(function.__code__)
        modules = [module]
        while modules:
            module = modules.pop()
            for each in sorted(names & vars(module).keys()):
                value = vars(module)[each]
                if isinstance(value, ModuleType):
                    modules += [value] * (id(value) not in self._seen)
                    self._seen[id(value)] = value
                elif is_apps(module.__name__):
                    self._variable(variables.in_module(vars(module), each), user)
                else:
                    self._library(module, [each], user)
