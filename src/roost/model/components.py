"""Names that a program's sites and the controller agree on."""

import re
from typing import Any, NamedTuple

from roost.model.errors import InvalidInput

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

# The longest that the controller holds a request of a named component's host or caller.
HOST_POLL_S = 5.0
MAX_NAMED_COMPONENTS = 256
MAX_METHODS = 1000
MAX_NAME_CHARS = 128
MAX_REASON_CHARS = 256


class Node(NamedTuple):
    """What `roost.nodes` lists."""

    name: str
    labels: tuple[str, ...]
    cores: float


class Named(NamedTuple):
    """What a process knows of a named component. Stored pickles hold these."""

    name: str
    # Secret, and new each time that a component of this name is made.
    key: str
    # Its class's name.
    kind: str
    # Whether each is `async def`.
    methods: dict[str, bool]
    # How often it has lost its host, and so the changes since a checkpoint.
    losses: int

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name!r}"


class ComponentInfo(NamedTuple):
    """What `roost.named_components` lists."""

    name: str
    class_name: str
    # "starting", "running", "stopped" until its next call, or "lost" for good.
    status: str
    node: str | None


def check_component_name(name: object) -> str:
    pattern = rf"\w[\w.:-]{{0,{MAX_NAME_CHARS - 1}}}"
    if not (isinstance(name, str) and re.fullmatch(pattern, name, re.ASCII)):
        raise InvalidInput(
            f"a component's name is up to {MAX_NAME_CHARS} ASCII letters, digits and `_.:-`, and "
            f"starts with none of `.:-`; not {name!r:.140}"
        )
    return name


def check_named(named: Named) -> None:
    check_component_name(named.name)
    if not re.fullmatch("[0-9a-f]{32}", named.key):
        raise InvalidInput("a component's key is 32 hexadecimal digits")
    names = (named.kind, *named.methods)
    if len(named.methods) > MAX_METHODS or max(map(len, names)) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"a named component has up to {MAX_METHODS:,} methods, and their names and its class's "
            f"have up to {MAX_NAME_CHARS} characters"
        )


def describe_host(needs: list[dict[str, Any]]) -> dict[str, Any]:
    """The options of the one function that hosts all of an app's components, from each class's."""
    described: dict[str, Any] = {"name": HOST_FUNCTION, "summary": "Holds the app's components."}
    for option in ("calls", "secrets", "mounts"):
        described[option] = sorted({each for one in needs for each in one[option]})
    for option in ("image", "utility"):
        if len(asked := {one[option] for one in needs} - {None}) > 1:
            raise InvalidInput(f"an app's components share a worker, so they need one {option}")
        described |= dict.fromkeys([option] if asked else [], next(iter(asked), None))
    return described
