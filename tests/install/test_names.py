"""Every name that the source takes from the standard library exists in the running Python.

A build has only the system calls and constants that its build machine had, and each version drops
some names. Many are used only on rare paths, where no other test would miss them.
"""

import ast
import importlib.util
import sys
from pathlib import Path

import roost

# Used only after a check of Python's version.
LATER_MODULES = {"annotationlib"}
LATER_NAMES = {("sys", "monitoring")}


def names_used(tree):
    modules = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {each.asname or each.name: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, each.name) for each in node.names)
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(name), attribute, ast.Load()) if name in modules:
                yield modules[name], attribute


def exists(module, name):
    found = importlib.import_module(module)
    is_package = hasattr(found, "__path__")
    return hasattr(found, name) or (is_package and importlib.util.find_spec(f"{module}.{name}"))


def test_the_running_python_has_them_all():
    used = {
        (module, name)
        for path in Path(roost.__file__).parent.rglob("*.py")
        for module, name in names_used(ast.parse(path.read_bytes()))
        if module.partition(".")[0] in sys.stdlib_module_names - LATER_MODULES
    } - LATER_NAMES
    assert ("os", "fork") in used
    assert sorted(f"{module}.{name}" for module, name in used if not exists(module, name)) == []
