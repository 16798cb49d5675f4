"""The envelope around pickled values. Only SDK clients and workers ever open one.

A value is `HEADER`, a pickle and `STAMP`. Pickle ignores what follows its end, so the stamp is
optional to readers and writers alike.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable
from typing import Any

from roost.model.errors import InvalidInput
from roost.model.limits import INLINE_RESULT_BYTES
from roost.wire import frames

# "RST", then the envelope's version.
HEADER = b"RST\x01"
PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
STAMP = PYTHON.encode()
_MAX_PLAIN_FRAMES = 1024

# Pickle names a class by where it is defined, which for these differs between Pythons.
_PUBLIC_MODULES = {"pathlib._local": "pathlib", "pathlib._abc": "pathlib"}
_PUBLIC_NAMES = {("re", "PatternError"): "error"}


class OtherPython(pickle.UnpicklingError):
    """A value that another version of Python pickled cannot be loaded by this one."""


class _PortableUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        name = _PUBLIC_NAMES.get((module, name), name)
        return super().find_class(_PUBLIC_MODULES.get(module, module), name)


def dumps(value: object) -> bytes:
    # Writing to a buffer spares a copy of large values.
    buffer = io.BytesIO()
    buffer.write(HEADER)
    pickle.dump(value, buffer, protocol=5)
    buffer.write(STAMP)
    return buffer.getvalue()


def loads(data: bytes) -> object:
    if not data.startswith(HEADER):
        raise InvalidInput(
            f"this Roost reads values that start with {HEADER!r}, not {data[:4]!r}; "
            "a newer release may have written it"
        )
    return unpickle(data, len(HEADER))


def unpickle(data: bytes, offset: int = 0) -> Any:
    """Load the pickle at `offset`, which any version of Python may have written and stamped."""
    if data.endswith(STAMP):
        return pickle.loads(memoryview(data)[offset:])
    file = io.BytesIO(data)
    file.seek(offset)
    try:
        return _PortableUnpickler(file).load()
    except Exception as error:
        # A pickle ends with a full stop, and a stamp with a digit.
        if isinstance(error, MemoryError) or not data[-1:].isdigit():
            raise
        writer = data[-len(STAMP) :].decode(errors="replace")
        raise OtherPython(f"{PYTHON} cannot load what {writer} pickled: {error!r}") from error


def counted_bytes(value: object, data: bytes) -> int:
    """The size that limits apply to: a `bytes` value's own length, else that of its pickle."""
    return len(value) if type(value) in (bytes, bytearray) else len(data)  # type: ignore[arg-type]


def pickle_exception(
    error: BaseException,
    dumps: Callable[[object], bytes] = dumps,
    loads: Callable[[bytes], object] = loads,
) -> bytes:
    """Empty if it cannot be pickled; the caller then has the description alone."""
    for form in (error, _WithoutInit(error)):
        try:
            data = dumps(form)
            if len(data) <= INLINE_RESULT_BYTES and str(loads(data)) == str(error):
                return data
        except Exception:
            continue
    return b""


class _WithoutInit:
    """Pickles an exception whose `__init__` takes other arguments than it passes to its base.

    Plain pickle calls such a class with the wrong arguments, which fails or garbles the message.
    """

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        return restore_exception, (type(self._error), self._error.args, vars(self._error))


def restore_exception(
    kind: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    """Stored pickles refer to this function by name, so it must stay here."""
    error = kind.__new__(kind)
    object.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error


def dumps_plain(args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
    """Arguments in a form that runs no code as it is read.

    The first frame is JSON: the arguments, and the places of those that are bytes, which follow.
    """
    import json

    given: dict[int | str, object] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
    binary = {place: value for place, value in given.items() if isinstance(value, bytes)}
    plain = [(place, None if place in binary else value) for place, value in given.items()]
    return frames.pack([json.dumps([plain, list(binary)]).encode(), *binary.values()])


def loads_plain(data: bytes) -> tuple[tuple[object, ...], dict[str, object]]:
    import json

    header, *binary = frames.unpack(data, _MAX_PLAIN_FRAMES)
    plain, places = json.loads(header)
    given = dict(plain) | dict(zip(places, binary, strict=True))
    args = tuple(value for place, value in given.items() if isinstance(place, int))
    return args, {place: value for place, value in given.items() if isinstance(place, str)}
