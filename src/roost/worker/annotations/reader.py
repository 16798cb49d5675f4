"""From an annotation to its shape. Whatever is not understood lets anything pass."""

from __future__ import annotations

import sys
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import Any, ForwardRef, NewType, TypeVar, get_args, get_origin

from roost.worker.annotations import pydantic_types
from roost.worker.annotations.containers import Array, Mapping, Tuple
from roost.worker.annotations.records import Fields, NamedTuple, Record
from roost.worker.annotations.scalars import NULL, choice_of, scalar_of
from roost.worker.annotations.scopes import Scope, annotations_of, type_names
from roost.worker.annotations.shapes import ANYTHING, Recursive, Shape, Union
from roost.worker.annotations.signatures import real_signature

# A generic class can name ever larger forms of itself. What lies past these is not checked.
_MAX_DEPTH = 100
_MAX_ANNOTATIONS = 10_000

# What each kind of collection is made with.
_ARRAYS: dict[object, Callable[[Any], object]] = {
    **{kind: kind for kind in (list, set, frozenset, deque)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
    abc.Iterator: iter,
}
_MAPPINGS: dict[object, Callable[[Any], object]] = {
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    **{kind: kind for kind in (OrderedDict, Counter)},
    defaultdict: partial(defaultdict, None),
}
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")

# The shapes that type variables and `Self` stand for.
Bound = dict[object, Shape]


class Reader:
    """Reads the annotations of one function."""

    def __init__(self) -> None:
        self._records: dict[object, Shape] = {}
        # The aliases that are being read, with the shape that stands for each within itself.
        self._open: dict[object, Recursive | None] = {}
        self._depth = 0
        self._left = _MAX_ANNOTATIONS

    def read(self, annotation: object, scope: Scope, bound: Bound) -> Shape:
        if self._depth >= _MAX_DEPTH or self._left <= 0:
            return ANYTHING
        self._depth += 1
        self._left -= 1
        try:
            return self._read(annotation, scope, bound)
        except Exception:
            # An annotation can be any object, and Python itself never looks at it.
            return ANYTHING
        finally:
            self._depth -= 1

    def read_unpacked(self, annotation: Any, scope: Scope) -> Fields | None:
        """The fields of `Options`, if the annotation is the `Unpack[Options]` of `**kwargs`."""
        if isinstance(annotation, str):
            annotation = scope.evaluate(annotation)
        if not _is_form(get_origin(annotation), "Unpack"):
            return None
        shape = self.read(get_args(annotation)[0], scope, {})
        return shape.fields if isinstance(shape, Record) else None

    def _read(self, annotation: Any, scope: Scope, bound: Bound) -> Shape:
        if annotation is None:
            return NULL
        if isinstance(annotation, str | ForwardRef):
            text, scope = _text_of(annotation, scope)
            key = (text, id(scope.module), *bound.items())
            return self._alias(key, text, lambda: self.read(scope.evaluate(text), scope, bound))
        if isinstance(annotation, TypeVar) or annotation is typing.Self:
            return bound.get(annotation, ANYTHING)
        read = partial(self.read, scope=scope, bound=bound)
        if isinstance(annotation, NewType):
            return read(annotation.__supertype__)
        if _is_instance(annotation, "InitVar", "dataclasses"):
            return read(annotation.type)
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if _is_unpacked(annotation):
            return ANYTHING
        if _is_form(origin, "Annotated"):
            return pydantic_types.constrained(annotation, read(arguments[0]))
        if _is_form(origin, *_QUALIFIERS):
            return read(arguments[0])
        if _is_form(origin, "Literal"):
            return choice_of(arguments)
        if _is_form(origin, "LiteralString"):
            return read(str)
        if origin is typing.Union or origin is UnionType:
            # A batch returns an exception in the place of an item that fails.
            return Union(read(each) for each in arguments if not _is_exception(each))
        if origin is tuple:
            if annotation in (tuple, typing.Tuple) or any(map(_is_unpacked, arguments)):  # noqa: UP006
                return Array(ANYTHING, tuple)
            if arguments[1:] == (...,):
                return Array(read(arguments[0]), tuple)
            return Tuple([read(each) for each in arguments])
        return self._read_generic(origin, [read(each) for each in arguments])

    def _read_generic(self, origin: Any, arguments: list[Shape]) -> Shape:
        first, second, *_ = *arguments, ANYTHING, ANYTHING
        if origin in _ARRAYS:
            return Array(first, _ARRAYS[origin])
        if origin in _MAPPINGS:
            return Mapping(first, second, _MAPPINGS[origin])
        key = (origin, *arguments)
        bound: Bound = dict(zip(getattr(origin, "__parameters__", ()), arguments, strict=False))
        if _is_instance(origin, "TypeAliasType", "typing", "typing_extensions"):
            scope = Scope.of_module(origin.__module__, type_names(origin))
            return self._alias(
                key, origin.__name__, lambda: self.read(origin.__value__, scope, bound)
            )
        if not isinstance(origin, type):
            return ANYTHING
        if key not in self._records:
            shape = None
            try:
                shape = scalar_of(origin) or pydantic_types.model_of(origin)
                shape = shape or self._read_class(origin, key, bound)
            finally:
                self._records[key] = shape or ANYTHING
        return self._records[key]

    def _alias(self, key: object, name: str, read: Callable[[], Shape]) -> Shape:
        if key in self._open:
            inner = self._open[key] = self._open[key] or Recursive(name)
            return inner
        self._open[key] = None
        try:
            shape = read()
        finally:
            recursive = self._open.pop(key)
        if recursive is not None and shape is not recursive:
            recursive.target = shape
        return shape

    def _read_class(self, kind: Any, key: object, bound: Bound) -> Shape:
        if issubclass(kind, dict) and hasattr(kind, "__required_keys__"):
            record, read_fields = Record(kind), self._typed_dict_fields
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            record, read_fields = NamedTuple(kind), self._named_tuple_fields
        elif hasattr(kind, "__dataclass_fields__") and not getattr(kind, "__abstractmethods__", ()):
            record, read_fields = Record(kind), self._dataclass_fields
        else:
            return ANYTHING
        # Within the class, the same text may name something else, and is no recursion of an alias.
        self._records[key], outer, self._open = record, self._open, {}
        try:
            record.fields = read_fields(kind, record, bound | {typing.Self: record})
        finally:
            self._open = outer
        return record

    def _typed_dict_fields(self, kind: Any, record: Record, bound: Bound) -> Fields:
        scope, shapes, required = Scope.of_class(kind), {}, []
        for name, annotation in annotations_of(kind).items():
            shapes[name] = self.read(annotation, scope, bound)
            if _is_required(annotation, scope, name in kind.__required_keys__):
                required.append(name)
        return Fields(shapes, required, ANYTHING)

    def _named_tuple_fields(self, kind: Any, record: Record, bound: Bound) -> Fields:
        owner = next(each for each in kind.__mro__ if "_fields" in vars(each))
        scope, annotations = Scope.of_class(owner), annotations_of(owner)
        shapes = {
            name: allowing_default(
                self.read(annotations.get(name, Any), scope, bound), name, kind._field_defaults
            )
            for name in kind._fields
        }
        return Fields(shapes, [name for name in shapes if name not in kind._field_defaults])

    def _dataclass_fields(self, kind: Any, record: Record, bound: Bound) -> Fields:
        init, shapes = real_signature(kind.__init__), {}
        for name in init.keywords:
            if name in init.positional[:1]:
                continue
            shapes[name] = ANYTHING
            if field := kind.__dataclass_fields__.get(name):
                # An inherited field's annotation belongs to the module of its own class.
                owner = next(
                    each
                    for each in reversed(kind.__mro__)
                    if vars(each).get("__dataclass_fields__", {}).get(name) is field
                )
                shape = self.read(field.type, Scope.of_class(owner), bound)
                shapes[name] = allowing_default(shape, name, init.defaults)
        required = [name for name in shapes if name not in init.defaults]
        fields = sys.modules["dataclasses"].fields(kind)
        record.computed = [
            each.name for each in fields if not each.init and each.name not in shapes
        ]
        shapes |= dict.fromkeys(record.computed, ANYTHING)
        return Fields(shapes, required, ANYTHING if init.var_keyword else None)


def allowing_default(shape: Shape, name: str, defaults: dict[str, object]) -> Shape:
    """Let a shape take null where its parameter's default is None, as in `x: int = None`."""
    is_nullable = shape is ANYTHING or type(None) in shape.exact
    return Union([shape, NULL]) if defaults.get(name, ...) is None and not is_nullable else shape


def _text_of(annotation: str | ForwardRef, scope: Scope) -> tuple[str, Scope]:
    if isinstance(annotation, str):
        return annotation, scope
    # A typed dict's inherited field names the module that it came from.
    module = annotation.__forward_module__
    if module and module != scope.module.get("__name__"):
        scope = Scope.of_module(module)
    return annotation.__forward_arg__, scope


def _is_required(annotation: Any, scope: Scope, by_default: bool) -> bool:
    """Whether a typed dict's field is required. The dict misses `Required` in a text annotation."""
    if isinstance(annotation, str | ForwardRef):
        text, scope = _text_of(annotation, scope)
        annotation = scope.evaluate(text)
    while _is_form(origin := get_origin(annotation), "Annotated", "ReadOnly"):
        annotation = get_args(annotation)[0]
    return _is_form(origin, "Required") or (by_default and not _is_form(origin, "NotRequired"))


def _is_form(origin: object, *names: str) -> bool:
    modules = (typing, sys.modules.get("typing_extensions"))
    return any(origin is getattr(module, name, ...) for module in modules for name in names)


def _is_instance(annotation: object, name: str, *modules: str) -> bool:
    return any(isinstance(annotation, getattr(sys.modules.get(each), name, ())) for each in modules)


def _is_unpacked(annotation: object) -> bool:
    is_starred = getattr(annotation, "__unpacked__", False) is True
    return is_starred or _is_form(get_origin(annotation), "Unpack")


def _is_exception(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseException)
