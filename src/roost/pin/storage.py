"""JSON files that a crash never leaves half written, and that writers change in turn."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from roost.host.locks import try_lock
from roost.model.errors import InvalidInput, RoostError
from roost.model.limits import MB
from roost.sdk.connection.home import home_path
from roost.store.blobs.files import sync_path

MAX_FILE_BYTES = 64 * MB
LOCK_WAIT_S = 60.0


def pin_folder() -> Path:
    return Path(home_path(), "pin")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock a file against other writers. The lock is on its folder, as the file gets replaced."""
    folder = Path(os.path.realpath(path)).parent
    try:
        if path.is_relative_to(pin_folder()):
            pin_folder().parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None
    try:
        deadline_s = time.monotonic() + LOCK_WAIT_S
        while not try_lock(fd):
            if time.monotonic() > deadline_s:
                raise RoostError(f"another process has locked {folder}; try again when it is done")
            time.sleep(0.02)
        yield
    finally:
        os.close(fd)


def replace_file(path: Path, data: bytes) -> None:
    """Replace a file atomically, and wait for the disk. Hold `locked(path)`."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.tmp")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            # A file that its owner lets root add to stays the owner's.
            with suppress(OSError):
                old = target.stat()
                os.fchmod(file.fileno(), old.st_mode & 0o777)
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        sync_path(target.parent)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise RoostError(f"cannot write {path}: {error.strerror}") from None
