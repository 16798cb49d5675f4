"""How a call takes the results of other calls as its inputs.

In its pickled arguments each is an `Input`. Once some exist, the controller wraps the arguments in
a bundle, without opening a pickle: `HEADER`, and then the frames of a table in JSON, of the
arguments, and of each input. A frame is empty where the table names a blob for it. The arguments
may be a bundle again.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, NamedTuple

from roost.model.calls import Payload
from roost.model.limits import MAX_REFS
from roost.wire import frames

# "RSI", then the bundle's version.
HEADER = b"RSI\x01"


class Input(NamedTuple):
    """Stands for a call's result. Stored pickles refer to this class by name."""

    call: int


def pack(arguments: Payload, inputs: Mapping[int, Payload]) -> bytes:
    table = {
        "blob": arguments.blob,
        "inputs": [(call, value.encoding, value.blob) for call, value in inputs.items()],
    }
    data = [arguments.data, *(value.data for value in inputs.values())]
    return HEADER + frames.pack([json.dumps(table).encode(), *data])


def unpack(bundle: bytes) -> tuple[Payload, dict[int, Payload]]:
    """The arguments and the inputs that `pack` was given, without their sizes."""
    text, arguments, *data = frames.unpack(bundle[len(HEADER) :], MAX_REFS + 2)
    table = json.loads(text)
    return Payload("pickle", 0, arguments, table["blob"]), {
        call: Payload(encoding, 0, inline, blob)
        for (call, encoding, blob), inline in zip(table["inputs"], data, strict=True)
    }


def replaced(argument: Any, kind: type, replace: Callable[[Any], object]) -> Any:
    """The argument with each object of that kind replaced that it is, or directly holds."""
    if type(argument) is kind:
        return replace(argument)
    if not isinstance(argument, list | tuple | dict):
        return argument
    if kind not in map(type, argument.values() if isinstance(argument, dict) else argument):
        return argument
    if isinstance(argument, tuple):
        items = [replace(each) if type(each) is kind else each for each in argument]
        return tuple.__new__(type(argument), items)
    changed = copy(argument)
    for place, each in argument.items() if isinstance(argument, dict) else enumerate(argument):
        if type(each) is kind:
            changed[place] = replace(each)
    return changed


def with_values(
    args: Any, kwargs: dict[str, Any], value_of: Callable[[int], object]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments with their inputs' values. An object that was given twice stays one."""
    values: dict[int, object] = {}

    def load(given: Input) -> object:
        if given.call not in values:
            values[given.call] = value_of(given.call)
        return values[given.call]

    distinct = {id(each): each for each in (*args, *kwargs.values())}
    new = {key: replaced(each, Input, load) for key, each in distinct.items()}
    return [new[id(each)] for each in args], {name: new[id(each)] for name, each in kwargs.items()}
