"""Whom a function's container runs as, so that the node can read and delete what it writes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from roost.host.docker.engine import is_rootless

NOBODY = "65534:65534"


class ContainerUser(NamedTuple):
    # UID:GID, as seen inside the container.
    ids: str
    # "host" for the engine's own user namespace, or empty for the engine's default.
    userns_mode: str


def container_user(info: Mapping[str, Any], uid: int, gid: int) -> ContainerUser:
    """Choose a container's user from the engine's `info` and the node's own ids."""
    if is_rootless(info):
        # There 0 is the user who runs the engine, and any other id is a subordinate one of theirs.
        return ContainerUser("0:0", "host")
    if uid == 0:
        # Root can delete anyone's files, so an engine with userns-remap may go on remapping.
        return ContainerUser(NOBODY, "")
    return ContainerUser(f"{uid}:{gid}", "host")
