"""Stand-ins that report the calls of a function for a while, and are then taken out again."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple


class SpiedCall(NamedTuple):
    caller: FrameType | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


Before = Callable[[SpiedCall], None]
After = Callable[[SpiedCall, Any], None]


class _Spied:
    def __init__(
        self, owner: Any, name: str, function: Any, before: Before | None, after: After | None
    ) -> None:
        self.owner, self.name, self.function = owner, name, function
        self.before, self.after = before, after


class _Spy:
    """Passes for the function that it wraps, since the app may keep it for good.

    A Python function would not: put in a class, it becomes a method, which a builtin does not.
    """

    __slots__ = ("__weakref__", "_spied")
    _spied: _Spied

    def __init__(self, spied: _Spied) -> None:
        object.__setattr__(self, "_spied", spied)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        spied = self._spied
        call = SpiedCall(sys._getframe().f_back, args, kwargs)
        if spied.before is not None:
            spied.before(call)
        result = spied.function(*args, **kwargs)
        if spied.after is not None:
            spied.after(call, result)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self._spied.function, FunctionType)
        return MethodType(self, instance) if binds else self

    def __getattribute__(self, name: str) -> Any:
        if name in ("_spied", "__reduce_ex__"):
            return object.__getattribute__(self, name)
        function = self._spied.function
        return function if name == "__wrapped__" else getattr(function, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._spied.function, name, value)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._spied.function == other)

    def __hash__(self) -> int:
        return hash(self._spied.function)

    def __repr__(self) -> str:
        return repr(self._spied.function)

    def __reduce_ex__(self, protocol: Any) -> Any:
        owner, name = self._spied.owner, self._spied.name
        if isinstance(owner, type):
            return getattr, (owner, name)
        from pkgutil import resolve_name

        return resolve_name, (f"{owner.__name__}:{name}",)


class Spies:
    def __init__(self) -> None:
        self._placed: list[_Spy] = []
        self._older_modules = set(sys.modules)
        # The first that a report has raised, as for a release of a library that is laid out anew.
        self.error: Exception | None = None

    def place(
        self, owner: Any, name: str, *, before: Before | None = None, after: After | None = None
    ) -> None:
        """Report calls of a module's or a class's own function, if this release has it."""
        function = vars(owner).get(name)
        if function is not None and type(function) is not _Spy:
            reports = (each and partial(self.attempt, each) for each in (before, after))
            setattr(owner, name, spy := _Spy(_Spied(owner, name, function, *reports)))
            self._placed.append(spy)

    def attempt(self, report: Callable[..., None], *args: object) -> None:
        """Keep a report's error from the app, whose import must go on as it would unwatched."""
        try:
            report(*args)
        except Exception as error:
            self.error = self.error or error

    def remove(self) -> None:
        while self._placed:
            spied = (spy := self._placed.pop())._spied
            spied.before = spied.after = None
            # The app may have put a function of its own there since.
            if vars(spied.owner).get(spied.name) is spy:
                setattr(spied.owner, spied.name, spied.function)
        # The copies that `from os import urandom` has made.
        for name, module in list(sys.modules.items()):
            if name not in self._older_modules and type(module) is ModuleType:
                names = vars(module)
                if id(_Spy) in map(id, map(type, list(names.values()))):
                    names |= {k: v._spied.function for k, v in names.items() if type(v) is _Spy}
