"""Importing on a node what the client would import.

The node's own copy of a package serves if it has the same code. Otherwise each module comes from
the client, under the client's path.
"""

from __future__ import annotations

import hashlib
import os
import sys
import sysconfig
import zlib
from collections.abc import Sequence
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from roost.components.coign.remote.requests import ask, place, stop
from roost.model.components import CLIENT


class Found(NamedTuple):
    # None for a namespace package.
    origin: str | None
    folders: list[str] | None
    digest: bytes


def install(search_path: Sequence[str]) -> None:
    standard = sysconfig.get_path("stdlib")
    installed = [each for each in sys.path if each.endswith("-packages")]
    own = [each for each in sys.path if each.startswith(standard) and each not in installed]
    sys.path[:] = dict.fromkeys([*search_path, *own])
    sys.meta_path.insert(0, _Finder(installed))


class _Finder:
    def __init__(self, installed: list[str]) -> None:
        self._installed = installed
        # Packages whose modules Python finds here by itself.
        self._same = {"roost", *sys.stdlib_module_names}

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        if name in self._same or name.rpartition(".")[0] in self._same:
            self._same.add(name)
            return None
        folders = [each for each in path or sys.path if isinstance(each, str)]
        if (found := ask(CLIENT, _find, name, folders)) is None:
            return None
        for where in (folders, self._installed) if found.origin else ():
            if (own := PathFinder.find_spec(name, where)) and _digest(own) == found.digest:
                self._same.add(name)
                return own
        if found.origin and not found.origin.endswith(".py"):
            stop(f"{name} is compiled, and {place.name} lacks the client's build; install it there")
        loader = _Loader(found.origin) if found.origin else None
        spec = ModuleSpec(name, loader, origin=found.origin)
        spec.submodule_search_locations, spec.has_location = found.folders, loader is not None
        return spec


class _Loader(SourceLoader):
    def __init__(self, origin: str) -> None:
        self._origin = origin

    def get_filename(self, fullname: str) -> str:
        return self._origin

    def get_data(self, path: str) -> bytes:
        return zlib.decompress(ask(CLIENT, _read, path))


def _read(path: str) -> bytes:
    return zlib.compress(Path(path).read_bytes())


def _find(name: str, folders: list[str]) -> Found | None:
    spec = PathFinder.find_spec(name, folders)
    # An editable install has a finder of its own.
    if (spec := spec or (None if "." in name else find_spec(name))) is None:
        return None
    locations = spec.submodule_search_locations
    return Found(spec.origin, None if locations is None else list(locations), _digest(spec))


def _digest(spec: ModuleSpec) -> bytes:
    """Of all the code of a module or package. A compiled file counts by its size."""
    if spec.origin is None or not os.path.isfile(spec.origin):
        return b""
    digest, root = hashlib.blake2b(digest_size=8), Path(spec.origin).parent
    is_package = spec.submodule_search_locations is not None
    for file in sorted(root.rglob("*.[ps][yo]")) if is_package else [Path(spec.origin)]:
        content = file.read_bytes() if file.suffix == ".py" else b"%d" % file.stat().st_size
        digest.update(os.fsencode(file.relative_to(root)) + content)
    return digest.digest()
