"""The binding manager: moves a component between sites while it is being called.

The client makes every move, one at a time: hold, drain, checkpoint, transfer, restore, redirect.
The source keeps the object until the target has said that its copy is restored. A target that
cannot say so has lost its link to the client, and a host ends with that. So no two copies live on.
"""

from __future__ import annotations

import math
import os
import sys
import threading
from concurrent.futures import wait
from contextlib import suppress
from time import monotonic
from types import FrameType
from typing import Any, NamedTuple

from roost.components.errors import Unsent, gone
from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.objects.site import FREED, Reference, site
from roost.components.outside import holds
from roost.components.outside.variables import Key
from roost.components.sites import hosts, sites
from roost.components.sites.exchange import current_chain, start_future, within_chain
from roost.model.components import CLIENT
from roost.model.errors import InvalidInput, RoostError

DRAIN_S = 5.0
# A restore that calls other components can end up waiting for a call that the move holds.
RESTORE_S = 60.0

_one_at_a_time = threading.Lock()
# What has been taken from its cell, until the move is decided.
_taken: dict[str, Any] = {}
_reported: set[tuple[type, str]] = set()
# By component: when `roost.move` was last done with it.
by_hand_s: dict[str, float] = {}
# By component: its class, and the state outside it that stopped an automatic move.
held: dict[str, tuple[str, str]] = {}


class Immovable(InvalidInput):
    """The component can never move."""


class Held(RoostError):
    """The component uses state outside itself, so only its program may move it."""


class _Checkpoint(NamedTuple):
    state: bytes = b""
    has_aliases: bool = False
    # For an automatic move to a node: the variables that it uses, which must be equal there.
    digests: dict[Key, bytes] | None = None


class Moved(NamedTuple):
    source: str
    state_bytes: int
    # For which its calls were held.
    held_s: float


def relocate(
    reference: Reference, target: str, drain_s: float = DRAIN_S, *, is_automatic: bool = False
) -> Moved:
    """Move a component. The client does this on a new thread, safe from Ctrl-C and held locks."""

    def run() -> Moved:
        with _one_at_a_time, within_chain(os.urandom(8)):
            cell = site.look_up(*reference)
            try:
                return _relocate(cell, target, drain_s, is_automatic)
            except Held as error:
                held[cell.id] = cell.cls.__name__, str(error)
                raise RoostError(f"{cell.name} stays: {error}") from None

    return start_future(run).result()


def ask_to_relocate(cell: Cell, target: str) -> None:
    """Have the client move a component, as the program has asked. The target may be FREED."""
    sites.run_at(
        CLIENT, relocate if target == FREED else _relocate_by_hand, site.export(cell), target
    )


def _relocate_by_hand(reference: Reference, target: str) -> None:
    by_hand_s[reference[0]] = math.inf
    try:
        relocate(reference, target)
    finally:
        by_hand_s[reference[0]] = monotonic()


def weigh(reference: Reference, drain_s: float) -> int:
    """The bytes of a component's state, which the client finds by the first half of a move."""
    with _one_at_a_time:
        cell = site.look_up(*reference)
        return sites.run_at(cell.where or CLIENT, _weigh, cell.id, drain_s)


def _weigh(cell_id: str, drain_s: float) -> int:
    taken = _take(cell_id, drain_s, CLIENT, False)
    _release(cell_id, None, 0)
    return len(taken.state)


def _relocate(cell: Cell, target: str, drain_s: float, is_automatic: bool) -> Moved:
    source = CLIENT if cell.where is None else cell.where
    if source == target:
        return Moved(source, 0, 0.0)
    if source == FREED:
        raise gone(cell, FREED)
    if cell.anchor is not None and target != FREED:
        raise Immovable(f"{cell.name} stays on {source}, where it is anchored")
    if target != FREED:
        hosts.ensure(target)
        copying.ledger.watch(cell.cls)
    began_s, epoch = monotonic(), cell.epoch + 1
    try:
        taken = sites.run_at(source, _take, cell.id, drain_s, target, is_automatic)
    except Unsent as error:
        if target != FREED:
            raise gone(cell, source, str(error)) from None
        taken = _Checkpoint()
    except Held:
        raise
    except Immovable as error:
        cell.stuck = str(error)
        _report(cell)
        raise Immovable(f"{cell.name} stays on {source}: {error}") from None
    except RoostError as error:
        raise RoostError(f"{cell.name} stays on {source}: {error}") from None
    try:
        if target != FREED:
            sites.share_variables(source)
            sites.share_variables(target)
            sites.run_at(target, _install, site.export(cell), epoch, taken)
    except BaseException as error:
        _tell(source, _release, cell.id, None, 0)
        if isinstance(error, Held):
            raise
        cause = str(error) if isinstance(error, Unsent | RoostError) else repr(error)
        raise RoostError(
            f"{cell.name} stays on {source}, as it could not be restored on {target}: {cause}"
        ) from error
    copying.ledger.insist_on(list(taken.digests or ()))
    if target != CLIENT:
        cell.redirect(target, epoch)
    _tell(source, _release, cell.id, target, epoch)
    if target == FREED:
        site.kept.pop(cell.id, None)
    moved = Moved(source, len(taken.state), monotonic() - began_s)
    if source != CLIENT and target != FREED:
        # A call that went by the old site would fail if that were lost just then.
        for other in set(sites.peers) - {source, target}:
            _tell(other, _redirect, cell.id, target, epoch)
    return moved


def _redirect(cell_id: str, where: str, epoch: int) -> None:
    if (cell := site.cells.get(cell_id)) is not None:
        cell.redirect(where, epoch)


def _tell(source: str, *request: Any) -> None:
    # A source that is lost by now has nothing to release.
    with suppress(Unsent, RoostError):
        sites.run_at(source, *request)


def _take(cell_id: str, drain_s: float, target: str, is_automatic: bool) -> _Checkpoint:
    cell = site.cells.get(cell_id)
    if cell is None or cell.where is not None:
        raise RoostError("its worker there has ended")
    if cell.stuck and target != FREED:
        raise Immovable(cell.stuck)
    cell.mover, cell.gate = current_chain(), threading.Event()
    cell.refresh()
    try:
        if not cell.lock.acquire(timeout=drain_s):
            raise RoostError(f"a call of it was still running after {drain_s:g} s")
        try:
            taken = _Checkpoint() if target == FREED else _checkpoint(cell, target, is_automatic)
            _taken[cell.id], cell.obj = cell.obj, None
        finally:
            cell.lock.release()
    except BaseException:
        _open(cell)
        raise
    return taken


def _checkpoint(cell: Cell, target: str, is_automatic: bool) -> _Checkpoint:
    if cell.streams:
        raise RoostError("one of its generators is still open")
    if _is_on_another_thread(cell.obj):
        raise RoostError("a thread that it started is still running")
    if site.observer is not None and site.observer.shares_state(cell):
        raise Held("it shares a mutable value with other code")
    try:
        state, aliases, copied = copying.checkpoint(cell)
    except InvalidInput as error:
        raise Immovable(f"{error}; give its class checkpoint() and restore(state)") from None
    except Exception as error:
        raise RoostError(f"its checkpoint() raised {error!r}") from None
    # What Roost has put on a node may always return.
    if not is_automatic or (cell.is_auto_placed and target == CLIENT):
        return _Checkpoint(state, bool(aliases))
    with copying.ledger.lock:
        reach = holds.reach_of(cell.cls, site.name, aliases)
        if (reason := holds.why_held(reach) or holds.why_copied(copied)) is not None:
            raise Held(reason)
        return _Checkpoint(state, bool(aliases), holds.digests(reach))


def _is_on_another_thread(obj: object) -> bool:
    """Whether another thread is in one of the object's methods, which it has called directly."""
    for top in sys._current_frames().values():
        frame: FrameType | None = top
        while frame is not None:
            code = frame.f_code
            is_method = "self" in code.co_varnames[:1] or "self" in code.co_freevars
            if is_method and frame.f_locals.get("self") is obj:
                return True
            frame = frame.f_back
    return False


def _install(reference: Reference, epoch: int, taken: _Checkpoint) -> None:
    with copying.ledger.lock:
        if (reason := holds.why_unlike(taken.digests or {}, site.name)) is not None:
            raise Held(reason)
    cell, obj = site.look_up(*reference), site.blank(reference[1])
    site.bind(cell, obj)
    chain = current_chain()

    def restore() -> None:
        with within_chain(chain):
            copying.restore(obj, taken.state, has_aliases=taken.has_aliases)

    restored = start_future(restore)
    if not wait([restored], RESTORE_S).done:
        raise RoostError(f"that took more than {RESTORE_S:g} s")
    restored.result()
    with cell.lock:
        cell.is_auto_placed = taken.digests is not None and site.name != CLIENT
        cell.settle(obj, None, epoch)


def _release(cell_id: str, target: str | None, epoch: int) -> None:
    cell, obj = site.cells[cell_id], _taken.pop(cell_id)
    with cell.lock:
        if target is None:
            cell.obj = obj
        else:
            cell.streams.clear()
            cell.settle(None, target, epoch)
    _open(cell)


def _open(cell: Cell) -> None:
    gate, cell.gate = cell.gate, None
    cell.refresh()
    if gate is not None:
        gate.set()


def _report(cell: Cell) -> None:
    if cell.stuck and (cell.cls, cell.stuck) not in _reported:
        _reported.add((cell.cls, cell.stuck))
        print(f"roost: {cell.cls.__name__} cannot move: {cell.stuck}", file=sys.stderr)
