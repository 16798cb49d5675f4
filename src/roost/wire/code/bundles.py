"""A call's bundle of code: writing it, putting it with the arguments, and loading it in a worker.

Arguments that have one are `HEADER`, an `Envelope`, the bundle and then the arguments as they would
be without it. Either of those two may instead be one of the call's last parts, in that order.
"""

from __future__ import annotations

import hashlib
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from roost.wire import large_values
from roost.wire.code.hook import hook
from roost.wire.code.rules import (
    BundleRules,
    ResultRules,
    classes_by_token,
    is_named_in_main,
    sent_names,
    token_of,
)
from roost.wire.large_values import Chunks
from roost.wire.values import CODE_HEADER as HEADER
from roost.wire.values import Buffer

_ENVELOPE = struct.Struct("<iI?")


class Envelope(NamedTuple):
    # The place of the call's function among the bundle's contents, or -1 if workers import it.
    function_at: int
    # Zero if the bundle is a part.
    bundle_bytes: int
    are_arguments_a_part: bool

    def pack(self) -> bytes:
        return HEADER + _ENVELOPE.pack(*self)

    @staticmethod
    def unpack(data: Buffer) -> tuple[Envelope, bytes, Buffer]:
        """The envelope, and the bundle and the arguments that follow it."""
        envelope = Envelope(*_ENVELOPE.unpack_from(data, len(HEADER)))
        end = (start := len(HEADER) + _ENVELOPE.size) + envelope.bundle_bytes
        return envelope, bytes(data[start:end]), data[end:]


class Bundle(NamedTuple):
    chunks: Chunks
    digest: str
    # Its functions and classes.
    contents: list[Any]
    # It has every class that a stored value may need.
    serves_references: bool


class _Later:
    """Pickles as a list that is made only once all before it has been pickled."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[object, ...]:
        return list, (self._make(),)


def write(needed: Sequence[object], rules: BundleRules, stored: Callable[[], list[Any]]) -> Bundle:
    """Pickle a bundle. `stored` gives the definitions to add if a call can reach stored values."""
    rules.needed.update((id(each), each) for each in needed)
    classes = _Later(lambda: stored() if rules.has_references else [])
    table = _Later(lambda: [(*_row(each), _attributes(each)) for each in rules.needed.values()])
    with rules.applied():
        chunks = large_values.dumps((list(needed), classes, table))
    digest = hashlib.sha256()
    for piece in chunks:
        digest.update(piece)
    return Bundle(chunks, digest.hexdigest(), [*rules.needed.values()], rules.has_references)


def _row(value: Any) -> tuple[object, str | None, str | None]:
    """A function or class, its name if values refer to it, and its token if they do so by that."""
    token = token_of(value) if isinstance(value, type) else None
    if is_named_in_main(value):
        return value, value.__qualname__, None
    return value, token and value.__qualname__, token


def _attributes(value: object) -> list[str]:
    """The names that a class has given values to. Python adds special ones as it goes."""
    names = vars(value) if isinstance(value, type) else ()
    return sorted(name for name in names if not name.startswith("__"))


class _Loaded:
    """The one bundle that a worker has. cloudpickle lets no two hold the same class."""

    def __init__(self) -> None:
        self.bundle: Bundle | None = None
        # That of the latest call.
        self.function: Any = None
        self._names: list[str] = []
        self._attributes: WeakKeyDictionary[type, list[str]] = WeakKeyDictionary()

    def take(self, digest: str | None, read: Callable[[], Buffer], function_at: int) -> None:
        """Load a call's bundle, unless it is the last call's."""
        digest = digest or hashlib.sha256(read()).hexdigest()
        if self.bundle is None or self.bundle.digest != digest:
            self.bundle = self.function = None
            self.bundle = self._load(digest, read())
        self.function = None if function_at < 0 else self.bundle.contents[function_at]

    def _load(self, digest: str, data: Buffer) -> Bundle:
        main = vars(sys.modules["__main__"])
        while self._names:
            main.pop(self._names.pop(), None)
        hook.default = ResultRules()
        _, classes, table = large_values.loads(data)
        for value, name, token, attributes in table:
            if isinstance(value, type):
                self._drop_deleted(value, attributes)
            if token is not None:
                value.__qualname__, classes_by_token[token] = name, value
            elif name is not None:
                main[name] = value
                self._names.append(name)
                if isinstance(value, type):
                    sent_names.add(name)
        chunks = Chunks()
        chunks.write(data)
        return Bundle(chunks, digest, [value for value, *_ in table], bool(classes))

    def _drop_deleted(self, kind: type, attributes: list[str]) -> None:
        """cloudpickle updates a class that it has loaded before, and removes nothing from it."""
        for name in {*self._attributes.get(kind, ())}.difference(attributes) & vars(kind).keys():
            delattr(kind, name)
        self._attributes[kind] = attributes


loaded = _Loaded()
