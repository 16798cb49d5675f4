"""Importing an app, the same way in `roost run` and in workers."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any

from roost.model.errors import InvalidInput
from roost.sdk.context import context
from roost.sdk.function import Function


def import_app(root: str, modules: Iterable[str]) -> dict[str, Function[..., Any]]:
    """Import the modules under their own names, never as `__main__`. Returns the functions."""
    sys.path.insert(0, root)
    context.importing = True
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        context.importing = False
    functions: dict[str, Function[..., Any]] = {}
    for each in context.functions:
        other = functions.setdefault(each._name, each)
        if other is not each:
            raise InvalidInput(
                f"two functions are named {each._name}, in {other.__module__} and "
                f"{each.__module__}; rename one, or use @roost.function(name=...)"
            )
    return functions
