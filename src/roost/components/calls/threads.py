"""On a node, one lasting thread for each of a plain program's.

Its parts expect to be called on one thread, as SQLite's connections and `threading.local` do.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from roost.components.objects.site import site
from roost.components.sites import exchange
from roost.model.components import CLIENT

_Work = SimpleQueue[Callable[[], None]]

_own = threading.local()
# By the program's thread: the work for this node's.
_queues: dict[int, _Work] = {}
# By the program's thread: this node's, while that runs a call.
busy: dict[int, int] = {}


def origin() -> int:
    """The program's thread that this one works for."""
    return getattr(_own, "origin", None) or threading.get_ident()


def run_for(thread: int, function: Callable[..., Any], *args: Any) -> Any:
    """Run a function on the thread that stands for one of the program's."""
    if site.name == CLIENT or origin() == thread:
        return function(*args)
    chain, outcome = exchange.current_chain(), SimpleQueue[tuple[Any, BaseException | None]]()

    def run() -> None:
        try:
            with exchange.within_chain(chain):
                busy[thread] = threading.get_ident()
                try:
                    outcome.put((function(*args), None))
                finally:
                    busy.pop(thread, None)
        except BaseException as error:
            outcome.put((None, error))

    new: _Work = SimpleQueue()
    if (queue := _queues.setdefault(thread, new)) is new:
        threading.Thread(target=_work, args=(thread, new), name="roost-part", daemon=True).start()
    # A future would take twice as long.
    queue.put(run)
    result, error = outcome.get()
    if error is not None:
        raise error
    return result


def _work(thread: int, queue: _Work) -> None:
    _own.origin = thread
    while True:
        # An interruption may come just after its call.
        with suppress(KeyboardInterrupt):
            queue.get()()
