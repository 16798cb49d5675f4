"""Recognises the SQLite databases that functions write, and locks one while it is moved."""

import fcntl
import os
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"
# A `struct flock` for the PENDING and RESERVED bytes of SQLite's lock-byte page. SQLite takes the
# first to begin reading and the second to begin a rollback journal.
_WRITE_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 2**30, 2, 0)


def is_database(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                header = file.read(len(_HEADER))
            # A new database is empty until its first commit.
            is_new = not header and path.suffix in (".db", ".sqlite", ".sqlite3")
            return is_new or header == _HEADER
    return False


def lock_database(path: Path, locks: ExitStack) -> bool:
    """Make connections wait before they use the database's journals by name, until `locks` closes.

    Returns False, without waiting, if a transaction is using a rollback journal now.
    """
    try:
        # An ordinary lock would be lost when any thread here closed the file.
        fcntl.fcntl(locks.enter_context(path.open("r+b")), fcntl.F_OFD_SETLK, _WRITE_LOCK)
    except BlockingIOError:
        return False
    except PermissionError:
        # Functions run as this user, so none can write to the file either.
        pass
    return True
