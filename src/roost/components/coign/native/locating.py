"""Which site has the answer for a path that native code names."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from roost.components.coign.native.seccomp import HeldCall
from roost.components.coign.native.terms import Terms
from roost.components.coign.remote.files import storage
from roost.components.coign.remote.files.listing import listdir
from roost.components.coign.remote.files.routing import at_its_site, call_os
from roost.components.coign.remote.machines import inode_mark, mounts_id, real_path
from roost.components.coign.remote.requests import ask, place
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT
from roost.model.split.paths import is_inside, site_of


class Found(NamedTuple):
    where: str
    # At that site, to which a symbolic link may have led.
    path: str
    status: os.stat_result


class Locator:
    """In a guard, whose `view` has the sites of its terms."""

    def __init__(self, terms: Terms, mirror_root: str) -> None:
        self._terms, self._root = terms, mirror_root

    def meant(self, path: str) -> str:
        """The path that the program means by one that may lead through the mirror."""
        root = self._root
        return path[len(root) :] or "/" if is_inside(path, root) else path

    def walks_into_mirror(self, call: HeldCall, paths: list[str]) -> bool:
        """Whether it comes to the mirror from outside, as `rm -r /tmp/*` would.

        That must fail, since a path in the mirror stands for a real one.
        """
        root = self._root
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
        return all(map(self.is_own, paths))

    def is_own(self, path: str) -> bool:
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

    def find(self, given: str, *, follows_link: bool) -> Found:
        name, path = "stat" if follows_link else "lstat", self.meant(given)
        if any(is_inside(path, each) for each in self._terms.package_folders):
            with suppress(OSError):
                return Found(place.name, path, getattr(os, name)(path))
        found: Found = at_its_site(
            path,
            lambda local: Found(place.name, local, getattr(os, name)(local)),
            lambda where, far: Found(where, far, ask(where, call_os, name, (far,), {})),
            sees_parents=True,
            follows_link=follows_link,
        )
        return found

    def is_here(self, found: Found, *, is_written: bool) -> bool:
        """Whether this machine's own entry at that path can answer."""
        where, path, theirs = found
        if stat.S_ISDIR(theirs.st_mode):
            path = os.path.normpath(path)
        if where == place.name:
            if stat.S_ISDIR(theirs.st_mode) and place.name != CLIENT and storage.client_has(path):
                return len(listdir(os.listdir, path)) == len(os.listdir(path))
            return not self._lacks_names(path)
        if _has_same_mounts(where):
            return True
        with suppress(OSError):
            ours = os.stat(path, follow_symlinks=not stat.S_ISLNK(theirs.st_mode))
            if (ours.st_ino, ours.st_ctime_ns) == (theirs.st_ino, theirs.st_ctime_ns):
                return not self._lacks_names(path)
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


@cache
def _has_same_mounts(where: str) -> bool:
    return ask(where, mounts_id) == mounts_id()


def is_shared(path: str, where: str) -> bool:
    """Whether both sites have the very same file, or else its folder, as they can with NFS."""
    if where == place.name or _has_same_mounts(where):
        return True
    path = path if os.path.exists(path) else os.path.dirname(path)
    # Another process may change it meanwhile.
    before = inode_mark(path)
    return before is not None and ask(where, inode_mark, path) in (before, inode_mark(path))
