"""A short view of a failed call's arguments.

It runs none of the app's code: an object of an unknown class is shown by its class's name, since
its `__repr__` could hang, raise or end the process. Its work is bounded by what it shows.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from itertools import chain, islice
from types import FunctionType
from typing import Any

from roost.worker.arguments import Arguments

# Further items are left out once about this much has been shown.
VIEW_CHARS = 1000
MAX_TEXT_CHARS = 200
MAX_ITEMS = 10
MAX_DEPTH = 4

_CREDENTIAL = re.compile(r"(passw(or)?d|secret|token|api[-_]?key|authorization)\Z", re.IGNORECASE)
# Their classes' `repr` is short, and runs no code of the app's.
_PLAIN_MODULES = {"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid"}
_ARRAY_MODULES = {"numpy", "pandas", "polars", "pyarrow", "torch"}
_BRACKETS: dict[Any, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}"}

# What stands before a value, the name under which it was given if it has one, and the value.
_Item = tuple[str, object, object]


def view_arguments(function: object, arguments: Arguments, secrets: Collection[str]) -> str:
    """Show arguments as they would be written in a call. No text is cut inside a secret."""
    args, kwargs = arguments
    code = function.__code__ if type(function) is FunctionType else None
    names = code.co_varnames[: code.co_argcount] if code else ()
    items = chain(
        _named(zip(names, args, strict=False)),
        (("", None, each) for each in islice(args, len(names), None)),
        _named(kwargs.items()),
    )
    return _Viewer(secrets).items(items, len(args) + len(kwargs), 0, most=VIEW_CHARS)


def _named(pairs: Iterable[tuple[str, object]]) -> Iterator[_Item]:
    return ((f"{name:.80}=", name, value) for name, value in pairs)


class _Viewer:
    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._left_chars = VIEW_CHARS

    def items(self, items: Iterable[_Item], count: int, depth: int, most: int = MAX_ITEMS) -> str:
        shown = []
        for label, name, value in islice(items, most if depth < MAX_DEPTH else 0):
            if self._left_chars <= 0:
                break
            left_chars = self._left_chars
            is_hidden = type(name) is str and _CREDENTIAL.search(name[-20:])
            shown.append(label + ("<hidden>" if is_hidden else self._value(value, depth + 1)))
            self._left_chars = left_chars - len(shown[-1]) - 2
        return ", ".join(shown + [f"… {count - len(shown):,} more"] * (count > len(shown)))

    def _value(self, value: Any, depth: int) -> str:
        kind = type(value)
        name, module = type.__getattribute__(kind, "__name__")[:80], _module_of(kind)
        if kind in (str, bytes, bytearray):
            return self._text(value)
        if kind is int and value.bit_length() > MAX_TEXT_CHARS:
            return f"<int of {value.bit_length():,} bits>"
        if value is None or kind in (bool, int, float, complex, range) or module in _PLAIN_MODULES:
            return text if len(text := _plain(value)) <= MAX_TEXT_CHARS else f"<{name}>"
        if issubclass(kind, Enum):
            return f"{name}.{object.__getattribute__(value, '_name_')}"
        if issubclass(kind, dict):
            pairs = ((f"{self._value(k, MAX_DEPTH)}: ", k, v) for k, v in dict.items(value))
            return f"{{{self.items(pairs, dict.__len__(value), depth)}}}"
        for base, ends in _BRACKETS.items():
            if issubclass(kind, base):
                each = (("", None, item) for item in base.__iter__(value))
                inside = self.items(each, base.__len__(value), depth)
                return f"{name * (kind is not base)}{ends[0]}{inside}{ends[1]}"
        if module in _ARRAY_MODULES and isinstance(shape := getattr(value, "shape", 0), tuple):
            if module == "numpy" and not shape and value.dtype.kind in "biuf":
                return str(value)
            return f"<{name} {tuple(shape)} {getattr(value, 'dtype', '')}".rstrip() + ">"
        if fields := _fields(value):
            return f"{name}({self.items(_named(fields.items()), len(fields), depth)})"
        return f"<{name}>"

    def _text(self, text: Any) -> str:
        if len(text) <= MAX_TEXT_CHARS:
            return repr(text)
        # The invoker masks a whole secret, and would not know the beginning of one.
        cut, is_text = MAX_TEXT_CHARS, type(text) is str
        for secret in self._secrets:
            form = secret if is_text else secret.encode(errors="surrogateescape")
            start = text.find(form, max(0, cut - len(form) + 1), cut + len(form) - 1)
            cut = start if start >= 0 else cut
        return f"{text[:cut]!r}… ({len(text):,} {'characters' if is_text else 'bytes'})"


def _module_of(kind: type) -> str:
    return str(type.__getattribute__(kind, "__module__")).partition(".")[0]


def _plain(value: object) -> str:
    """A time's `repr` would call that of its zone, which may be the app's."""
    zone = getattr(value, "tzinfo", None)
    is_own_zone = zone is not None and _module_of(type(zone)) not in sys.stdlib_module_names
    return f"<{type(value).__name__}>" if is_own_zone else repr(value)


def _fields(value: object) -> dict[str, object]:
    """The fields of a dataclass or pydantic model, without those that its `repr` leaves out."""
    for kind in type.__getattribute__(type(value), "__mro__"):
        own = type.__getattribute__(kind, "__dict__")
        if declared := own.get("__dataclass_fields__") or own.get("__pydantic_fields__"):
            names = [name for name, field in declared.items() if field.repr]
            if "__slots__" in own and "__dataclass_fields__" in own:
                return {name: object.__getattribute__(value, name) for name in names}
            state = object.__getattribute__(value, "__dict__")
            return {name: state[name] for name in names if name in state}
    return {}
