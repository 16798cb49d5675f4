"""This process as one of a program's sites: its name, and the components that it knows of."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from roost.components.objects.cell import Cell, new_id
from roost.components.objects.monitor import Monitor
from roost.components.rules import rules_of
from roost.model.components import CLIENT
from roost.model.errors import InvalidInput

if TYPE_CHECKING:
    from roost.components.objects.observer import Observer

# (id, class, where, epoch, anchor, tag)
Reference = tuple[str, type, str, int, str | None, str | None]
# In place of a site.
FREED = ""


class Site:
    def __init__(self) -> None:
        self.name = CLIENT
        self.monitor = Monitor()
        self.observer: Observer | None = None
        self.cells: WeakValueDictionary[str, Cell] = WeakValueDictionary()
        # Those that another site may know of. No site counts references, so they stay.
        self.kept: dict[str, Cell] = {}
        # By id: the proxies, and the methods taken from them, that anything here still has.
        self.handles: WeakValueDictionary[int, object] = WeakValueDictionary()
        self._by_object: WeakValueDictionary[int, Cell] = WeakValueDictionary()
        self._lock = threading.RLock()

    def become(self, name: str) -> None:
        """Take a node's name, and give new ids to the import's components, as forks share them."""
        self.name, cells = name, list(self.cells.values())
        self.cells.clear()
        for cell in cells:
            cell.id = new_id()
            self.cells[cell.id] = cell

    def add(self, cell: Cell) -> Cell:
        cell.is_watched = self.observer is not None and self.observer.watches_calls
        self.cells[cell.id] = cell
        return cell

    def blank(self, cls: type) -> Any:
        """An instance whose `__init__` has not run."""
        if (rules := rules_of(cls)) is None:
            raise InvalidInput(
                f"{cls.__name__} is no component on {self.name}; @roost.component must be applied "
                "while the app is imported"
            )
        return rules.new(cls)

    def bind(self, cell: Cell, obj: object) -> None:
        self._by_object[id(obj)] = cell

    def cell_of(self, obj: object) -> Cell:
        """The cell of an object, which something may have kept after its last proxy went."""
        with self._lock:
            cell = self._by_object.get(id(obj))
            if cell is None or (cell.obj is not obj and cell.where is None and cell.gate is None):
                cell = self.add(Cell(type(obj)))
                cell.settle(obj, None, 0)
                self.bind(cell, obj)
            return cell

    def resident_classes(self) -> set[type]:
        return {cell.cls for cell in list(self.cells.values()) if cell.where is None}

    def export(self, cell: Cell) -> Reference:
        if cell.where != FREED:
            self.kept[cell.id] = cell
        where, epoch = cell.whereabouts()
        return (
            cell.id,
            cell.cls,
            self.name if where is None else where,
            epoch,
            cell.anchor,
            cell.tag,
        )

    def look_up(self, cell_id: str, cls: type, where: str, epoch: int, *more: Any) -> Cell:
        with self._lock:
            if (cell := self.cells.get(cell_id)) is None:
                cell = self.kept[cell_id] = self.add(Cell(cls, cell_id))
                cell.where, cell.epoch, (cell.anchor, cell.tag) = where, epoch, more
            elif where != self.name:
                cell.redirect(where, epoch)
            return cell


site = Site()
