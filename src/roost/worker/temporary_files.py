"""Keeps the notes from which the invoker deletes a killed call's temporary files.

Python's files are noted one by one as `tempfile` makes them, so `tempfile.gettempdir()` stays the
place where programs meet. Other programs cannot be watched so, and get a folder as their `TMPDIR`.
That is set beneath `os.environ`, which goes on showing the variables that the app was given.
"""

from __future__ import annotations

import fcntl
import os
import posix
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import wraps

from roost.sdk.context import context
from roost.sdk.patching import patch_on_import
from roost.wire import temporary
from roost.worker.child_site import sitecustomize

# The path of a Unix socket has at most 107 bytes, and programs make theirs two levels down.
_MAX_FOLDER_BYTES = 48
# Each call that adds to the children's folder costs a listing of it, so a full one is replaced.
_MAX_KEPT_NAMES = 256

_notes: str | None = None


def watch_tempfile() -> None:
    """Call this before the app is imported, which may take the functions by name."""
    patch_on_import({"tempfile": lambda module: sitecustomize.patch_tempfile(module, _note)})


def _note(path: str) -> None:
    if _notes is not None:
        sitecustomize.append_note(_notes, context.task_call_id.get() or 0, path)


class TemporaryFiles:
    def __init__(self, notes: str) -> None:
        """Raises OSError."""
        global _notes
        self._notes = notes
        self._notes_fd = posix.open(notes, os.O_RDONLY | os.O_CREAT, 0o600)
        self._folder, self._folder_fd = "", -1
        self._shown = {name: os.environ.get(name, "") for name in ("TMPDIR", "PYTHONPATH")}
        self._given = self._shown["TMPDIR"]
        self._make_folder()
        self._write(())
        os.putenv, os.unsetenv = self._follow(os.putenv), self._follow(os.unsetenv)
        _notes = notes

    def keep(self, running: Collection[int] = ()) -> None:
        """A call has ended, so all that was made stays, but for the files of these other calls."""
        try:
            is_touched = self._folder_fd >= 0 and posix.fstat(self._folder_fd).st_mtime_ns
            if is_touched or posix.lseek(self._notes_fd, 0, os.SEEK_END) != self._size_bytes:
                self._write(running)
        except OSError:
            # Notes that cannot be renewed would condemn this call's files.
            with suppress(OSError):
                os.unlink(self._notes)

    def _follow(self, change: Callable[..., None]) -> Callable[..., None]:
        """`os.environ` sets variables through the functions that this wraps."""

        @wraps(change)
        def changed(name: str | bytes, *value: str | bytes) -> None:
            change(name, *value)
            if (name := os.fsdecode(name)) in self._shown:
                self._shown[name] = os.fsdecode(*value) if value else ""
                self._export()

        return changed

    def _export(self) -> None:
        if not self._folder:
            return
        path = filter(None, (sitecustomize.FOLDER, self._shown["PYTHONPATH"]))
        posix.putenv("PYTHONPATH", ":".join(path))
        posix.putenv(sitecustomize.VARIABLE, f"{self._notes}\n{self._folder}\n{self._given}")
        # A call that chooses a place for its children has its way.
        if self._shown["TMPDIR"] == self._given:
            posix.putenv("TMPDIR", self._folder)

    def _make_folder(self) -> None:
        shared = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
        folder = os.path.join(os.path.abspath(shared), f"{temporary.PREFIX}{os.urandom(4).hex()}")
        if len(os.fsencode(folder)) > _MAX_FOLDER_BYTES or "\n" in folder + self._notes:
            return
        try:
            os.mkdir(folder)
        except OSError:
            return
        if self._folder_fd >= 0:
            posix.close(self._folder_fd)
        self._folder, self._folder_fd = folder, posix.open(folder, os.O_RDONLY)
        # Like the one that it stands in for, since a child may change its user.
        os.chmod(self._folder_fd, os.stat(shared).st_mode & 0o1777)
        # systemd's cleaner passes over a folder that is locked.
        fcntl.flock(self._folder_fd, fcntl.LOCK_SH)
        self._export()

    def _write(self, running: Collection[int]) -> None:
        names: list[str] = []
        if self._folder:
            if not os.path.isdir(self._folder) or len(os.listdir(self._folder)) > _MAX_KEPT_NAMES:
                self._make_folder()
            # The clock of file times is too coarse to show a change, except from this.
            os.utime(self._folder_fd, ns=(0, 0))
            names = os.listdir(self._folder_fd)
        with open(self._notes, "r+b") as file:
            made = temporary.read(file.read()).made if running else []
            still = [(call, path) for call, path in made if call in running]
            data = temporary.write(temporary.Notes(self._folder, names, still))
            file.seek(0)
            file.truncate()
            file.write(data)
        self._size_bytes = len(data)
