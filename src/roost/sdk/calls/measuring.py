"""Takes the features of a call's arguments: numbers, and the sizes of the files that they name."""

from __future__ import annotations

import os
from itertools import chain, islice
from stat import S_ISREG
from typing import Any

from roost.model.limits import INLINE_ARGUMENT_BYTES
from roost.wire import features
from roost.wire.features import FILE_BYTES, MAX_FEATURES, MAX_VALUE, NUMBER

# A list, tuple or dict of up to this many items is looked into. Of a longer list of files, this
# many are measured.
LOOKED_AT_ITEMS = 8
MAX_NAME_CHARS = 32
MAX_PATH_CHARS = 1024


def with_features(data: bytes, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """The pickle of these arguments with their features, if the scheduler will see it."""
    if len(data) > INLINE_ARGUMENT_BYTES:
        return data
    words: list[str] = []
    for place, value in islice(chain(enumerate(args), kwargs.items()), 2 * MAX_FEATURES):
        _measure(place, value, words)
    longer = features.attach(data, words[:MAX_FEATURES]) if words else data
    return longer if len(longer) <= INLINE_ARGUMENT_BYTES else data


def _measure(place: object, value: Any, words: list[str], within: str = "") -> None:
    if type(place) is not int and not _is_plain_name(place):
        return
    kind = type(value)
    if kind is range:
        value, kind = (value.stop - value.start) // value.step, int
    elif kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        kind = type(value := value.item())
    if kind is int or kind is float:
        if 0 <= value <= MAX_VALUE:
            words.append(f"{within}{place}{NUMBER}={value:.4g}")
    elif not isinstance(value, list | tuple | dict):
        if (size_bytes := _file_bytes(value)) is not None:
            words.append(f"{within}{place}{FILE_BYTES}={size_bytes:.4g}")
    elif within or not value:
        pass
    elif kind is list and _file_bytes(value[0]) is not None:
        some = value[:: -(-len(value) // LOOKED_AT_ITEMS)]
        mean_bytes = sum(_file_bytes(each) or 0 for each in some) / len(some)
        words.append(f"{place}{FILE_BYTES}={mean_bytes * len(value):.4g}")
    elif len(value) <= LOOKED_AT_ITEMS and (kind in (list, dict) or isinstance(value, tuple)):
        for inner, each in value.items() if isinstance(value, dict) else enumerate(value):
            _measure(inner, each, words, f"{place}.")


def _is_plain_name(name: object) -> bool:
    if type(name) is not str or len(name) > MAX_NAME_CHARS:
        return False
    return name.isascii() and name.isidentifier()


def _file_bytes(value: object) -> int | None:
    """The size of the file that a value names on this machine, if it is the path of one."""
    if type(value) is str:
        if len(value) > MAX_PATH_CHARS or not ("/" in value or "." in value) or "://" in value:
            return None
    elif not type(value).__module__.startswith("pathlib"):
        # Another class's `__fspath__` may do anything, even download the file.
        return None
    try:
        found = os.stat(value)  # type: ignore[arg-type]
    except (OSError, ValueError, TypeError):
        return None
    return found.st_size if S_ISREG(found.st_mode) else None
