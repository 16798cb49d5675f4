"""Keeps the notes from which the invoker deletes a killed call's temporary files.

Python's files are noted one by one as `tempfile` makes them, so `tempfile.gettempdir()` stays the
place where programs meet. Other programs cannot be watched so, and get a folder as their `TMPDIR`.
That is set beneath `os.environ`, which goes on showing the variables that the app was given.

The notes and the folder are made at first need, which spares most workers half a millisecond.
"""

from __future__ import annotations

import fcntl
import os
import posix
from _thread import RLock
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial, wraps
from time import time_ns
from typing import Any

from roost.sdk.context import context
from roost.sdk.loading.patching import patch_on_import
from roost.wire.workers import temporary
from roost.worker.child_site import sitecustomize

# The path of a Unix socket has at most 107 bytes, and programs make theirs two levels down.
_MAX_FOLDER_BYTES = 48
# Each call that adds to the children's folder costs a listing of it, so a full one is replaced.
_MAX_KEPT_NAMES = 256
_CHANGED = (b"TMPDIR", b"PYTHONPATH")


class TemporaryFiles:
    def __init__(self) -> None:
        self._notes = self._folder = ""
        self._notes_fd = self._folder_fd = -1
        self._size_bytes = self._folder_ns = 0
        self._has_children = False
        self._lock = RLock()

    def watch(self) -> None:
        """Call this before the app is imported, which may take the functions by name."""
        os.register_at_fork(before=self._expect_child)
        starts = partial(self._wrap, self._starting)
        patch_on_import(
            {
                "tempfile": lambda module: sitecustomize.patch_tempfile(module, self._note),
                "os": lambda module: starts(module, "system", "posix_spawn", "posix_spawnp"),
                "subprocess": lambda module: starts(module.Popen, "__init__"),
                # For `multiprocessing` and its relatives.
                "_posixsubprocess": lambda module: starts(module, "fork_exec"),
            }
        )

    def begin(self, notes: str) -> None:
        """Start attributing new temporary files to calls. `notes` is the file that lists them."""
        self._notes = notes
        self._given = os.environb.get(b"TMPDIR", b"")

    def keep(self, running: Collection[int] = ()) -> None:
        """Keep all files made so far, as a call ends, except those of the calls still `running`."""
        if self._notes_fd < 0:
            return
        try:
            if posix.lseek(self._notes_fd, 0, os.SEEK_END) != self._size_bytes or (
                self._folder and posix.fstat(self._folder_fd).st_mtime_ns != self._folder_ns
            ):
                self._write(lambda call: call in running)
        except OSError:
            # Notes that cannot be renewed would condemn this call's files.
            with suppress(OSError):
                os.unlink(self._notes)

    def _note(self, path: str) -> None:
        if self._notes:
            # On a full disk calls still run.
            with self._lock, suppress(OSError):
                self._open_notes()
            sitecustomize.append_note(self._notes, context.task_call_id.get() or 0, path)

    def _open_notes(self) -> None:
        if self._notes_fd < 0:
            self._notes_fd = posix.open(self._notes, os.O_RDONLY | os.O_CREAT, 0o600)
            # Whatever the call's umask.
            os.chmod(self._notes_fd, 0o600)

    def _expect_child(self) -> None:
        if not self._notes:
            return
        with self._lock, suppress(OSError):
            if not self._has_children:
                self._has_children = True
                self._open_notes()
                self._shown = {name: os.environb.get(name, b"") for name in _CHANGED}
                self._wrap(self._following, os, "putenv", "unsetenv")
                self._make_folder()
                self._write(lambda _: True)

    @staticmethod
    def _wrap(wrapper: Callable[[Any], Callable[..., Any]], owner: object, *names: str) -> None:
        for name in names:
            function = getattr(owner, name)
            wrapped = wraps(function)(wrapper(function))
            if owner is os:
                # Pickle finds a function by this, and would find the original in `posix`.
                wrapped.__module__ = "os"
            setattr(owner, name, wrapped)

    def _starting(self, start: Callable[..., object]) -> Callable[..., object]:
        def started(*args: object, **kwargs: object) -> object:
            self._expect_child()
            return start(*args, **kwargs)

        return started

    def _following(self, change: Callable[..., None]) -> Callable[..., None]:
        """`os.environ` sets variables through the functions that this wraps."""

        def changed(name: str | bytes, *value: str | bytes) -> None:
            change(name, *value)
            if (name := os.fsencode(name)) in self._shown:
                self._shown[name] = os.fsencode(*value) if value else b""
                self._export()

        return changed

    def _export(self) -> None:
        if not self._folder:
            return
        path = filter(None, (os.fsencode(sitecustomize.FOLDER), self._shown[b"PYTHONPATH"]))
        told = (self._notes, self._folder, os.fsdecode(self._given))
        posix.putenv("PYTHONPATH", b":".join(path))
        posix.putenv(sitecustomize.VARIABLE, "\n".join(told))
        # A call that chooses a place for its children has its way.
        if self._shown[b"TMPDIR"] == self._given:
            posix.putenv("TMPDIR", self._folder)

    def _make_folder(self) -> None:
        shared = os.path.abspath(os.fsdecode(self._given) or "/tmp")
        folder = os.path.join(shared, f"{temporary.PREFIX}{os.urandom(4).hex()}")
        if len(os.fsencode(folder)) > _MAX_FOLDER_BYTES or "\n" in folder + self._notes:
            return
        os.mkdir(folder)
        # Like the one that it stands in for, since a child may change its user.
        os.chmod(folder, os.stat(shared).st_mode & 0o1777)
        fd = posix.open(folder, os.O_RDONLY)
        if self._folder:
            posix.close(self._folder_fd)
        self._folder, self._folder_fd = folder, fd
        # systemd's cleaner passes over a folder that is locked.
        fcntl.flock(fd, fcntl.LOCK_SH)
        self._export()

    def _write(self, is_running: Callable[[int], bool]) -> None:
        names: list[str] = []
        if self._folder:
            if not os.path.isdir(self._folder) or len(os.listdir(self._folder)) > _MAX_KEPT_NAMES:
                self._make_folder()
            # The clock of file times is too coarse to show a change that follows at once.
            earlier_ns = time_ns() - 2 * 10**9
            os.utime(self._folder_fd, ns=(earlier_ns, earlier_ns))
            self._folder_ns = posix.fstat(self._folder_fd).st_mtime_ns
            names = os.listdir(self._folder)
        with open(self._notes, "r+b") as file:
            made = [each for each in temporary.read(file.read()).made if is_running(each[0])]
            data = temporary.write(temporary.Notes(self._folder, names, made))
            file.seek(0)
            file.write(data)
            # Not to nothing first, which has ext4 write the file out as it is closed.
            file.truncate()
        # Notes of running calls are to be looked at again when the next one ends.
        self._size_bytes = -1 if made else len(data)


temporary_files = TemporaryFiles()
