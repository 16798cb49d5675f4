"""Making the page of memory that a worker shares with its invoker."""

import os

from roost.host.libc import memory_file
from roost.wire.workers.board import SIZE_BYTES, Board


def new_board() -> tuple[Board, int]:
    """Return a new board and a descriptor for the worker, which the caller must close."""
    # Its size is fixed, since reading a page that the worker had truncated raises SIGBUS.
    fd = memory_file("roost-board", SIZE_BYTES)
    try:
        return Board(fd), fd
    except BaseException:
        os.close(fd)
        raise
