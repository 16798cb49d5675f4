"""A callable's parameters: those that a call must fit, and those that its annotations describe."""

from __future__ import annotations

import inspect
import sys
from functools import partial
from types import FunctionType
from typing import Any

from roost.worker.annotations.scopes import Scope, type_names

# A mock makes up a new `__wrapped__` each time.
_MAX_WRAPPERS = 100


class Signature:
    def __init__(self, function: Any, *, follow_wrapped: bool) -> None:
        self.positional: list[str] = []
        # Those that can be given by name.
        self.keywords: list[str] = []
        self.var_positional: str | None = None
        self.var_keyword: str | None = None
        self.defaults: dict[str, object] = {}
        self.annotations: dict[str, object] = {}
        try:
            found = _inspect(function, follow_wrapped)
        except Exception:
            # Code in C may not say what it takes, and evaluating an annotation can raise anything.
            self.var_positional, self.var_keyword = "args", "kwargs"
            return
        for name, each in found.parameters.items():
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                self.positional.append(name)
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                self.keywords.append(name)
            elif each.kind is each.VAR_POSITIONAL:
                self.var_positional = name
            elif each.kind is each.VAR_KEYWORD:
                self.var_keyword = name
            if each.default is not each.empty:
                self.defaults[name] = each.default
            if each.annotation is not each.empty:
                self.annotations[name] = each.annotation
        if found.return_annotation is not found.empty:
            self.annotations["return"] = found.return_annotation


def _inspect(function: Any, follow_wrapped: bool) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # A name that is not defined then leaves the other annotations their values.
        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def real_signature(function: Any) -> Signature:
    """The signature that a call must fit, which for a decorated function may be the decorator's."""
    if type(function) is FunctionType:
        # A copy has no `__signature__`, which `functools.wraps` hands on to a wrapper.
        bare = FunctionType(
            function.__code__, {}, None, function.__defaults__, function.__closure__
        )
        bare.__kwdefaults__, function = function.__kwdefaults__, bare
    return Signature(function, follow_wrapped=False)


def scope_of(function: Any) -> Scope:
    """The scope of a function's annotations, which are on the function under any decorators."""
    for _ in range(_MAX_WRAPPERS):
        if isinstance(function, partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            break
    code = function if hasattr(function, "__globals__") else type(function).__call__
    return Scope(getattr(code, "__globals__", {}), type_names(code))
