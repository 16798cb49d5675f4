"""Lets an app's files have any name, such as `email.py` or `report.v2.py`.

The standard library keeps its names in `sys.modules`, so that Roost and other libraries always get
it. An app's module that cannot have its own name gets an *alias*, which ends with a tilde and has
tildes for dots. The app's own `import email` is led to `email~`, as Python would have it.

Nothing is installed in the process of an app that has no such file.
"""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_TILDE = "~"
# Any of these may be loaded before the app, or be needed after it.
_TAKEN = sys.stdlib_module_names | {"roost", "sitecustomize", "usercustomize"}

# The app's import paths, if it has aliases.
aliased_paths: list[str] = []


def module_name(parts: Sequence[str]) -> str:
    """Name the module at a path below an import path. `parts` has no `.py`, unless that counts."""
    return ".".join(
        part.replace(".", _TILDE) + _TILDE if "." in part or (not at and part in _TAKEN) else part
        for at, part in enumerate(parts)
    )


def is_never_shadowed(name: str) -> bool:
    """Whether `import name` gives Python's or Roost's module, whatever files the app has."""
    return (
        name in ("roost", "__main__", "encodings")
        or name in sys.builtin_module_names
        or FrozenImporter.find_spec(name) is not None
    )


def taken_names(folder: str) -> set[str]:
    """The modules and packages in a folder that have a name which is not the app's to use."""
    try:
        names = _TAKEN.intersection(name.removesuffix(".py") for name in os.listdir(folder))
    except OSError:
        return set()
    return {
        name
        for name in names
        if os.path.isfile(f"{folder}/{name}.py") or os.path.isfile(f"{folder}/{name}/__init__.py")
    }


def allow_any_name(paths: Sequence[str], modules: Iterable[str] = ()) -> None:
    """Prepare for an app with these import paths, whose `modules` are to be imported by name."""
    if any(map(taken_names, paths)) or any(_TILDE in name for name in modules):
        install_aliases(paths)


def install_aliases(paths: Sequence[str]) -> None:
    if aliased_paths:
        return
    aliased_paths.extend(paths)
    aliases = _Aliases(paths)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), aliases)
    if aliases.shadowing:
        builtins.__import__ = aliases.import_statement  # type: ignore[assignment]
        importlib.import_module = aliases.import_module


class _Aliases:
    """Finds the modules that have aliases, and the standard ones that those would hide."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = list(paths)
        self._other_paths = [each for each in sys.path if each and each not in paths]
        taken = {name for path in paths for name in taken_names(path)}
        self.shadowing = {name for name in taken if not is_never_shadowed(name)}
        self._import, self._import_module = builtins.__import__, importlib.import_module

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self.shadowing:
            if standard := PathFinder.find_spec(name, self._other_paths):
                return standard
            # It is for another platform, and the next finder would come upon the app's file.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if not name.endswith(_TILDE):
            return None
        from importlib.util import spec_from_file_location

        stem = name.rpartition(".")[2][:-1].replace(_TILDE, ".")
        places = [os.path.join(folder, stem) for folder in path or self._paths]
        for place in places:
            for file in (f"{place}/__init__.py", f"{place}.py", place):
                if file.endswith(".py") and os.path.isfile(file):
                    return spec_from_file_location(name, file)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [*filter(os.path.isdir, places)]
        return spec if spec.submodule_search_locations else None

    def import_statement(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        # C code imports with its caller's globals and an empty list, and wants the standard module.
        if level == 0 and fromlist != []:
            name = self._meant_by(name, globals or sys._getframe(1).f_globals)
        return self._import(name, globals, None, fromlist, level)

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        return self._import_module(self._meant_by(name, sys._getframe(1).f_globals), package)

    def _meant_by(self, name: str, importer: dict[str, Any]) -> str:
        top, dot, rest = name.partition(".")
        if top in self.shadowing and self._is_the_apps(importer):
            return f"{top}{_TILDE}{dot}{rest}"
        return name

    def _is_the_apps(self, module: dict[str, Any]) -> bool:
        """Whether a module is the app's, and not from a virtual environment in its folder."""
        top, file = str(module.get("__name__")).partition(".")[0], str(module.get("__file__"))
        if top.endswith(_TILDE):
            return True
        return top not in _TAKEN and any(
            file == f"{path}/{top}.py" or file.startswith(f"{path}/{top}/") for path in self._paths
        )
