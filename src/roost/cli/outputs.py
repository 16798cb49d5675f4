"""The files that commands write. They are checked before the work, which may take long."""

import os
from collections.abc import Sequence
from pathlib import Path

from roost.model.errors import InvalidInput, RoostError


def check_outputs(
    outputs: Sequence[Path | str | None], inputs: Sequence[Path | str | None] = ()
) -> None:
    """Refuse an output that cannot be written, or that is another of the command's files."""
    taken = {_identity(path) for path in inputs if path}
    for path in (each for each in outputs if each is not None):
        if (identity := _identity(path)) in taken:
            raise InvalidInput(f"writing {path} would overwrite another of this command's files")
        taken.add(identity)
        if os.path.isdir(real := os.path.realpath(path)):
            raise InvalidInput(f"cannot write {path}: it is a folder")
        if not os.path.isdir(folder := os.path.dirname(real)) and not os.path.exists(path):
            raise InvalidInput(f"cannot write {path}: there is no folder {folder}")
        if not os.access(path if os.path.exists(path) else folder, os.W_OK):
            raise InvalidInput(f"cannot write {path}: permission denied")


def _identity(path: Path | str) -> object:
    """A value that is equal for all the names of one file, hard links included."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def write_output(path: Path | str, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise RoostError(f"cannot write {path}: {error.strerror}") from None
