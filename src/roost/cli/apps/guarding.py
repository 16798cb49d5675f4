"""`roost run` as the guard of a profiled or planned run's native code."""

import os
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from roost.sdk.context import context
from roost.sdk.run.calling import run_endings


@contextmanager
def guarding(link: socket.socket, on_stop: Callable[[str], None]) -> Iterator[None]:
    """Within the block, guard the process at the link's other end, if it asks for that."""

    def serve() -> None:
        # Few runs ask, so the others are spared the import.
        if link.recv(1, socket.MSG_PEEK):
            from roost.components.coign.native.guard import Guard

            context.adapts = False
            with tempfile.TemporaryDirectory(prefix="roost-") as scratch:
                Guard(link, scratch, on_stop).serve(until_fd=over)

    over = os.eventfd(0)
    (thread := threading.Thread(target=serve, name="roost-guard", daemon=True)).start()
    try:
        yield
    finally:
        os.eventfd_write(over, 1)
        with suppress(OSError):
            link.shutdown(socket.SHUT_RD)
        thread.join()
        os.close(over)
        # The guard may have started hosts of its own.
        run_endings()
