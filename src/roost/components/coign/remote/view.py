"""Which site each path belongs to, as one process of a planned run sees it."""

from __future__ import annotations

import glob
import os
import re
import sys
import sysconfig
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from roost.components.coign.native.marking import Marked
from roost.components.coign.remote.requests import place
from roost.model.components import CLIENT
from roost.model.split.paths import EVERYTHING, site_of

_STEP_UP = re.compile(r"/\.\.(?=/|$)")
_OF_EVERY_MACHINE = ("/dev", "/proc", "/sys", "/usr/share/zoneinfo")
# These are the client's, whichever process names them.
_CLIENTS_DEVICES = ("/dev/stdin", "/dev/tty", "/dev/fd", "/proc/self/fd")


def installed_folders() -> dict[str, str]:
    """The folders of packages and of translations, each with a pattern for what is installed."""
    packages = {sysconfig.get_path(name): "*-info" for name in ("purelib", "platlib")}
    return packages | {os.path.join(sys.base_prefix, "share", "locale"): "*/*/*.mo"}


def fingerprint(folder: str, pattern: str) -> int:
    """A checksum that is equal on two machines with the same versions installed in that folder."""
    return zlib.crc32(ascii(sorted(glob.glob(pattern, root_dir=folder))).encode())


def common_folders() -> list[str]:
    """The folders that a machine is expected to have for itself."""
    return sorted({sysconfig.get_path("stdlib"), *installed_folders(), *_OF_EVERY_MACHINE})


def copies_of(sites: Mapping[str, str]) -> dict[str, str]:
    """At the client: its copies of nodes' paths, as `View` has them."""
    theirs = (path for path, where in sites.items() if where != CLIENT)
    return {os.path.realpath(path): path for path in theirs if os.path.exists(path)}


class View:
    """The site of each path, and the program's working directory, which this machine may lack."""

    def __init__(self) -> None:
        # By path: its site, or None for a folder that each site has for itself.
        self.sites: dict[str, str | None] = {}
        # The paths that `--data` has put on nodes, each with its node.
        self.on_nodes: dict[str, str] = {}
        # By the real path of the client's own copy of a node's path: that path.
        self.copies: dict[str, str] = {}
        self.cwd, self.has_cwd = "", True
        # The guard's mirror. It has a stand-in for a working directory that this machine lacks.
        self.stand_in: str | None = None

    def reset(self, sites: dict[str, str | None], copies: dict[str, str]) -> None:
        self.copies = copies
        self.sites = dict.fromkeys(common_folders()) | dict.fromkeys(_CLIENTS_DEVICES, CLIENT)
        self.sites |= sites
        self.on_nodes = {
            path: where
            for path, where in sites.items()
            if where is not None and where != CLIENT and path != EVERYTHING
        }

    def locate(self, path: Any) -> tuple[str, str]:
        """The path's site, and its absolute form."""
        absolute = os.path.join(self.cwd, name) if (name := os.fsdecode(path)) else ""
        where = site_of(os.path.normpath(absolute), self.sites) if name else None
        # That site may lack a folder that the path goes into and leaves again.
        for step in _STEP_UP.finditer(absolute):
            if site_of(os.path.normpath(absolute[: step.start()]), self.sites) != where:
                return where or place.name, os.path.normpath(absolute)
        return where or place.name, absolute

    def add(self, path: str, node: str) -> None:
        """Put a path on a node, unless it has a site of its own."""
        if self.sites.setdefault(path, node) == node:
            self.on_nodes[path] = node

    def leading_to_nodes(self, absolute: str) -> dict[str, str]:
        """The names in a folder that are, or contain, a node's path, each with that node."""
        folder = os.path.normpath(absolute).rstrip("/")
        return {
            path[len(folder) :].split("/")[1]: where
            for path, where in list(self.on_nodes.items())
            if path.startswith(f"{folder}/")
        }

    def enter(self, cwd: str) -> None:
        self.cwd, self.has_cwd = cwd, False
        with Marked():
            with suppress(OSError):
                os.chdir(cwd)
                self.has_cwd = True
            if self.stand_in is not None and not self.has_cwd:
                os.makedirs(self.stand_in + cwd, exist_ok=True)
                os.chdir(self.stand_in + cwd)


view = View()


def umask(pid: int | str = "self") -> int:
    """A process's umask, read without the change that `os.umask` makes and threads would see."""
    with open(f"/proc/{pid}/status", "rb") as status:
        return int(status.read(200).partition(b"Umask:")[2].split()[0], 8)
