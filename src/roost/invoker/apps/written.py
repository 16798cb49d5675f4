"""The files that one app's functions have written, as they pass from version to version.

Each version has a folder of its own, so that a call reads its own version's files. While several
versions are loaded, each has a hard link to a written file, so a function can move it as any other.
An SQLite database is in one folder at a time, and the others have a symbolic link to it, since
SQLite would keep a journal beside each hard link.

A file that a version shipped counts as written once a function changes it. Its base is the hash of
what was shipped, and it passes only to versions that ship the same, or nothing by that name.

A folder that no version uses stays for as long as it has a written file that no other can take,
because none is loaded or because each ships another file by that name. Everything here blocks.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from roost.host.files import write_private
from roost.invoker.apps.databases import JOURNAL_SUFFIXES, is_database, lock_database

# In a link's target, between the folder and the file. It tells Roost's links from a function's.
_MARK = "/././"
# The coarsest step of any file system's clock.
_TICK_NS = 2 * 10**9


class Listing(msgspec.Struct):
    """What a folder held before any function ran in it. It is stored beside the folder."""

    # The working directory within the folder.
    cwd: str
    # By path from there: when each file was last changed, in nanoseconds. Directories have 0.
    own: dict[bytes, int]
    # By path: the base of each of those, and of each changed file that it took from another.
    bases: dict[bytes, bytes] = {}
    # The format's version. A listing of a later one is unreadable, so its folder is left alone.
    version: Literal[1] = 1


class _File(NamedTuple):
    changed_ns: int
    inode: int


class _Contents(NamedTuple):
    # Written files. A database's journals count as part of it.
    files: dict[str, _File]
    directories: list[str]
    # Roost's symbolic links, with their targets.
    links: dict[str, str]
    # The version's own files that are no longer there.
    deleted: set[str]


@dataclass(eq=False)
class Folder:
    root: Path
    cwd: Path
    own: dict[str, int]
    bases: dict[str, bytes]
    # The files that it shares by hard links, as they were at the last pass.
    shared: dict[str, _File] = field(default_factory=dict)
    # The paths at which it has had the same file as the others, so that a change there replaces it.
    agreed: set[str] = field(default_factory=set)
    known_directories: set[str] = field(default_factory=set)
    # Whether the last pass left a database here because a transaction was writing to it.
    has_busy_database: bool = False

    @classmethod
    def record(cls, root: Path, cwd: str) -> "Folder":
        """Note that all that is in the folder now is the version's own."""
        folder = cls(root, root / cwd, {}, {})
        for path, entry in _walk(folder.cwd):
            folder.own[path] = 0 if entry.is_dir(follow_symlinks=False) else _file(entry).changed_ns
            folder.bases[path] = _base(entry)
        folder.save()
        return folder

    @classmethod
    def read(cls, root: Path) -> "Folder":
        listing = msgspec.msgpack.decode(listing_file(root).read_bytes(), type=Listing)
        own = {os.fsdecode(path): ns for path, ns in listing.own.items()}
        bases = {os.fsdecode(path): base for path, base in listing.bases.items()}
        return cls(root, root / listing.cwd, own, bases)

    def save(self) -> None:
        listing = Listing(
            str(self.cwd.relative_to(self.root)),
            {os.fsencode(path): ns for path, ns in self.own.items()},
            {os.fsencode(path): base for path, base in self.bases.items() if base},
        )
        # Without the sync, a loss of power would leave no way to tell what was written.
        write_private(listing_file(self.root), msgspec.msgpack.encode(listing), sync=True)

    def retire(self, successor: "Folder | None") -> Path:
        """Rename the folder for deletion and return its new path. The old leads to `successor`."""
        listing_file(self.root).unlink(missing_ok=True)
        trash = self.root.with_name(f"{self.root.name}.trash")
        with suppress(OSError):
            self.root.rename(trash)
            # A process may have followed a link, and still know a file by its old path.
            if successor is not None:
                self.root.symlink_to(successor.root)
        return trash

    def contents(self) -> _Contents:
        found = _Contents({}, [], {}, {path for path, ns in self.own.items() if ns})
        for path, entry in _walk(self.cwd):
            found.deleted.discard(path)
            # A function may delete a file at any moment.
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    found.directories.extend([] if path in self.own else [path])
                elif entry.is_symlink() and _MARK in (target := os.readlink(entry)):
                    found.links[path] = target
                elif (file := _file(entry)).changed_ns != self.own.get(path):
                    found.files[path] = file
        for journal in [path for path in found.files if path.endswith(JOURNAL_SUFFIXES)]:
            if journal.rpartition("-")[0] in found.links:
                # It belongs to a connection that knows a moved database by this path.
                del found.files[journal]
                continue
            with suppress(FileNotFoundError):
                self._fold_journal(journal, found.files)
        return found

    def _fold_journal(self, journal: str, files: dict[str, _File]) -> None:
        path = journal.rpartition("-")[0]
        if not is_database(self.cwd / path):
            return
        changed_ns = files.pop(journal).changed_ns
        file = _file(self.cwd / path)
        if file.changed_ns == self.own.get(path):
            # All its changes are in the journal so far. It must count as written from now on.
            os.utime(self.cwd / path, ns=(file.changed_ns - _TICK_NS,) * 2)
        files[path] = file._replace(changed_ns=max(changed_ns, files.get(path, file).changed_ns))

    def set_aside(self, path: str) -> None:
        """Keep a written file under a new name, since another version has made one by this name."""
        aside = f"{path}.conflict-{os.urandom(4).hex()}"
        for suffix in ("", *JOURNAL_SUFFIXES) if is_database(self.cwd / path) else ("",):
            with suppress(FileNotFoundError):
                (self.cwd / (path + suffix)).rename(self.cwd / (aside + suffix))

    def has_deleted(self, path: str, file: _File) -> bool:
        """Whether a function deleted this folder's link to a file that is unchanged since."""
        if (shared := self.shared.get(path)) is None or shared.inode != file.inode:
            return False
        try:
            return shared == file or _file((self.cwd / path).parent).changed_ns >= file.changed_ns
        except FileNotFoundError:
            return True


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
    if _set_conflicts_aside(contents):
        contents = {folder: folder.contents() for folder in folders}
    for source in folders:
        for path in contents[source].directories:
            source.known_directories.add(path)
            for folder in loaded:
                if path not in folder.known_directories:
                    folder.known_directories.add(path)
                    with suppress(OSError):
                        (folder.cwd / path).mkdir()
    _adopt_bases(contents, loaded)
    for folder in unused:
        folder.has_busy_database = False
    # A moved database stays locked until its old path leads to its new folder.
    with ExitStack() as locks:
        for path, base in {
            (path, folder.bases.get(path, b""))
            for folder, each in contents.items()
            for path in (*each.files, *each.links, *each.deleted)
        }:
            alike = {f: each for f, each in contents.items() if f.bases.get(path, b"") == base}
            # What cannot be moved stays where it is, as when a version has a file for a directory.
            with suppress(OSError):
                _pass_on_file(path, alike, [each for each in loaded if each in alike], locks)
        kept = [
            folder
            for folder in unused
            if (left := contents[folder]).files
            or ((left.directories or left.deleted) and not loaded)
        ]
        successor = loaded[-1] if loaded else None
        trash = [folder.retire(successor) for folder in unused if folder not in kept]
    for folder in kept:
        folder.shared.clear()
    for root in trash:
        shutil.rmtree(root, ignore_errors=True)
    return kept


def _set_conflicts_aside(contents: dict[Folder, _Contents]) -> bool:
    """Where versions have each written their own file by one name, leave it to the latest."""
    copies: dict[tuple[str, bytes], list[tuple[_File, Folder]]] = {}
    for folder, each in contents.items():
        for path, file in each.files.items():
            copies.setdefault((path, folder.bases.get(path, b"")), []).append((file, folder))
    found = False
    for (path, _), rivals in copies.items():
        latest = max(file for file, _ in rivals)
        for file, folder in rivals:
            if file.inode != latest.inode and path not in folder.agreed:
                folder.set_aside(path)
                found = True
    return found


def _adopt_bases(contents: dict[Folder, _Contents], loaded: Sequence[Folder]) -> None:
    """Where a version has nothing by a written file's name, give it the last changed one's base."""
    written = sorted(
        (file.changed_ns, path, folder.bases.get(path, b""))
        for folder, each in contents.items()
        for path, file in each.files.items()
    )
    latest = {path: base for _, path, base in written}
    for folder in loaded:
        adopted = {
            path: b"" if path in contents[folder].files else base
            for path, base in latest.items()
            if path not in folder.bases
        }
        folder.bases |= adopted
        if any(adopted.values()):
            folder.save()


def _pass_on_file(
    path: str, contents: dict[Folder, _Contents], loaded: Sequence[Folder], locks: ExitStack
) -> None:
    """Pass a file on among the folders that have the same base for it."""
    copies = {folder: each.files[path] for folder, each in contents.items() if path in each.files}
    holder = max(copies, key=lambda folder: copies[folder].changed_ns, default=None)
    if holder is None or any(
        folder.has_deleted(path, copies[holder]) and not os.path.lexists(folder.cwd / path)
        for folder in contents
    ):
        # A function has deleted the file or moved it away.
        for folder, each in contents.items():
            folder.shared.pop(path, None)
            folder.agreed.discard(path)
            is_own = bool(folder.own.get(path)) and path not in each.deleted
            if is_own or path in each.files or path in each.links:
                (folder.cwd / path).unlink(missing_ok=True)
                each.files.pop(path, None)
        return
    file, is_sqlite = copies[holder], is_database(holder.cwd / path)
    journals = [path + suffix for suffix in JOURNAL_SUFFIXES if is_sqlite]
    for folder in copies.keys() - {holder}:
        # Another copy's journals would corrupt this one.
        for journal in journals:
            (folder.cwd / journal).unlink(missing_ok=True)
        if folder not in loaded:
            (folder.cwd / path).unlink(missing_ok=True)
            del contents[folder].files[path]
    if holder not in loaded and loaded:
        if is_sqlite and not lock_database(holder.cwd / path, locks):
            holder.has_busy_database = True
        else:
            move = _move_database if is_sqlite else _move
            move(path, holder, loaded[-1])
            del contents[holder].files[path]
            holder = loaded[-1]
    target = f"{holder.cwd}{_MARK}{path}"
    for folder in loaded:
        each = contents[folder]
        is_linked = each.links.get(path) == target if is_sqlite else copies.get(folder) == file
        if folder is not holder and not is_linked:
            is_own = path in folder.own and path not in each.deleted
            replacing = is_own or path in each.files or path in each.links
            _link(folder.cwd / path, target, is_symbolic=is_sqlite, replacing=replacing)
        folder.agreed.add(path)
        # A symbolic link that is gone may have been moved away, so the database must stay.
        if is_sqlite:
            folder.shared.pop(path, None)
        else:
            folder.shared[path] = file


def _move(path: str, source: Folder, target: Folder) -> None:
    (target.cwd / path).parent.mkdir(parents=True, exist_ok=True)
    (source.cwd / path).replace(target.cwd / path)
    # Renaming one hard link over another leaves both.
    (source.cwd / path).unlink(missing_ok=True)


def _move_database(path: str, source: Folder, target: Folder) -> None:
    """Move a locked database with its journals, and leave a link to it behind."""
    for journal in (path + suffix for suffix in JOURNAL_SUFFIXES):
        if (source.cwd / journal).exists():
            _move(journal, source, target)
    # Both paths exist throughout, since SQLite would make an empty database at a missing one.
    _link(target.cwd / path, str(source.cwd / path), is_symbolic=False, replacing=True)
    _link(source.cwd / path, f"{target.cwd}{_MARK}{path}", is_symbolic=True, replacing=True)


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


def _link(path: Path, target: str, *, is_symbolic: bool, replacing: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".roost-{os.urandom(4).hex()}") if replacing else path
    if is_symbolic:
        draft.symlink_to(target)
    else:
        os.link(target, draft, follow_symlinks=False)
    if replacing:
        try:
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _base(entry: os.DirEntry[str]) -> bytes:
    if not entry.is_file(follow_symlinks=False):
        return b"/" + (os.fsencode(os.readlink(entry)) if entry.is_symlink() else b"")
    with open(entry, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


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


def _file(path: os.PathLike[str]) -> _File:
    status = os.lstat(path)
    return _File(status.st_mtime_ns, status.st_ino)
