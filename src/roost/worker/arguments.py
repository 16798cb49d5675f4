"""A call's arguments out of its message and its files."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from pickle import UnpicklingError
from typing import Any

from roost.model.calls import Payload
from roost.model.limits import MAX_ARGUMENT_DEPTH
from roost.wire import inputs, large_values, values
from roost.wire.code.hook import hook
from roost.wire.plain import loads_plain
from roost.wire.values import Buffer
from roost.wire.workers.protocol import JSON, PICKLE, PLAIN
from roost.worker.annotations.mismatch import Mismatch
from roost.worker.annotations.parameters import Parameters

Arguments = tuple[Sequence[Any], dict[str, Any]]

_DIGEST_CHARS = 64
_decode_json = json.JSONDecoder().raw_decode


class BadArguments(Exception):
    """A call's arguments do not fit its function. The message names the field, and no value."""


class ArgumentDecoder:
    """Decodes one function's arguments, and checks and converts all but pickled ones.

    With `per_item` the function takes a list for each parameter, and a call brings one item of
    each. With no function, nothing is checked.
    """

    def __init__(self, function: Callable[..., Any] | None, per_item: bool = False) -> None:
        self._function = function
        self._per_item = per_item
        # Read at first need, so that a worker that gets only pickles evaluates no annotation.
        self._parameters: Parameters | None = None

    def decode(self, encoding: int, data: bytes, files: int = 0) -> Arguments:
        """Decode what follows the header of a call's message. Raises `BadArguments`."""
        *paths, data = data.split(b"\0", files)
        if encoding == PICKLE:
            try:
                return _unpickle(data, paths)
            except (AttributeError, ImportError) as error:
                # As it is, it would pass for an error of the function's own code.
                raise UnpicklingError(
                    f"the worker cannot load the call's arguments: {error}. Their classes must be "
                    "in the app's modules or packages, not in the caller's own script"
                    if hook.default is None
                    else f"the worker cannot load the call's arguments: {error}. Install their "
                    f"package for {sys.executable} on the node, or give the function an image="
                ) from error
        if paths:
            with open(paths[0], "rb") as file:
                data = file.read()
        arguments: Arguments
        if encoding == JSON:
            # The server has checked that this is one object, in UTF-8.
            arguments = (), _decode_json(data.lstrip().decode())[0]
        else:
            arguments = loads_plain(data) if encoding == PLAIN else ((data,), {})
        if self._function is None:
            return arguments
        if self._parameters is None:
            self._parameters = Parameters(self._function, self._per_item)
        try:
            return self._parameters.convert(*arguments)
        except Mismatch as mismatch:
            raise BadArguments(str(mismatch)) from None
        except RecursionError:
            text = f"the arguments are nested too deeply; the limit is {MAX_ARGUMENT_DEPTH} levels"
            raise BadArguments(text) from None


def _unpickle(inline: bytes, paths: list[bytes]) -> Arguments:
    if not paths and inline.startswith(values.HEADER):
        # A small call's, which has neither parts nor inputs.
        return values.unpickle(inline, len(values.HEADER))  # type: ignore[no-any-return]
    # All of a call's files have the same beginning, and end with their blob's digest.
    prefix = paths[0][:-_DIGEST_CHARS] if paths else b""
    data: Buffer = inline or large_values.read(paths.pop(0))
    given: dict[int, Payload] = {}
    while data[: len(inputs.HEADER)] == inputs.HEADER:
        wrapped, more = inputs.unpack(bytes(data))
        data, given = _content(wrapped, prefix), given | more
    if data[: len(values.CODE_HEADER)] == values.CODE_HEADER:
        data = _take_code(data, paths)
    args, kwargs, *places = large_values.loads(data)
    if places:
        args = [*args]
        numbers = {*places[0].values()}
        parts = {each: large_values.loads(large_values.read(paths[each])) for each in numbers}
        for place, number in places[0].items():
            (args if type(place) is int else kwargs)[place] = parts[number]
    if given:
        return inputs.with_values(args, kwargs, lambda call: _value(given[call], prefix))
    return args, kwargs


def _take_code(data: Buffer, paths: list[bytes]) -> Buffer:
    """Load the code that has come with a call, and return the arguments without it."""
    from roost.wire.code.bundles import Envelope, loaded

    envelope, bundle, data = Envelope.unpack(data)
    if envelope.are_arguments_a_part:
        data = large_values.read(paths.pop())
    path = b"" if bundle else paths.pop()
    try:
        digest = path[-_DIGEST_CHARS:].decode()
        loaded.take(digest, lambda: bundle or large_values.read(path), envelope.function_at)
    except ModuleNotFoundError as error:
        raise UnpicklingError(
            f"the function needs the module {error.name}, which its worker lacks. Install that "
            f"for {sys.executable} on the node; or give the function an image= that has it; or "
            "list it in a requirements.txt, and use `roost run`"
        ) from error
    return data


def _content(payload: Payload, prefix: bytes) -> Buffer:
    return large_values.read(prefix + payload.blob.encode()) if payload.blob else payload.data


def _value(result: Payload, prefix: bytes) -> object:
    data = _content(result, prefix)
    if result.encoding == "pickle":
        return large_values.loads(data)
    return json.loads(bytes(data)) if result.encoding == "json" else bytes(data)
