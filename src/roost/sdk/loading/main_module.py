"""Makes an app's module, which is imported under its own name, stand in for a script."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any

from roost.sdk.loading.patching import patch_on_import


def show_in_main(modules: Sequence[str]) -> None:
    """Let `__main__` have these modules' names, and the first one's `__file__`.

    `from __main__ import f` then works, as do the pickles that the app wrote as a script.
    """

    def find(name: str) -> Any:
        if name == "__file__" or not name.startswith("__"):
            for module in filter(None, map(sys.modules.get, modules)):
                if name in vars(module):
                    return vars(module)[name]
        raise AttributeError(f"module '__main__' has no attribute {name!r}")

    names = vars(sys.modules["__main__"])
    names.pop("__file__", None)
    # With this spec `multiprocessing` does not run the file again in its children, which import
    # the app under its own name.
    names.update(__getattr__=find, __spec__=ModuleSpec("__main__", None), __doc__=None)


def pickle_as_a_script(module: str) -> None:
    """Have joblib send this module's functions with their globals, as it sends a script's."""

    def register(cloudpickle: Any) -> None:
        cloudpickle.register_pickle_by_value(sys.modules[module])

    patch_on_import({"cloudpickle": register, "joblib.externals.cloudpickle": register})
