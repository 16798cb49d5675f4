"""Which files each part of a program uses, and how many bytes of them.

Audit events name the files, and the kernel counts the process's bytes, so no file is wrapped. The
bytes that a part has read go to the files that were opened last, each up to its size. A child
process notes the files that it opens in a journal, and they count as read whole, by `main`. The
guard notes there what native code does, and its files count as read whole too.
"""

from __future__ import annotations

import fcntl
import os
import re
import stat
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from roost.components.coign.profiling.journal import LEAST_DESCRIPTOR, Journal
from roost.components.coign.remote import children, files, guards
from roost.components.coign.remote.handles import traffic
from roost.components.coign.remote.requests import is_roosts, place
from roost.components.coign.remote.view import view
from roost.model.components import MAIN
from roost.model.split.paths import BLOCK_BYTES, STREAMS

# Beyond these, a file counts under its folder.
MAX_PATHS = 20_000
MAX_OPEN_FILES = 64
# What a request takes with its reply, besides the data; and a name in a folder's list.
REQUEST_BYTES, ENTRY_BYTES = 400, 8
_CODE = re.compile(r"/__pycache__/|\.(pyc|so[.0-9]*)$")
# An entry in the journal takes longer than this, so calls that come sooner need no look at it.
_LEAST_ENTRY_S = 30e-6
_LISTINGS = ("os.listdir", "os.scandir")
_CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.chmod", "os.utime")
_EVENTS = guards.EVENTS | {*_LISTINGS, *_CHANGES}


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
        # The modules that it has tried to import, and the programs that imports have started.
        self.imports: list[str] = []
        self.import_programs = 0
        # Whether it has changed a file or started a program, which must not happen twice.
        self.has_effects = False
        self._part_at = part_at
        self._opened: deque[_Opened] = deque(maxlen=MAX_OPEN_FILES)
        self._counters = -1
        self._read_bytes = self._written_bytes = 0
        # Whether reads that no file explains can be of the standard input.
        self._may_read_input = False
        self.journal, self._is_child, self._has_children = Journal(), False, False
        # The guard notes Python's doings too: by path, the openings that it has yet to note.
        self._audited: Counter[str] = Counter()
        self._has_started_program = False
        self._taking_in, self._settled_s = threading.RLock(), 0.0
        # The files that native code has opened, and those that it has made.
        self._copied: set[str] = set()
        self._made: set[str] = set()

    def start(self) -> None:
        self._count_with("/proc/self/io")
        with suppress(OSError):
            self._may_read_input = not stat.S_ISCHR(os.fstat(0).st_mode)
        self.journal.open()
        os.register_at_fork(before=self._before_child, after_in_child=self._in_child)
        children.prepare_spawned(self._task_for_child, lambda: view.cwd or os.getcwd())
        self._listen()

    def _read_journal(self, part: str | None) -> None:
        with self._taking_in:
            self._read_bytes -= self.journal.read_bytes
            self._take_in(part)
            self._read_bytes += self.journal.read_bytes

    def _take_in(self, part: str | None) -> None:
        """Add what child processes and the guard have noted while that part was running."""
        for kind, *fields in self.journal.take():
            if kind == "load":
                self._add(MAIN, *fields)
            elif kind == "need":
                self._need(MAIN, *fields)
            elif kind == "temporary":
                self.temporary += fields
            elif kind == "audited":
                self._audited.update(fields)
            elif kind == "native-open" and self._audited[fields[0]]:
                self._audited[fields[0]] -= 1
            elif kind == "native-open" and part is not None:
                self._open_natively(part, *fields)
            elif part is not None and not (fields == [guards.STARTS] and self._has_started_program):
                self._need(part, f"it {fields[0]}", None, True)

    def _open_natively(self, part: str, path: str, flags: int) -> None:
        if _CODE.search(path) or os.path.isdir(path):
            return
        size_bytes, why = _size_bytes(path), f"native code changes {path} in place"
        is_anew = flags & (os.O_TRUNC | os.O_EXCL | os.O_APPEND)
        # The bytes that the kernel has counted for it are no other file's.
        self._opened.append(_Opened(None, size_bytes, None))
        if flags & os.O_ACCMODE:
            self._opened.append(_Opened(path, 0, 0))
            self.has_effects = True
        if is_anew:
            # A library may first try whether the file is there.
            self.needs.pop((part, why), None)
            self._made.add(path)
        elif flags & os.O_ACCMODE and path not in self._made and len(self.needs) < MAX_PATHS:
            self._need(part, why, path, True)
        # From another site, it is looked at each time and copied once.
        self._add(part, path, 1, 0 if is_anew or path in self._copied else size_bytes)
        self._copied.add(path)

    def finish(self) -> None:
        """Take in the rest, and drop the needs for files that are gone again."""
        self._read_journal(MAIN)
        for key, (path, _) in list(self.needs.items()):
            if path is not None and not _is_redirected(path) and not os.path.exists(path):
                del self.needs[key]

    def _count_with(self, counters: str) -> None:
        with suppress(OSError), open(counters, "rb") as file:
            self._counters = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, LEAST_DESCRIPTOR)
        self.settle(None)

    def _before_child(self) -> None:
        """Count the main thread alone: the process's counters include what a pool pipes."""
        if not self._has_children and not self._is_child:
            self._has_children, self._may_read_input = True, False
            self.settle(self._part_at(sys._getframe()))
            self._count_with(f"/proc/self/task/{os.getpid()}/io")

    def _task_for_child(self) -> children.Task:
        self._before_child()
        self._need(self._part_at(sys._getframe()), "it starts processes", None, False)
        return _watch_child, (self.journal.path,)

    def _in_child(self) -> None:
        self._is_child, self._counters = True, -1

    def _need(self, part: str, why: str, path: str | None, holds_program: bool) -> None:
        if self._is_child:
            self.journal.tell("need", why, path, holds_program)
        self.needs.setdefault((part, why), (path, holds_program))

    def _listen(self) -> None:
        traffic.watcher = lambda path, size_bytes: self._add(
            self._part_at(sys._getframe()), os.path.normpath(path), 1, size_bytes
        )
        sys.addaudithook(self._audit)

    def settle(self, part: str | None) -> None:
        """Charge that part, or nobody, with what has been read and written since the last time."""
        if self._is_child:
            return
        before_s, self._settled_s = self._settled_s, time.monotonic()
        if self._settled_s - before_s > _LEAST_ENTRY_S:
            self._read_journal(part)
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

    def note_look(self, part: str, given: object, *, with_parents: bool) -> None:
        """Count a use of `os.stat`, which has no audit event."""
        path = _absolute(given)
        while path and path != "/":
            if not _is_redirected(path):
                self._add(part, path, 1, 0)
            path = os.path.dirname(path) if with_parents else None

    def _charge_reads(self, part: str, size_bytes: int) -> None:
        for file in reversed(list(self._opened)):
            taken = min(size_bytes, file.unread_bytes)
            file.unread_bytes, size_bytes = file.unread_bytes - taken, size_bytes - taken
            if taken and file.path is not None:
                self._add(part, file.path, 0, taken)
            if not size_bytes:
                return
        # Otherwise a file has been read twice, and a link would carry it once.
        if self._may_read_input and not any(file.path for file in list(self._opened)):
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
        if self._is_child:
            self.journal.tell("load", path, requests, size_bytes)
            return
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
        while frame.f_back and frame.f_globals.get("__package__") == files.__name__:
            frame = frame.f_back
        is_code = guards.is_import(frame) or _is_linecache(frame.f_back)
        if is_roosts(frame) and (event != "open" or self._is_child):
            return
        self.settle(part := self._part_at(frame))
        of_machine = guards.machine_use(event, args)
        self._has_started_program |= of_machine == guards.STARTS
        if guards.is_started_by_import(event, frame):
            self.has_effects, self._may_read_input = True, False
            self.import_programs += 1
        elif of_machine:
            self._need(part, f"it {of_machine}", None, True)
        elif what := guards.process_use(event):
            self._need(part, f"it {what}", None, False)
        elif path := guards.temporary_path(event, args):
            self.journal.tell("temporary", path) if self._is_child else self.temporary.append(path)
        elif event in ("open", "sqlite3.connect"):
            self._open(part, event, args, is_code=is_code or is_roosts(frame))
        elif event in guards.OF_DESCRIPTORS:
            self._use_descriptor(part, args[0], guards.descriptor_use(event, args))
        elif event == "import":
            self.imports.append(args[0])
        elif not is_code and (path := _absolute(args[0] or ".")):
            self.has_effects |= event in _CHANGES
            names: list[str] = []
            with suppress(OSError):
                names = os.listdir(path) if event in _LISTINGS else []
            self._add(part, path, 1, sum(len(name) + ENTRY_BYTES for name in names))

    def _use_descriptor(self, part: str, fd: int, what: str | None) -> None:
        with suppress(OSError, ValueError):
            if what is not None and os.path.isfile(path := os.readlink(f"/proc/self/fd/{fd}")):
                self._add(part, path, 1, _size_bytes(path) * (what == "maps"))
                if what != "maps" or fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE:
                    self._need(part, f"it {what} {path}", path, True)

    def _open(self, part: str, event: str, args: tuple[Any, ...], *, is_code: bool) -> None:
        if (path := _absolute(args[0])) is None:
            return
        if event == "open" and not _CODE.search(path):
            self.journal.tell("audited", path) if self._is_child else self._audited.update([path])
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
            self._add(part, path, 1, self._opened[-1].unread_bytes * self._is_child)
            self.has_effects |= access != os.O_RDONLY and not path.startswith("/dev/")
        if event == "sqlite3.connect":
            self._need(part, f"SQLite opens {path}", path, True)
        elif path == "/dev/tty":
            self._need(part, "it opens the terminal", None, True)


def _watch_child(journal: str) -> None:
    """Note the files of a new Python that `multiprocessing` has started."""
    usage = Usage(lambda _: MAIN)
    usage.journal = Journal(journal)
    usage._in_child()
    usage._listen()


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
