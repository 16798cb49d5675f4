"""What a node would have to be sent, and ask for, before it could run this script's code."""

from __future__ import annotations

import os
import sys
import zlib
from contextlib import suppress
from inspect import getattr_static
from pathlib import Path

from roost.components.coign.profiling.usage import REQUEST_BYTES, Usage
from roost.sdk.run.script import Script


def code_load(script: Script, own_folder: str, usage: Usage) -> tuple[int, int]:
    """Round trips and bytes, for the modules that this process has imported.

    A node is taken to have the installed packages, and to need the modules in `own_folder`.
    """
    lookup_bytes = REQUEST_BYTES + len("".join(sys.path))
    environment_bytes = sum(len(name) + len(value) for name, value in os.environ.items())
    # Each program that an import starts is sent back with the environment.
    sizes_bytes = [REQUEST_BYTES + environment_bytes] * (1 + usage.import_programs)
    absent = [name for name in usage.imports if "." not in name and name not in sys.modules]
    sizes_bytes += [lookup_bytes for name in absent if name not in sys.stdlib_module_names]
    for name, module in list(sys.modules.items()):
        file = getattr_static(module, "__file__", None)
        is_module = name == "__main__" and script.is_module
        package = (script.target if is_module else name).partition(".")[0]
        if type(file) is not str or package in ("roost", *sys.stdlib_module_names):
            continue
        with suppress(OSError):
            if name == "__main__" and not is_module:
                sizes_bytes.append(REQUEST_BYTES + os.path.getsize(file))
            elif file.startswith(tuple(os.path.join(own_folder, package + end) for end in "./")):
                source_bytes = len(zlib.compress(Path(file).read_bytes()))
                sizes_bytes += [lookup_bytes, REQUEST_BYTES + source_bytes]
            elif name in (package, "__main__"):
                sizes_bytes.append(lookup_bytes)
    return len(sizes_bytes), sum(sizes_bytes)
