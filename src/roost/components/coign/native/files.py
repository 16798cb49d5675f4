"""Answers native code's use of paths, so that it finds the files that Python would.

It has another site's file as a copy. All else that it does to a path is done at that path's site.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import threading
from contextlib import suppress

from roost.components.coign.native.locating import Found, Locator, is_shared
from roost.components.coign.native.mirror import Mirror, has_same_content, owner
from roost.components.coign.native.outputs import Outputs
from roost.components.coign.native.seccomp import HeldCall, perform
from roost.components.coign.native.syscalls import Use
from roost.components.coign.remote.files import storage
from roost.components.coign.remote.files.renaming import on_two_paths
from roost.components.coign.remote.machines import real_path
from roost.components.coign.remote.requests import ask, place, stop
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT
from roost.model.split.paths import is_inside


class Files:
    def __init__(self, locator: Locator, mirror: Mirror) -> None:
        self._locator, self._mirror, self._outputs = locator, mirror, Outputs(mirror)
        self._lock = threading.Lock()
        # Empty folders that stand for another site's on this disk, for as long as the run lasts.
        self._made_folders: list[str] = []

    def answer(self, call: HeldCall, paths: list[str]) -> None:
        """Answer a call that is not `is_answered_here`. Raises the OSError that it is to get."""
        flags = call.open_flags
        self.send_outputs(paths[0])
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            # Libraries then make a file that has a name.
            call.fail(errno.ENOTSUP)
        elif call.use == Use.LOCK:
            self._await_lock(call, paths[0])
        elif call.use in (Use.CREATE, Use.CHANGE):
            self._change(call, paths)
        elif flags & (os.O_ACCMODE | os.O_CREAT):
            self._write(call, paths[0])
        else:
            self._read(call, paths[0], self._locator.find(paths[0], follows_link=call.follows_link))

    @property
    def has_copies(self) -> bool:
        return bool(self._mirror.lent or self._outputs.unfinished)

    def send_outputs(self, about_to_use: str | None = None) -> list[str]:
        """Returns the paths of those that are still open."""
        with self._lock:
            self._outputs.send(about_to_use)
            return [each.file.path for each in self._outputs.unfinished.values()]

    def recheck(self) -> None:
        with self._lock:
            self._mirror.recheck()

    def _await_lock(self, call: HeldCall, given: str) -> None:
        """Let it lock a copy only if nobody has locked the file itself."""
        if self._locator.meant(given) != given and call.argument("k") != fcntl.LOCK_UN:
            with suppress(FileNotFoundError):
                where, path, _ = self._locator.find(given, follows_link=False)
                ask(where, _try_lock, path, call.argument("k") % 2**32)
        call.allow()

    def _read(self, call: HeldCall, given: str, found: Found) -> None:
        where, path, status = found
        is_here = self._locator.is_here(found, is_written=bool(call.open_flags & os.O_ACCMODE))
        if is_here and self._locator.meant(given) == given and _is_same_file(given, path, call):
            call.allow()
        elif call.use == Use.ATTRIBUTES:
            call.fail(errno.ENOTSUP)
        elif call.use == Use.WATCH:
            stop(f"native code on {place.name} watches {path}, which is {owner(where)}")
        elif call.use == Use.RUN:
            if self._locator.meant(given) != given or not has_same_content(path, where, status):
                stop(f"the program starts {path} on {place.name}, and that file is {owner(where)}")
            call.allow()
        elif call.use == Use.ENTER:
            self._enter(call, given, found)
        elif is_here:
            _answer_from(call, path)
        else:
            with self._lock:
                _answer_from(call, self._mirrored(call, found))

    def _mirrored(self, call: HeldCall, found: Found) -> str:
        path, mode = os.path.normpath(found.path), found.status.st_mode
        local = self._mirror.entry(path, found.where, found.status)
        if call.use == Use.OPEN and stat.S_ISDIR(mode):
            self._mirror.list_folder(path)
            self._mirror.entry(path, found.where, found.status)
        elif call.use == Use.OPEN and stat.S_ISREG(mode) and not call.open_flags & os.O_DIRECTORY:
            self._mirror.lend(path, found.where, found.status)
        elif call.use == Use.OPEN and not stat.S_ISLNK(mode) and not stat.S_ISREG(mode):
            stop(f"native code on {place.name} opens {path}, a pipe or device of another site's")
        return local

    def _enter(self, call: HeldCall, given: str, found: Found) -> None:
        """No guard can change a process's folder, so the kernel has to find one by that name."""
        if not stat.S_ISDIR(found.status.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, "")
        if self._locator.meant(given) != given:
            with self._lock:
                self._mirror.entry(os.path.normpath(found.path), found.where, found.status)
        try:
            self._make_folders(os.path.normpath(given))
        except OSError as error:
            stop(
                f"native code on {place.name} enters {found.path}, which is {owner(found.where)}, "
                f"and no empty folder can stand for it: {error}"
            )
        call.allow()

    def _make_folders(self, path: str) -> None:
        if not os.path.isdir(path):
            self._make_folders(os.path.dirname(path))
            os.makedirs(path, exist_ok=True)
            self._made_folders.append(path)

    def remove_folders(self, within: str = "/") -> None:
        """Remove those that were made for native code to enter."""
        for path in [each for each in reversed(self._made_folders) if is_inside(each, within)]:
            with suppress(OSError, ValueError):
                self._made_folders.remove(path)
                os.rmdir(path)

    def _write(self, call: HeldCall, given: str) -> None:
        flags = call.open_flags
        where, path, status = self._target(call, given, may_create=bool(flags & os.O_CREAT))
        is_anew = flags & (os.O_TRUNC | os.O_APPEND | os.O_EXCL) or not (status and status.st_size)
        if is_shared(path, where) and self._locator.meant(given) == given and path == given:
            call.allow()
        elif is_shared(path, where):
            _give_file(call, os.open(path, flags, call.permissions))
        elif status is None or is_anew or os.path.normpath(path) in self._outputs.made:
            with self._lock:
                _give_file(call, self._outputs.open(path, where, flags, call.permissions))
        else:
            # A database is opened so even to be read. If its copy is changed, the program stops.
            self._read(call, given, Found(where, path, status))

    def _change(self, call: HeldCall, paths: list[str]) -> None:
        targets = [
            self._target(call, given, may_create=call.use == Use.CREATE or at > 0)
            for at, given in enumerate(paths)
        ]
        meant, sites = [path for _, path, _ in targets], {where for where, _, _ in targets}
        has_copy = call.is_removal and storage.has_two(meant[0])
        if (
            meant == paths
            and not has_copy
            and all(is_shared(path, where) for where, path, _ in targets)
        ):
            call.allow()
            return
        if len(sites) == 1:
            ask(sites.pop(), perform, call.name, values := call.with_paths(*meant))
            if has_copy:
                storage.repeat_on_copy(perform, call.name, values)
        elif call.name == "renameat2" and call.argument("f"):
            # Programs then check for themselves, as on a file system that lacks these flags.
            raise OSError(errno.EINVAL, "")
        else:
            on_two_paths("link" if "link" in call.name else "rename", None, *meant)
        if call.is_removal:
            self.remove_folders(os.path.normpath(meant[0]))
        call.give(b"", 0)

    def _target(
        self, call: HeldCall, given: str, *, may_create: bool
    ) -> tuple[str, str, os.stat_result | None]:
        """The site of a path that is to be changed, its path there, and its status if it exists."""
        if self._locator.is_own(given):
            return place.name, given, None
        if (
            "/__pycache__/" in f"{given}/"
            and view.locate(self._locator.meant(given))[0] != place.name
        ):
            # Another Python's bytecode is not worth sending, and it does without.
            raise OSError(errno.EROFS, "")
        try:
            return self._locator.find(given, follows_link=call.follows_link)
        except FileNotFoundError:
            if not may_create:
                raise
        path = view.locate(self._locator.meant(given))[1]
        return self._site_of_new(os.path.normpath(path)), path, None

    def _site_of_new(self, path: str) -> str:
        """Where a file would be made. Raises FileNotFoundError if its folder is nowhere."""
        folder, where = os.path.dirname(path), view.locate(path)[0]
        if where == storage.node():
            # What the node of `--storage` lacks is the client's, so either may make a file.
            where = place.name if place.name == CLIENT else where
            if where == place.name and os.path.isdir(folder) and folder not in self._made_folders:
                return where
        elif where != view.locate(folder)[0]:
            return where
        return self._locator.find(folder, follows_link=True).where


def _try_lock(path: str, operation: int) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, operation)
    finally:
        os.close(fd)


def _answer_from(call: HeldCall, local: str) -> None:
    if call.use != Use.OPEN:
        call.repeat(local)
        return
    # The kernel hands on no descriptor of O_PATH.
    _give_file(call, os.open(local, call.open_flags & ~(os.O_CREAT | os.O_PATH | os.O_DIRECT)))


def _give_file(call: HeldCall, fd: int) -> None:
    try:
        call.give_file(fd)
    finally:
        os.close(fd)


def _is_same_file(given: str, path: str, call: HeldCall) -> bool:
    """Whether the kernel gets to that path by itself."""
    return given == path or real_path(given, call.follows_link) == real_path(path)
