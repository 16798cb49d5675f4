"""What a call's values would cost between two sites, and whether they could travel at all.

Pickling would tell, but it runs the program's own `__reduce__` and `__getattr__`. This walk runs
none of the program's code.
"""

from __future__ import annotations

import gc
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MethodType
from typing import Any

from roost.components.coign.profiling.identity import identity

# Beyond these, the size is scaled up and changes are not seen.
MAX_OBJECTS = 4000
# What a pickle takes for a reference, for a name, and for the frame of a container or an object.
REFERENCE_BYTES, NAME_BYTES, FRAME_BYTES = 60, 30, 3

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_ATOMS = {
    identity(type(None)): 1,
    identity(bool): 1,
    identity(int): 3,
    identity(float): 9,
    identity(complex): 24,
    identity(range): 12,
}
_CONTAINERS = {identity(each) for each in (list, dict, set, tuple, frozenset)}
_BUILT_IN = "object list dict set tuple frozenset str bytes int float bytearray slice ellipsis"
# Of types that are written in C.
_FIXED_MODULES = ("datetime", "decimal", "re", "time", "os", "posix", "operator", "zoneinfo")
_MUTABLE_MODULES = ("collections", "array", "numpy", "pandas", "ast", "_random", "types")


@dataclass(slots=True)
class Weight:
    size_bytes: int = 0
    # Differs once anything within the values has changed.
    state: int = 0
    objects: int = 0
    mutable: dict[int, object] = field(default_factory=dict)
    # The parts of the program that are among them, which pass by reference.
    references: set[str] = field(default_factory=set)
    # The name of a type that cannot travel.
    obstacle: str | None = None
    # Whether they are all of built-in types, so that to keep them alive shows nowhere.
    is_inert: bool = True


def weigh(
    values: Iterable[object],
    part_of: Callable[[object], str | None],
    most_objects: float = MAX_OBJECTS,
) -> Weight:
    weight, waiting, seen = Weight(), deque[Any](values), set[int]()
    marks: list[object] = []
    while waiting and weight.objects < most_objects:
        value, weight.objects = waiting.popleft(), weight.objects + 1
        kind = type(value)
        if identity(kind) in _ATOMS:
            weight.size_bytes += _ATOMS[identity(kind)]
            marks.append(value)
            continue
        marks.append(identity(value))
        if identity(value) in seen:
            weight.size_bytes += FRAME_BYTES
            continue
        seen.add(identity(value))
        if kind is str or kind is bytes:
            weight.size_bytes += len(value) + FRAME_BYTES
            marks.append(value if len(value) < NAME_BYTES else len(value))
        elif identity(kind) in _CONTAINERS:
            weight.size_bytes += FRAME_BYTES
            marks.append(len(value))
            waiting += (*value, *value.values()) if kind is dict else value
            if kind is not tuple and kind is not frozenset:
                weight.mutable[identity(value)] = value
        else:
            weight.is_inert = False
            waiting += _weigh_object(value, weight, marks, part_of)
    if waiting:
        weight.size_bytes += _estimate_bytes(waiting)
    weight.state = hash(tuple(marks))
    return weight


def _estimate_bytes(values: deque[Any], depth: int = 4) -> int:
    """The pickled size of the values, estimated from an even sample."""
    sample, total = list(values)[:: max(1, len(values) // 12)], 0
    for value in sample:
        kind = type(value)
        total += _ATOMS.get(identity(kind), FRAME_BYTES)
        if kind is str or kind is bytes:
            total += len(value)
        elif depth and not callable(value) and (inner := gc.get_referents(value)):
            total += _estimate_bytes(deque(inner), depth - 1)
    return total * len(values) // len(sample)


def _weigh_object(
    value: Any, weight: Weight, marks: list[object], part_of: Callable[[object], str | None]
) -> list[object]:
    """Add an object to the weight, and return the values that it holds."""
    kind = type(value)
    if kind is MethodType or kind is BuiltinFunctionType:
        weight.size_bytes += NAME_BYTES
        owner = value.__self__
        return [] if type(owner).__name__ == "module" else [owner]
    if kind is FunctionType or issubclass(kind, type):
        weight.size_bytes += NAME_BYTES
        name = value.__qualname__ if kind is FunctionType else _name(value)
        weight.obstacle = name if "<" in name else weight.obstacle
        return []
    if (part := part_of(value)) is not None:
        weight.references.add(part)
    if part or value is sys.stdout or value is sys.stderr or type.__subclasscheck__(Enum, kind):
        weight.size_bytes += REFERENCE_BYTES
        return []
    if (is_mutable := _is_mutable(kind)) is None:
        weight.obstacle = _name(kind)
        return []
    if is_mutable:
        weight.mutable[identity(value)] = value
    weight.size_bytes += 3 * FRAME_BYTES
    # Python makes this dict only when something asks for it, which would look like a change.
    for base in kind.__mro__:
        if type(getter := vars(base).get("__dict__")) is GetSetDescriptorType:
            getter.__get__(value)
            break
    if not kind.__flags__ & _HEAP_TYPE or kind.__flags__ & _IMMUTABLE_TYPE:
        with suppress(TypeError, ValueError, BufferError), memoryview(value) as data:
            weight.size_bytes += data.nbytes
            marks.append(zlib.crc32(data if data.c_contiguous else data.tobytes()))
    if issubclass(kind, str | bytes):
        weight.size_bytes += (str if issubclass(kind, str) else bytes).__len__(value)
    return gc.get_referents(value)


def _name(kind: type) -> str:
    return str(type.__dict__["__qualname__"].__get__(kind))


# By id. The type is kept, so that its id stays its own.
_mutability: dict[int, tuple[type, bool | None]] = {}


def _is_mutable(kind: type) -> bool | None:
    """Whether a class's instances can change, or None if they cannot be copied to another site."""
    if identity(kind) not in _mutability:
        _mutability[identity(kind)] = kind, _judge(kind)
    return _mutability[identity(kind)][1]


def _judge(kind: type) -> bool | None:
    is_mutable = bool(kind.__dictoffset__) and not issubclass(kind, tuple | str | bytes | int)
    for base in kind.__mro__:
        module, name = str(base.__module__).partition(".")[0], _name(base)
        if base.__flags__ & _HEAP_TYPE and not base.__flags__ & _IMMUTABLE_TYPE:
            if "<" in name or "__del__" in vars(base):
                return None
            is_mutable |= bool(vars(base).get("__slots__")) and module not in (
                "pathlib",
                "fractions",
            )
        elif module == "builtins":
            if name not in _BUILT_IN.split() and not issubclass(base, BaseException):
                return None
            is_mutable |= name in ("list", "dict", "set", "bytearray")
        elif module in _MUTABLE_MODULES:
            is_mutable = True
        elif module not in (*_FIXED_MODULES, "typing") or name in ("Match", "DirEntry"):
            return None
    # A bare `object()` stands for something by its identity, which a copy lacks.
    return None if kind is object else is_mutable
