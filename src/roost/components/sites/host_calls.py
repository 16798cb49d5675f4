"""At the client: the call that is each of the program's hosts, and why it ended."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, field

from roost.components.sites.link import Link

# The link breaks a moment before the controller can say why.
EXPLAIN_WITHIN_S = 3.0


@dataclass
class Host:
    call_id: str
    link: Link
    ended: threading.Event = field(default_factory=threading.Event)
    cause: str = "the link to it broke"


# By node, the latest of each.
hosts: dict[str, Host] = {}
os.register_at_fork(after_in_child=hosts.clear)


def why_lost(node: str) -> str:
    if (host := hosts.get(node)) is None:
        return "it has no host of this program's"
    host.ended.wait(EXPLAIN_WITHIN_S)
    return host.cause
