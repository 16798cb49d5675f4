"""Stops a script that runs whole on a node before a C library opens the wrong file there.

Such a library passes Python by, and would take the node's file for another site's. So the kernel
reports each opening to the script's host, which lets it happen only if the answer is the same.
"""

from __future__ import annotations

import hashlib
import os
import re
import socket
import sys
from contextlib import suppress
from functools import lru_cache

from roost.components.coign.remote import seccomp
from roost.components.coign.remote.requests import sent, stop
from roost.components.coign.remote.surroundings import STAND_IN, Surroundings, inode_mark
from roost.components.coign.remote.view import common_folders
from roost.model.components import CLIENT
from roost.model.split.paths import EVERYTHING, is_inside, site_of

# Where libraries find their own settings, data and caches.
_SYSTEM_FOLDERS = ("/bin", "/etc", "/lib", "/lib64", "/nix", "/run", "/usr", "/var/cache")
_CACHE_FOLDERS = ("~/.cache", "~/.nv")
# `modules.py` decides where code comes from.
_CODE = re.compile(r"/__pycache__/|\.(py|pyc|so[.0-9]*)$")
MAX_DIGESTS = 4096


def report_to_host(fd: int) -> None:
    """In the script's process: have its openings reported on the socket with that descriptor."""
    with socket.socket(fileno=fd) as host:
        if (reports := seccomp.start_reporting()) is not None:
            socket.send_fds(host, [b"."], [reports])
            os.close(reports)


def guard(script: socket.socket, given: Surroundings, node: str, scratch: str) -> None:
    """In the host: check each opening that the script's process reports, until that has ended."""
    with script:
        fds = socket.recv_fds(script, 1, 1)[1]
    checker = _Checker(given, node, scratch)
    for fd in fds:
        try:
            for opening in seccomp.openings(fd):
                if cause := checker.why_wrong(opening):
                    sent(CLIENT, stop, (cause,))
                    return
        finally:
            # All further openings then fail.
            os.close(fd)


class _Checker:
    def __init__(self, given: Surroundings, node: str, scratch: str) -> None:
        self._node, self._stand_in = node, os.path.join(scratch, STAND_IN)
        packages = (each for each in sys.path if each.endswith("-packages"))
        own = (*_SYSTEM_FOLDERS, sys.prefix, sys.base_prefix, *packages, scratch)
        home = given.variables.get("HOME", "/")
        caches = (os.path.normpath(each.replace("~", home)) for each in _CACHE_FOLDERS)
        # By path: its site, or None for one that each site has for itself.
        self._sites: dict[str, str | None] = dict.fromkeys((*own, *caches, *common_folders()))
        sites = given.sites or {}
        self._sites |= {os.path.realpath(path): node for path in sites if sites[path] == node}
        self._sites |= sites
        named = filter(None, map(given.variables.get, ("TMPDIR", "TEMP", "TMP")))
        self._temporary_folders = {"/tmp", "/var/tmp", *map(os.path.normpath, named)}

    def why_wrong(self, opening: seccomp.Opening) -> str | None:
        """The error for an opening whose file differs from the one that the program means."""
        local, flags = opening.path, opening.flags
        path = os.path.normpath(local.removeprefix(self._stand_in) or "/")
        is_private = flags & os.O_EXCL and not opening.mode & 0o077
        if is_private and os.path.dirname(path) in self._temporary_folders:
            # As `mkstemp` and `mkdtemp` make them.
            self._sites[path] = None
        if opening.is_mkdir or flags & os.O_DIRECTORY or _CODE.search(path):
            return None
        is_write = bool(flags & (os.O_ACCMODE | os.O_CREAT))
        where = self._site_of(path, local, is_write)
        if where in (None, self._node) or not _is_python(opening.thread_id):
            return None
        if _is_shared(local, where, path):
            return None
        if not is_write and sent(where, _content, (path,)) == (True, _content(local)):
            return None
        owner = "the client's" if where == CLIENT else f"{where}'s"
        return (
            f"a C library {'writes' if is_write else 'reads'} {path} on {self._node}, and that "
            f"path is {owner}; give it a file that Python has opened, or plan again with --data "
            f"for that path or with --at main={where}"
        )

    def _site_of(self, path: str, local: str, is_write: bool) -> str | None:
        if (where := site_of(path, self._sites)) != self._node:
            real = os.path.realpath(local)
            # A symbolic link may lead into the node's own data, or to a library.
            is_link = real != os.path.normpath(local) and not is_inside(real, self._stand_in)
            return site_of(real, self._sites) if is_link else where
        # The node of `--storage` has only the paths that exist there.
        needed = os.path.dirname(path) if is_write else path
        is_missing = where == self._sites.get(EVERYTHING) and not os.path.exists(needed)
        return CLIENT if is_missing else where


def _is_python(thread_id: int) -> bool:
    """Whether it is the script's. Another program runs there only if `--at` has allowed that."""
    with suppress(OSError):
        return os.path.samefile(f"/proc/{thread_id}/exe", "/proc/self/exe")
    return False


def _is_shared(local: str, where: str, path: str) -> bool:
    """Whether both sites have the very same file, or else its folder, as they can with NFS."""
    if not os.path.exists(local):
        local, path = os.path.dirname(local), os.path.dirname(path)
    # Another process may change it meanwhile.
    before = inode_mark(local)
    return sent(where, inode_mark, (path,))[1] in (before, inode_mark(local))


def _content(path: str) -> bytes | bool:
    """The digest of a regular file that can be read, or else whether the path exists."""
    with suppress(OSError):
        if os.path.isfile(path):
            return _digest(path, os.stat(path).st_ctime_ns)
    return os.path.exists(path)


@lru_cache(MAX_DIGESTS)
def _digest(path: str, changed_at_ns: int) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
