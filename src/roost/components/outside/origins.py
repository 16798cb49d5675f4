"""Whose code something is: the app's, which is read, or a library's, which is known by name."""

from __future__ import annotations

import os
import sys
from types import FunctionType, ModuleType

_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_INSTALLED = ("site-packages", "dist-packages")
# Where functions say that they are from, and what people call that.
_PUBLIC_NAMES = {
    "posix": "os",
    "genericpath": "os.path",
    "posixpath": "os.path",
    "_blake2": "hashlib",
}

# The modules and packages of a program that is being split. They may be installed, or `__main__`.
declared: set[str] = set()


def is_apps(module_name: object) -> bool:
    """Whether the loaded module of that name is one of the app's own."""
    if not isinstance(module_name, str):
        return False
    if (package := module_name.partition(".")[0]) in declared:
        return module_name in sys.modules
    if package in ("roost", "__main__"):
        return False
    module = sys.modules.get(module_name)
    names = attribute(module, "__dict__")
    if not (issubclass(type(module), ModuleType) and isinstance(names, dict)):
        return False
    path = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    return (
        isinstance(path, str)
        and not path.startswith(_STANDARD_FOLDER)
        and not path.endswith(".so")
        and not any(folder in path for folder in _INSTALLED)
    )


def apps_modules() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if is_apps(name)]


def is_apps_code(value: object) -> bool:
    if type(value) is FunctionType:
        # A library's wrapper takes on the `__module__` of what it wraps.
        return is_apps(value.__globals__.get("__name__"))
    return issubclass(type(value), type) and is_apps(value.__module__)


def name_of(value: object) -> str:
    """The dotted name of a library's module, class or function, or of an object's class."""
    for name in ("stdin", "stdout", "stderr", "argv"):
        if value is getattr(sys, name) and value is not None:
            return f"sys.{name}"
    kind, owner = type(value), attribute(value, "__self__")
    if issubclass(kind, ModuleType):
        return _public(str(attribute(value, "__name__")))
    if type(owner).__module__ in ("random", "numpy.random.mtrand") and is_shared_generator(owner):
        return f"{type(owner).__module__.removesuffix('.mtrand')}.{getattr(value, '__name__', '')}"
    if type(value) is FunctionType:
        return f"{_public(str(value.__globals__.get('__name__')))}.{value.__name__}"
    if not issubclass(kind, type):
        module, named = attribute(value, "__module__"), attribute(value, "__name__")
        if isinstance(module, str) and isinstance(named, str):
            return f"{_public(module)}.{named}"
    cls = value if isinstance(value, type) else kind
    return f"{_public(cls.__module__)}.{cls.__name__}"


def is_shared_generator(value: object) -> bool:
    """Whether it is the generator behind the functions of `random` or `numpy.random`."""
    functions = (getattr(sys.modules.get(m), "random", None) for m in ("random", "numpy.random"))
    return value is not None and any(attribute(each, "__self__") is value for each in functions)


def attribute(value: object, name: str) -> object:
    """An object's attribute or None, found without running its own `__getattr__`."""
    try:
        return object.__getattribute__(value, name)
    except Exception:
        return None


def _public(module: str) -> str:
    if module in _PUBLIC_NAMES:
        return _PUBLIC_NAMES[module]
    is_accelerator = module.startswith("_") and module[1:] in sys.stdlib_module_names
    return module[1:] if is_accelerator else module
