"""Which of this machine's folders a function may have in its container."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import roost
from roost.model.errors import Forbidden, InvalidInput
from roost.model.settings.options import Mount

# Only --allow-mount opens these.
SYSTEM_FOLDERS = (
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr",
    "/var/lib", "/var/log", "/var/run", "/var/spool",
)  # fmt: skip


class MountRules:
    def __init__(self, offers: Iterable[str], private: dict[str, str]) -> None:
        """`offers` are DIR or DIR:ro. `private` names, by path, what no container may see."""
        self._private = {_real(path): what for path, what in private.items()}
        # Whether each may be written to.
        self._offers: dict[Path, bool] = {}
        for offer in offers:
            path = _real(offer.removesuffix(":ro").removesuffix(":rw"))
            if not os.path.exists(path):
                raise InvalidInput(f"--allow-mount names {path}, which does not exist")
            self._offers[path] = not offer.endswith(":ro")

    def resolve(self, mount: Mount, *, trusted: bool) -> Mount:
        """Return the mount with its links followed, or raise Forbidden if it is not allowed.

        `trusted` is for the operator's own namespace.
        """
        path = _real(mount.host)
        return self._checked(mount, path, self._unoffered(path, mount.writable, trusted))

    def resolve_own(self, mount: Mount) -> Mount:
        """Resolve a mount that the node's own settings name, and so needs no --allow-mount."""
        return self._checked(mount, _real(mount.host), None)

    def _checked(self, mount: Mount, path: Path, refusal: str | None) -> Mount:
        why = self._exposure(path, mount.writable) or refusal
        if why is None and not os.path.exists(path):
            why = "it does not exist on this node"
        elif why is None and not (os.path.isdir(path) or os.path.isfile(path)):
            why = "it is neither a folder nor a file"
        if why is not None:
            raise Forbidden(f"{mount.host} cannot be mounted: {why}")
        return mount._replace(host=str(path))

    def _exposure(self, path: Path, writable: bool) -> str | None:
        for private, what in self._private.items():
            if _overlap(path, private):
                return f"that would expose {what}"
        own_code = (sys.prefix, os.path.dirname(roost.__file__))
        if writable and any(_overlap(path, _real(each)) for each in own_code):
            return "that would let a function change Roost's own code"
        return None

    def _unoffered(self, path: Path, writable: bool, trusted: bool) -> str | None:
        remedy = "start the node with --allow-mount for it"
        if trusted and not self._offers:
            is_system = any(_overlap(path, _real(each)) for each in SYSTEM_FOLDERS)
            return f"it is a system folder; {remedy}" if is_system else None
        # A tenant who can write in a folder could swap a part of it for a link after this check.
        candidates = (path, *path.parents) if trusted else (path,)
        offer = next((each for each in candidates if each in self._offers), None)
        if offer is None:
            return f"this node does not offer it; {remedy}"
        return "this node offers it read-only" if writable and not self._offers[offer] else None


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
