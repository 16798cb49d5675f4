"""Keeps a quick edit of an app's file from being hidden by its cached bytecode."""

import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from itertools import product


def drop_doubtful_bytecode(paths: Iterable[str], modules: Iterable[str]) -> None:
    """Delete each module's bytecode unless it is from a later second than its source."""
    # Python compares only a source's size and whole seconds. It never caches a script, but Roost
    # imports one, and would run the old `main` beside the new functions.
    for path, module in product(paths, modules):
        stem = os.path.join(path, *module.split("."))
        for source in (f"{stem}.py", f"{stem}/__init__.py"):
            with suppress(OSError):
                cached = cache_from_source(source)
                if int(os.stat(cached).st_mtime) <= int(os.stat(source).st_mtime):
                    os.unlink(cached)
