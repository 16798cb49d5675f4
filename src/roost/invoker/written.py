"""The files that one app's functions have written, as they pass from version to version.

Each version has a folder of its own, so that a call reads its own version's files. A written file
is in one folder at a time. While several versions are loaded, the others have a symbolic link to
it, and when its version goes it is renamed into the newest. A hard link would not do: SQLite, for
one, would keep a journal beside each name.

A folder that no version uses stays for as long as it has a written file that no other can take,
because none is loaded or because each has a file of its own by that name. Everything here blocks.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

# In a link's target, between the folder and the file. It tells Roost's links from a function's.
_MARK = "/././"


class Listing(msgspec.Struct):
    """What a folder held before any function ran in it. It is stored beside the folder."""

    # The working directory within the folder.
    cwd: str
    # By path from there: when each file was last changed, in nanoseconds. Directories have 0.
    own: dict[bytes, int]


class _Contents(NamedTuple):
    # Written files, with when each was last changed.
    files: dict[str, int]
    directories: list[str]
    # Roost's links, with their targets.
    links: dict[str, str]


@dataclass(eq=False)
class Folder:
    root: Path
    cwd: Path
    own: dict[str, int]
    # What it has been given a link to or a directory for, with when that file was last changed.
    given: dict[str, int] = field(default_factory=dict)

    @classmethod
    def record(cls, root: Path, cwd: str) -> "Folder":
        """Note that all that is in the folder now is the version's own."""
        own = {
            path: 0 if entry.is_dir(follow_symlinks=False) else _changed_ns(entry)
            for path, entry in _walk(root / cwd)
        }
        listing = Listing(cwd, {os.fsencode(path): ns for path, ns in own.items()})
        with listing_file(root).open("wb") as file:
            file.write(msgspec.msgpack.encode(listing))
            # Without it, a loss of power would leave no way to tell what was written.
            file.flush()
            os.fsync(file.fileno())
        return cls(root, root / cwd, own)

    @classmethod
    def read(cls, root: Path) -> "Folder":
        listing = msgspec.msgpack.decode(listing_file(root).read_bytes(), type=Listing)
        return cls(root, root / listing.cwd, {os.fsdecode(p): ns for p, ns in listing.own.items()})

    def delete(self) -> None:
        listing_file(self.root).unlink(missing_ok=True)
        shutil.rmtree(self.root, ignore_errors=True)

    def contents(self) -> _Contents:
        found = _Contents({}, [], {})
        for path, entry in _walk(self.cwd):
            # A function may delete a file at any moment.
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    found.directories.extend([] if path in self.own else [path])
                elif entry.is_symlink() and _MARK in (target := os.readlink(entry)):
                    found.links[path] = target
                elif (changed_ns := _changed_ns(entry)) != self.own.get(path):
                    found.files[path] = changed_ns
        return found


def listing_file(root: Path) -> Path:
    return root.with_name(f"{root.name}.own")


def pass_on(loaded: Sequence[Folder], unused: Sequence[Folder]) -> list[Folder]:
    """Show every written file in each loaded folder, of which the newest is the last.

    Deletes the unused folders that have nothing left to pass on, and returns the others.
    """
    folders = [*unused, *loaded]
    contents = {folder: folder.contents() for folder in folders}
    if sum(_finish_renames(folder, contents[folder]) for folder in folders):
        contents = {folder: folder.contents() for folder in folders}
    for source in folders:
        for path in contents[source].directories:
            source.given.setdefault(path, 0)
            for folder in loaded:
                if path not in folder.given:
                    folder.given[path] = 0
                    with suppress(OSError):
                        (folder.cwd / path).mkdir()
    for path in {path for each in contents.values() for path in (*each.files, *each.links)}:
        # What cannot be moved stays where it is, as when a version has a file for its directory.
        with suppress(OSError):
            _pass_on_file(path, contents, loaded)
    kept = []
    for folder in unused:
        folder.given.clear()
        if contents[folder].files or (contents[folder].directories and not loaded):
            kept.append(folder)
            continue
        folder.delete()
        if loaded:
            # A process may have followed a link, and still know a file by its old path.
            with suppress(OSError):
                folder.root.symlink_to(loaded[-1].root)
    return kept


def _pass_on_file(path: str, contents: dict[Folder, _Contents], loaded: Sequence[Folder]) -> None:
    holders = [folder for folder, each in contents.items() if path in each.files]
    holder = max(reversed(holders), key=lambda folder: contents[folder].files[path], default=None)
    changed_ns = contents[holder].files[path] if holder else 0
    if holder is None or any(
        path not in each.files and path not in each.links and folder.given.get(path) == changed_ns
        for folder, each in contents.items()
    ):
        # A function has deleted the file, or a link to it.
        for folder, each in contents.items():
            folder.given.pop(path, None)
            if path in each.files or path in each.links:
                (folder.cwd / path).unlink(missing_ok=True)
                each.files.pop(path, None)
        return
    takers = [folder for folder in loaded if path not in folder.own or folder in holders]
    if holder not in loaded and takers:
        (takers[-1].cwd / path).parent.mkdir(parents=True, exist_ok=True)
        (holder.cwd / path).replace(takers[-1].cwd / path)
        del contents[holder].files[path]
        holder = takers[-1]
    holder.given.pop(path, None)
    target = f"{holder.cwd}{_MARK}{path}"
    for folder, each in contents.items():
        if folder is not holder and folder in takers:
            if each.links.get(path) != target:
                _link(folder.cwd / path, target, replacing=path in each.files or path in each.links)
            folder.given[path] = changed_ns
        elif folder is not holder and path in each.files:
            # An older copy.
            (folder.cwd / path).unlink(missing_ok=True)
            del each.files[path]


def _finish_renames(folder: Folder, contents: _Contents) -> int:
    """Where a function has renamed a link, move the file itself there. Returns how many."""
    renamed = {p: target for p, target in contents.links.items() if target.partition(_MARK)[2] != p}
    for path, target in renamed.items():
        with suppress(OSError):
            if target.partition(_MARK)[2] in contents.links:
                # The link was copied, since it is still under its own name too.
                (folder.cwd / path).unlink()
                shutil.copy2(target, folder.cwd / path)
            else:
                os.replace(target, folder.cwd / path)
    return len(renamed)


def _link(path: Path, target: str, *, replacing: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not replacing:
        path.symlink_to(target)
        return
    draft = path.with_name(f".roost-{os.urandom(4).hex()}")
    draft.symlink_to(target)
    draft.replace(path)


def _walk(top: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each entry but bytecode, with its path from `top`. A directory precedes what is in it."""
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for entry in list(os.scandir(top / prefix)):
                if entry.name != "__pycache__":
                    yield prefix + entry.name, entry
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{prefix}{entry.name}/")


def _changed_ns(entry: os.DirEntry[str]) -> int:
    return entry.stat(follow_symlinks=False).st_mtime_ns
