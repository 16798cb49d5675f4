"""A component's open generators, as their own site resumes and closes them for a `Stream`."""

from __future__ import annotations

from time import monotonic
from typing import Any, NamedTuple

from roost.components.errors import Captured, capture
from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.model.limits import MB

MAX_AHEAD_BYTES = MB
MAX_AHEAD_S = 0.01


class Batch(NamedTuple):
    items: list[Any]
    size_bytes: int
    is_last: bool = False
    # What came after the items: an exception, or the generator's return value.
    error: Captured | None = None
    value: Any = None


ENDED = Batch([], 0, True)


def step(cell: Cell, key: str, verb: str, value: Any) -> Batch:
    """Resume the generator once, by `send` or `throw`."""
    if (generator := cell.streams.get(key)) is None:
        if verb == "throw":
            raise value
        return ENDED
    try:
        item, is_last = getattr(generator, verb)(value), False
    except StopIteration as stop:
        item, is_last = stop.value, True
    finally:
        if getattr(generator, "gi_frame", None) is None:
            cell.streams.pop(key, None)
    try:
        # Now, since a generator may fill the same buffer again.
        item, size_bytes = copying.by_value(cell, item, "an item of the stream")
    except Exception:
        close(cell, key)
        raise
    return Batch([], size_bytes, True, None, item) if is_last else Batch([item], size_bytes)


def pull(cell: Cell, key: str, most_items: int) -> Batch:
    items: list[Any] = []
    size_bytes, until_s = 0, monotonic() + MAX_AHEAD_S
    while True:
        try:
            last = step(cell, key, "send", None)
        except Exception as error:
            if not items:
                raise
            return Batch(items, size_bytes, True, capture(error))
        items += last.items
        size_bytes += last.size_bytes
        is_full = len(items) >= most_items or size_bytes > MAX_AHEAD_BYTES
        if last.is_last or is_full or monotonic() > until_s:
            return last._replace(items=items, size_bytes=size_bytes)


def close(cell: Cell, key: str) -> Any:
    generator: Any = cell.streams.pop(key, None)
    return None if generator is None else generator.close()
