"""A method that is a generator. It runs only when its consumer asks, so that one sets the pace.

From another site it is asked for several items at a time, as long as they come quickly.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

from roost.components import calling
from roost.components.cell import Cell
from roost.components.errors import Captured, capture, raise_captured
from roost.components.proxy import proxy_of
from roost.components.site import site
from roost.model.errors import InvalidInput, RoostError
from roost.model.limits import MB

MAX_AHEAD_ITEMS = 256
MAX_AHEAD_BYTES = MB
MAX_AHEAD_S = 0.01

_numbers = count(1)


class Batch(NamedTuple):
    items: list[Any]
    size_bytes: int
    is_last: bool = False
    # What came after the items.
    error: Captured | None = None


class Stream(Iterator[Any]):
    def __init__(
        self, owner: Any, number: int, items: list[Any], ending: Batch | None = None
    ) -> None:
        self._cell: Cell = owner._roost_cell
        self._number = number
        self._items = deque(items)
        self._ending = ending
        self._ahead = 1
        self._is_owner, self._is_given = True, False

    def give_away(self) -> None:
        self._is_given = True

    def __next__(self) -> Any:
        if self._is_given:
            raise InvalidInput("this generator was passed to another component, which now has it")
        while not self._items:
            if (ending := self._ending) is not None:
                self._ending = Batch([], 0, True)
                if ending.error is not None:
                    raise_captured(ending.error, self._cell.where or site.name)
                raise StopIteration
            self._pull()
        return self._items.popleft()

    def close(self) -> None:
        self._items.clear()
        ending, self._ending = self._ending, Batch([], 0, True)
        if ending is None and not self._is_given:
            calling.call(self._cell, calling.CLOSE, (self._number,), {})

    def _pull(self) -> None:
        ahead = 1 if self._cell.where is None else self._ahead
        self._ahead = min(MAX_AHEAD_ITEMS, 2 * ahead)
        try:
            batch: Batch = calling.call(self._cell, calling.PULL, (self._number, ahead), {})
        except KeyboardInterrupt:
            # Items may be on their way, so it must not go on without them.
            self.__del__()
            self._ending = Batch([], 0, True)
            raise
        self._items += batch.items
        if batch.is_last:
            self._ending = batch._replace(items=[])

    def __reduce__(self) -> tuple[Any, ...]:
        self._is_owner = False
        return Stream, (self._cell, self._number, list(self._items), self._ending)

    def __del__(self) -> None:
        if self._is_owner and self._ending is None:
            # The collector can run this anywhere, also with a link's lock held.
            with suppress(RuntimeError):
                args = (self._cell, self._number)
                threading.Thread(target=_close_quietly, args=args, daemon=True).start()


def open_stream(cell: Cell, items: Iterator[Any]) -> Stream:
    generator = items if isinstance(items, Generator) else (item for item in items)
    cell.streams[number := next(_numbers)] = generator
    return Stream(proxy_of(cell), number, [])


def pull(cell: Cell, number: int, most_items: int) -> Batch:
    generator = cell.streams.get(number)
    items: list[Any] = []
    size_bytes, until_s = 0, monotonic() + MAX_AHEAD_S
    try:
        for item in generator or ():
            # Now, since a generator may fill the same buffer again.
            item, item_bytes = calling.by_value(cell, item, "an item of the stream")
            items.append(item)
            size_bytes += item_bytes
            if len(items) >= most_items or size_bytes > MAX_AHEAD_BYTES or monotonic() > until_s:
                return Batch(items, size_bytes)
    except Exception as error:
        close(cell, number)
        if not items:
            raise
        return Batch(items, size_bytes, True, capture(error))
    close(cell, number)
    return Batch(items, size_bytes, True)


def close(cell: Cell, number: int) -> None:
    if (generator := cell.streams.pop(number, None)) is not None:
        generator.close()


def _close_quietly(cell: Cell, number: int) -> None:
    with suppress(RoostError):
        calling.call(cell, calling.CLOSE, (number,), {})
