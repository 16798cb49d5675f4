"""A host's own life, in the worker whose call it is."""

from __future__ import annotations

import threading
from collections.abc import Callable

from roost.components.objects import copying
from roost.components.objects.site import site
from roost.components.sites import sites
from roost.components.sites.hosts import END_WITHIN_S
from roost.components.sites.link import Link
from roost.model.components import CLIENT
from roost.model.errors import Unavailable
from roost.sdk.context import context

# Called once the client has gone, however it has ended.
endings: list[Callable[[], None]] = []


def serve(node: str, link_name: str) -> None:
    """The whole of a host's call. Its worker then ends, which frees all that it held."""
    context.is_last_call = True
    site.become(node)
    copying.ledger.become(node)
    # This window began in the zygote.
    site.monitor.take()
    link = Link(link_name)
    # The client was there first, unless it has gone.
    waiting = threading.Timer(END_WITHIN_S, link.close)
    waiting.start()
    try:
        peer = sites.attach(CLIENT, link)
    except Unavailable:
        return
    finally:
        waiting.cancel()
    peer.ended.wait()
    for ending in endings:
        ending()
