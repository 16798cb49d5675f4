"""Notes each temporary file that Python makes during a call, in the worker and in its children.

A worker puts this folder on the `PYTHONPATH` of the programs that it starts, so any Python among
them runs this as it starts. It gives that Python back the variables and the import path that it
would have had, and so the temporary directory that it shares with other programs. It must
therefore work alone, on any Python from 3.6.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Three lines: the file of notes, the children's TMPDIR, and the one that it stands in for.
VARIABLE = "_TEMPORARY_FILE_NOTES"
FOLDER = os.path.dirname(__file__)


def patch_tempfile(tempfile: "Any", note: "Callable[[str], None]") -> None:
    """Have `note` told of each new file and folder that is not meant to last."""
    from functools import wraps

    def noting(make: "Any", find: "Callable[..., tuple[Any, bool]]") -> "Any":
        @wraps(make)
        def made(*args: "Any", **kwargs: "Any") -> "Any":
            result = make(*args, **kwargs)
            path, deletes_itself = find(result, args, kwargs)
            path = os.path.abspath(os.fsdecode(path))
            # Elsewhere these functions also serve to give results unique names.
            if deletes_itself or os.path.dirname(path) == tempfile.tempdir:
                note(path)
            return result

        return made

    def deletes(args: "Any", kwargs: "Any", place: int) -> bool:
        return bool(args[place] if len(args) > place else kwargs.get("delete", True))

    tempfile.mkstemp = noting(tempfile.mkstemp, lambda made, *_: (made[1], False))
    tempfile.mkdtemp = noting(tempfile.mkdtemp, lambda made, *_: (made, False))
    tempfile.NamedTemporaryFile = noting(
        tempfile.NamedTemporaryFile,
        lambda made, *given: (made.name, deletes(given[0], given[1], 7)),
    )
    tempfile.TemporaryDirectory.__init__ = noting(
        tempfile.TemporaryDirectory.__init__,
        lambda _, args, kwargs: (args[0].name, deletes(args, kwargs, 5)),
    )


def append_note(notes: str, call: int, path: str) -> None:
    """Note a temporary file, in the format of `roost.wire.workers.temporary`."""
    try:
        fd = os.open(notes, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(fd, b"M" + str(call).encode() + b" " + os.fsencode(path) + b"\0")
        finally:
            os.close(fd)
    except OSError:
        # The file is then only left behind, as it would be by a plain process.
        pass


class _Finder:
    """Patches `tempfile` when the program imports it."""

    def __init__(self, notes: str) -> None:
        self._notes = notes

    def find_spec(self, name: str, *_: "Any") -> "Any":
        if name != "tempfile":
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module: "Any") -> None:
            del spec.loader.exec_module
            execute(module)
            if hasattr(module, "TemporaryDirectory"):
                patch_tempfile(module, lambda path: append_note(self._notes, 0, path))

        spec.loader.exec_module = exec_module
        return spec


def _hide(name: str, shown: str) -> None:
    """From this Python alone. The programs that it starts still get the variable."""
    value = os.environ.pop(name)
    if shown:
        os.environ[name] = shown
    os.putenv(name, value)


def _start() -> None:
    sys.path[:] = [each for each in sys.path if each != FOLDER]
    if VARIABLE in os.environ:
        notes, private, shared = os.environ[VARIABLE].split("\n")
        _hide(VARIABLE, "")
        _hide("PYTHONPATH", ":".join(p for p in os.environ["PYTHONPATH"].split(":") if p != FOLDER))
        if os.environ.get("TMPDIR") == private:
            _hide("TMPDIR", shared)
        finder: Any = _Finder(notes)
        sys.meta_path.insert(0, finder)
    # The one that this has hidden. If there is none, `site` ignores the error.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


if __name__ == "sitecustomize":
    _start()
