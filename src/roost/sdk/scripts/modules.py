"""Which of this process's modules are the user's own, as opposed to installed ones."""

from __future__ import annotations

import os
import sys
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, NamedTuple

_NOT_THE_USERS = ("roost", "sitecustomize", "usercustomize")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class LocalModule(NamedTuple):
    file: str
    # The folder from which its name leads to its file.
    import_path: str
    # A reload gives it a new `__spec__`.
    variables: dict[str, Any]


def local_modules() -> list[LocalModule]:
    return _local_modules(len(sys.modules))


def script() -> LocalModule | None:
    """The running script's module. None in a notebook or a REPL, and for an installed program."""
    variables = vars(sys.modules["__main__"])
    if not (file := str(variables.get("__file__"))).endswith(".py") or not os.path.isfile(file):
        return None
    if (spec := variables.get("__spec__")) is not None:
        return _local(spec.name, sys.modules["__main__"])
    file = os.path.realpath(file)
    folder = os.path.dirname(file)
    return None if _holds_installed(folder) else LocalModule(file, folder, variables)


def is_importable(name: str | None) -> bool:
    """Whether another process could import this one's module by that name."""
    module = sys.modules.get(name or "")
    return name not in (None, "__main__") and _import_path(name, _file_of(module)) is not None


@lru_cache(1)
def _local_modules(module_count: int) -> list[LocalModule]:
    modules = [each for each in list(sys.modules.items()) if not each[0].endswith("main__")]
    found = (_local(name, module) for name, module in modules)
    return [each for each in found if each is not None]


def _local(name: str, module: object) -> LocalModule | None:
    file = _file_of(module)
    if file.startswith(_STANDARD_LIBRARY) or name.partition(".")[0] in _NOT_THE_USERS:
        return None
    if (path := _import_path(name, file)) is None or _holds_installed(path):
        return None
    return LocalModule(file, path, _variables(module))


def _variables(module: object) -> dict[str, Any]:
    # Asking a lazy module for anything would load it.
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _file_of(module: object) -> str:
    file = _variables(module).get("__file__")
    return file if isinstance(file, str) and os.path.isabs(file) else ""


def _import_path(name: str | None, file: str) -> str | None:
    folder, base = os.path.split(file)
    stem = os.path.join(folder, base.partition(".")[0]).removesuffix("/__init__")
    ending = "/" + str(name).replace(".", "/")
    return os.path.normpath(stem.removesuffix(ending) or "/") if stem.endswith(ending) else None


@cache
def _holds_installed(folder: str) -> bool:
    if {"site-packages", "dist-packages"}.intersection(folder.split("/")):
        return True
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        # As inside a zip file, which cannot be packed either.
        return True
