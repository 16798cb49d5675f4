"""Listing a folder at its site, together with the paths in it that live on nodes."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from roost.components.coign.remote.files import storage
from roost.components.coign.remote.files.routing import (
    at_its_site,
    call_os,
    exists,
    on_path,
    spelled_like,
)
from roost.components.coign.remote.handles import (
    traffic,
)
from roost.components.coign.remote.requests import ask
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT


def listdir(real: Any, path: Any = None) -> Any:
    def there(where: str, absolute: str) -> Any:
        names = ask(where, call_os, "listdir", (spelled_like(path, absolute),), {})
        traffic.note(absolute, sum(map(len, names)))
        return names

    if isinstance(path := "." if path is None else path, int):
        return real(path)
    return _listed(path, real, there, lambda name, _: name)


def scandir(real: Any, path: Any = None) -> Any:
    def there(where: str, absolute: str) -> list[tuple[str, int]]:
        entries = ask(where, _scan, absolute)
        traffic.note(absolute, sum(len(name) for name, _ in entries))
        return entries

    if isinstance(path := "." if path is None else path, int):
        return real(path)
    entries = _listed(path, _scan, there, lambda name, bits: (name, bits))
    return _Listing(_Entry(os.fspath(path), *each) for each in entries)


def _listed(
    path: Any,
    here: Callable[[Any], Any],
    there: Callable[[str, str], Any],
    entry: Callable[[Any, int], Any],
) -> list[Any]:
    """A folder's entries, with those that other sites have in it. `entry` makes those."""
    absolute, added = view.locate(path)[1], dict[str, int]()
    names = view.leading_to_nodes(absolute) if absolute else {}
    try:
        found = at_its_site(path, here, there)
    except FileNotFoundError:
        if not names or not exists(path):
            raise
        found = []
    if storage.client_has(absolute):
        with suppress(OSError):
            added = dict(ask(CLIENT, _scan, absolute))
    has = {os.fsdecode(e[0] if type(e) is tuple else e) for e in found} if names or added else set()
    added = {name: bits for name, bits in added.items() if name not in has}
    for name in names.keys() - has:
        with suppress(OSError):
            mode = on_path("stat", os.stat, os.path.join(absolute, name)).st_mode
            added[name] = stat.S_ISDIR(mode) | stat.S_ISREG(mode) << 1
    return [*found, *(entry(spelled_like(path, name), bits) for name, bits in added.items())]


def _scan(path: str) -> list[tuple[str, int]]:
    """A folder's names, each with bits for a folder (1), a file (2) and a link (4)."""
    with os.scandir(path) as entries:
        return [(e.name, e.is_dir() | e.is_file() << 1 | e.is_symlink() << 2) for e in entries]


class _Listing:
    """Stands for the iterator that `os.scandir` returns."""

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
    """Stands for an `os.DirEntry`, with the bits that `_scan` gives."""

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
        return on_path("stat", os.stat, self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return int(self.stat(follow_symlinks=False).st_ino)
