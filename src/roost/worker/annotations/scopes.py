"""Evaluating annotations that are written as text, or that Python evaluates only when asked."""

from __future__ import annotations

import builtins
import sys
from typing import Any


class _Absorbing(type):
    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, arguments: object) -> type:
        return cls


class Unknown(metaclass=_Absorbing):
    """Stands for a name that only type checkers import, so `list[np.ndarray]` is still a list."""


class Scope:
    """The names that an annotation can use."""

    def __init__(self, module: dict[str, Any], inner: dict[str, Any] | None = None) -> None:
        self.module = module
        self._inner = inner or {}

    @staticmethod
    def of_module(name: str | None, inner: dict[str, Any] | None = None) -> Scope:
        return Scope(getattr(sys.modules.get(name or ""), "__dict__", {}), inner)

    @staticmethod
    def of_class(kind: type) -> Scope:
        # Only its inner classes: the default of a field `date` must not hide the type `date`.
        inner = {name: each for name, each in vars(kind).items() if isinstance(each, type)}
        return Scope.of_module(kind.__module__, {kind.__name__: kind} | inner | type_names(kind))

    def evaluate(self, text: str) -> object:
        try:
            return eval(text, {}, self)  # type: ignore[arg-type]
        except Exception:
            return Unknown

    def __getitem__(self, name: str) -> object:
        for names in (self._inner, self.module, vars(builtins)):
            if name in names:
                return names[name]
        return Unknown


def type_names(owner: object) -> dict[str, Any]:
    """The `T` of `def f[T]` or `class C[T]`."""
    return {each.__name__: each for each in getattr(owner, "__type_params__", ())}


def annotations_of(kind: type) -> dict[str, Any]:
    """A class's own annotations. From Python 3.14 on, reading them in the plain way can raise."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(kind, format=Format.FORWARDREF)
    return dict(vars(kind).get("__annotations__", {}))
