"""Renaming and linking, whose two paths may live at different sites."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from functools import partial
from typing import Any

from roost.components.coign.remote.files.listing import listdir
from roost.components.coign.remote.files.opening import (
    open_file,
)
from roost.components.coign.remote.files.routing import (
    at_its_site,
    call_os,
    on_path,
)
from roost.components.coign.remote.handles import (
    traffic,
)
from roost.components.coign.remote.requests import ask, stop
from roost.components.coign.remote.view import view
from roost.model.split.paths import BLOCK_BYTES


def on_two_paths(name: str, real: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a function of `os` that takes two paths, such as `rename`, at their site."""
    source = os.fspath(src)
    if name != "symlink":
        where, source = view.locate(src)
        if where != view.locate(dst)[0]:
            return _across_sites(name, src, dst)

    def there(where: str, absolute: str) -> Any:
        traffic.changes += 1
        return ask(where, call_os, name, (source, absolute, *args), kwargs)

    def here(local: Any) -> Any:
        return real(src if view.has_cwd else source, local, *args, **kwargs)

    try:
        return at_its_site(dst, here, there)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(src), os.fspath(dst)
        raise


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
