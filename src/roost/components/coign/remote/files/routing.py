"""Using a path at the site where it lives."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from roost.components.coign.remote.handles import (
    by_descriptor,
    collect_writes,
    traffic,
)
from roost.components.coign.remote.requests import ask, place, stop
from roost.components.coign.remote.view import umask, view
from roost.model.components import CLIENT
from roost.model.split.paths import EVERYTHING

# The functions of `os` that take one path.
LOOKS = ("stat", "lstat", "access", "readlink", "statvfs", "listxattr", "getxattr")
CHANGES = ("mkdir", "rmdir", "remove", "unlink", "utime", "chmod", "chown", "truncate", "setxattr")
# As on Linux.
_MAX_LINKS = 40


def at_its_site(
    path: Any,
    here: Callable[[Any], Any],
    there: Callable[[str, str], Any],
    *,
    sees_parents: bool = False,
) -> Any:
    """Use a path at its site. Errors name it as the program did.

    If it `sees_parents`, a folder that leads to a node's path is that node's, unless it is here.
    """
    collect_writes()
    where, absolute = view.locate(path)
    local = path if view.has_cwd else absolute
    for _ in range(_MAX_LINKS):
        try:
            return here(local) if where == place.name else there(where, absolute)
        except OSError as error:
            named, error.filename = error.filename, os.fspath(path)
            if error.errno != errno.ENOENT or not absolute:
                raise
            target = os.path.realpath(absolute) if where == place.name else named or absolute
            if target != absolute and view.locate(target)[0] not in (where, *_storage_node()):
                # A symbolic link leads to another site's path.
                where, absolute = view.locate(local := target)
            elif where in _storage_node():
                where = CLIENT
            elif sees_parents and (nodes := view.leading_to_nodes(absolute)):
                where, sees_parents = min(nodes.values()), False
            else:
                raise
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), os.fspath(path))


def _storage_node() -> list[str]:
    """The node of `--storage`. A path that it lacks is the client's."""
    return [node] if (node := view.sites.get(EVERYTHING)) not in (None, CLIENT) else []


def has_copy(path: str) -> bool:
    """Whether the client can use its own file, as plain Python would, where no link serves."""
    return place.name == CLIENT and not traffic.changes and os.path.exists(path)


def on_path(name: str, real: Any, path: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Call the function of `os` with that name at the site of its path."""
    if isinstance(path, int):
        if path in by_descriptor:
            path = by_descriptor[path].path
        else:
            return real(path, *args, **kwargs)

    def there(where: str, absolute: str) -> Any:
        traffic.changes += name in CHANGES
        given = os.fsencode(absolute) if isinstance(os.fspath(path), bytes) else absolute
        if name == "mkdir":
            return ask(where, call_os, name, (given, _masked(*args, **kwargs)), {})
        result = ask(where, call_os, name, (given, *args), kwargs)
        traffic.note(absolute, 0)
        return result

    if name == "access" and not exists(path):
        return False
    result = at_its_site(
        path,
        lambda local: real(local, *args, **kwargs),
        there,
        sees_parents=name in ("stat", "lstat", "access"),
    )
    if name == "readlink":
        _note_link(os.path.normpath(view.locate(path)[1]), os.fsdecode(result))
    return result


def _masked(mode: int = 0o777, dir_fd: None = None) -> int:
    return mode & ~umask()


def _note_link(path: str, target: str) -> None:
    """Give a node the target of its folder, if that is a link, so that its real path works."""
    if where := dict(view.on_nodes()).get(path):
        view.sites.setdefault(os.path.normpath(os.path.join(os.path.dirname(path), target)), where)


def exists(path: Any) -> bool:
    with suppress(OSError):
        return bool(on_path("lstat", os.lstat, path))
    return False


def call_os(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return getattr(os, name)(*args, **kwargs)


def chdir(real: Any, path: Any) -> None:
    if place.is_part:
        stop(f"a part on {place.name} changes the working directory; put it at the client by --at")
    if isinstance(path, int):
        real(path)
        view.enter(os.getcwd())
    elif stat.S_ISDIR(on_path("stat", os.stat, path).st_mode):
        view.enter(at_its_site(path, os.path.realpath, lambda at, path: ask(at, _real_path, path)))
    else:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path))


def _real_path(path: str) -> str:
    return os.path.realpath(path, strict=True)
