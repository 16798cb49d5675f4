"""The files that commands write. They are checked before the work, which may take long."""

import os
from collections.abc import Sequence
from pathlib import Path

from roost.model.errors import InvalidInput, RoostError


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None] = ()) -> None:
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        real = os.path.realpath(path)
        if real in taken:
            raise InvalidInput(f"writing {path} would overwrite another of this command's files")
        taken.add(real)
        if os.path.isdir(real):
            raise InvalidInput(f"cannot write {path}: it is a folder")
        if not os.path.isdir(folder := os.path.dirname(real)) and not os.path.exists(path):
            raise InvalidInput(f"cannot write {path}: there is no folder {folder}")


def check_report(path: str, sources: list[str]) -> None:
    """Check that a report can be written. An earlier one stays, and no empty one is left."""
    exists = os.path.exists(path)
    if exists and any(os.path.exists(each) and os.path.samefile(each, path) for each in sources):
        raise InvalidInput(f"the report would overwrite the trace {path}")
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK))
        if not exists:
            os.unlink(os.path.realpath(path))
    except OSError as error:
        raise InvalidInput(f"cannot write the report {path!r}: {error.strerror}") from None


def write_output(path: Path | str, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise RoostError(f"cannot write {path}: {error.strerror}") from None
