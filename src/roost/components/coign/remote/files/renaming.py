"""Renaming and linking, whose two paths may live at different sites."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from roost.components.coign.remote.files import storage
from roost.components.coign.remote.files.listing import listdir
from roost.components.coign.remote.files.opening import (
    open_file,
)
from roost.components.coign.remote.files.routing import (
    at_its_site,
    call_os,
    exists,
    on_path,
)
from roost.components.coign.remote.handles import (
    traffic,
)
from roost.components.coign.remote.requests import ask, place, stop
from roost.components.coign.remote.view import view
from roost.model.split.paths import BLOCK_BYTES


def on_two_paths(name: str, real: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a function of `os` that takes two paths, such as `rename`, at their site."""
    try:
        if name == "symlink":
            _site_for(dst, lambda where, path: _call(where, name, src, path, args, kwargs))
            return
        (where, source), (other, target) = _site_for(src), _site_for(dst)
        if storage.node() in (where, other) and not exists(dst):
            # A new name can be at either site, if that has its folder.
            has_folder = ask(where, os.path.isdir, os.path.dirname(target))
            other = where if has_folder and view.locate(dst)[0] == storage.node() else other
        if where != other:
            _across_sites(name, src, dst)
            return
        has_copy = name != "link" and storage.has_two(source)
        _call(where, name, source, target, args, kwargs)
        if has_copy:
            storage.repeat_on_copy(call_os, name, (source, target), {})
    except OSError as error:
        error.filename, error.filename2 = os.fspath(src), os.fspath(dst)
        raise


def _call(where: str, name: str, src: Any, dst: str, args: Any, kwargs: Any) -> None:
    traffic.changes += 1
    ask(where, call_os, name, (os.fspath(src), dst, *args), kwargs)


def _site_for(path: Any, use: Callable[[str, str], Any] | None = None) -> Any:
    """Where an entry is or would be, and its absolute path; or else what `use` makes of them."""

    def found(where: str, absolute: str) -> Any:
        if use is not None:
            return use(where, absolute)
        ask(where, call_os, "stat", (os.path.dirname(absolute.rstrip("/")) or "/",), {})
        return where, absolute

    return at_its_site(
        path,
        lambda local: found(place.name, os.path.join(view.cwd, os.fsdecode(local))),
        found,
        follows_link=False,
        may_create=True,
    )


def _across_sites(name: str, src: Any, dst: Any) -> None:
    """Move a file or a folder, as from a temporary one to its place, by copying it."""
    if name == "link":
        stop(f"os.link cannot join {src} and {dst}, which are at two sites; see --data")
    status = on_path("lstat", os.lstat, src)
    if stat.S_ISDIR(status.st_mode):
        with suppress(FileNotFoundError):
            on_path("rmdir", os.rmdir, dst)
        on_path("mkdir", os.mkdir, dst)
        for each in listdir(os.listdir, src):
            _across_sites(name, os.path.join(src, each), os.path.join(dst, each))
    elif stat.S_ISREG(status.st_mode):
        with open_file(open, src, "rb") as old, open_file(open, dst, "wb") as new:
            new.writelines(iter(partial(old.read, 128 * BLOCK_BYTES), b""))
    else:
        stop(f"{src} is no file or folder, and cannot move to the site of {dst}; see --data")
    on_path("chmod", os.chmod, dst, stat.S_IMODE(status.st_mode))
    on_path("utime", os.utime, dst, ns=(status.st_atime_ns, status.st_mtime_ns))
    removal = "rmdir" if stat.S_ISDIR(status.st_mode) else "remove"
    on_path(removal, getattr(os, removal), src)
