"""A file in which other processes tell a profiled one what they have done or seen."""

from __future__ import annotations

import fcntl
import json
import os
import tempfile
from contextlib import suppress
from typing import Any

from roost.model.limits import KB

# Above the descriptors that programs count on.
LEAST_DESCRIPTOR = 200


class Journal:
    def __init__(self, path: str = "") -> None:
        """In another process, give the path that `open` has returned."""
        self.path, self._fd = path, -1
        self.read_bytes = 0

    def open(self) -> str:
        """Make the file, unless that is done, and return its path."""
        if not self.path:
            with tempfile.TemporaryFile() as file:
                self._fd = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, LEAST_DESCRIPTOR)
            self.path = f"/proc/{os.getpid()}/fd/{self._fd}"
        return self.path

    def tell(self, *fields: object) -> None:
        with suppress(OSError), open(self.path, "a") as file:
            file.write(json.dumps(fields) + "\n")

    def take(self) -> list[list[Any]]:
        """The entries that are new since the last time."""
        entries: list[list[Any]] = []
        # The program may have closed the descriptor, or reused it.
        with suppress(OSError, ValueError):
            while text := os.pread(self._fd, 64 * KB, self.read_bytes).rpartition(b"\n")[0]:
                self.read_bytes += len(text) + 1
                entries += map(json.loads, text.splitlines())
        return entries
