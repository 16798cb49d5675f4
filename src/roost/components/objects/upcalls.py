"""What the lower modules need of those that are built on them. `runtime` fills it in.

The recursion is real: a call copies values, and a copied value can hold a proxy, which makes calls.
"""

from collections.abc import Callable, Iterator
from typing import Any

from roost.components.objects.cell import Cell


class Upcalls:
    proxy_of: Callable[[Cell], Any]
    # Is given a method's name and the iterator that it returned.
    open_stream: Callable[[Cell, str, Iterator[Any]], Any]
    # At the client: with a node's name and its host's call, once that host has started.
    after_host_starts: Callable[[str, str], None]
    before_hosts_end: Callable[[], None]


upcalls = Upcalls()
