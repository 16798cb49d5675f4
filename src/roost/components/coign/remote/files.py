"""One view of the program's files at every site: each path is used where it lives.

No hook of the interpreter's can redirect a file, so the functions of `os` and `open` are replaced.
That happens only under a plan that has paths, or in a profile with `--data`.
"""

from __future__ import annotations

import builtins
import errno
import glob
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, update_wrapper
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakSet

from roost.components.coign.remote.handles import (
    RemoteFile,
    by_descriptor,
    collect_writes,
    open_at,
    traffic,
)
from roost.components.coign.remote.requests import ask, call_for_program, is_roosts, place, stop
from roost.components.coign.remote.view import umask, view
from roost.model.components import CLIENT
from roost.model.split.paths import BLOCK_BYTES, EVERYTHING

_LOOKS = "stat lstat listdir access readlink statvfs listxattr getxattr"
_CHANGES = "mkdir rmdir remove unlink utime chmod chown truncate setxattr"
_ON_DESCRIPTORS = "fstat fsync fdatasync ftruncate fchmod read write lseek pread pwrite"
_FLAGS = {
    "r": 0,
    "w": os.O_CREAT | os.O_TRUNC,
    "a": os.O_CREAT | os.O_APPEND,
    "x": os.O_CREAT | os.O_EXCL,
}
# As on Linux.
_MAX_LINKS = 40

_buffered: WeakSet[Any] = WeakSet()
# Those of `os.open`, which stay open until `os.close` or until `open` takes them over.
_unowned: dict[int, RemoteFile] = {}


def install(cwd: str) -> None:
    """Redirect this process's use of files, as `view` says."""
    # Looking for that folder writes to it.
    tempfile.gettempdir()
    view.enter(cwd)
    own: dict[str, Callable[..., Any]] = {
        **{name: partial(_on_path, name) for name in f"{_LOOKS} {_CHANGES}".split()},
        **{name: partial(_on_paths, name) for name in ("rename", "replace", "link", "symlink")},
        **{name: partial(_on_descriptor, name) for name in _ON_DESCRIPTORS.split()},
        "open": _os_open, "close": _close, "scandir": _scandir, "chdir": _chdir,
        "getcwd": lambda real: view.cwd, "getcwdb": lambda real: os.fsencode(view.cwd),
    }  # fmt: skip
    new = {id(getattr(os, name)): _Redirected(getattr(os, name), how) for name, how in own.items()}
    new[id(builtins.open)] = _Redirected(builtins.open, _open)
    new[id(io.open_code)] = _Redirected(io.open_code, lambda _, path: _open(open, path, "rb"))
    os.supports_follow_symlinks.update(
        [new[id(each)] for each in os.supports_follow_symlinks if id(each) in new]
    )
    # So that `shutil.rmtree` goes by paths.
    vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])
    # A module may have taken one by `from os import`. Importing itself uses those of `posix`.
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name not in ("posix", "_io"):
            found = list(vars(module).items())
            vars(module).update({key: new[id(each)] for key, each in found if id(each) in new})
    # These two also keep some in their classes, as static methods and as default arguments.
    for cls in (each for module in (glob, tempfile) for each in vars(module).values()):
        for name, member in list(vars(cls).items()) if isinstance(cls, type) else ():
            if isinstance(member, staticmethod) and id(member.__func__) in new:
                setattr(cls, name, new[id(member.__func__)])
            elif isinstance(member, FunctionType) and member.__defaults__:
                member.__defaults__ = tuple(new.get(id(e), e) for e in member.__defaults__)


def flush_all() -> None:
    """Python would flush the files that the program has left open only after the links end."""
    for file in list(_buffered):
        with suppress(OSError, ValueError):
            file.flush()
    collect_writes()


class _Redirected:
    """A stand-in for a built-in function, which likewise does not become a method in a class."""

    def __init__(self, real: Callable[..., Any], how: Callable[..., Any]) -> None:
        update_wrapper(self, real)
        self._real, self._how = real, how

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_relative = any(kwargs.get(key) is not None for key in kwargs if key.endswith("dir_fd"))
        if is_relative or is_roosts(sys._getframe(1)):
            return self._real(*args, **kwargs)
        try:
            return self._how(self._real, *args, **kwargs)
        except OSError as error:
            # The traceback is that of the function that this stands for.
            error.__traceback__ = None
            raise

    def __reduce__(self) -> str:
        return self._real.__name__


def _routed(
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
            if target != absolute and view.locate(target)[0] not in (where, *_guessed()):
                # A symbolic link leads to another site's path.
                where, absolute = view.locate(local := target)
            elif where in _guessed():
                where = CLIENT
            elif sees_parents and (nodes := view.leading_to_nodes(absolute)):
                where, sees_parents = min(nodes.values()), False
            else:
                raise
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), os.fspath(path))


def _guessed() -> list[str]:
    """The node of `--storage`. A path that it lacks is the client's."""
    return [node] if (node := view.sites.get(EVERYTHING)) not in (None, CLIENT) else []


def has_copy(path: str) -> bool:
    """Whether the client can use its own file, as plain Python would, where no link serves."""
    return place.name == CLIENT and not traffic.changes and os.path.exists(path)


def _on_path(name: str, real: Any, path: Any = None, *args: Any, **kwargs: Any) -> Any:
    if isinstance(path, int):
        if path in by_descriptor:
            path = by_descriptor[path].path
        else:
            return real(path, *args, **kwargs)

    def there(where: str, absolute: str) -> Any:
        traffic.changes += name in _CHANGES.split()
        given = os.fsencode(absolute) if isinstance(os.fspath(path), bytes) else absolute
        if name == "mkdir":
            return ask(where, _call, name, (given, _masked(*args, **kwargs)), {})
        result = ask(where, _call, name, (given, *args), kwargs)
        traffic.note(absolute, sum(map(len, result)) if name == "listdir" else 0)
        return result

    path = "." if path is None and name == "listdir" else path
    if name == "access" and not _exists(path):
        return False
    if name == "listdir":
        return _listed(path, real, there, lambda name, _: name)
    result = _routed(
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


def _listed(
    path: Any,
    here: Callable[[Any], Any],
    there: Callable[[str, str], Any],
    entry: Callable[[Any, int], Any],
) -> list[Any]:
    """A folder's entries, with one for each node's path in it. `entry` makes those."""
    absolute, added = view.locate(path)[1], {}
    names = view.leading_to_nodes(absolute) if absolute else {}
    try:
        found = _routed(path, here, there)
    except FileNotFoundError:
        if not names or not _exists(path):
            raise
        found = []
    has = {os.fsdecode(each[0] if type(each) is tuple else each) for each in found if names}
    for name in names.keys() - has:
        with suppress(OSError):
            mode = _on_path("stat", os.stat, os.path.join(absolute, name)).st_mode
            added[name] = stat.S_ISDIR(mode) | stat.S_ISREG(mode) << 1
    spelled = os.fsencode if isinstance(os.fspath(path), bytes) else str
    return [*found, *(entry(spelled(name), bits) for name, bits in added.items())]


def _exists(path: Any) -> bool:
    with suppress(OSError):
        return bool(_on_path("lstat", os.lstat, path))
    return False


def _call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return getattr(os, name)(*args, **kwargs)


def _on_paths(name: str, real: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    source = os.fspath(src)
    if name != "symlink":
        where, source = view.locate(src)
        if where != view.locate(dst)[0]:
            return _across_sites(name, src, dst)

    def there(where: str, absolute: str) -> Any:
        traffic.changes += 1
        return ask(where, _call, name, (source, absolute, *args), kwargs)

    def here(local: Any) -> Any:
        return real(src if view.has_cwd else source, local, *args, **kwargs)

    try:
        return _routed(dst, here, there)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(src), os.fspath(dst)
        raise


def _across_sites(name: str, src: Any, dst: Any) -> None:
    """Move a file or a folder, as from a temporary one to its place, by copying it."""
    if name == "link":
        stop(f"os.link cannot join {src} and {dst}, which are at two sites; see --data")
    status = _on_path("lstat", os.lstat, src)
    if stat.S_ISDIR(status.st_mode):
        with suppress(FileNotFoundError):
            _on_path("rmdir", os.rmdir, dst)
        _on_path("mkdir", os.mkdir, dst)
        for each in _on_path("listdir", os.listdir, src):
            _across_sites(name, os.path.join(src, each), os.path.join(dst, each))
    elif stat.S_ISREG(status.st_mode):
        with _open(open, src, "rb") as old, _open(open, dst, "wb") as new:
            new.writelines(iter(partial(old.read, 128 * BLOCK_BYTES), b""))
    else:
        stop(f"{src} is no file or folder, and cannot move to the site of {dst}; see --data")
    _on_path("chmod", os.chmod, dst, stat.S_IMODE(status.st_mode))
    _on_path("utime", os.utime, dst, ns=(status.st_atime_ns, status.st_mtime_ns))
    removal = "rmdir" if stat.S_ISDIR(status.st_mode) else "remove"
    _on_path(removal, getattr(os, removal), src)


def _on_descriptor(name: str, real: Any, fd: Any, *args: Any) -> Any:
    if (file := by_descriptor.get(fd)) is None:
        if name == "write" and fd in (1, 2) and place.is_part:
            place.flush()
            return ask(CLIENT, _call, name, (fd, bytes(*args)), {})
        return real(fd, *args)
    if name == "lseek":
        return file.seek(*args)
    if name in ("read", "write"):
        return getattr(file, name)(*args)
    return file.use(name, *args)


def _os_open(real: Any, path: Any, flags: int, mode: int = 0o777, dir_fd: None = None) -> Any:
    def there(where: str, absolute: str) -> int:
        try:
            file = open_at(where, absolute, flags, mode)
        except IsADirectoryError:
            if flags & os.O_TMPFILE == os.O_TMPFILE:
                # It has no name, so any site's serves.
                return int(real(tempfile.gettempdir(), flags, mode))
            if flags & os.O_ACCMODE != os.O_RDONLY:
                raise
            stop(f"the program opens the folder {absolute}, which is on {where}; see --data")
        _unowned[file.fileno()] = file
        return file.fileno()

    return _routed(path, lambda local: real(local, flags, mode), there)


def _close(real: Any, fd: int) -> None:
    _unowned.pop(fd).close() if fd in _unowned else real(fd)


def _open(
    real: Any,
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    def here(local: Any, opener: Any = opener) -> Any:
        opened = real(local, mode, buffering, encoding, errors, newline, closefd, opener)
        if local is not file:
            getattr(raw := getattr(opened, "buffer", opened), "raw", raw).name = name
        return opened

    def wrapped(raw: RemoteFile) -> Any:
        raw.name, raw.mode = name, f"{kind}b{'+' * ('+' in mode)}"
        if kind == "a":
            raw.seek(0, os.SEEK_END)
        if buffering == 0:
            return raw
        layer = io.BufferedReader if kind == "r" else io.BufferedWriter
        size_bytes = BLOCK_BYTES if kind == "r" else 8 * BLOCK_BYTES
        opened: Any = (io.BufferedRandom if "+" in mode else layer)(raw, size_bytes)
        if "b" not in mode:
            opened = io.TextIOWrapper(opened, encoding, errors, newline, buffering == 1)
            opened.mode = mode
        _buffered.add(opened)
        return opened

    kinds = [letter for letter in mode if letter in _FLAGS]
    if len(kinds) != 1:
        return real(file, mode)
    name, kind = file if isinstance(file, int) else os.fspath(file), kinds[0]
    flags = _FLAGS[kind] | (os.O_RDWR if "+" in mode else os.O_WRONLY * (kind != "r"))
    has_opener = opener and not isinstance(file, int)
    fd = call_for_program(opener, name, flags | os.O_CLOEXEC) if has_opener else file
    if not isinstance(fd, int):
        return _routed(file, here, lambda at, path: wrapped(open_at(at, path, flags, 0o666)))
    if fd == 0 and place.name != CLIENT:
        return wrapped(RemoteFile(CLIENT, "", None, os.O_RDONLY))
    if fd in by_descriptor:
        return wrapped(_unowned.pop(fd) if fd in _unowned else by_descriptor[fd])
    return here(file, opener and (lambda *_: fd))


def _chdir(real: Any, path: Any) -> None:
    if place.is_part:
        stop(f"a part on {place.name} changes the working directory; put it at the client by --at")
    if isinstance(path, int):
        real(path)
        view.enter(os.getcwd())
    elif stat.S_ISDIR(_on_path("stat", os.stat, path).st_mode):
        view.enter(_routed(path, os.path.realpath, lambda at, path: ask(at, _real_path, path)))
    else:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path))


def _real_path(path: str) -> str:
    return os.path.realpath(path, strict=True)


def _scandir(real: Any, path: Any = None) -> Any:
    def there(where: str, absolute: str) -> list[tuple[str, int]]:
        entries = ask(where, _scan, absolute)
        traffic.note(absolute, sum(len(name) for name, _ in entries))
        return entries

    if isinstance(path := "." if path is None else path, int):
        return real(path)
    entries = _listed(path, _scan, there, lambda name, bits: (name, bits))
    return _Listing(_Entry(os.fspath(path), *each) for each in entries)


def _scan(path: str) -> list[tuple[str, int]]:
    """A folder's names, each with bits for a folder (1), a file (2) and a link (4)."""
    with os.scandir(path) as entries:
        return [(e.name, e.is_dir() | e.is_file() << 1 | e.is_symlink() << 2) for e in entries]


class _Listing:
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> _Listing:
        return self

    __enter__ = __iter__

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


class _Entry:
    def __init__(self, folder: Any, name: str, bits: int) -> None:
        self.name = os.fsencode(name) if isinstance(folder, bytes) else name
        self.path, self._bits = os.path.join(folder, self.name), bits

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return (follow_symlinks or not self.is_symlink()) and self._is(1, stat.S_ISDIR)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return (follow_symlinks or not self.is_symlink()) and self._is(2, stat.S_ISREG)

    def _is(self, bit: int, has_mode: Callable[[int], bool]) -> bool:
        if self._bits == 4:
            # A link to nothing at its own site may lead to another site's path.
            with suppress(OSError):
                return has_mode(self.stat().st_mode)
        return bool(self._bits & bit)

    def is_symlink(self) -> bool:
        return bool(self._bits & 4)

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return _on_path("stat", os.stat, self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return int(self.stat(follow_symlinks=False).st_ino)
