"""The ways into the components' runtime. Importing this joins its parts.

What only a program with hosts needs is imported when it first has one.
"""

from typing import Any

from roost.components.calls.creating import create as create
from roost.components.calls.proxy import proxy_of
from roost.components.calls.streams import open_stream
from roost.components.objects.cell import Cell
from roost.components.objects.upcalls import upcalls


def relocate(cell: Cell, target: str) -> None:
    from roost.components import moving

    moving.ask_to_relocate(cell, target)


def serve(*program: Any, named: tuple[Any, ...] | None = None, classes: object = ()) -> None:
    """Be a program's host on this node, or that of a named component.

    `classes` are those of a script, which are given only so that they are loaded.
    """
    if named is None:
        from roost.components.sites.hosting import serve

        serve(*program)
    else:
        from roost.components.named.hosting import host

        host(*named)


def _after_host_starts(node: str, call_id: str) -> None:
    from roost.components.abacus import manager

    manager.on_host(node, call_id)


def _before_hosts_end() -> None:
    from roost.components.abacus import manager
    from roost.components.calls import spawning

    spawning.wait_for_all()
    manager.stop()


upcalls.proxy_of, upcalls.open_stream = proxy_of, open_stream
upcalls.after_host_starts, upcalls.before_hosts_end = _after_host_starts, _before_hosts_end
