"""Tells when a module's first import begins and ends, which no hook of Python's does.

`warnings` passes over the frames of any file with these two words in its name, so a module's
warning about itself still names the line that imports it.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def surround_imports(around: Callable[[], AbstractContextManager[None]]) -> None:
    """Run each first import within `around()`, together with the imports that it makes."""
    bootstrap: Any = sys.modules["_frozen_importlib"]
    find_and_load = bootstrap._find_and_load
    importing: set[int] = set()

    def _find_and_load(name: str, *rest: object) -> object:
        if name in sys.modules or (thread := get_ident()) in importing:
            return find_and_load(name, *rest)
        importing.add(thread)
        try:
            with around():
                return find_and_load(name, *rest)
        finally:
            importing.discard(thread)

    bootstrap._find_and_load = _find_and_load
