"""A callable's parameters.

Those of a plain function are read from its code, since importing `inspect` takes several times as
long as starting a worker.
"""

from __future__ import annotations

from functools import partial
from types import FunctionType
from typing import Any

from roost.worker.annotations.scopes import Scope, annotations_of, type_names

_VAR_POSITIONAL_FLAG, _VAR_KEYWORD_FLAG = 0x04, 0x08
# A mock makes up a new `__wrapped__` each time.
_MAX_WRAPPERS = 100


class Signature:
    """As it is made, it has no parameters."""

    def __init__(self) -> None:
        self.positional: list[str] = []
        # Those that can be given by name.
        self.keywords: list[str] = []
        self.var_positional: str | None = None
        self.var_keyword: str | None = None
        self.defaults: dict[str, object] = {}
        self.annotations: dict[str, object] = {}
        self.scope = Scope({})


def real_signature(function: Any) -> Signature:
    """What a call must fit. A decorator may take other arguments than the function under it."""
    if type(function) is FunctionType:
        return _from_code(function)
    return _inspected(function, follow_wrapped=False)


def declared_signature(function: Any) -> Signature:
    """That of the function under any decorators, with its annotations."""
    inner, is_plain = function, True
    for _ in range(_MAX_WRAPPERS):
        is_plain &= type(inner) is FunctionType and not hasattr(inner, "__signature__")
        under = inner.func if isinstance(inner, partial) else getattr(inner, "__wrapped__", None)
        if under is None:
            break
        inner = under
    if is_plain:
        signature = _from_code(inner)
        signature.annotations = annotations_of(inner)
    else:
        signature = _inspected(function, follow_wrapped=True)
    module = getattr(inner, "__globals__", None) or getattr(inner.__call__, "__globals__", {})
    signature.scope = Scope(module, type_names(inner))
    return signature


def _from_code(function: FunctionType) -> Signature:
    signature, code = Signature(), function.__code__
    named = code.co_argcount + code.co_kwonlyargcount
    signature.positional = list(code.co_varnames[: code.co_argcount])
    signature.keywords = list(code.co_varnames[code.co_posonlyargcount : named])
    rest = iter(code.co_varnames[named:])
    signature.var_positional = next(rest) if code.co_flags & _VAR_POSITIONAL_FLAG else None
    signature.var_keyword = next(rest) if code.co_flags & _VAR_KEYWORD_FLAG else None
    last = zip(signature.positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
    signature.defaults = dict(last) | (function.__kwdefaults__ or {})
    return signature


def _inspected(function: Any, *, follow_wrapped: bool) -> Signature:
    from roost.sdk.signatures import signature_of

    signature = Signature()
    try:
        found = signature_of(function, follow_wrapped=follow_wrapped)
    except (ValueError, TypeError):
        # Code in C may not say what it takes.
        signature.var_positional, signature.var_keyword = "*", "**"
        return signature
    for name, each in found.parameters.items():
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            signature.positional.append(name)
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            signature.keywords.append(name)
        elif each.kind is each.VAR_POSITIONAL:
            signature.var_positional = name
        elif each.kind is each.VAR_KEYWORD:
            signature.var_keyword = name
        if each.default is not each.empty:
            signature.defaults[name] = each.default
        if each.annotation is not each.empty:
            signature.annotations[name] = each.annotation
    if found.return_annotation is not found.empty:
        signature.annotations["return"] = found.return_annotation
    return signature
