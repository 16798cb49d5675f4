"""Small files that others must not read, or must never see half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roost.host.libc import memory_file


def write_private(file: Path, data: bytes, *, sync: bool = False) -> None:
    """Replace a file with one that only this user can read. With `sync`, wait for the disk."""
    draft = file.with_name(f"{file.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
            opened.write(data)
            if sync:
                opened.flush()
                os.fsync(opened)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def file_in_memory(name: str, data: bytes) -> Iterator[int]:
    """Give the descriptor of a new file with these bytes, for secrets that belong on no disk."""
    with open(memory_file(name, len(data)), "r+b") as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()
