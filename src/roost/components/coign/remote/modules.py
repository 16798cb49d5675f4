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
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from roost.components.coign.remote.requests import ask, place, stop
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT
from roost.model.split.paths import site_of

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
# Modules that Python finds here by itself, and those that the client lacks.
_same = {"roost", *sys.stdlib_module_names}
_absent: set[str] = set()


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
    # The first hook is for zip files.
    sys.path_hooks.insert(1, _folder_finder)
    sys.path_importer_cache.clear()
    own_data = SourceFileLoader.get_data

    def get_data(loader: SourceFileLoader, path: str) -> bytes:
        """A module that is loaded by its path, as a plugin is, comes from that path's site."""
        if loader.name in _same or (where := view.locate(path)[0]) == place.name:
            return own_data(loader, path)
        return zlib.decompress(ask(where, _read, view.locate(path)[1]))

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign,assignment]


def _folder_finder(folder: str) -> FileFinder:
    """A finder for a folder, even if only the client has it, so that `pkgutil` can list it."""
    if not os.path.isdir(folder or ".") and not ask(CLIENT, os.path.isdir, folder):
        raise ImportError("only folders are supported", path=folder)
    return _Folder(folder, *_LOADERS)


class _Folder(FileFinder):
    """Hides a module that the client lacks, unless it is among the node's data."""

    def find_spec(self, fullname: str, target: Any = None) -> ModuleSpec | None:
        is_hidden = (
            fullname in _absent and site_of(view.locate(self.path)[1], view.sites) != place.name
        )
        return None if is_hidden else super().find_spec(fullname, target)


class _Finder:
    def __init__(self, installed: list[str]) -> None:
        self._installed = installed

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        package, parent = name.partition(".")[0], name.rpartition(".")[0]
        if package in _same or parent in _same or name.startswith("_sysconfigdata"):
            _same.add(name)
            return None
        folders = [each for each in path or sys.path if isinstance(each, str)]
        if (found := ask(CLIENT, _find, name, folders)) is None:
            _absent.add(name)
            return None
        _absent.discard(name)
        for where in (folders, self._installed) if found.origin else ():
            if (own := PathFinder.find_spec(name, where)) and _digest(own) == found.digest:
                _same.add(name)
                return own
        if found.origin and not found.origin.endswith(".py"):
            stop(f"{name} is compiled, and {place.name} lacks the client's build; install it there")
        loader = _Loader(name, found.origin) if found.origin else None
        spec = ModuleSpec(name, loader, origin=found.origin)
        spec.submodule_search_locations, spec.has_location = found.folders, loader is not None
        return spec


class _Loader(SourceFileLoader):
    """Reads a module from the client."""

    def path_stats(self, path: str) -> Any:
        raise OSError("no bytecode is kept for another machine's module")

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
    """A digest of all the code of a module or package. A compiled file counts by its size."""
    if spec.origin is None or not os.path.isfile(spec.origin):
        return b""
    digest, root = hashlib.blake2b(digest_size=8), Path(spec.origin).parent
    is_package = spec.submodule_search_locations is not None
    for file in sorted(root.rglob("*.[ps][yo]")) if is_package else [Path(spec.origin)]:
        content = file.read_bytes() if file.suffix == ".py" else b"%d" % file.stat().st_size
        digest.update(os.fsencode(file.relative_to(root)) + content)
    return digest.digest()
