"""Finding, moving and freeing a component by hand. The runtime is imported only then."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roost.components.nodes import site_for
from roost.components.rules import rules_of
from roost.model.components import ComponentInfo, Node
from roost.model.errors import InvalidInput

if TYPE_CHECKING:
    from roost.components.objects.cell import Cell


def move(component: object, to: str | Node) -> None:
    """Move a component to "client", a node or a label, and wait until it is there.

    If that fails it stays where it was, and the error says why.
    """
    if not isinstance(to, str | Node):
        raise InvalidInput(f'it can move to "client", a label or a node, not {to!r:.60}')
    _relocate(_cell_behind(component), site_for(to))


def free(component: object) -> None:
    """Drop a component now. One that another process knows of otherwise lasts with its program.

    Given a named component, or its name, this removes it and its checkpoint for all programs.
    """
    from roost.components.objects.site import FREED

    if isinstance(component, str) or _is_named(component):
        from roost.components.named.naming import remove

        remove(component)
    else:
        _relocate(_cell_behind(component), FREED)


def named_components() -> list[ComponentInfo]:
    """List the namespace's named components, with `name`, `class_name`, `status` and `node`."""
    from roost.components.named.naming import listed

    return listed()


def where(component: object) -> str:
    """Return the name of the node that a component is on, or "client"."""
    from roost.components import errors
    from roost.components.objects.site import FREED, site
    from roost.components.sites import sites

    if _is_named(component):
        from roost.components.named.naming import node_of

        return node_of(component)
    sites.locate(cell := _cell_behind(component))
    if cell.where == FREED:
        raise errors.gone(cell, FREED)
    return cell.where or site.name


def _is_named(component: object) -> bool:
    return hasattr(type(component), "_roost_named")


def _relocate(cell: Cell, target: str) -> None:
    from roost.components import runtime

    runtime.relocate(cell, target)


def _cell_behind(component: object) -> Cell:
    from roost.components.objects.site import site

    if hasattr(type(component), "_roost_cell"):
        cell: Cell = component._roost_cell  # type: ignore[attr-defined]
        return cell
    if _is_named(component):
        raise InvalidInput(f"{component!r} has a name, and does not move; give it an anchor")
    if rules_of(type(component)) is None:
        raise InvalidInput(f"{component!r:.80} is not a component; see @roost.component")
    return site.cell_of(component)
