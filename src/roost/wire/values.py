"""The envelope around pickled values. Only SDK clients and workers ever open one."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable

from roost.model.errors import InvalidInput
from roost.model.limits import INLINE_RESULT_BYTES
from roost.wire import frames

# "RST", then the envelope's version.
HEADER = b"RST\x01"
_MAX_PLAIN_FRAMES = 1024


def dumps(value: object) -> bytes:
    # Writing to a buffer spares a copy of large values.
    buffer = io.BytesIO()
    buffer.write(HEADER)
    pickle.dump(value, buffer, protocol=5)
    return buffer.getvalue()


def loads(data: bytes) -> object:
    if not data.startswith(HEADER):
        raise InvalidInput(
            f"this Roost reads values that start with {HEADER!r}, not {data[:4]!r}; "
            "a newer release may have written it"
        )
    return pickle.loads(memoryview(data)[len(HEADER) :])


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
