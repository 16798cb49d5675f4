"""The shapes of a function's parameters, and the check of one call's arguments against them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from roost.worker.annotations.mismatch import Mismatch
from roost.worker.annotations.reader import Reader, allowing_default
from roost.worker.annotations.records import Fields
from roost.worker.annotations.shapes import ANYTHING, Shape, Walk
from roost.worker.annotations.signatures import Signature, real_signature, scope_of


class Parameters:
    """Which arguments there must be follows from the outermost callable, since a decorator may
    supply or take some itself. Their shapes follow from the annotations of the function under it.
    """

    def __init__(self, function: Callable[..., Any], per_item: bool = False) -> None:
        real, declared = real_signature(function), Signature(function, follow_wrapped=True)
        self._declared, self._per_item, self._reader = declared, per_item, Reader()
        self._scope = scope_of(function)
        names = [*real.keywords, *(declared.keywords if real.var_keyword else ())]
        shapes = {name: self.shape_of(name) for name in names}
        required = [name for name in real.keywords if name not in real.defaults]
        others = self.shape_of(declared.var_keyword) if real.var_keyword else None
        annotation = declared.annotations.get(declared.var_keyword or "")
        if real.var_keyword and (unpacked := self._reader.read_unpacked(annotation, self._scope)):
            shapes = unpacked.shapes | shapes
            required += [] if hasattr(function, "__wrapped__") else unpacked.required
        self.keywords = Fields(shapes, required, others)
        self._others = others

        places = real.positional
        self._rest = self.shape_of(declared.var_positional) if real.var_positional else None
        if real.var_positional and places == declared.positional[: len(places)]:
            places = declared.positional
        elif real.var_positional:
            # There is no telling where the decorator puts them.
            self._rest = ANYTHING
        self._places = [(name, shapes.get(name) or self.shape_of(name)) for name in places]
        self._unnamed = [name for name in places if name not in shapes]
        self._least_places = sum(
            name not in real.keywords and name not in real.defaults for name in real.positional
        )

    def shape_of(self, name: str | None) -> Shape:
        """The shape of one parameter, or of "return"."""
        declared = self._declared
        if name not in declared.annotations:
            return ANYTHING
        shape = self._reader.read(declared.annotations[name], self._scope, {})
        shape = shape.element() if self._per_item else shape
        return allowing_default(shape, name, declared.defaults)

    def body_shape(self) -> Shape | None:
        """The shape of the parameter that gets a raw body, or None if a call needs more."""
        name, shape = self._places[0] if self._places else (None, self._rest)
        return shape if {*self.keywords.required} <= {name} and self._least_places <= 1 else None

    def convert(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Check and convert arguments. Raises `Mismatch`, or RecursionError if too deep."""
        walk = Walk()
        if not args and not self._least_places:
            return args, self.keywords.convert(kwargs, walk)
        if len(args) < self._least_places:
            name, shape = self._places[len(args)]
            raise Mismatch(shape.expected, "which can be given only by position", (name,))
        converted = [self._convert_place(index, each, walk) for index, each in enumerate(args)]
        placed = [name for name, _ in self._places[: len(args)] if name not in self._unnamed]
        for name in placed:
            if name in kwargs:
                raise Mismatch((), "given both by position and by name", (name,))
        required = [name for name in self.keywords.required if name not in placed]
        return converted, Fields(self.keywords.shapes, required, self._others).convert(kwargs, walk)

    def _convert_place(self, index: int, value: object, walk: Walk) -> object:
        is_named = index < len(self._places)
        name, shape = self._places[index] if is_named else (None, self._rest)
        if shape is None:
            found = "raw bytes" if type(value) is bytes else "more"
            raise Mismatch((f"at most {len(self._places)} by position",), f"got {found}")
        try:
            return shape.convert(value, walk)
        except Mismatch as mismatch:
            if name is None:
                name = self._declared.var_positional or "args"
                raise mismatch.within(index - len(self._places)).within(name) from None
            raise mismatch.within(name) from None
