"""Names that a program's sites and the controller agree on."""

from typing import NamedTuple

CLIENT = "client"
# The function whose one long call holds a program's components on a node.
HOST_FUNCTION = "__components__"
# Stands for the caller where that is no component.
MAIN = "main"
# A link ends when the machine at its other end has not answered for this long.
LINK_SILENCE_S = 30.0
# A link is an HTTP upgrade to this protocol, since proxies carry those in both directions.
LINK_UPGRADE = "roost-link"
# An end's first byte, which the controller sends back to show that both directions work.
LINK_PROBE = b"?"
# The controller's one byte to each end, once both have come.
LINK_PAIRED = b"+"


class Node(NamedTuple):
    """What `roost.nodes` lists."""

    name: str
    labels: tuple[str, ...]
    cores: float
