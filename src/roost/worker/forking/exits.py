"""What an import leaves to be removed when its process ends.

Every fork runs the import's exit handlers, so the first to end would take away what the others use.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from roost.worker.forking.app_code import AppCode
from roost.worker.forking.heap import Heap
from roost.worker.forking.spies import SpiedCall, Spies

# Words in the names of functions that take something away, or that run a command which may.
_REMOVING = frozenset(
    {"remove", "removedirs", "unlink", "rmtree", "rmdir", "rm", "cleanup", "delete", "drop"}
    | {"rename", "move", "truncate", "destroy", "purge", "kill", "terminate", "stop"}
    | {"unregister", "deregister", "unlock", "system", "subprocess"}
)


class ExitWatch:
    def __init__(self, app: AppCode, spies: Spies) -> None:
        self._app = app
        self._spies = spies
        # Each path, and the app's line that made it.
        self._temporaries: list[tuple[str, str | None]] = []
        # Each function with its arguments, the app's line that gave it, and its finalizer if any.
        self._handlers: list[tuple[tuple[object, ...], str, Any]] = []
        self._spies.place(atexit, "register", after=self._on_handler)

    def on_import(self, name: str, module: Any) -> None:
        if name == "tempfile":
            for function in ("mkdtemp", "mkstemp", "NamedTemporaryFile"):
                self._spies.place(module, function, after=self._on_temporary)
        elif name == "weakref":
            self._spies.place(module.finalize, "__init__", after=self._on_finalizer)

    def hazard(self, heap: Heap, teardowns: Sequence[object]) -> str | None:
        for path, place in self._temporaries:
            if os.path.lexists(path):
                kind = "folder" if os.path.isdir(path) else "file"
                return f"left a temporary {kind} ({place or 'made by a library'})"
        places = [
            place
            for parts, place, finalizer in self._handlers
            if (finalizer is None or finalizer.alive) and self._removes(parts)
        ]
        destructors = map(_destructor, set(map(type, heap.of_classes(self._has_own_destructor))))
        for function in (*destructors, *teardowns):
            if self._removes((function,)):
                code = getattr(function, "__code__", None)
                where = code and f"{self._app.file(code.co_filename)}:{code.co_firstlineno}"
                places.append(where or "a teardown")
        if places:
            return f"left code to run at exit that may remove what other workers use ({places[0]})"
        return None

    def remove_temporaries(self) -> None:
        """Remove what is left in the folder for temporary files. Elsewhere it may be a result."""
        for path, _ in self._temporaries:
            if os.path.dirname(path) != os.path.abspath(sys.modules["tempfile"].gettempdir()):
                continue
            if os.path.isdir(path):
                import shutil

                shutil.rmtree(path, ignore_errors=True)
            else:
                with suppress(OSError):
                    os.unlink(path)

    def _on_temporary(self, call: SpiedCall, made: Any) -> None:
        path = made[1] if isinstance(made, tuple) else getattr(made, "name", made)
        frame = self._app.behind(call.caller)
        self._temporaries.append(
            (os.path.abspath(os.fsdecode(path)), frame and self._app.place(frame))
        )

    def _on_handler(self, call: SpiedCall, _: object) -> None:
        if frame := self._app.behind(call.caller):
            self._handlers.append((call.args, self._app.place(frame), None))

    def _on_finalizer(self, call: SpiedCall, _: object) -> None:
        if frame := self._app.behind(call.caller):
            self._handlers.append((call.args[2:3], self._app.place(frame), call.args[0]))

    def _has_own_destructor(self, kind: type) -> bool:
        function = _destructor(kind)
        return type(function) is FunctionType and self._app.owns(function.__code__.co_filename)

    def _removes(self, functions: tuple[object, ...]) -> bool:
        seen: set[int] = set()
        names = (name for each in functions for name in self._names(each, seen))
        return any(not _REMOVING.isdisjoint(name.lower().split("_")) for name in names)

    def _names(self, function: Any, seen: set[int]) -> Iterator[str]:
        """A function's name, and those that it uses, also by way of the app's other functions."""
        if id(function) in seen or not callable(function):
            return
        seen.add(id(function))
        if type(function) is partial:
            yield from self._names(function.func, seen)
            return
        scopes: list[Any] = []
        if type(function) is MethodType:
            scopes += map(vars, type(function.__self__).__mro__)
            function = function.__func__
        if type(function) is not FunctionType:
            yield function.__name__ if type(function) is type(len) else ""
            return
        yield function.__name__
        if not self._app.owns(function.__code__.co_filename):
            return
        names = set(_used_names(function.__code__))
        yield from names
        values = [function.__globals__.get(name) for name in names]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                values.append(cell.cell_contents)
        for value in values:
            scopes += [vars(value)] if type(value) is ModuleType else map(vars, type(value).__mro__)
        for value in (*values, *(scope.get(name) for scope in scopes for name in names)):
            yield from self._names(value, seen)


def _destructor(kind: type) -> object:
    return next((vars(base)["__del__"] for base in kind.__mro__ if "__del__" in vars(base)), None)


def _used_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _used_names(constant)
