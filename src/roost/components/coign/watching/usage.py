"""Which files each part of a program uses, and how many bytes of them.

Audit events name the files, and the kernel counts the process's bytes, so no file is wrapped. The
bytes that a part has read go to the files that were opened last, each up to its size.
"""

from __future__ import annotations

import fcntl
import os
import stat
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from roost.components.coign.remote import guards
from roost.components.coign.remote.files import view
from roost.components.coign.remote.handles import traffic
from roost.components.coign.remote.requests import is_roosts, place
from roost.model.split.paths import BLOCK_BYTES, STREAMS

# Beyond these, a file counts under its folder.
MAX_PATHS = 20_000
MAX_OPEN_FILES = 64
# What a request takes with its reply, besides the data; and a name in a folder's list.
REQUEST_BYTES, ENTRY_BYTES = 400, 8
# Above the descriptors that programs count on.
_LEAST_DESCRIPTOR = 200
_LISTINGS = ("os.listdir", "os.scandir")
_CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.chmod", "os.utime")
_EVENTS = guards.EVENTS | {*_LISTINGS, *_CHANGES, "mmap.__new__"}


@dataclass(slots=True)
class _Opened:
    # None for code.
    path: str | None
    unread_bytes: int
    # Its size when it was last looked at, if it is being written.
    written_bytes: int | None


class Usage:
    def __init__(self, part_at: Callable[[FrameType], str]) -> None:
        # By part and path: requests, and bytes.
        self.loads: dict[tuple[str, str], list[float]] = {}
        # By part and what it does: the path that it needs beside it, or else None for the client;
        # and whether that holds a whole program too.
        self.needs: dict[tuple[str, str], tuple[str | None, bool]] = {}
        self.temporary: list[str] = []
        self.has_changed_files = False
        self._part_at = part_at
        self._opened: deque[_Opened] = deque(maxlen=MAX_OPEN_FILES)
        self._counters = -1
        self._read_bytes = self._written_bytes = 0

    def start(self) -> None:
        with suppress(OSError), open("/proc/self/io", "rb") as file:
            self._counters = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _LEAST_DESCRIPTOR)
        self.settle(None)
        traffic.watcher = lambda path, size_bytes: self._add(
            self._part_at(sys._getframe()), os.path.normpath(path), 1, size_bytes
        )
        sys.addaudithook(self._audit)

    def settle(self, part: str | None) -> None:
        """Charge that part, or nobody, with what has been read and written since the last time."""
        try:
            text = os.pread(self._counters, 64, 0)
            _, read, _, written, _ = text.split(None, 4)
            read_bytes, written_bytes = int(read), int(written)
        except (OSError, ValueError):
            return
        new_bytes = read_bytes - self._read_bytes, written_bytes - self._written_bytes
        # The reading of the counters counts too.
        self._read_bytes, self._written_bytes = read_bytes + len(text), written_bytes
        if part is not None and new_bytes[0] > 0:
            self._charge_reads(part, new_bytes[0])
        if part is not None and new_bytes[1] > 0:
            self._charge_writes(part, new_bytes[1])

    def note_look(self, part: str, given: object) -> None:
        """Of `os.stat`, which has no audit event."""
        if (path := _absolute(given)) and not _is_redirected(path):
            self._add(part, path, 1, 0)

    def _charge_reads(self, part: str, size_bytes: int) -> None:
        for file in reversed(list(self._opened)):
            taken = min(size_bytes, file.unread_bytes)
            file.unread_bytes, size_bytes = file.unread_bytes - taken, size_bytes - taken
            if taken and file.path is not None:
                self._add(part, file.path, 0, taken)
            if not size_bytes:
                return
        # Otherwise a file has been read twice, and a link would carry it once.
        if not any(file.path for file in list(self._opened)):
            self._add(part, STREAMS, 0, size_bytes)

    def _charge_writes(self, part: str, size_bytes: int) -> None:
        for file in reversed(list(self._opened)):
            if file.written_bytes is None or not size_bytes:
                continue
            if file.path is None:
                # A module's bytecode.
                file.written_bytes = None
                return
            taken = min(size_bytes, max(0, _size_bytes(file.path) - file.written_bytes))
            file.written_bytes, size_bytes = file.written_bytes + taken, size_bytes - taken
            if taken:
                self._add(part, file.path, 0, taken)
        if size_bytes:
            self._add(part, STREAMS, 0, size_bytes)

    def _add(self, part: str, path: str, requests: int, size_bytes: int) -> None:
        if len(self.loads) > MAX_PATHS and (part, path) not in self.loads:
            path = os.path.dirname(path)
        load = self.loads.setdefault((part, path), [0, 0])
        # Large reads and writes take a request for several blocks.
        count = requests or size_bytes / (8 * BLOCK_BYTES)
        load[0] += count
        load[1] += size_bytes + count * REQUEST_BYTES

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (frame := sys._getframe().f_back) is None:
            return
        # A file that is redirected, and is this site's own, is opened by Roost for the program.
        if frame.f_globals is vars(sys.modules[view.__module__]):
            while frame.f_back and frame.f_globals.get("__name__") == view.__module__:
                frame = frame.f_back
        is_code = guards.is_import(frame) or _is_linecache(frame.f_back)
        if is_roosts(frame) and event != "open":
            return
        self.settle(part := self._part_at(frame))
        if what := guards.machine_use(event, args):
            self.needs.setdefault((part, f"it {what}"), (None, True))
        elif what := guards.process_use(event):
            self.needs.setdefault((part, f"it {what}"), (None, False))
        elif path := guards.temporary_path(event, args):
            self.temporary.append(path)
        elif event in ("open", "sqlite3.connect"):
            self._open(part, event, args, is_code=is_code or is_roosts(frame))
        elif event == "mmap.__new__":
            with suppress(OSError):
                path = os.readlink(f"/proc/self/fd/{args[0]}")
                self._add(part, path, 1, _size_bytes(path))
        elif event != "import" and not is_code and (path := _absolute(args[0] or ".")):
            self.has_changed_files |= event in _CHANGES
            names: list[str] = []
            with suppress(OSError):
                names = os.listdir(path) if event in _LISTINGS else []
            self._add(part, path, 1, sum(len(name) + ENTRY_BYTES for name in names))

    def _open(self, part: str, event: str, args: tuple[Any, ...], *, is_code: bool) -> None:
        if (path := _absolute(args[0])) is None:
            return
        flags = args[2] if event == "open" else os.O_RDWR
        size_bytes = 0 if flags & os.O_TRUNC else _size_bytes(path)
        access = flags & os.O_ACCMODE
        self._opened.append(
            _Opened(
                None if is_code else path,
                size_bytes * (access != os.O_WRONLY),
                None if access == os.O_RDONLY else size_bytes,
            )
        )
        if not is_code:
            self._add(part, path, 1, 0)
            self.has_changed_files |= access != os.O_RDONLY and not path.startswith("/dev/")
        if event == "sqlite3.connect":
            self.needs.setdefault((part, f"SQLite opens {path}"), (path, True))
        elif path == "/dev/tty":
            self.needs.setdefault((part, "it opens the terminal"), (None, True))


def _is_linecache(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__") == "linecache"


def _is_redirected(path: str) -> bool:
    return bool(view.sites) and view.locate(path)[0] != place.name


def _absolute(given: object) -> str | None:
    with suppress(OSError):
        if path := guards.path_in(given):
            return os.path.normpath(os.path.join(view.cwd or os.getcwd(), path))
    return None


def _size_bytes(path: str) -> int:
    with suppress(OSError):
        return status.st_size if stat.S_ISREG((status := os.stat(path)).st_mode) else 0
    return 0
