"""Calls that their caller does not wait for. Those of one component keep their order."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

from roost.components.calls import calling
from roost.components.errors import Unsent
from roost.components.objects.cell import Cell
from roost.components.sites import sites
from roost.components.sites.exchange import in_a_thread
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.model.text import one_line
from roost.sdk.context import context

# A caller that gets further ahead than this waits.
MAX_WAITING_CALLS = 10_000
MAX_REPORTED_FAILURES = 5

_changing = threading.Condition()


class Spawned(Future[Any]):
    def result(self, timeout: float | None = None, *, timeout_s: float | None = None) -> Any:
        """Wait for the call's result. `timeout_s` is the name that `roost.Call` uses."""
        try:
            return super().result(timeout if timeout_s is None else timeout_s)
        finally:
            _unseen.pop(self, None)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(timeout)
        finally:
            _unseen.pop(self, None)


class Spawner:
    """One component's waiting calls from this site. It exists only while there are any."""

    def __init__(self, cell: Cell) -> None:
        self.waiting: deque[tuple[Spawned, Callable[[], Any]]] = deque()
        self.latest: dict[int, Spawned] = {}
        self._cell = cell
        self._thread = 0

    def wait_for_this_thread(self) -> None:
        thread = threading.get_ident()
        latest = self.latest.get(thread)
        # From within the component, they could not begin until this call has ended.
        if latest and thread != self._thread and not self._cell.is_held_by_this_thread():
            wait([latest])

    def run(self) -> None:
        self._thread = threading.get_ident()
        while True:
            with _changing:
                if not self.waiting:
                    self._cell.spawner = None
                    self._cell.refresh()
                    _unfinished.discard(self)
                    _changing.notify_all()
                    return
                future, run = self.waiting.popleft()
                _changing.notify_all()
            run_spawned(future, run, self._cell.name)


_unfinished: set[Spawner] = set()
# Failures that nobody has asked for.
_unseen: dict[Spawned, str] = {}
_spawned_calls = 0


def run_spawned(future: Spawned, run: Callable[[], Any], component: str | None) -> None:
    """Run a spawned call, and settle its future.

    Given the component's name, a failure that nobody asks for is mentioned at the end.
    """
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(run())
        except BaseException as error:
            if component is not None and len(_unseen) < MAX_REPORTED_FAILURES:
                _unseen[future] = f"a spawned call of {component} failed: {error!r}"
            future.set_exception(error)


def report_failures() -> None:
    while _unseen:
        print(f"roost: {one_line(_unseen.popitem()[1], 300)}", file=sys.stderr)


def spawn(cell: Cell, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Spawned:
    global _spawned_calls
    # The caller may change them while the call waits.
    args, kwargs = calling.arguments_by_value(cell, name, args, kwargs)[0]
    caller, future = calling.caller_at(sys._getframe().f_back), Spawned()
    with _changing:
        _changing.wait_for(
            lambda: (
                cell.spawner is None
                or len(cell.spawner.waiting) < MAX_WAITING_CALLS
                or cell.is_held_by_this_thread()
            )
        )
        if (spawner := cell.spawner) is None:
            spawner = cell.spawner = new = Spawner(cell)
            cell.refresh()
            _unfinished.add(new)
            if wait_for_all not in context.endings:
                context.endings.insert(0, wait_for_all)
            in_a_thread(new.run)
        run = partial(calling.call_from, caller, cell, name, args, kwargs, is_nested=False)
        _spawned_calls += 1
        spawner.waiting.append((future, run))
        spawner.latest[threading.get_ident()] = future
    return future


def wait_for_all() -> None:
    """At the client, wait for the spawned calls of all sites, unless `main` has failed."""
    before: dict[str, int] | None = None
    counts: dict[str, int] = {}
    while counts != before and sys.exception() is None:
        before, counts = counts, {}
        for where in (CLIENT, *sites.peers):
            with suppress(Unsent, RoostError):
                counts[where] = sites.run_at(where, _wait_here)


def _wait_here() -> int:
    with _changing:
        _changing.wait_for(lambda: not _unfinished)
        report_failures()
        return _spawned_calls
