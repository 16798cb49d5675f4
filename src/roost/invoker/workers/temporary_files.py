"""Deletes the temporary files of a call that was killed, by the notes that its worker kept."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from roost.wire.workers import temporary


def clear_temporary_files(file: Path, *, was_killed: bool) -> None:
    """Delete an ended worker's notes, and if it was killed, the temporary files that they list."""
    try:
        notes = temporary.read(file.read_bytes())
        file.unlink()
    except OSError:
        return
    has_folder = os.path.basename(notes.folder).startswith(temporary.PREFIX)
    if was_killed:
        for _, path in notes.made:
            _delete(path)
    with suppress(OSError):
        if has_folder and was_killed:
            for name in set(os.listdir(notes.folder)).difference(notes.kept):
                _delete(os.path.join(notes.folder, name))
        if has_folder:
            os.rmdir(notes.folder)


def _delete(path: str) -> None:
    try:
        os.unlink(path)
    except IsADirectoryError:
        shutil.rmtree(path, ignore_errors=True)
    except OSError:
        # As a rule, the call had deleted it.
        pass
