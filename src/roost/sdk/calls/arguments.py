"""A call's arguments as bytes. Each large one is a value of its own, which is sent only once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import copy_context
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, Protocol, cast

from roost.model.calls import parse_id
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import (
    INLINE_ARGUMENT_BYTES,
    MAX_PARTS,
    MAX_PICKLE_BYTES,
    MAX_REFS,
    MAX_VALUE_BYTES,
    MB,
    over_limit,
)
from roost.sdk.calls.aliasing import SCALARS, Contents
from roost.sdk.calls.measuring import with_features
from roost.sdk.calls.target import Target
from roost.sdk.calls.uploads import Upload
from roost.sdk.context import context
from roost.wire import large_values, values
from roost.wire.inputs import Input, replaced
from roost.wire.plain import dumps_plain

UPLOAD_ABOVE_BYTES = MB


class Reference(Protocol):
    """A `roost.Ref`, whose own module needs this one."""

    id: str
    _is_sole: bool
    _was_read: bool


class Split(NamedTuple):
    """A call's arguments, some of which travel apart: as uploads, or as other calls' results."""

    # The small ones, and the places of the others.
    rest: bytes | Upload
    parts: Sequence[Upload] = ()
    refs: Sequence[Reference] = ()

    @property
    def uploads(self) -> list[Upload]:
        return [self.rest, *self.parts] if isinstance(self.rest, Upload) else [*self.parts]


Arguments = bytes | Split


def inline_bytes(arguments: Arguments) -> bytes:
    """The part of the arguments that travels in the submission itself."""
    rest = arguments if isinstance(arguments, bytes) else arguments.rest
    return rest if isinstance(rest, bytes) else b""


class _Pickled:
    """A value, pickled by itself, with the objects that it consists of."""

    def __init__(self, value: object, *, may_change: bool = False) -> None:
        self.contents = Contents()
        self.value = value
        chunks = large_values.dumps(value, self.contents.objects.append)
        # The context has the rules for any code in it.
        again = partial(copy_context().run, large_values.dumps, value)
        self.upload = Upload(chunks, again, may_change=may_change)


class Encoder:
    """Encodes the arguments of one call, or of the calls of one map in turn."""

    def __init__(
        self, target: Target, shared: Iterable[object] = (), *, inputs_are_fixed: bool = False
    ) -> None:
        """Prepare to read `shared` once, and with `inputs_are_fixed` any argument that repeats."""
        self._target = target
        self._shared = {id(each): each for each in shared if type(each) not in SCALARS}
        self._inputs_are_fixed = inputs_are_fixed
        # By id: the large arguments of the last call that need not be read again.
        self._known: dict[int, _Pickled] = {}
        self._has_begun = False
        # By id: each shared argument with an `Input` for each of its references, and those.
        self._with_inputs: dict[int, tuple[object, list[Reference]]] = {}

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if (ship := self._target.ship) is None:
            return self._encode(args, kwargs)
        return cast(Arguments, ship(partial(self._encode, args, kwargs)))

    def share(self, values: Iterable[object]) -> None:
        """Make these the values that are read once, in place of the former."""
        self._shared = {id(each): each for each in values if type(each) not in SCALARS}
        self._has_begun, self._with_inputs = False, {}

    def _encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if self._target.json_only:
            return _encode_plain(self._target, args, kwargs)
        is_alone = not (kwargs or self._known or self._target.bound)
        # A pickler that can stop at a large value takes longer to make than numbers do to pickle.
        if is_alone and SCALARS.issuperset(map(type, args)):
            data = values.dumps_atom((args, kwargs))
            if len(data) <= INLINE_ARGUMENT_BYTES:
                return with_features(data, args, kwargs)
        if context.ref_type is None:
            return self._pickle(args, kwargs)
        found = {id(each): self._find_refs(each) for each in (*args, *kwargs.values())}
        refs = list({ref: None for _, some in found.values() for ref in some})
        if len(refs) > MAX_REFS:
            raise TooLarge(f"a call takes up to {MAX_REFS:,} references, not {len(refs):,}")
        args = tuple(found[id(each)][0] for each in args)
        arguments = self._pickle(args, {name: found[id(each)][0] for name, each in kwargs.items()})
        if not refs or self._target.inline is not None:
            return arguments
        split = arguments if isinstance(arguments, Split) else Split(arguments)
        return split._replace(refs=refs)

    def _find_refs(self, argument: object) -> tuple[object, list[Reference]]:
        """The argument with an `Input` in the place of each reference, and those references."""
        if id(argument) in self._with_inputs:
            return self._with_inputs[id(argument)]
        refs: list[Reference] = []

        kind = context.ref_type
        assert kind is not None

        def replace(ref: Reference) -> Input:
            refs.append(ref)
            return Input(parse_id(ref.id))

        found = argument if id(argument) in self._known else replaced(argument, kind, replace)
        if id(argument) in self._shared:
            self._shared[id(found)] = found
            self._with_inputs[id(argument)] = (found, refs)
        return found, refs

    def _pickle(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        target = self._target
        whole = (target.bound + args, kwargs)
        try:
            if target.inline is not None:
                return values.dumps(whole)
            if not self._known:
                # A map's first call shows whether what its calls share is large.
                is_first, self._has_begun = not self._has_begun, True
                most_bytes = INLINE_ARGUMENT_BYTES if is_first and self._shared else MB
                if data := values.dumps_within(whole, most_bytes):
                    return with_features(data, args, kwargs)
            arguments = self._split(*whole)
        except Exception:
            _name_unpicklable(target, args, kwargs)
            raise
        for upload in arguments.uploads if isinstance(arguments, Split) else ():
            if upload.size_bytes > MAX_VALUE_BYTES:
                what = f"an argument for {target.function} takes"
                raise TooLarge(over_limit(what, upload.size_bytes, MAX_VALUE_BYTES))
        if isinstance(arguments, Split) and isinstance(arguments.rest, bytes):
            return arguments._replace(rest=with_features(arguments.rest, args, kwargs))
        return arguments

    def _split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        large = self._large_ones([*args, *kwargs.values()])
        numbers = {key: number for number, key in enumerate(large)}
        places = {
            place: numbers[id(value)]
            for place, value in (*enumerate(args), *kwargs.items())
            if id(value) in numbers
        }
        rest = _Pickled((
            tuple(None if place in places else value for place, value in enumerate(args)),
            {place: None if place in places else value for place, value in kwargs.items()},
            places,
        ))  # fmt: skip
        if not large or _share_objects(rest, args, kwargs, list(large.values())):
            rest, large = _Pickled((args, kwargs)), {}
        parts = [each.upload for each in large.values()]
        if rest.upload.size_bytes > UPLOAD_ABOVE_BYTES:
            return Split(rest.upload, parts)
        return Split(rest.upload.take(), parts) if parts else rest.upload.take()

    def _large_ones(self, given: list[Any]) -> dict[int, _Pickled]:
        large: dict[int, _Pickled] = {}
        # Code and the other arguments may each need one more.
        most_parts = MAX_PARTS - 2 if self._target.ship else MAX_PARTS
        for value in given:
            if type(value) in SCALARS or (key := id(value)) in large or len(large) == most_parts:
                continue
            most_bytes = INLINE_ARGUMENT_BYTES if key in self._shared else UPLOAD_ABOVE_BYTES
            if key in self._known:
                large[key] = self._known[key]
            elif not values.dumps_within(value, most_bytes):
                large[key] = _Pickled(value, may_change=key in self._shared)
        self._known = {
            key: each
            for key, each in large.items()
            if self._inputs_are_fixed or key in self._shared
        }
        return large


def _share_objects(
    rest: _Pickled, args: tuple[Any, ...], kwargs: dict[str, Any], large: list[_Pickled]
) -> bool:
    """Whether an object that can be changed is in more than one of these pickles."""
    apart = {id(each.value) for each in large}
    is_rest_plain = all(
        id(value) in apart or type(value) in SCALARS or type(value) in (str, bytes)
        for value in (*args, *kwargs.values())
    )
    pairs = combinations(large if is_rest_plain else [rest, *large], 2)
    return any(one.contents.overlaps(other.contents) for one, other in pairs)


def _encode_plain(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    try:
        data = dumps_plain(args, kwargs)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"a token that can only invoke sends only JSON values and bytes: {error}"
        ) from None
    if len(data) <= UPLOAD_ABOVE_BYTES:
        return data
    if len(data) > MAX_PICKLE_BYTES:
        raise TooLarge(over_limit(f"the arguments for {target.function} take", len(data)))
    chunks = large_values.Chunks()
    chunks.write(data)
    return Split(Upload(chunks, lambda: chunks))


def _name_unpicklable(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raise InvalidInput for the first argument that cannot be pickled, if there is one."""
    from roost.wire.jsonview import unpicklable_field

    named = [(f"args[{index}]", value) for index, value in enumerate(args)]
    for name, value in [*(("self", each) for each in target.bound), *named, *kwargs.items()]:
        try:
            large_values.dumps(value)
        except Exception as error:
            field = unpicklable_field(value, name)
            raise InvalidInput(f"{target.function} cannot be sent {field}: {error}") from None
