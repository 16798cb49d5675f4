"""The ways into the components' runtime. Importing this joins its parts.

What only a program with hosts needs is imported when it first has one.
"""

from roost.components.cell import Cell
from roost.components.creating import create as create
from roost.components.proxy import proxy_of
from roost.components.streams import open_stream
from roost.components.upcalls import upcalls


def relocate(cell: Cell, target: str) -> None:
    from roost.components import moving

    moving.ask_to_relocate(cell, target)


def _after_host_starts(node: str, call_id: str) -> None:
    from roost.components import resources

    resources.on_host(node, call_id)


def _before_hosts_end() -> None:
    from roost.components import resources, spawning

    spawning.wait_for_all()
    resources.stop()


upcalls.proxy_of, upcalls.open_stream = proxy_of, open_stream
upcalls.after_host_starts, upcalls.before_hosts_end = _after_host_starts, _before_hosts_end
