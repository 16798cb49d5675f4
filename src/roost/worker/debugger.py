"""What `breakpoint()` does in a worker, which has no terminal."""

from __future__ import annotations

from typing import Any

from roost.model.errors import RoostError


def patch_pdb(pdb: Any) -> None:
    """Make `pdb.set_trace` an error. Another debugger that PYTHONBREAKPOINT names still works."""

    def set_trace(*_: object, **__: object) -> None:
        raise RoostError(
            "a worker has no terminal for the debugger. To stop here, call the function directly "
            "from main(), without .remote, or put main's calls under `with roost.inline():`"
        )

    pdb.set_trace = set_trace
