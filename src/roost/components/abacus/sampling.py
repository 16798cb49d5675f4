"""One site's resource manager: what its components did since it was last asked, and their sizes."""

from __future__ import annotations

from collections import Counter
from functools import cache
from heapq import nlargest
from itertools import islice
from time import monotonic, thread_time
from typing import NamedTuple

from roost.components.abacus.load import Gauge, Reading
from roost.components.objects import copying, sizes
from roost.components.objects.cell import Cell
from roost.components.objects.monitor import Edge, Window
from roost.components.objects.site import Reference, site
from roost.components.outside import holds
from roost.model.components import CLIENT, MAIN
from roost.model.split.abacus import MAX_FLOWS, MAX_PARTS

SIZES_LAST_S = 1.0
# Of each sample. The others keep their sizes until their turn comes.
SIZING_S = 0.002
MAX_NAME_CHARS = 100


class Resident(NamedTuple):
    name: str
    cpu_s: float
    # None if it cannot move now.
    sizes: sizes.Sizes | None
    has_own_checkpoint: bool


class Sample(NamedTuple):
    duration_s: float
    residents: dict[str, Resident]
    edges: dict[tuple[str, str], Edge]
    # The sites of the edges' ends.
    places: dict[str, str]
    reading: Reading
    # The classes of its components that state outside them keeps from moving, and that state.
    staying: tuple[tuple[str, str], ...] = ()


_sizes: dict[str, tuple[float, sizes.Sizes | None]] = {}
_gauge = cache(Gauge)


def rest_of(site_name: str) -> str:
    """The id that stands for `main`, and for the site's components that are not told apart."""
    return f"{MAIN}@{site_name}"


def sample() -> Sample:
    window = site.monitor.take()
    duration_s = monotonic() - window.began_s
    cells = _residents(window)
    free = [cell for cell in cells if cell.anchor is None and cell.stuck is None]
    with copying.ledger.lock:
        classes = {cell.cls for cell in free if not cell.is_auto_placed}
        reasons = {cls: holds.why_class_held(cls, site.name) for cls in classes}
    _update_sizes([cell for cell in free if cell.is_auto_placed or not reasons[cell.cls]])
    staying = tuple((cls.__name__, reason) for cls, reason in reasons.items() if reason)
    residents = {
        cell.id: Resident(
            cell.name[-MAX_NAME_CHARS:],
            window.cpu_s.get(cell.id, 0.0),
            None if cell.streams or cell.id not in _sizes else _sizes[cell.id][1],
            copying.has_own_checkpoint(cell.cls),
        )
        for cell in cells
    }
    edges = dict(nlargest(MAX_FLOWS, window.edges.items(), key=lambda item: _weight(item[1])))
    places = {
        end: site.name if end == MAIN or (where := window.cells[end].where) is None else where
        for ends in edges
        for end in ends
    }
    return Sample(duration_s, residents, edges, places, _gauge().read(), staying)


def reference_to(cell_id: str) -> Reference | None:
    """A reference to a component of this site, or None. The client may never have heard of it."""
    cell = site.cells.get(cell_id)
    return None if cell is None or cell.where is not None else site.export(cell)


def _residents(window: Window) -> list[Cell]:
    """The site's busiest components; on a node also idle ones, which may have to free memory."""
    weights: Counter[str] = Counter()
    for ends, edge in window.edges.items():
        weights.update(dict.fromkeys(ends, round(_weight(edge))))
    cells = {cell.id: cell for cell in window.cells.values() if cell.where is None}
    if site.name != CLIENT:
        idle = (c for c in list(site.kept.values()) if c.where is None and c.anchor is None)
        cells |= {cell.id: cell for cell in islice(idle, MAX_PARTS)}
    return nlargest(
        MAX_PARTS, cells.values(), key=lambda c: (weights[c.id], window.cpu_s.get(c.id, 0.0))
    )


def _weight(edge: Edge) -> float:
    # On common links a round trip takes as long as some ten thousand bytes.
    return edge.size_bytes + 10_000 * edge.calls


def _update_sizes(cells: list[Cell]) -> None:
    known = {cell.id: _sizes.get(cell.id, (0.0, None)) for cell in cells}
    now_s, until_s = monotonic(), thread_time() + SIZING_S
    for cell in sorted(cells, key=lambda cell: known[cell.id][0]):
        if now_s - known[cell.id][0] < SIZES_LAST_S or thread_time() > until_s:
            break
        if (obj := cell.obj) is not None:
            known[cell.id] = now_s, sizes.of_component(obj)
    _sizes.clear()
    _sizes.update(known)
