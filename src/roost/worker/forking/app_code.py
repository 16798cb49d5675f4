"""Tells the app's own code from its libraries', by file and on the stack."""

from __future__ import annotations

import os
import sys
from types import FrameType

_ROOST = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/"
_IMPORT_SYSTEM = "<frozen importlib"
# These wrap functions of the standard library, and so run on behalf of whoever calls those.
_WRAPPERS = tuple(
    f"{_ROOST}worker/{name}"
    for name in (
        "child_site/",
        "resetting/leftovers.py",
        "resetting/temporary_files.py",
        "measuring/traffic.py",
    )
)


class AppCode:
    def __init__(self, root: str) -> None:
        self._root = root.rstrip("/") + "/"

    def owns(self, path: object) -> bool:
        return (
            isinstance(path, str)
            and path.startswith(self._root)
            and not path.startswith(_ROOST)
            and "/site-packages/" not in path[len(self._root) :]
        )

    def behind(self, frame: FrameType | None) -> FrameType | None:
        """The app's frame on whose behalf `frame` runs.

        None if `frame` works for Roost, or for the import of a library.
        """
        while frame is not None:
            path = frame.f_code.co_filename
            if path.startswith((_IMPORT_SYSTEM, _ROOST)) and not path.startswith(_WRAPPERS):
                return None
            if self.owns(path):
                return frame
            frame = frame.f_back
        return None

    def importer(self) -> FrameType | None:
        """The app's frame on whose behalf the innermost import runs, if any."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_filename.startswith((_IMPORT_SYSTEM, _ROOST)):
            frame = frame.f_back
        return self.behind(frame)

    def file(self, path: str) -> str:
        """The name by which the user knows one of the app's files."""
        return path.removeprefix(self._root).encode(errors="replace").decode()

    def place(self, frame: FrameType) -> str:
        return f"{self.file(frame.f_code.co_filename)}:{frame.f_lineno}"
