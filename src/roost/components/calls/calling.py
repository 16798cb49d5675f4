"""A call of a component's method, wherever that lives and whenever it moves.

A site that no longer has the component says so without running anything, and the caller tries where
it is pointed to. So a call runs once, and a thread's calls run in its order.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic, thread_time
from types import FrameType, GeneratorType
from typing import Any, Literal, NamedTuple

from roost.components.calls import generators, keepalive, threads
from roost.components.errors import Unsent, capture, gone, raise_captured, while_handling
from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.objects.site import FREED, site
from roost.components.objects.sizes import message_bytes
from roost.components.objects.upcalls import upcalls
from roost.components.outside.ledger import Diverged, News
from roost.components.outside.parts import parts_sent
from roost.components.rules import is_adopted
from roost.components.sites import sites
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.sdk.transport import flush_main_output

# In place of a method's name. None is an identifier.
GET, SET, DELETE = ".get", ".set", ".delete"
# Of a generator: resume it once, fetch a batch of its items, and close it.
STEP, PULL, CLOSE = ".step", ".pull", ".close"
# Of the code that `quick` compiles. Within Roost's folder, so that tracebacks leave it out.
QUICK_FILE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "<quick>")

_MOVED, _RETURNED, _RAISED, _DIVERGED = range(4)
_ELSEWHERE = object()
_serving = threading.local()

# Is told a call's CPU time on this thread, its bytes, how many it stands for, and its stall.
Note = Callable[[float, int, int, float], None]


class _Changes(NamedTuple):
    """What a site has changed outside its components, as each call and reply carries it."""

    variables: News
    shared_values: object


def call(
    cell: Cell,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    frame: FrameType | Literal[False] | None = False,
) -> Any:
    """`frame` is the caller's. It is None for an exit handler, which no Python code calls."""
    if cell.spawner is not None:
        cell.spawner.wait_for_this_thread()
    caller = caller_at(sys._getframe(1) if frame is False else frame)
    return call_from(caller, cell, name, args, kwargs)


def call_from(
    caller: Cell | None,
    cell: Cell,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    is_nested: bool = True,
) -> Any:
    """Call a component's method, wherever it lives.

    A call that `is_nested` runs on its caller's thread, and so within its caller's CPU time.
    """
    keepalive.before_use()
    note = partial(site.monitor.called, caller, cell, is_nested, name == PULL)

    def run() -> Any:
        while True:
            way = _call_here if cell.where is None else _call_there
            try:
                result = way(note, cell, name, args, kwargs)
            except RoostError as error:
                if is_adopted(cell.cls) and site.observer is not None:
                    site.observer.fail(str(error))
                raise
            if result is not _ELSEWHERE:
                return result

    if cell.is_watched and site.observer is not None:
        return site.observer.call(caller, cell, name, args, kwargs, run)
    return run()


def caller_at(above: FrameType | None) -> Cell | None:
    """The component whose method is running at that frame. No quick call keeps a note of it."""
    while above is not None:
        is_quick = above.f_code.co_filename == QUICK_FILE
        if is_quick or above.f_code is execute.__code__:
            cell: Cell = above.f_locals["roost_cell" if is_quick else "cell"]
            return cell
        above = above.f_back
    return None


def trail() -> object:
    """What the observer sent with the innermost call from another site that this thread is in."""
    return getattr(_serving, "trail", None)


def _call_here(
    note: Note, cell: Cell, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not cell.enter():
        return _ELSEWHERE
    try:
        # A call that was not quick for another reason stands only for itself.
        weight = cell.interval if cell.countdown == 1 else 1
        began_s = thread_time()
        (args, kwargs), size_bytes = arguments_by_value(cell, name, args, kwargs)
        copied_s = ran_s = thread_time()
        try:
            result = execute(cell, name, args, kwargs)
            ran_s = thread_time()
            result, result_bytes = _out(cell, result, name)
            size_bytes += result_bytes
            return result
        finally:
            ended_s = thread_time()
            site.monitor.ran(cell, (ran_s if ran_s > copied_s else ended_s) - copied_s, weight)
            note(ended_s - began_s, size_bytes, weight, 0.0)
    finally:
        cell.lock.release()


def execute(cell: Cell, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a component's method, with its lock held. `caller_at` looks for this frame."""
    if name[0] != ".":
        return getattr(cell.obj, name)(*args, **kwargs)
    if name in (STEP, PULL, CLOSE):
        return getattr(generators, name[1:])(cell, *args)
    return {GET: getattr, SET: setattr, DELETE: delattr}[name](cell.obj, *args)  # type: ignore[operator]


def hand_out(cell: Cell, name: str, result: Any) -> Any:
    """A method's result as its caller gets it. The code that `quick` compiles calls this."""
    return result if copying.is_immutable(result) else _out(cell, result, name)[0]


def arguments_by_value(
    cell: Cell, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[tuple[Any, ...], dict[str, Any]], int]:
    given = (*args, *kwargs.values())
    if copying.is_immutable(given):
        return (args, kwargs), sum(map(message_bytes, given))
    if is_adopted(cell.cls):
        shared = {key: copying.as_reference(value) for key, value in kwargs.items()}
        return (tuple(map(copying.as_reference, args)), shared), message_bytes(given)
    return copying.copy((args, kwargs), f"the arguments of {name}")


def _is_plain_iterator(value: object) -> bool:
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


def _out(cell: Cell, result: Any, name: str) -> tuple[Any, int]:
    if type(result) is GeneratorType or (_is_plain_iterator(result) and not is_adopted(cell.cls)):
        return upcalls.open_stream(cell, name, result), 0
    if name in (STEP, PULL):
        # Each of its items has been copied as it came.
        return result, result.size_bytes
    return copying.by_value(cell, result, f"the result of {name}")


def _call_there(
    note: Note, cell: Cell, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    where, epoch = cell.whereabouts()
    if where is None:
        return _ELSEWHERE
    if where in (FREED, site.name):
        raise gone(cell, where)
    is_plain, what = is_adopted(cell.cls), f"the arguments of {name}"
    if not is_plain:
        flush_main_output()
    began_s, cpu_s = monotonic(), thread_time()
    sent = parts_sent((args, tuple(kwargs.values()))) if is_plain else []
    handled = capture(e, is_plain=True) if is_plain and (e := sys.exception()) is not None else None
    data = copying.dumps_keeping_identity((args, kwargs, sent, handled), what, where, sent)
    sent_trail, changes = site.observer and site.observer.trail(), _changes_for(where)
    request: tuple[Any, ...] = (serve_call, site.name, cell.id, name, data, sent_trail, changes)
    if is_plain:
        request = (threads.run_for, threads.origin(), *request)
    try:
        how, answer, served_s, their_changes = sites.run_at(where, *request)
    except KeyboardInterrupt:
        if is_plain and where in sites.peers:
            from roost.components.calls.interrupting import interrupt

            sites.run_at(where, interrupt, threads.origin())
        raise
    except Unsent as error:
        # It may have left that site before the site was lost.
        sites.locate(cell)
        if cell.epoch == epoch:
            raise gone(cell, where, str(error)) from None
        return _ELSEWHERE
    copying.ledger.note_delivery(where, changes[0] if changes else [])
    _take_changes(where, their_changes)
    if their_changes and (caller := caller_at(sys._getframe())) is not None:
        copying.ledger.check(caller.cls, is_strict=_is_unaware(caller))
    if how == _DIVERGED:
        _bring_home(cell, answer)
        return _ELSEWHERE
    if how == _MOVED:
        if answer is None:
            raise gone(cell, where)
        if answer[0] != site.name:
            cell.redirect(*answer)
        return _ELSEWHERE
    try:
        if how != _RETURNED:
            raise_captured(answer, where)
        loads = partial(copying.loads_keeping_identity, arguments=sent)
        result, kept = (loads if is_plain else copying.loads)(answer)
        if kept is not None and site.observer is not None:
            site.observer.note_kept(where, cell, name, sent, kept)
        return result
    finally:
        size_bytes = len(data) + (len(answer) if how == _RETURNED else 0)
        stall_s = max(0.0, monotonic() - began_s - served_s)
        note(thread_time() - cpu_s, size_bytes, 1, stall_s)


def _is_unaware(cell: Cell) -> bool:
    """Whether its author has not chosen its site, so that no variable may differ there."""
    return cell.is_auto_placed or is_adopted(cell.cls)


def _changes_for(where: str) -> _Changes | None:
    changes = copying.ledger.news_for(where), site.observer and site.observer.changes_for(where)
    return _Changes(*changes) if any(changes) else None


def _take_changes(where: str, changes: _Changes | None) -> None:
    if changes is not None:
        copying.ledger.take(where, changes.variables)
        if changes.shared_values and site.observer is not None:
            site.observer.take_changes(where, changes.shared_values)


def _bring_home(cell: Cell, why: str) -> None:
    """Undo an automatic move, since a variable that the component uses cannot follow it."""
    from roost.components.moving import relocate

    try:
        sites.run_at(CLIENT, relocate, site.export(cell), CLIENT)
    except RoostError as error:
        raise Diverged(why) from error


def serve_call(
    caller: str, cell_id: str, name: str, data: bytes, sent_trail: object, changes: _Changes | None
) -> tuple[int, Any, float, _Changes | None]:
    began_s = monotonic()
    try:
        _take_changes(caller, changes)
        how, answer = _serve_call(caller, cell_id, name, data, sent_trail)
    except BaseException as error:
        how, answer = _RAISED, capture(error, is_plain=_is_plain(cell_id))
    return how, answer, monotonic() - began_s, _changes_for(caller)


def _is_plain(cell_id: str) -> bool:
    return (cell := site.cells.get(cell_id)) is not None and is_adopted(cell.cls)


def _serve_call(
    caller: str, cell_id: str, name: str, data: bytes, sent_trail: object
) -> tuple[int, Any]:
    if (cell := site.cells.get(cell_id)) is None:
        return _MOVED, None
    while not cell.enter():
        where, epoch = cell.whereabouts()
        if where is not None:
            return _MOVED, None if where == site.name else (where, epoch)
    outer_trail, _serving.trail = trail(), sent_trail
    try:
        try:
            copying.ledger.check(cell.cls, is_strict=_is_unaware(cell))
        except Diverged as error:
            if not cell.is_auto_placed:
                raise
            return _DIVERGED, str(error)
        is_plain, what = is_adopted(cell.cls), f"the result of {name}"
        loads = copying.loads_keeping_identity if is_plain else copying.loads
        args, kwargs, sent, handled = loads(data)
        run = partial(_run_for_peer, cell, name, args, kwargs)
        if handled is not None:
            run = partial(while_handling, handled, run)
        if not is_plain or site.observer is None:
            return _RETURNED, copying.dumps((run(), None), what)
        reply = site.observer.serve(caller, cell, name, [*args, *kwargs.values()], sent, run)
        parts = parts_sent(reply[0])
        return _RETURNED, copying.dumps_keeping_identity(reply, what, caller, parts, sent)
    finally:
        _serving.trail = outer_trail
        cell.lock.release()


def _run_for_peer(cell: Cell, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    cpu_s = thread_time()
    try:
        result = execute(cell, name, args, kwargs)
    finally:
        site.monitor.ran(cell, thread_time() - cpu_s, 1)
    if _is_plain_iterator(result):
        return upcalls.open_stream(cell, name, result)
    return result
