"""Answers native code's use of paths, so that it finds the files that Python would.

It has another site's file as a copy. All else that it does to a path is done at that path's site.
"""

from __future__ import annotations

import errno
import os
import stat
import threading
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from roost.components.coign.native.mirror import Mirror, has_same_content, owner
from roost.components.coign.native.outputs import Outputs
from roost.components.coign.native.seccomp import HeldCall, perform
from roost.components.coign.native.syscalls import Use
from roost.components.coign.native.terms import Terms
from roost.components.coign.remote.files import storage
from roost.components.coign.remote.files.listing import listdir
from roost.components.coign.remote.files.renaming import on_two_paths
from roost.components.coign.remote.files.routing import at_its_site, call_os
from roost.components.coign.remote.machines import inode_mark, mounts_id, real_path
from roost.components.coign.remote.requests import ask, place, stop
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT
from roost.model.split.paths import is_inside, site_of


class _Found(NamedTuple):
    where: str
    # At that site, to which a symbolic link may have led.
    path: str
    status: os.stat_result


class Files:
    """In a guard, whose `view` has the sites of its terms."""

    def __init__(self, terms: Terms, mirror: Mirror) -> None:
        self._terms, self._mirror, self._outputs = terms, mirror, Outputs(mirror)
        self._lock = threading.Lock()
        # Empty folders that stand for another site's on this disk, for as long as the run lasts.
        self._made_folders: list[str] = []

    def meant(self, path: str) -> str:
        """The path that the program means by one that may lead through the mirror."""
        root = self._mirror.root
        return path[len(root) :] or "/" if is_inside(path, root) else path

    def walks_into_mirror(self, call: HeldCall, paths: list[str]) -> bool:
        """Whether it comes to the mirror from outside, as `rm -r /tmp/*` would.

        That must fail, since a path in the mirror stands for a real one.
        """
        root = self._mirror.root
        if not any(root in os.path.normpath(path) for path in paths):
            return False
        return any(is_inside(os.path.normpath(path), root) for path in call.paths(self.meant))

    def note_temporary(self, path: str) -> None:
        """Leave to this site what Python has made in its temporary folder."""
        if os.path.dirname(path) == self._terms.temporary_folder:
            view.sites.setdefault(path, None)

    def is_answered_here(self, call: HeldCall, paths: list[str]) -> bool:
        """Whether the kernel's own answer is right, as the guard can tell without asking."""
        if call.is_removal and any(map(_may_hide_clients, paths)):
            return False
        return all(map(self._is_own, paths))

    def _is_own(self, path: str) -> bool:
        if self.meant(path) != path:
            return False
        if (where := site_of(normal := os.path.normpath(path), view.sites)) is None:
            return True
        if where != place.name:
            is_package = any(is_inside(normal, each) for each in self._terms.package_folders)
            return is_package and os.path.lexists(path)
        if (real := real_path(path)) is None:
            return self._is_missing_everywhere(normal) and view.locate(path)[1] == path
        if _may_hide_clients(normal) and os.path.isdir(real):
            return False
        may_be_copy = real != normal and place.name == CLIENT and bool(view.copies)
        return not may_be_copy and not self._lacks_names(normal)

    def answer(self, call: HeldCall, paths: list[str]) -> None:
        """Answer a call that is not `is_answered_here`. Raises the OSError that it is to get."""
        flags = call.open_flags
        self.send_outputs()
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            # Libraries then make a file that has a name.
            call.fail(errno.ENOTSUP)
        elif call.use in (Use.CREATE, Use.CHANGE):
            self._change(call, paths)
        elif flags & (os.O_ACCMODE | os.O_CREAT):
            self._write(call, paths[0])
        else:
            self._read(call, paths[0], self._find(paths[0], follows_link=call.follows_link))

    @property
    def has_copies(self) -> bool:
        return bool(self._mirror.lent or self._outputs.unfinished)

    def send_outputs(self, *, is_last: bool = False) -> list[str]:
        """Returns the paths of those that are still open."""
        with self._lock:
            self._outputs.send(is_last=is_last)
            return [each.file.path for each in self._outputs.unfinished]

    def recheck(self) -> None:
        with self._lock:
            self._mirror.recheck()

    def _read(self, call: HeldCall, given: str, found: _Found) -> None:
        where, path, status = found
        is_here = self._is_here(found, is_written=bool(call.open_flags & os.O_ACCMODE))
        if is_here and self.meant(given) == given and _is_same_file(given, path, call):
            call.allow()
        elif call.use == Use.ATTRIBUTES:
            call.fail(errno.ENOTSUP)
        elif call.use == Use.WATCH:
            stop(f"native code on {place.name} watches {path}, which is {owner(where)}")
        elif call.use == Use.RUN:
            if self.meant(given) != given or not has_same_content(path, where, status):
                stop(f"the program starts {path} on {place.name}, and that file is on {where}")
            call.allow()
        elif call.use == Use.ENTER:
            self._enter(call, given, found)
        elif is_here:
            _answer_from(call, path)
        else:
            with self._lock:
                _answer_from(call, self._mirrored(call, found))

    def _mirrored(self, call: HeldCall, found: _Found) -> str:
        path, mode = os.path.normpath(found.path), found.status.st_mode
        local = self._mirror.entry(path, found.status)
        if call.use == Use.OPEN and stat.S_ISDIR(mode):
            self._mirror.list_folder(path)
            self._mirror.entry(path, found.status)
        elif call.use == Use.OPEN and stat.S_ISREG(mode) and not call.open_flags & os.O_DIRECTORY:
            self._mirror.lend(path, found.where, found.status)
        elif call.use == Use.OPEN and not stat.S_ISLNK(mode) and not stat.S_ISREG(mode):
            stop(f"native code on {place.name} opens {path}, a pipe or device of {found.where}")
        return local

    def _enter(self, call: HeldCall, given: str, found: _Found) -> None:
        """No guard can change a process's folder, so the kernel has to find one by that name."""
        if not stat.S_ISDIR(found.status.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, "")
        if self.meant(given) != given:
            with self._lock:
                self._mirror.entry(os.path.normpath(found.path), found.status)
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
        if _is_shared(path, where) and self.meant(given) == given and path == given:
            call.allow()
        elif _is_shared(path, where):
            _give_file(call, os.open(path, flags, call.permissions))
        elif status is None or is_anew or os.path.normpath(path) in self._outputs.made:
            with self._lock:
                _give_file(call, self._outputs.open(path, where, flags, call.permissions))
        else:
            # A database is opened so even to be read. If its copy is changed, the program stops.
            self._read(call, given, _Found(where, path, status))

    def _change(self, call: HeldCall, paths: list[str]) -> None:
        targets = [
            self._target(call, given, may_create=call.use == Use.CREATE or at > 0)
            for at, given in enumerate(paths)
        ]
        meant, sites = [path for _, path, _ in targets], {where for where, _, _ in targets}
        has_copy = call.is_removal and storage.client_has(meant[0])
        if (
            meant == paths
            and not has_copy
            and all(_is_shared(path, where) for where, path, _ in targets)
        ):
            call.allow()
            return
        if len(sites) == 1:
            ask(where := sites.pop(), perform, call.name, values := call.with_paths(*meant))
            if has_copy and where != CLIENT:
                # As `storage.repeat_on_copy` does for Python.
                with suppress(OSError):
                    ask(CLIENT, perform, call.name, values)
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
        if self._is_own(given):
            return place.name, given, None
        if "/__pycache__/" in f"{given}/" and view.locate(self.meant(given))[0] != place.name:
            # Another Python's bytecode is not worth sending, and it does without.
            raise OSError(errno.EROFS, "")
        try:
            return self._find(given, follows_link=call.follows_link)
        except FileNotFoundError:
            if not may_create:
                raise
        path = view.locate(self.meant(given))[1]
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
        return self._find(folder, follows_link=True).where

    def _find(self, given: str, *, follows_link: bool) -> _Found:
        name, path = "stat" if follows_link else "lstat", self.meant(given)
        if any(is_inside(path, each) for each in self._terms.package_folders):
            with suppress(OSError):
                return _Found(place.name, path, getattr(os, name)(path))
        found: _Found = at_its_site(
            path,
            lambda local: _Found(place.name, local, getattr(os, name)(local)),
            lambda where, far: _Found(where, far, ask(where, call_os, name, (far,), {})),
            sees_parents=True,
            follows_link=follows_link,
        )
        return found

    def _is_here(self, found: _Found, *, is_written: bool) -> bool:
        """Whether this machine's own entry at that path can answer."""
        where, path, theirs = found
        if where == place.name:
            if stat.S_ISDIR(theirs.st_mode) and place.name != CLIENT and storage.client_has(path):
                return len(listdir(os.listdir, path)) == len(os.listdir(path))
            return not self._lacks_names(os.path.normpath(path))
        if _has_same_mounts(where):
            return True
        with suppress(OSError):
            ours = os.stat(path, follow_symlinks=not stat.S_ISLNK(theirs.st_mode))
            if (ours.st_ino, ours.st_ctime_ns) == (theirs.st_ino, theirs.st_ctime_ns):
                return not self._lacks_names(os.path.normpath(path))
            # As rsync tells a copy.
            is_copy = (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
            return is_copy and stat.S_ISREG(ours.st_mode) and not is_written
        return False

    def _lacks_names(self, folder: str) -> bool:
        """Whether the way to a node's path is missing in this machine's folder."""
        names = view.leading_to_nodes(folder)
        return not all(os.path.lexists(f"{folder}/{name}") for name in names)

    def _is_missing_everywhere(self, path: str) -> bool:
        """Of one of this site's own paths, which does not exist here."""
        is_storage = storage.node() == place.name
        return not (is_storage or view.leading_to_nodes(path) or os.path.realpath(path) != path)


def _may_hide_clients(path: str) -> bool:
    """Whether this is the node of `--storage`, and the client may have that path of its too."""
    is_ours = storage.node() == place.name == site_of(os.path.normpath(path), view.sites)
    return is_ours and not storage.is_only_there(path)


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


@cache
def _has_same_mounts(where: str) -> bool:
    return ask(where, mounts_id) == mounts_id()


def _is_shared(path: str, where: str) -> bool:
    """Whether both sites have the very same file, or else its folder, as they can with NFS."""
    if where == place.name or _has_same_mounts(where):
        return True
    path = path if os.path.exists(path) else os.path.dirname(path)
    # Another process may change it meanwhile.
    before = inode_mark(path)
    return before is not None and ask(where, inode_mark, path) in (before, inode_mark(path))
