"""Importing an app, the same way in `roost run` and in workers."""

import importlib
import os
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from roost.model.errors import InvalidInput
from roost.sdk import hooks
from roost.sdk.context import context
from roost.sdk.function import Function
from roost.sdk.loading.children import share_context_with_children
from roost.sdk.loading.main_module import show_in_main
from roost.sdk.loading.shadowing import allow_any_name, taken_names
from roost.sdk.web import name_by_variable

DETACHED_MAIN = "__main__"


def import_app(
    paths: Sequence[str],
    modules: Iterable[str],
    entry: str | None = None,
    *,
    main: str | None = None,
) -> dict[str, Function[..., Any]]:
    """Import the modules under their own names, never as `__main__`. Returns the functions.

    For a detached run, the `main` of the module `entry` becomes one of them. `main` is the
    module whose `main` this process will call.
    """
    script = [*filter(None, [entry or main])]
    names = [*modules, *script]
    allow_any_name(paths, names)
    show_in_main([*script, *names])
    sys.path[:0] = paths
    if len(paths) > 1:
        # A project's packages are not installed, and a Python that the app starts needs them too.
        given = [*(path for path in paths if not taken_names(path)), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, given))
    share_context_with_children()
    context.importing = True
    try:
        for module in names:
            importlib.import_module(module)
    finally:
        context.importing = False
    while hooks.after_import:
        hooks.after_import.pop()()
    functions: dict[str, Function[..., Any]] = {}
    for each in Function._decorated:
        if not each._name:
            name_by_variable(each)
        other = functions.setdefault(each._name, each)
        if other is not each:
            raise InvalidInput(
                f"two functions are named {each._name}, in {other.__module__} and "
                f"{each.__module__}; rename one, or use @roost.function(name=...)"
            )
    if entry is not None:
        from roost.sdk.run.calling import run_detached

        functions[DETACHED_MAIN] = Function(partial(run_detached, entry), DETACHED_MAIN, {}, None)
    return functions
