"""The JSON view of a result, for callers that cannot unpickle it, and the paths of bad fields.

Libraries are looked up in `sys.modules` and never imported: if one is not loaded, no value of its
types can exist.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

# Common JSON parsers stop at 128 levels, and a record wraps the result in a few more.
MAX_DEPTH = 100

_SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN = _SCALARS | {list, tuple, dict}
_ALWAYS_VALID = frozenset({str, bool, type(None)})
_INFINITY = float("inf")
# Python refuses to write an integer of more than 4,300 digits, which is 14,284 bits.
_MAX_INT_BITS = 14_000
_MAX_KEY_CHARACTERS = 60
_MAX_PATH_STEPS = 16

_dumps: Callable[[object], str] | None = None


class Unencodable(ValueError):
    """A result has no JSON view. The message names the field."""


class _Refusal(Exception):
    """Gathers the path, innermost step first, as it unwinds, so that success pays nothing."""

    def __init__(self, complaint: str) -> None:
        self.complaint = complaint
        self.steps: list[str] = []


def encode(value: object) -> bytes:
    """The JSON view of `value` as compact UTF-8, or `Unencodable`."""
    dumps = _dumps or _load_encoder()
    try:
        # The C encoder goes first because it finds cycles, on which `_is_plain` would blow up.
        text = dumps(value)
        plain = type(value) in _SCALARS or _is_plain(value)
    except Exception:
        plain = False
    if not plain:
        try:
            text = dumps(_view(value, 0, set()))
        except _Refusal as refusal:
            path = field_path("result", refusal.steps[::-1])
            raise Unencodable(_valid_text(f"{path} {refusal.complaint}")) from None
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _valid_text(text).encode()


def unpicklable_field(value: object, root: str) -> str:
    """The path of the innermost part of `value` that pickle refuses; `root` if none stands out."""
    import pickle

    ancestors: set[int] = set()

    class Probe(pickle.Pickler):
        def persistent_id(self, obj: object) -> int | None:
            # A part that only points back at its container is not the culprit.
            return 0 if id(obj) in ancestors else None

    class Discard:
        def write(self, data: object) -> None:
            pass

    def refused(part: object) -> bool:
        try:
            Probe(Discard(), protocol=5).dump(part)
        except RecursionError:
            return False
        except Exception:
            return True
        return False

    steps: list[str] = []
    visited = []  # Keeps temporary parts alive, so that their ids are not reused.
    while len(steps) < MAX_DEPTH:
        ancestors.add(id(value))
        visited.append(value)
        try:
            step, value = next(
                (step, part)
                for step, part in _pickled_parts(value)
                if type(part) not in _SCALARS and refused(part)
            )
        except Exception:  # No part is to blame, or the value will not show its parts.
            break
        steps.append(step)
    return _valid_text(field_path(root, steps))


def _load_encoder() -> Callable[[object], str]:
    global _dumps
    import json

    _dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    return _dumps


def _valid_text(text: str) -> str:
    """Replace lone surrogates with U+FFFD. Strict parsers refuse them even when escaped."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _is_plain(value: object) -> bool:
    """Whether the C encoder's text is the view. It flattens named tuples and repeats keys."""
    level = [value]
    for _ in range(MAX_DEPTH):
        kinds = set(map(type, level))
        if kinds <= _SCALARS:
            return True
        if not kinds <= _PLAIN:
            return False
        keys: set[object] = set()
        below: list[object] = []
        for item in level:
            if type(item) is dict:
                keys.update(item)
                below += item.values()
            elif type(item) is list or type(item) is tuple:
                below += item
        if not set(map(type, keys)) <= {str}:
            return False
        level = below
    return False


def _view(value: Any, depth: int, ancestors: set[int]) -> object:
    """`value` as plain JSON types. `depth` counts the arrays and objects around it."""
    kind = type(value)
    if kind in _ALWAYS_VALID:
        return value
    if kind is float:
        return value if -_INFINITY < value < _INFINITY else None
    if kind is int:
        if value.bit_length() > _MAX_INT_BITS:
            raise _Refusal(f"is an integer of more than {_MAX_INT_BITS:,} bits")
        return value
    if id(value) in ancestors:
        raise _Refusal("refers to a value that contains it, and JSON has no form for a cycle")
    ancestors.add(id(value))
    try:
        if kind is list or kind is tuple:
            return _array(value, depth, ancestors)
        if kind is dict:
            return _object(value.items(), key_step, depth, ancestors)
        return _convert(value, depth, ancestors)
    except (_Refusal, MemoryError):
        raise
    except Exception as error:  # From the value's own methods.
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise _Refusal(f"is {_a(value)}, which could not be read ({cause})") from None
    finally:
        ancestors.discard(id(value))


def _array(items: Iterable[object], depth: int, ancestors: set[int]) -> list[object]:
    _check_depth(depth)
    array: list[object] = []
    try:
        for item in items:
            array.append(_view(item, depth + 1, ancestors))
    except _Refusal as refusal:
        refusal.steps.append(f"[{len(array)}]")
        raise
    return array


def _object(
    items: Iterable[tuple[Any, object]], step: Callable[[Any], str], depth: int, ancestors: set[int]
) -> dict[str, object]:
    _check_depth(depth)
    fields: dict[str, object] = {}
    for key, item in items:
        name = key if type(key) is str else _key_text(key, ancestors)
        if name in fields:
            raise _Refusal(f"has two keys that are both {_quote(name)} in JSON")
        try:
            fields[name] = _view(item, depth + 1, ancestors)
        except _Refusal as refusal:
            refusal.steps.append(step(key))
            raise
    return fields


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise _Refusal(f"is nested more than {MAX_DEPTH} levels deep")


def _key_text(key: object, ancestors: set[int]) -> str:
    if isinstance(key, float) and not -_INFINITY < key < _INFINITY:
        return "NaN" if key != key else "Infinity" if key > 0 else "-Infinity"
    try:
        # At the greatest depth, whatever would become an array or an object is refused.
        view = _view(key, MAX_DEPTH, ancestors)
    except _Refusal:
        raise _Refusal(f"has {_a(key)} as a key, which has no JSON form") from None
    return view if isinstance(view, str) else (_dumps or _load_encoder())(view)


def _convert(value: Any, depth: int, ancestors: set[int]) -> object:
    """The view of anything but an exact built-in type."""
    kind = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        names = kind._fields
    elif hasattr(kind, "__dataclass_fields__"):
        names = [field.name for field in sys.modules["dataclasses"].fields(value)]
    elif _is(value, "numpy", "void") and value.dtype.names:
        return _object(((n, value[n]) for n in value.dtype.names), key_step, depth, ancestors)
    elif _is(value, "numpy", "ndarray") and _is_finite_array(value, MAX_DEPTH - depth):
        return value.tolist()
    elif callable(getattr(kind, "model_dump", None)):
        return _model(value, depth, ancestors)
    else:
        return _view(_simpler(value), depth, ancestors)
    return _object(((n, getattr(value, n)) for n in names), attribute_step, depth, ancestors)


def _is_finite_array(array: Any, max_dimensions: int) -> bool:
    if array.ndim > max_dimensions or array.dtype.kind not in "biuf" or array.itemsize > 8:
        return False
    return array.dtype.kind != "f" or bool(sys.modules["numpy"].isfinite(array).all())


def _model(model: Any, depth: int, ancestors: set[int]) -> object:
    fields = model.model_dump()
    try:
        if type(fields) is dict:
            return _object(fields.items(), attribute_step, depth, ancestors)
        return _view(fields, depth, ancestors)
    except _Refusal as refusal:
        # Pydantic has JSON forms for types of its own, such as URLs.
        try:
            return _view(model.model_dump(mode="json"), depth, ancestors)
        except Exception:
            raise refusal from None


def _simpler(value: Any) -> object:
    """A value that has the same view and is one step closer to the built-in types."""
    if _is(value, "enum", "Enum"):
        return value.value
    # Before the built-in types, since NaT is a datetime and some of these derive from others.
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NaT or value is pandas.NA):
        return None
    if _is(value, "numpy", "ndarray", "generic"):
        return _simpler_numpy(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        import binascii

        return binascii.b2a_base64(bytes(value), newline=False).decode()
    if _is(value, "datetime", "date", "time"):
        return value.isoformat()
    if _is(value, "datetime", "timedelta"):
        return value.total_seconds()
    if _is(value, "decimal", "Decimal") or _is(value, "uuid", "UUID"):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return _simpler_collection(value)


def _simpler_numpy(value: Any) -> object:
    numpy = sys.modules["numpy"]
    kind = value.dtype.kind
    if isinstance(value, numpy.ndarray):
        # `tolist` would turn nanosecond times into bare integers, and records into tuples.
        if kind in "Mm" or value.dtype.names:
            return list(value) if value.ndim else value[()]
        return value.tolist()
    if kind in "Mm" and numpy.isnat(value):
        return None
    if kind == "M":
        return str(numpy.datetime_as_string(value))
    if kind == "m":
        return float(value / numpy.timedelta64(1, "s"))
    if kind == "c":
        raise _no_form(value)
    return float(value) if kind == "f" else value.item()


def _simpler_collection(value: Any) -> object:
    from collections import abc

    if _is(value, "pandas", "DataFrame"):
        # Column by column, so that integers beside floats stay integers.
        rows = list(value.itertuples(index=False, name=None)) or [()] * len(value)
        return {"columns": list(value.columns), "index": list(value.index), "data": rows}
    if _is(value, "pandas", "Series"):
        return {"name": value.name, "index": list(value.index), "data": list(value)}
    if _is(value, "pandas", "Index") or _is(value, "pandas.api.extensions", "ExtensionArray"):
        return list(value)
    if _is(value, "pandas", "Period", "Interval") or _is(value, "collections", "UserString"):
        return str(value)
    if isinstance(value, abc.Mapping):
        return dict(value.items())
    if isinstance(value, set | frozenset):
        # A set's own order changes from one process to the next.
        try:
            return sorted(value)
        except (TypeError, ArithmeticError):
            return list(value)
    if isinstance(value, abc.Sequence | abc.Set | abc.ValuesView):
        return list(value)
    raise _no_form(value)


def _is(value: object, module: str, *type_names: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, n, ())) for n in type_names)


def _no_form(value: object) -> _Refusal:
    return _Refusal(f"is {_a(value)}, which has no JSON form")


def _a(value: object) -> str:
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    return f"an {name}" if name[0] in "aeioAEIO" else f"a {name}"


def _pickled_parts(value: Any) -> Iterator[tuple[str, object]]:
    """What pickle stores for `value`, each part with the step that leads to it."""
    if isinstance(value, type | type(os)):  # Pickled by name, or not at all.
        return
    if isinstance(value, dict) or _is(value, "pandas", "DataFrame", "Series"):
        yield from ((key_step(key), item) for key, item in value.items())
        if not isinstance(value, dict):
            return
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        yield from zip(map(attribute_step, value._fields), value, strict=True)
    elif (
        isinstance(value, list | tuple | set | frozenset)
        or _is(value, "collections", "deque")
        or (_is(value, "numpy", "ndarray") and value.dtype.hasobject)
    ):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    # Not `vars`, which would blame a field that the class leaves out of its pickle.
    state = value.__getstate__()
    for fields in state if type(state) is tuple else (state,):
        if isinstance(fields, dict):
            if _is(value, "pydantic.main", "BaseModel"):
                fields = fields["__dict__"]
            yield from ((attribute_step(name), item) for name, item in fields.items())


def field_path(root: str, steps: list[str]) -> str:
    if len(steps) > _MAX_PATH_STEPS:
        steps = [*steps[: _MAX_PATH_STEPS // 2], "…", *steps[-_MAX_PATH_STEPS // 2 :]]
    return root + "".join(steps)


def attribute_step(name: object) -> str:
    return f".{name}" if isinstance(name, str) and name.isidentifier() else key_step(name)


def key_step(key: object) -> str:
    return f"[{_quote(key) if type(key) is str else _shorten(' '.join(repr(key).split()))}]"


def _quote(text: str) -> str:
    return (_dumps or _load_encoder())(_shorten(text))


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_KEY_CHARACTERS else text[:_MAX_KEY_CHARACTERS] + "…"
