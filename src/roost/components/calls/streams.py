"""A method that is a generator. It runs only when its consumer asks, one step at a time.

One that is marked with `roost.prefetch` gives another site several items at a time, as long as
they come quickly.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from roost.components.calls import calling, generators
from roost.components.calls.generators import ENDED, Batch
from roost.components.calls.proxy import proxy_of
from roost.components.errors import raise_captured, sendable
from roost.components.objects.cell import Cell, new_id
from roost.components.objects.site import site
from roost.components.prefetching import may_run_ahead
from roost.model.errors import InvalidInput, RoostError

MAX_AHEAD_ITEMS = 256


class Stream(Generator[Any, Any, Any]):
    def __init__(
        self, owner: Any, key: str, runs_ahead: bool, items: list[Any], ending: Batch | None = None
    ) -> None:
        self._cell: Cell = owner._roost_cell
        self._key = key
        self._runs_ahead = runs_ahead
        self._items = deque(items)
        self._ending = ending
        self._ahead = 1
        self._is_owner, self._is_given = True, False

    def give_away(self) -> None:
        self._is_given = True

    def send(self, value: Any) -> Any:
        self._check_owner()
        if self._runs_ahead and value is not None:
            raise InvalidInput("a generator with @roost.prefetch cannot be sent values")
        if not self._items and self._ending is None:
            if self._runs_ahead:
                ahead = 1 if self._cell.where is None else self._ahead
                self._ahead = min(MAX_AHEAD_ITEMS, 2 * ahead)
                self._ask(calling.PULL, ahead)
            else:
                self._ask(calling.STEP, "send", value)
        return self._give()

    def throw(self, kind: Any, value: Any = None, trace: Any = None, /) -> Any:
        self._check_owner()
        error = kind if value is None else value
        if not isinstance(error, BaseException):
            error = kind() if value is None else kind(value)
        if self._runs_ahead or self._ending is not None:
            self.close()
            raise error
        self._ask(calling.STEP, "throw", sendable(error))
        return self._give()

    def close(self) -> Any:
        self._items.clear()
        ending, self._ending = self._ending, ENDED
        if ending is None and not self._is_given:
            return calling.call(self._cell, calling.CLOSE, (self._key,), {})
        return None

    def _check_owner(self) -> None:
        if self._is_given:
            raise InvalidInput("this generator was passed to another component, which now has it")

    def _ask(self, name: str, *args: Any) -> None:
        try:
            batch: Batch = calling.call(self._cell, name, (self._key, *args), {})
        except KeyboardInterrupt:
            # Items may be on their way, so it must not go on without them.
            self._close_on_a_thread()
            raise
        self._items += batch.items
        if batch.is_last:
            self._ending = batch._replace(items=[])

    def _give(self) -> Any:
        if self._items:
            return self._items.popleft()
        ending, self._ending = self._ending or ENDED, ENDED
        if ending.error is not None:
            raise_captured(ending.error, self._cell.where or site.name)
        raise StopIteration if ending.value is None else StopIteration(ending.value)

    def __reduce__(self) -> tuple[Any, ...]:
        self._is_owner = False
        return Stream, (self._cell, self._key, self._runs_ahead, list(self._items), self._ending)

    def __del__(self) -> None:
        if not self._is_owner or self._ending is not None or sys.is_finalizing():
            return
        if _is_in_runtime(sys._getframe().f_back):
            self._close_on_a_thread()
        else:
            # Its `finally` has then run when the consumer goes on, as after a `break`.
            _close_quietly(self._cell, self._key)

    def _close_on_a_thread(self) -> None:
        self._ending = ENDED
        with suppress(RuntimeError):
            args = (self._cell, self._key)
            threading.Thread(target=_close_quietly, args=args, daemon=True).start()


def open_stream(cell: Cell, method: str, items: Iterator[Any]) -> Stream:
    generator = items if isinstance(items, Generator) else (item for item in items)
    cell.streams[key := new_id()] = generator
    return Stream(proxy_of(cell), key, may_run_ahead(cell.cls, method), [])


def _close_quietly(cell: Cell, key: str) -> None:
    with suppress(RoostError):
        calling.call(cell, calling.CLOSE, (key,), {})


def _is_in_runtime(frame: FrameType | None) -> bool:
    """The collector can run a finalizer within Roost's own code, with a link's lock held."""
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in sys.stdlib_module_names:
            own = (__name__, generators.__name__, calling.__name__)
            return module.startswith("roost.") and module not in own
        frame = frame.f_back
    return True
