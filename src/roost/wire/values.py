"""The envelope around pickled values. Only SDK clients and workers ever open one.

A value is `HEADER`, a pickle and `STAMP`. Pickle ignores what follows its end, so the stamp is
optional to readers and writers alike. `large_values` has version 2, which holds one of these.
A call's arguments may have `features` before their stamp.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from roost.model.errors import InvalidInput
from roost.model.limits import INLINE_RESULT_BYTES, KB
from roost.wire import array_reducers, exceptions
from roost.wire.code.hook import reduce_code
from roost.wire.portable import PYTHON, PortableUnpickler

Buffer = bytes | bytearray | memoryview

# "RST", then the envelope's version.
HEADER = b"RST\x01"
STAMP = PYTHON.encode()
# Of arguments that come with code, which `code/bundles.py` describes.
CODE_HEADER = b"RSC\x01"

# It follows a raised exception's table and that table's length. A stamp never ends so.
_TABLE_MARK = b"RSX"
# For a raised exception, tried in turn until it fits: the bytes of a part, and how many exceptions.
_EXCEPTION_LIMITS = (
    (INLINE_RESULT_BYTES, 10_000),
    (256 * KB, 10_000),
    (16 * KB, 10_000),
    (16 * KB, 1000),
    (KB, 100),
    (KB, 10),
)


class OtherPython(pickle.UnpicklingError):
    """A value that another version of Python pickled cannot be loaded by this one."""


class Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_error = issubclass(type(value), BaseException)
        return reduce_exception(value) if is_error else reduce_code(value)


def dumps(value: object) -> bytes:
    # Writing to a buffer spares a copy of large values.
    buffer = io.BytesIO()
    buffer.write(HEADER)
    Pickler(buffer, 5).dump(value)
    buffer.write(STAMP)
    return buffer.getvalue()


class _TooLarge(BaseException):
    """Stops a pickler."""


class _Bounded(list[Any]):
    """A file that refuses to grow past its limit."""

    __slots__ = ("left_bytes",)
    left_bytes: int

    def write(self, data: Any) -> None:
        if type(data) is not bytes:
            data = pickle.PickleBuffer(data).raw()
        self.left_bytes -= len(data)
        if self.left_bytes < 0:
            raise _TooLarge
        self.append(data)


class _BoundedPickler(Pickler):
    """Stops at a large array before its library has serialised all of it."""

    __slots__ = ("most_bytes",)
    most_bytes: int

    def reducer_override(self, value: Any) -> Any:
        if array_reducers.size_bytes(value) > self.most_bytes:
            raise _TooLarge
        is_error = issubclass(type(value), BaseException)
        return reduce_exception(value) if is_error else reduce_code(value)


def dumps_within(value: object, most_bytes: int) -> bytes:
    """What `dumps` gives, or nothing, as soon as that is found to take more than `most_bytes`."""
    file = _Bounded((HEADER,))
    file.left_bytes = most_bytes - len(HEADER) - len(STAMP)
    pickler = _BoundedPickler(file, 5)
    pickler.most_bytes = most_bytes
    try:
        pickler.dump(value)
    except _TooLarge:
        return b""
    file.append(STAMP)
    return b"".join(file)


def dumps_atom(value: object) -> bytes:
    """What `dumps` gives, but sooner, for a small value of built-in types alone."""
    return HEADER + pickle.dumps(value, 5) + STAMP


def loads(data: Buffer, buffers: Sequence[memoryview] = ()) -> Any:
    if data[: len(HEADER)] != HEADER:
        raise InvalidInput(
            f"this Roost cannot read a value that starts with {bytes(data[:4])!r}; "
            "a newer release may have written it"
        )
    return unpickle(data, len(HEADER), buffers)


def unpickle(data: Buffer, offset: int = 0, buffers: Sequence[memoryview] = ()) -> Any:
    """Load the pickle at `offset`, which any version of Python may have written and stamped."""
    if (ending := bytes(data[-len(STAMP) :])) == STAMP:
        return pickle.loads(memoryview(data)[offset:], buffers=buffers)
    file = io.BytesIO(data)
    file.seek(offset)
    try:
        return PortableUnpickler(file, buffers=buffers).load()
    except Exception as error:
        # A pickle ends with a full stop, and a stamp with a digit.
        if isinstance(error, MemoryError) or not ending[-1:].isdigit():
            raise
        writer = ending.decode(errors="replace")
        raise OtherPython(f"{PYTHON} cannot load what {writer} pickled: {error!r}") from error


def reduce_exception(
    error: BaseException, make_pickler: exceptions.MakePickler | None = None
) -> tuple[object, ...]:
    """How to pickle an exception that is, or is in, a value."""
    if exceptions.is_simple(error):
        return restore_exception, (type(error), error.args, vars(error))
    return exceptions.unpack, (exceptions.pack(error, None, make_pickler),)


def dumps_raised(error: BaseException, secrets: Collection[bytes] = ()) -> bytes:
    """A failed call's exception, cut to fit beside its record, or else nothing.

    First comes an ordinary value, with as much as one pickle keeps. That is all that clients of
    the first protocol read, and all that invoke-only tokens are given. Then comes the whole table.
    """
    for part_bytes, count in _EXCEPTION_LIMITS:
        with suppress(Exception):
            limits = exceptions.Limits(part_bytes, INLINE_RESULT_BYTES, count, secrets)
            table = pickle.dumps(exceptions.pack(error, limits), 5)
            ending = table + len(table).to_bytes(4) + _TABLE_MARK
            if (left_bytes := INLINE_RESULT_BYTES - len(ending)) >= 0:
                first = _as_one_pickle(error, left_bytes)
                return (b"" if any(each in first for each in secrets) else first) + ending
    return b""


def loads_raised(data: bytes) -> object:
    first = without_table(data)
    if len(first) < len(data):
        return exceptions.unpack(pickle.loads(data[len(first) :]))
    return loads(data)


def without_table(data: bytes) -> bytes:
    """A raised exception without its causes, for a caller who may not see its traceback."""
    if not data.endswith(_TABLE_MARK):
        return data
    end = -len(_TABLE_MARK) - 4
    return data[: end - int.from_bytes(data[end : -len(_TABLE_MARK)])]


def _as_one_pickle(error: BaseException, most_bytes: int) -> bytes:
    atoms = {name: each for name, each in vars(error).items() if type(each) in exceptions.ATOMS}
    for form in (error, _WithoutInit(error, vars(error)), _WithoutInit(error, atoms)):
        with suppress(Exception):
            pickle.dump(form, buffer := exceptions.Buffer(most_bytes - len(HEADER)), 5)
            if str(pickle.loads(buffer.getvalue())) == str(error):
                return HEADER + buffer.getvalue()
    return b""


class _WithoutInit:
    """Pickles an exception whose `__init__` takes other arguments than it passes to its base."""

    def __init__(self, error: BaseException, attributes: dict[str, object]) -> None:
        self._reduced = restore_exception, (type(error), error.args, attributes)

    def __reduce__(self) -> tuple[object, ...]:
        return self._reduced


def restore_exception(
    kind: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    """Rebuild an exception. Stored pickles name this function, so it must stay here."""
    error = exceptions.blank(kind)
    object.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error
