"""The envelope around pickled values. Only SDK clients and workers ever open one."""

from __future__ import annotations

import io
import pickle

from roost.model.errors import InvalidInput

# "RST", then the envelope's version.
HEADER = b"RST\x01"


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


def restore_exception(
    kind: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    """Stored pickles refer to this function by name, so it must stay here."""
    error = kind.__new__(kind)
    object.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error


def dumps_plain(args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
    """Arguments in a form that runs no code as it is read: a letter for the kind, then the data."""
    import json

    if len(args) == 1 and not kwargs and isinstance(args[0], bytes):
        return b"B" + args[0]
    return b"J" + json.dumps([args, kwargs]).encode()


def loads_plain(data: bytes) -> tuple[tuple[object, ...], dict[str, object]]:
    import json

    if data.startswith(b"B"):
        return (data[1:],), {}
    args, kwargs = json.loads(data[1:])
    return tuple(args), kwargs
