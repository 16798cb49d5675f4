"""Names that a program's sites and the controller agree on."""

from typing import NamedTuple

CLIENT = "client"
# The function whose one long call holds a program's components on a node.
HOST_FUNCTION = "__components__"
# Stands for the caller where that is no component.
MAIN = "main"
# A link ends when the machine at its other end has not answered for this long.
LINK_SILENCE_S = 30.0


class Node(NamedTuple):
    """What `roost.nodes` lists."""

    name: str
    labels: tuple[str, ...]
    cores: float
