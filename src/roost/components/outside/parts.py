"""The mutable parts of a value, and how one is changed in place so that all its aliases see it."""

from __future__ import annotations

import copy
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from roost.components.outside.origins import is_apps_code, name_of
from roost.components.rules import rules_of

_MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_SEQUENCES = (list, deque)
_RANDOM, _ARRAY, _NUMPY_ARRAY = "random.Random", "array.array", "numpy.ndarray"


def parts_of(value: object, *, is_sent: bool = False) -> Iterator[Any]:
    """The mutable parts of a value, each once, in an order that is the same for equal values."""
    waiting: list[Any] = [value]
    seen: set[int] = set()
    while waiting:
        each = waiting.pop()
        kind = type(each)
        if kind in (str, int, float) or id(each) in seen:
            continue
        seen.add(id(each))
        if is_sent and kind in (*_MAPPINGS, set, frozenset):
            waiting += each
        if kind in _MAPPINGS or _is_plain_object(kind):
            yield each
            waiting += (each if kind in _MAPPINGS else _attributes(each)).values()
        elif is_sent and _is_copied_without_eq(each):
            yield each
        elif kind in _SEQUENCES:
            yield each
            waiting += each
        elif issubclass(kind, tuple):
            waiting += each
        elif kind in (set, bytearray) or name_of(kind) in (_RANDOM, _ARRAY, _NUMPY_ARRAY):
            yield each


def parts_sent(value: object) -> list[Any]:
    """The parts of an argument or a result that have an identity, in no fixed order.

    Beyond `parts_of`, those are keys, a set's members, and libraries' objects without `__eq__`.
    """
    return list(parts_of(value, is_sent=True))


def contents_of(part: Any) -> Any:
    kind = type(part)
    if kind in _MAPPINGS:
        return list(part.items())
    if kind in (*_SEQUENCES, set):
        return list(part)
    if _is_plain_object(kind):
        return _attributes(part)
    return part.getstate() if name_of(kind) == _RANDOM else copy.copy(part)


def blank_of(part: Any) -> Any:
    """A new object that `fill` can make equal to the part."""
    if _is_plain_object(kind := type(part)):
        return kind() if kind is SimpleNamespace else object.__new__(kind)
    blank = copy.copy(part)
    if kind in (*_MAPPINGS, *_SEQUENCES, set, bytearray):
        blank.clear()
    return blank


def fill(part: Any, contents: Any) -> None:
    kind = type(part)
    if kind in _MAPPINGS:
        _fill_mapping(part, dict(contents))
    elif _is_plain_object(kind):
        _fill_object(part, dict(contents))
    elif kind is set:
        part.intersection_update(contents)
        part.update(contents)
    elif kind is deque:
        part.clear()
        part.extend(contents)
    elif name_of(kind) == _RANDOM:
        part.setstate(contents)
    elif name_of(kind) != _NUMPY_ARRAY:
        part[:] = contents
    elif part.flags.writeable:
        part[...] = contents


def _fill_mapping(mapping: Any, contents: dict[Any, Any]) -> None:
    # Emptied only if keys went or changed places, since a loop over it may be under way.
    if list(mapping) != list(contents)[: len(mapping)]:
        mapping.clear()
    for key, value in contents.items():
        mapping[key] = value


def _fill_object(obj: object, attributes: dict[str, Any]) -> None:
    for name, slot in _slots(type(obj)):
        if name in attributes:
            slot.__set__(obj, attributes.pop(name))
        else:
            with suppress(AttributeError):
                slot.__delete__(obj)
    if type(obj).__dictoffset__:
        _fill_mapping(vars(obj), attributes)


def _attributes(obj: object) -> dict[str, Any]:
    found = dict(vars(obj)) if type(obj).__dictoffset__ else {}
    for name, slot in _slots(type(obj)):
        with suppress(AttributeError):
            found[name] = slot.__get__(obj)
    return found


def _slots(kind: type) -> Iterator[tuple[str, MemberDescriptorType]]:
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            yield from (
                each for each in vars(base).items() if type(each[1]) is MemberDescriptorType
            )


def _is_copied_without_eq(value: object) -> bool:
    """Whether a value compares by identity, and pickle makes a new one from its attributes."""
    kind = type(value)
    return (
        kind.__dictoffset__ != 0
        and all(getattr(kind, n) is getattr(object, n) for n in ("__eq__", "__reduce_ex__"))
        and kind.__reduce__ is object.__reduce__
        and not kind.__module__.startswith(("builtins", "functools", "_io", "roost."))
        and not (issubclass(kind, type) or rules_of(kind))
        and all(value is not stream for stream in (sys.stdout, sys.stderr))
    )


def _is_plain_object(kind: type) -> bool:
    """Whether all the state of its instances is in their attributes."""
    # A bare `object()` has no state, but its identity matters.
    if kind in (SimpleNamespace, object):
        return True
    own = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    return (
        bool(own)
        and all(map(is_apps_code, own))
        and not issubclass(kind, Enum)
        and rules_of(kind) is None
        and not any("__getstate__" in vars(base) or "__reduce__" in vars(base) for base in own)
    )
