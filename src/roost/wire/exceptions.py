"""An exception as a table of parts, each of which can fail to travel without taking the rest.

Pickle alone calls an exception's class with its `args`, which many classes do not take. It drops
causes, slots and most fields that are held in C, and one open file or unknown class loses it all.

Here each exception is a row: the one given, and all that it refers to. Each other object in their
fields is a row with a pickle of its own. Rows refer to each other by number, so cycles and long
chains need no recursion. An exception is made again without its constructor, and then filled in.
Tables are stored, so their rows only gain fields at the end.
"""

from __future__ import annotations

import copyreg
import io
import pickle
from collections.abc import Callable, Collection
from contextlib import suppress
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, AnyStr, NamedTuple, NoReturn

from roost.model.errors import RemoteError
from roost.model.limits import KB, MAX_PAYLOAD_BYTES
from roost.wire.code.hook import reduce_code
from roost.wire.portable import PYTHON, PortableUnpickler

# The Python that wrote it, the rows of exceptions, and those of other objects.
Table = tuple[str, list[tuple[Any, ...]], list[tuple[Any, ...]]]
# A short value itself, or a 1-tuple of a row's number. Other objects count down from -1.
Field = Any
MakePickler = Callable[[io.BytesIO], pickle.Pickler]

MAX_SHORT_CHARS = 200
ATOMS = (type(None), bool, int, float, str, bytes)
_CONTAINERS = (tuple, list, dict, set, frozenset)
_NOT_FIELDS = {"__class__", "__dict__", "__weakref__", "__traceback__", "args"}


class Limits(NamedTuple):
    part_bytes: int = MAX_PAYLOAD_BYTES
    all_parts_bytes: int = 2 * MAX_PAYLOAD_BYTES
    exceptions: int = 2**31
    # What no part may contain.
    secrets: Collection[bytes] = ()


class TooManyBytes(Exception):
    """A part, or all of them together, passed their limit."""


class Omitted:
    """Stands in for a part of an exception that could not travel, and says what that was."""

    def __init__(self, what: str, why: str) -> None:
        self._what, self._why = what, why

    def __repr__(self) -> str:
        return f"<omitted {self._what}: {self._why}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{self!r} has no attribute {name!r}")

    def __reduce__(self) -> tuple[object, ...]:
        return Omitted, (self._what, self._why)


class _ErrorRow(NamedTuple):
    kind: Field
    name: str
    text: Field
    # What its class's own `__reduce__` gave, if it has one.
    recipe: Field
    # A group's message and members.
    group: tuple[Field, list[Field]] | None
    args: list[Field]
    slots: dict[str, Field]
    attributes: dict[str, Field]


class _PartRow(NamedTuple):
    what: str
    # Its pickle, or else why it has none.
    data: bytes | str


def pack(
    error: BaseException, limits: Limits | None = None, make_pickler: MakePickler | None = None
) -> Table:
    """Take an exception apart, into builtin values. Raises TooManyBytes."""
    return _Packer(limits or Limits(), make_pickler or _Pickler).pack(error)


def unpack(table: Table) -> BaseException:
    """Make a packed exception again. Stored pickles refer to this function by name.

    An exception whose class is unknown here becomes a RemoteError, and another part an `Omitted`.
    """
    return _Unpacker(table).unpack()


def is_simple(error: BaseException) -> bool:
    """Whether an exception's class, `args` and `__dict__` are all of it, and are sure to travel."""
    return (
        not _has_own_reduce(type(error))
        and not isinstance(error, BaseExceptionGroup)
        and "<locals>" not in type(error).__qualname__
        and _slots_of(error) == {"__suppress_context__": False}
        and all(type(each) in ATOMS for each in (*error.args, *vars(error).values()))
    )


def blank(kind: Any, *args: object) -> BaseException:
    """An instance of an exception class, made without running any of the class's Python code."""
    for base in kind.__mro__:
        # Each built-in base refuses a class whose layout is another's.
        if isinstance(vars(base).get("__new__"), BuiltinFunctionType):
            with suppress(TypeError):
                made: BaseException = base.__new__(kind, *args)
                return made
    raise TypeError(f"{name_of(kind)} cannot be made without its constructor")


def name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its text could not be read)"


def clipped(text: AnyStr, most: int) -> AnyStr:
    """A `str` or `bytes` with its middle cut out, if it is longer than `most`."""
    if len(text) <= most:
        return text
    half = most // 2
    mark = f"\n[roost: {len(text) - 2 * half:,} characters cut]\n"
    return text[:half] + (mark if isinstance(text, str) else mark.encode()) + text[-half:]


def _descriptors(kind: type) -> dict[str, Any]:
    """The descriptors of a class's slots and of its fields in C, in the order to set them."""
    found = {
        name: member
        for base in reversed(kind.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType | GetSetDescriptorType)
        and name not in _NOT_FIELDS
        and base is not BaseExceptionGroup
    }
    # Setting the cause also sets this one.
    found["__suppress_context__"] = found.pop("__suppress_context__")
    return found


def _slots_of(error: BaseException) -> dict[str, object]:
    found = {}
    for name, member in _descriptors(type(error)).items():
        with suppress(Exception):
            value = member.__get__(error)
            # A built-in field reads as None while it is unset, but prints differently once set.
            if value is not None or member.__objclass__.__module__ != "builtins":
                found[name] = value
    if isinstance(error, AttributeError) and type(found.get("obj")) not in ATOMS:
        # Any object at all, which nobody chose to send. Loading a copy may import or delete things.
        found["obj"] = Omitted(name_of(type(found["obj"])), "it stays where the error was raised")
    return found


def _has_own_reduce(kind: type) -> bool:
    return kind in copyreg.dispatch_table or any(
        base.__module__ != "builtins" and vars(base).keys() & {"__reduce__", "__reduce_ex__"}
        for base in kind.__mro__
    )


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)

    def reducer_override(self, value: Any) -> Any:
        return reduce_code(value)


class Buffer(io.BytesIO):
    """A pickler's file that stops at a limit, since an exception's attribute may hold gigabytes."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._most_bytes:
            raise TooManyBytes
        return super().write(data)


class _Packer:
    def __init__(self, limits: Limits, make_pickler: MakePickler) -> None:
        self._limits = limits
        self._make_pickler = make_pickler
        self._left_bytes = limits.all_parts_bytes
        # What has been given a row. Holding them keeps their ids from being used again.
        self._errors: list[BaseException] = []
        self._parts: list[object] = []
        self._numbers: dict[int, int] = {}
        self._left_out = RemoteError(f"the exceptions past {limits.exceptions:,} were left out")

    def pack(self, error: BaseException) -> Table:
        errors: list[tuple[Any, ...]] = []
        parts: list[tuple[Any, ...]] = []
        self._number(error)
        while len(errors) < len(self._errors) or len(parts) < len(self._parts):
            if len(errors) < len(self._errors):
                errors.append(tuple(self._error_row(self._errors[len(errors)])))
            else:
                parts.append(tuple(self._part_row(self._parts[len(parts)])))
        return PYTHON, errors, parts

    def _error_row(self, error: BaseException) -> _ErrorRow:
        kind, recipe, group = type(error), None, None
        if _has_own_reduce(kind):
            with suppress(Exception):
                reduce = copyreg.dispatch_table.get(kind)
                reduced = reduce(error) if reduce else error.__reduce_ex__(5)
                # Whole or not at all, unlike a tuple, since a constructor cannot take an Omitted.
                recipe = self._field(_Recipe(*reduced[:3]))
        if isinstance(error, BaseExceptionGroup):
            members = [self._field(each) for each in error.exceptions]
            if (marker := self._numbers.get(id(self._left_out))) is not None:
                kept = [each for each in members if each != (marker,)]
                members = kept if kept == members else [*kept, (marker,)]
            group = self._field(error.message), members
        return _ErrorRow(
            self._field(kind),
            name_of(kind),
            # For a RemoteError, should its class be unknown. It is often its one argument.
            self._field(text_of(error)),
            recipe,
            group,
            [self._field(each) for each in BaseException.args.__get__(error)],  # type: ignore[attr-defined]
            {name: self._field(value) for name, value in _slots_of(error).items()},
            {name: self._field(value) for name, value in vars(error).items()},
        )

    def _part_row(self, value: Any) -> _PartRow:
        what, data = name_of(type(value)), self._pickle(value)
        content = value if type(value) in (str, bytes) else data
        if not isinstance(content, Exception) and self._has_secret(content):
            return _PartRow(what, "it holds a secret")
        if isinstance(data, TooManyBytes):
            if type(value) not in (str, bytes):
                return _PartRow(what, f"it takes over {self._limits.part_bytes:,} bytes")
            # A character may take four bytes.
            return self._part_row(clipped(value, min(64 * KB, self._limits.part_bytes // 8)))
        if isinstance(data, Exception) or len(data) < KB:
            with suppress(Exception):
                # Never cut, since a secret's start could not be recognised.
                what = self._shown(shown, what) if len(shown := repr(value)) < KB // 4 else what
        if isinstance(data, Exception):
            return _PartRow(what, self._shown(text_of(data), "it cannot be pickled"))
        self._left_bytes -= len(data)
        if self._left_bytes < 0:
            raise TooManyBytes
        return _PartRow(what, data)

    def _pickle(self, value: object) -> bytes | Exception:
        """The objects in a built-in container are parts of their own, as exceptions always are."""
        is_container = type(value) in _CONTAINERS

        def refer(inner: object) -> int | None:
            is_apart = is_container and type(inner) not in _CONTAINERS and not self._is_short(inner)
            is_error = issubclass(type(inner), BaseException)
            return self._number(inner) if is_error or is_apart else None

        buffer, before = Buffer(self._limits.part_bytes), len(self._numbers)
        pickler = self._make_pickler(buffer)
        pickler.persistent_id = refer  # type: ignore[method-assign]
        try:
            pickler.dump(value)
        except Exception as error:
            # What only this part referred to needs no row.
            while len(self._numbers) > before:
                (self._parts if self._numbers.popitem()[1] < 0 else self._errors).pop()
            return error
        return buffer.getvalue()

    def _field(self, value: object) -> Field:
        return value if self._is_short(value) else (self._number(value),)

    def _number(self, value: Any) -> int:
        is_error = issubclass(type(value), BaseException)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if (
            is_error
            and len(self._errors) >= self._limits.exceptions
            and value is not self._left_out
        ):
            return self._number(self._left_out)
        (self._errors if is_error else self._parts).append(value)
        number = self._numbers[id(value)] = len(self._errors) - 1 if is_error else -len(self._parts)
        return number

    def _is_short(self, value: Any) -> bool:
        if type(value) is str or type(value) is bytes:
            return len(value) <= MAX_SHORT_CHARS and not self._has_secret(value)
        return value.bit_length() <= KB if type(value) is int else type(value) in ATOMS

    def _shown(self, text: str, otherwise: str) -> str:
        return otherwise if self._has_secret(text) else text

    def _has_secret(self, value: str | bytes) -> bool:
        data = value if isinstance(value, bytes) else value.encode(errors="surrogatepass")
        return any(secret in data for secret in self._limits.secrets)


class _Recipe:
    """Pickles as what an exception's own `__reduce__` makes."""

    def __init__(self, *reduced: object) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[object, ...]:
        return self._reduced


class _Unpickler(PortableUnpickler):
    row: Callable[[int], Any]

    def persistent_load(self, number: int) -> Any:
        return self.row(number)


class _Unpacker:
    def __init__(self, table: Table) -> None:
        self._writer = table[0]
        self._errors = [_ErrorRow(*row[: len(_ErrorRow._fields)]) for row in table[1]]
        self._parts = [_PartRow(*row[: len(_PartRow._fields)]) for row in table[2]]
        self._made: dict[int, Any] = {}
        self._stand_ins: set[int] = set()
        self._begun: set[int] = set()

    def unpack(self) -> BaseException:
        errors: list[BaseException] = [self._row(number) for number in range(len(self._errors))]
        for number, (error, row) in enumerate(zip(errors, self._errors, strict=True)):
            self._fill(error, row, is_stand_in=number in self._stand_ins)
        return errors[0]

    def _value(self, field: Field) -> Any:
        return self._row(field[0]) if type(field) is tuple else field

    def _row(self, number: int) -> Any:
        if number not in self._made:
            made = self._load(self._parts[~number]) if number < 0 else self._make(number)
            self._made.setdefault(number, made)
        return self._made[number]

    def _load(self, row: _PartRow) -> object:
        if isinstance(row.data, str):
            return Omitted(row.what, row.data)
        unpickler = _Unpickler(io.BytesIO(row.data))
        unpickler.row = self._row
        try:
            return unpickler.load()
        except Exception as error:
            why = f"{PYTHON} cannot load what {self._writer} pickled"
            why = "it cannot be loaded here" if self._writer == PYTHON else why
            return Omitted(row.what, f"{why}: {text_of(error)}")

    def _make(self, number: int) -> BaseException:
        """Make a row's exception, first in its class's own way, which alone knows of state in C."""
        row = self._errors[number]
        kind = self._value(row.kind)
        # A recipe may refer to the exception that it makes.
        is_first_try = number not in self._begun
        self._begun.add(number)
        reduced = self._value(row.recipe) if is_first_try else None
        if isinstance(reduced, BaseException) and type(reduced) is kind:
            return reduced
        group = row.group and (str(self._value(row.group[0])), [*map(self._value, row.group[1])])
        if isinstance(kind, type) and issubclass(kind, BaseException):
            with suppress(TypeError):
                return blank(kind, *(group or ()))
        if isinstance(reduced, BaseException):
            return reduced
        if group:
            # So that `except*` still finds its members.
            return BaseExceptionGroup(*group)
        self._stand_ins.add(number)
        why = f" ({kind._why})" if isinstance(kind, Omitted) and self._writer != PYTHON else ""
        return RemoteError(f"{row.name}: {self._value(row.text)}{why}", "exception", row.name)

    def _fill(self, error: BaseException, row: _ErrorRow, *, is_stand_in: bool) -> None:
        """Set an exception's state without assignment, which its class might intercept."""
        if not is_stand_in:
            BaseException.args.__set__(error, [*map(self._value, row.args)])  # type: ignore[attr-defined]
        for name, field in row.attributes.items():
            value = self._value(field)
            if name not in vars(error) or not (is_stand_in or type(value) is Omitted):
                vars(error)[name] = value
        for name, member in _descriptors(type(error)).items():
            if name in row.slots:
                # Some are read-only, and follow from the others.
                with suppress(AttributeError, TypeError):
                    member.__set__(error, self._value(row.slots[name]))
