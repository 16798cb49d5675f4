"""Using a path at the site where it lives."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from roost.components.coign.native.marking import SEND, ask_guard
from roost.components.coign.remote.files import storage
from roost.components.coign.remote.handles import (
    by_descriptor,
    collect_writes,
    traffic,
)
from roost.components.coign.remote.machines import real_path
from roost.components.coign.remote.requests import ask, place, stop
from roost.components.coign.remote.view import umask, view
from roost.model.components import CLIENT
from roost.model.split.paths import is_inside

# The functions of `os` that take one path.
LOOKS = ("stat", "lstat", "access", "readlink", "statvfs", "listxattr", "getxattr")
CHANGES = ("mkdir", "rmdir", "remove", "unlink", "utime", "chmod", "chown", "truncate", "setxattr")
_REMOVALS = ("rmdir", "remove", "unlink")
_OF_THE_LINK = ("lstat", "readlink", "mkdir", *_REMOVALS)
# As on Linux.
_MAX_LINKS = 40


def at_its_site(
    path: Any,
    here: Callable[[Any], Any],
    there: Callable[[str, str], Any],
    *,
    sees_parents: bool = False,
    follows_link: bool = True,
    may_create: bool = False,
) -> Any:
    """Use a path at its site. Errors name it as the program did.

    If it `sees_parents`, a folder that leads to a node's path is that node's, unless it is here.
    """
    collect_writes()
    where, first = view.locate(path)
    is_as_given = view.has_cwd and first.endswith(os.fsdecode(path))
    if may_create and storage.is_clients_alone(where, first):
        where = CLIENT
    # The sites at which to try, each with the path there. The list grows as it is gone through.
    tries = [(where, first)]
    for where, absolute in tries:
        if len(tries) > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), os.fspath(path))
        meant = _behind_copy(absolute, follows_link) if where == CLIENT else None
        if meant is not None and meant not in tries:
            tries.append(meant)
            continue
        try:
            if where != place.name:
                ask_guard(SEND + absolute)
                return there(where, absolute)
            return here(path if is_as_given and absolute == first else spelled_like(path, absolute))
        except OSError as error:
            named, error.filename = error.filename, os.fspath(path)
            if error.errno != errno.ENOENT or not absolute:
                raise
        target = _link_target(absolute) if where == place.name else named or absolute
        more = _elsewhere(where, absolute, target, sees_parents=sees_parents)
        tries += [each for each in more if each not in tries]
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))


def _link_target(missing: str) -> str:
    """As `os.path.realpath`, which looks at each folder on the way and is slow under a guard."""
    folder, name = os.path.split(missing)
    if (real := real_path(folder)) is None or os.path.islink(missing):
        return os.path.realpath(missing)
    return os.path.normpath(os.path.join(real, name))


def _elsewhere(
    where: str, absolute: str, target: str, *, sees_parents: bool
) -> Iterator[tuple[str, str]]:
    """Where else a path may be, which is missing at that site and leads to `target` there."""
    is_link = target not in (absolute, os.path.normpath(absolute))
    if is_link and view.locate(target)[0] != where:
        yield view.locate(target)
    elif is_link and where == storage.node():
        yield CLIENT, target
    if where == storage.node() and not storage.is_only_there(absolute):
        yield CLIENT, absolute
    if sees_parents and (nodes := view.leading_to_nodes(absolute)):
        yield min(nodes.values()), absolute


def spelled_like(path: Any, text: str) -> str | bytes:
    """The text as bytes, if the program has given that path so."""
    return os.fsencode(text) if isinstance(os.fspath(path), bytes) else text


def _behind_copy(absolute: str, follows_link: bool) -> tuple[str, str] | None:
    """The site and path meant by a link of the client's that leads to its copy of a node's path."""
    if not view.copies or not absolute or absolute.startswith(("/dev/", "/proc/")):
        return None
    folder, name = (absolute, "") if follows_link else os.path.split(absolute)
    real = os.path.normpath(os.path.join(ask(CLIENT, os.path.realpath, folder), name))
    for copy, path in view.copies.items():
        if is_inside(real, copy) and real != os.path.normpath(absolute):
            return view.locate(os.path.normpath(os.path.join(path, os.path.relpath(real, copy))))
    return None


def on_path(name: str, real: Any, path: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Call the function of `os` with that name at the site of its path."""
    if isinstance(path, int):
        if path in by_descriptor:
            path = by_descriptor[path].path
        else:
            return real(path, *args, **kwargs)

    def there(where: str, absolute: str) -> Any:
        traffic.changes += name in CHANGES
        given = spelled_like(path, absolute)
        if name == "mkdir":
            return ask(where, call_os, name, (given, _masked(*args, **kwargs)), {})
        result = ask(where, call_os, name, (given, *args), kwargs)
        traffic.note(absolute, 0)
        return result

    if name == "access" and not exists(path):
        return False
    has_copy = name in _REMOVALS and storage.has_two(view.locate(path)[1])
    result = at_its_site(
        path,
        lambda local: real(local, *args, **kwargs),
        there,
        sees_parents=name in ("stat", "lstat", "access"),
        follows_link=name not in _OF_THE_LINK and kwargs.get("follow_symlinks", True),
        may_create=name == "mkdir",
    )
    if has_copy:
        storage.repeat_on_copy(call_os, name, (view.locate(path)[1],), {})
    if name == "readlink":
        _note_link(os.path.normpath(view.locate(path)[1]), os.fsdecode(result))
    return result


def _masked(mode: int = 0o777, dir_fd: None = None) -> int:
    return mode & ~umask()


def _note_link(path: str, target: str) -> None:
    """Give a node the target of its folder, if that is a link, so that its real path works."""
    if where := view.on_nodes.get(path):
        view.add(os.path.normpath(os.path.join(os.path.dirname(path), target)), where)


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
        view.enter(
            at_its_site(path, os.path.realpath, lambda at, path: ask(at, _strict_real_path, path))
        )
    else:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path))


def _strict_real_path(path: str) -> str:
    return os.path.realpath(path, strict=True)
