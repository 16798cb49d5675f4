"""Freeing the parts on a node, where that shows: a file is then complete, or a finalizer runs."""

from __future__ import annotations

import gc
import io
import sys
import weakref
from contextlib import suppress
from itertools import islice
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

from roost.components.calls.streams import Stream
from roost.components.coign.remote import output
from roost.components.coign.remote.requests import is_roosts
from roost.components.errors import Unsent
from roost.components.objects.cell import Cell
from roost.components.objects.copying import ATOMS
from roost.components.objects.site import site
from roost.components.rules import is_adopted
from roost.components.sites import sites
from roost.model.components import CLIENT

# Of those that a part holds, nearest first. It is searched after each call from another site.
MAX_SEARCHED_OBJECTS = 50

_PASSED_OVER = (type, ModuleType, FunctionType, GeneratorType, io.StringIO, io.BytesIO, Stream)
# At the client, by the id of a cell: a reference to its proxy, whose end frees it.
_watched: dict[str, weakref.ref[Any]] = {}


def has_finalizers(obj: object) -> bool:
    """Whether a part has a finalizer, or holds an object with one, or a file that it writes."""
    found: list[Any] = [obj]
    for each in islice(found, MAX_SEARCHED_OBJECTS):
        if issubclass(kind := type(each), _PASSED_OVER):
            continue
        if hasattr(kind, "__del__") and issubclass(kind, io.IOBase):
            with suppress(ValueError):
                if not each.closed and each.writable():
                    return True
        elif hasattr(kind, "__del__") or any(map(_is_finalizer, weakref.getweakrefs(each))):
            return True
        elif kind not in (list, dict, set, tuple) or len(each) <= MAX_SEARCHED_OBJECTS:
            found += (inner for inner in gc.get_referents(each) if type(inner) not in ATOMS)
    return False


def _is_finalizer(reference: object) -> bool:
    return type(reference) is weakref.ref and type(reference.__callback__) is weakref.finalize


def free_with_proxy(cell: Cell, *, is_needed: bool) -> None:
    """At the client: have a part freed once the program drops it, which takes a round trip."""
    if is_needed and (proxy := cell.proxy and cell.proxy()) is not None:
        _watched[cell.id] = weakref.ref(proxy, lambda _: _free(cell))
    else:
        _watched.pop(cell.id, None)


def _free(cell: Cell) -> None:
    del _watched[cell.id]
    # A second node may know the part. Within Roost's own code, a link's lock may be held.
    if [*sites.peers] == [where := cell.where] and not is_roosts(sys._getframe(1).f_back):
        assert site.observer is not None and where is not None
        with suppress(Unsent):
            changes = sites.run_at(where, _free_here, cell.id, site.observer.changes_for(where))
            if changes:
                site.observer.take_changes(where, changes)


def _free_here(cell_id: str, changes: object) -> object:
    assert site.observer is not None
    if changes:
        site.observer.take_changes(CLIENT, changes)
    # What this node has of it, such as a proxy, keeps it as long as that lasts.
    if cell_id in site.kept and not site.kept[cell_id].streams:
        del site.kept[cell_id]
        # The monitor's window holds it too.
        site.monitor.take()
        gc.collect()
    return site.observer.changes_for(CLIENT)


def end_parts() -> None:
    """Do for a node's parts what Python does as it ends, while the other sites are still there."""
    for cell in list(site.cells.values()):
        if is_adopted(cell.cls):
            cell.streams.clear()
            cell.obj = None
    # Before the collector, which may close a file's layers in the wrong order.
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()
    gc.collect()
    output.flush_native()
