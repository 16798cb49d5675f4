"""Digests that are equal for equal values, in any process and on any Python.

A pickle will not do: its bytes depend on the order of a set, and on which objects are shared.
"""

import copyreg
import hashlib
import sqlite3
import sys
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType
from typing import Any

from roost.model.errors import InvalidInput

_DIGEST_BYTES = 16


def digest_of(value: object) -> str:
    """Hash a value. Types count, so 1 and 1.0 differ, but the order of a dict does not."""
    try:
        return _Digester().digest(value).hex()
    except RecursionError:
        raise InvalidInput("the arguments are nested too deeply to be matched by a key") from None


class InputDigests:
    """Tells a map's inputs apart, also equal ones, each of which gets a call of its own."""

    def __init__(self, kwargs: dict[str, Any]) -> None:
        self._shared = digest_of(kwargs)
        # A temporary database, which goes to disk as it grows. An async map changes threads.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (digest PRIMARY KEY, times) WITHOUT ROWID")

    def next(self, args: tuple[Any, ...]) -> str:
        digest = digest_of((args, self._shared))
        count = (
            "INSERT INTO seen VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET times = times + 1"
        )
        self._seen.execute(count, (digest,))
        (times,) = self._seen.execute(
            "SELECT times FROM seen WHERE digest = ?", (digest,)
        ).fetchone()
        return f"{digest}-{times}"

    def close(self) -> None:
        self._seen.close()


class _Digester:
    def __init__(self) -> None:
        # By id, how deep each of the values lies that hold the present one.
        self._holding: dict[int, int] = {}
        self._cycles = 0
        # By id. The value is kept too, so that its id is not used again.
        self._known: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in (bytes, bytearray):
            return _hash(kind, [value])
        if kind is str:
            return _hash(kind, [value.encode(errors="surrogatepass")])
        if kind is int:
            return _hash(kind, [b"%x" % value])
        if value is None or kind in (bool, float, complex):
            return _hash(kind, [repr(value).encode()])
        if id(value) in self._holding:
            self._cycles += 1
            return _hash(None, [b"%d" % (len(self._holding) - self._holding[id(value)])])
        if id(value) in self._known:
            return self._known[id(value)][1]
        self._holding[id(value)], cycles = len(self._holding), self._cycles
        digest = self._of_compound(value)
        del self._holding[id(value)]
        if cycles == self._cycles:
            self._known[id(value)] = (value, digest)
        return digest

    def _of_compound(self, value: Any) -> bytes:
        kind = type(value)
        if kind in (list, tuple):
            return _hash(kind, map(self.digest, value))
        if kind is dict:
            return _hash(kind, self._of_pairs(value.items(), ordered=False))
        if isinstance(value, set | frozenset):
            members = sorted(map(self.digest, value))
            return _hash(kind, [*members, self.digest(getattr(value, "__dict__", None))])
        if isinstance(value, type | FunctionType) or (
            kind is BuiltinFunctionType and isinstance(value.__reduce__(), str)
        ):
            return _hash(value, [])
        if isinstance(value, PurePath):
            return _hash(PurePath, [self.digest(str(value))])
        if kind.__module__ == "numpy" and kind.__name__ == "ndarray":
            # Its pickle also tells how it lies in memory.
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return _hash(kind, map(self.digest, (str(value.dtype), value.shape, content)))
        if kind.__module__.startswith("pandas") and (content := _pandas_content(value)):
            return _hash(None, map(self.digest, content))
        if kind.__module__.startswith("torch") and hasattr(value, "tolist"):
            # Its pickle holds its address.
            return _hash(kind, map(self.digest, (str(value.dtype), value.shape, value.tolist())))
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return _hash(kind, [reduced.encode()])
        maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if hasattr(kind, "_roost_identity"):
            arguments = value._roost_identity()
        parts = [self.digest(each) for each in (maker, arguments, state, [*(items or ())])]
        ordered = isinstance(value, OrderedDict)
        return _hash(kind, [*parts, *self._of_pairs(pairs or (), ordered=ordered)])

    def _of_pairs(self, pairs: Iterable[tuple[Any, Any]], *, ordered: bool) -> list[bytes]:
        digests = [self.digest(key) + self.digest(value) for key, value in pairs]
        return digests if ordered else sorted(digests)


def _pandas_content(value: Any) -> tuple[object, ...]:
    """What a frame, series or index holds. Its pickle also tells how it was put together."""
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        columns = [_cells(column) for _, column in value.items()]
        return ("DataFrame", value.columns, value.index, columns, value.attrs)
    if isinstance(value, pandas.Series):
        return ("Series", value.name, value.index, _cells(value), value.attrs)
    return ("Index", [*value.names], _cells(value)) if isinstance(value, pandas.Index) else ()


def _cells(column: Any) -> tuple[str, object]:
    is_plain = type(column.dtype).__module__.startswith("numpy")
    return repr(column.dtype), column.to_numpy() if is_plain else column.tolist()


def _hash(named: Any, parts: Iterable[bytes]) -> bytes:
    """Hash parts under a class's or function's name, without its private modules, which move."""
    module = (getattr(named, "__module__", None) or "").split(".")
    public = ".".join([module[0], *(part for part in module[1:] if not part.startswith("_"))])
    name = f"{public}:{getattr(named, '__qualname__', '')}\0"
    hashed = hashlib.blake2b(name.encode(), digest_size=_DIGEST_BYTES)
    for part in parts:
        hashed.update(part)
    return hashed.digest()
