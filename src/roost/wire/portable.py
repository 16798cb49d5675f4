"""Loading pickles that another version of Python may have written."""

import pickle
import sys
from typing import Any

PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"

# Pickle names a class by where it is defined, which for these differs between Pythons.
_PUBLIC_MODULES = {"pathlib._local": "pathlib", "pathlib._abc": "pathlib"}
_PUBLIC_NAMES = {("re", "PatternError"): "error"}


class PortableUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        name = _PUBLIC_NAMES.get((module, name), name)
        return super().find_class(_PUBLIC_MODULES.get(module, module), name)
