"""Arguments in a form that runs no code as it is read, for callers who may not send pickles.

The first frame is JSON: the arguments, and the places of those that are bytes, which follow.
"""

import json
from typing import Any

from roost.wire import frames

_MAX_FRAMES = 1024
# The one key of an object that stands for what JSON would change: a tuple, or a dict of other keys.
_TAG = "\0"
_TAGGED = {"tuple": tuple, "dict": dict}


def dumps_plain(args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
    """Encode arguments as JSON. Raises TypeError for a value that would not arrive as it is."""
    given: dict[int | str, object] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
    binary = {place: value for place, value in given.items() if type(value) is bytes}
    tags: list[str] = []
    plain = [(at, None if at in binary else _to_json(value, tags)) for at, value in given.items()]
    # A worker that knows no tags refuses a third item.
    header = [plain, list(binary), True] if tags else [plain, list(binary)]
    return frames.pack([json.dumps(header).encode(), *binary.values()])


def loads_plain(data: bytes) -> tuple[tuple[object, ...], dict[str, object]]:
    header, *binary = frames.unpack(data, _MAX_FRAMES)
    has_tags = header.endswith(b"true]")
    plain, places, *_ = json.loads(header, object_hook=_from_json if has_tags else None)
    given = dict(plain) | dict(zip(places, binary, strict=True))
    args = tuple(value for place, value in given.items() if isinstance(place, int))
    return args, {place: value for place, value in given.items() if isinstance(place, str)}


def _to_json(value: Any, tags: list[str]) -> object:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [_to_json(item, tags) for item in value]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: _to_json(item, tags) for key, item in value.items()}
    if kind not in (tuple, dict):
        raise TypeError(f"it cannot send an object of type {kind.__qualname__}")
    tags.append(kind.__name__)
    items = value if kind is tuple else map(list, value.items())
    return {_TAG: [kind.__name__, [_to_json(item, tags) for item in items]]}


def _from_json(found: dict[str, Any]) -> object:
    return _TAGGED[found[_TAG][0]](found[_TAG][1]) if _TAG in found else found
