"""A value boiled down, so that a later reading, or another site's, shows whether it differs."""

from __future__ import annotations

import gc
import pickle
import struct
import sys
import threading
import zlib
from collections.abc import Iterable, Set, Sized
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from roost.components.outside.origins import (
    attribute,
    declared,
    is_apps_code,
    is_shared_generator,
    name_of,
)
from roost.components.rules import rules_of
from roost.model.limits import KB
from roost.model.text import one_line

# A mutable value is pickled at each call between sites, which takes about 1 ms at this size.
MAX_WATCHED_BYTES = 256 * KB
TOO_LARGE = f"it is mutable and takes over {MAX_WATCHED_BYTES // KB} KB"
# What these hold belongs to one thread, and cannot be sent.
PER_THREAD = (ContextVar, threading.local)

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_CODE = (type, FunctionType, ModuleType, MemberDescriptorType, GetSetDescriptorType)
_WRAPPERS = (property, staticmethod, classmethod, cached_property)
_WRAPPED = ("fget", "fset", "fdel", "__func__", "func", "__wrapped__", "registry")
# Their instances never change, or in no way that shows in a result.
_CONSTANT_CLASSES = ("re.Pattern", "logging.Logger", "logging.RootLogger")
_TRIES = 3


class Reading(NamedTuple):
    # Equal for as long as the value is unchanged in this process.
    mark: object
    # The modules, classes and functions within it, in a fixed order.
    code: tuple[object, ...] = ()
    # It cannot change but by being replaced, so the same object needs no second reading.
    is_fixed: bool = False
    # Why a change within it would not be seen.
    blind_spot: str | None = None
    has_component: bool = False


class _TooLarge(Exception):
    pass


class _Sink:
    def __init__(self) -> None:
        self.mark = self._size_bytes = 0

    def write(self, data: Any) -> None:
        self._size_bytes += memoryview(data).nbytes
        if self._size_bytes > MAX_WATCHED_BYTES:
            raise _TooLarge
        self.mark = hash((self.mark, bytes(data)))


class _Checksum:
    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(data).raw(), self.value)


class _Reader(pickle.Pickler):
    """A pickler whose output is only compared, so it can put a name in place of any code."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, 5)
        self.code: list[object] = []
        self.has_component = False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is tuple:
            return NotImplemented
        if _is_component(value):
            self.has_component = True
            return tuple, (id(value),)
        if _is_code(value):
            self.code.append(value)
            return tuple, (self._name(value), *_wrapped(value))
        if issubclass(kind, _WRAPPERS) or kind.__module__.startswith("roost.sdk."):
            return tuple, _wrapped(value)
        if kind is MethodType:
            return tuple, (value.__func__, value.__self__)
        if kind is MappingProxyType:
            return tuple, (dict(value),)
        if kind is struct.Struct:
            return tuple, (value.format,)
        if kind.__module__ == "itertools":
            # Python is dropping their pickles. Only `count` shows its state in another way.
            if kind.__name__ != "count":
                raise TypeError(f"cannot pickle {kind.__name__!r} object")
            return tuple, (repr(value),)
        return NotImplemented

    def _name(self, code: object) -> object:
        return id(code)


class _PortableReader(_Reader):
    """Leaves out what differs between processes: addresses, and the order of sets."""

    def _name(self, code: object) -> object:
        return name_of(code)

    def persistent_id(self, value: Any) -> bytes | None:
        if type(value) is set or type(value) is frozenset:
            return b"".join(sorted(map(portable_digest, value)))
        # Equal strings may be one object here and two there, which pickle would tell apart.
        if type(value) is str:
            return b"s" + value.encode(errors="surrogatepass")
        return b"b" + value if type(value) is bytes else None


def read(value: object) -> Reading:
    if is_constant(value):
        # A large one is not held, since the program may drop it to free the memory.
        is_large = isinstance(value, str | bytes) and len(value) > MAX_WATCHED_BYTES
        return Reading(_outline(value) if is_large else (type(value), value), is_fixed=True)
    if name_of(type(value)) in _CONSTANT_CLASSES:
        return Reading((type(value), value), (type(value),), is_fixed=True)
    is_fixed = _is_code(value) or issubclass(type(value), _WRAPPERS)
    for _ in range(_TRIES):
        reader = _Reader(sink := _Sink())
        try:
            reader.dump(value)
            return Reading(sink.mark, tuple(reader.code), is_fixed, None, reader.has_component)
        except _TooLarge:
            why = TOO_LARGE
            break
        except Exception as error:
            # Another thread may have changed it meanwhile.
            why = one_line(str(error), 80)
    return Reading(_outline(value), tuple(reader.code), False, why)


def whole_mark(value: object) -> int | None:
    """A number that differs once anything within a value of any size has changed, if it pickles."""
    with suppress(Exception):
        _Reader(checksum := _Checksum()).dump(value)
        return checksum.value
    return None


def portable_digest(value: object) -> bytes:
    """A digest that is equal in two processes that made the value alike. Raises as pickle does."""
    import hashlib
    import io

    _PortableReader(buffer := io.BytesIO()).dump(value)
    return hashlib.blake2b(buffer.getbuffer(), digest_size=16).digest()


def mutable_ids(objects: Iterable[object]) -> set[int]:
    """The ids of those objects that may change, and of the arrays of which any is a view."""
    found = set()
    for each in filter(_may_change, objects):
        while each is not None:
            found.add(id(each))
            each = attribute(each, "base") if _is_array(type(each)) else None
    return found


def has_any(value: object, ids: Set[int]) -> bool:
    """Whether an object with one of these ids is within the value, which may be of any size."""
    level: list[Any] = [value]
    seen: set[int] = set()
    while level:
        if not ids.isdisjoint(map(id, level)):
            return True
        # Decided once for each class, since a table can have millions of rows.
        kinds = {id(type(each)): each for each in level}
        entered = {key for key, each in kinds.items() if _is_entered(each)}
        arrays = {key for key in entered if _is_array(type(kinds[key]))}
        new = {id(e): e for e in level if id(type(e)) in entered and id(e) not in seen}
        seen.update(new)
        level = gc.get_referents(*new.values())
        # The collector does not look into arrays.
        for array in (each for each in new.values() if id(type(each)) in arrays):
            level += (array.base, *(array.flat if array.dtype.kind == "O" else ()))
    return False


def is_constant(value: Any) -> bool:
    if type(value) is tuple or type(value) is frozenset:
        return _ATOMS.issuperset(map(type, value)) or all(map(is_constant, value))
    return type(value) in _ATOMS


def has_cache(code: object) -> bool:
    return not issubclass(type(code), _CODE) and attribute(code, "cache_info") is not None


def _may_change(value: object) -> bool:
    """Whether a value is mutable. A class that hashes its instances by value makes them not so."""
    kind = type(value)
    if _is_code(value) or _is_component(value) or name_of(kind) in _CONSTANT_CLASSES:
        return False
    return kind.__hash__ is None or kind.__hash__ is object.__hash__


def _is_entered(value: object) -> bool:
    """Whether what objects of its class refer to is part of their value."""
    kind = type(value)
    if issubclass(kind, (*_CODE, FrameType, str, bytes, int, float)) or _is_component(value):
        return False
    name = name_of(kind)
    return name not in _CONSTANT_CLASSES and not name.startswith("roost.")


def _is_array(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ()))


def _is_component(value: object) -> bool:
    kind = type(value)
    is_method = kind is FunctionType and "_roost_method" in vars(value)
    return is_method or hasattr(kind, "_roost_cell") or rules_of(kind) is not None


def _outline(value: Any) -> tuple[int, object]:
    # A program that is being split expects one thread to run its caller and its callee.
    if declared and issubclass(type(value), PER_THREAD):
        held = {"": value.get(None)} if type(value) is ContextVar else vars(value)
        return id(value), [(name, read(each).mark) for name, each in held.items()]
    is_sized = type(value).__module__ in ("builtins", "collections") and isinstance(value, Sized)
    return id(value), len(value) if is_sized else None


def _is_code(value: object) -> bool:
    kind = type(value)
    if kind is BuiltinFunctionType or kind.__name__ in ("method", "cython_function_or_method"):
        owner = attribute(value, "__self__")
        return owner is None or isinstance(owner, ModuleType) or is_shared_generator(owner)
    return issubclass(kind, _CODE) or has_cache(value) or kind.__name__ == "ufunc"


def _wrapped(value: object) -> tuple[object, ...]:
    """The functions within a wrapper. Those of the app's own wrappers are in their variables."""
    if issubclass(type(value), type | ModuleType) or is_apps_code(value):
        return ()
    return tuple(each for name in _WRAPPED if (each := attribute(value, name)) is not None)
