"""Making a component, at the site where it belongs."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from roost.components.calls import calling
from roost.components.calls.proxy import proxy_of
from roost.components.errors import Unsent, gone
from roost.components.nodes import site_for
from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.objects.site import FREED, site
from roost.components.rules import rules_of
from roost.components.sites import sites
from roost.model.components import Node
from roost.model.errors import RoostError


def create(
    cls: type, anchor: str | Node | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    rules = rules_of(cls)
    assert rules is not None
    caller, cell = calling.caller_at(sys._getframe(1)), site.add(Cell(cls))
    anchor = anchor or rules.anchor
    cell.anchor = None if anchor is None else site_for(anchor)
    planned = site.observer and site.observer.place(cell, caller, anchor)
    where = cell.anchor or (site_for(planned) if planned else site.name)
    if where == site.name:
        _make_blank(cell)
    else:
        from roost.components.sites import hosts

        hosts.ensure(where)
        copying.ledger.watch(cls)
        cell.where = where
        try:
            sites.run_at(where, _make_blank_there, site.export(cell), cell.stuck)
        except Unsent as error:
            raise gone(cell, where, str(error)) from None
    proxy = proxy_of(cell)
    try:
        calling.call_from(caller, cell, "__init__", args, kwargs)
    except Exception:
        if where != site.name:
            from roost.components import moving

            with suppress(RoostError):
                moving.ask_to_relocate(cell, FREED)
        raise
    return proxy


def _make_blank(cell: Cell) -> None:
    obj = site.blank(cell.cls)
    site.bind(cell, obj)
    cell.settle(obj, None, 0)


def _make_blank_there(reference: tuple[Any, ...], stuck: str | None) -> None:
    cell = site.look_up(*reference)
    cell.stuck = stuck
    _make_blank(cell)
