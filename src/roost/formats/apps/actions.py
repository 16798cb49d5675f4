"""The zips of OpenWhisk actions. Users make them, with any tool, so they are read leniently."""

import hashlib
import io
import os
import re
import stat
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from roost.formats.apps.action_packages import assumed_packages
from roost.formats.apps.archive import (
    MAX_PATH_BYTES,
    check_paths,
    check_readable,
    check_sizes,
    damage_reported,
    extract,
)
from roost.formats.apps.requirements import read_requirements_file
from roost.formats.text import MAX_TEXT_BYTES, read_text, unreadable_reported
from roost.model.actions.code import CODE_FILE
from roost.model.apps import Requirements
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

MAX_ACTION_FILES = 100_000
MAX_ACTION_UNPACKED_BYTES = 512 * MB

# Folders have entries too, and so do the files of a zip that is stored inside this one.
_MAX_INDEX_ENTRIES = 3 * MAX_ACTION_FILES
_INDEX_ENTRY = b"PK\x01\x02"
_UTF8_FLAG = 0x800
_ROOT_MODULE = re.compile(r"[^/]+\.py\Z")
_INCLUDE = re.compile(r"^[^\S\n]*(-r|-c|--requirement|--constraint)", re.MULTILINE)


class _Contents(NamedTuple):
    files: dict[str, zipfile.ZipInfo]
    links: dict[str, zipfile.ZipInfo]
    folders: set[str]


def pack_code(code: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(CODE_FILE), code)
    return buffer.getvalue()


def unpack_code(archive: bytes) -> bytes:
    with damage_reported(), zipfile.ZipFile(io.BytesIO(archive)) as zipped:
        return zipped.read(CODE_FILE)


def check_action_zip(data: bytes, kind: str) -> Requirements | None:
    """Refuses an unsafe or oversized zip. Returns what a Python one needs installed. Blocks."""
    zipped = _open(data)
    files = _contents(zipped).files
    if not kind.startswith("python"):
        return None
    has_virtualenv = any(file.startswith("virtualenv/") for file in files)
    listed = _listed(data) if "requirements.txt" in files and not has_virtualenv else None
    sources = (_head(zipped, entry) for name, entry in files.items() if _ROOT_MODULE.match(name))
    assumed = assumed_packages(sources, files, is_isolated=listed is not None)
    if listed is None:
        return Requirements(assumed) if assumed else None
    return replace(listed, lines=(*listed.lines, *assumed))


def check_action_source(code: bytes, kind: str) -> Requirements | None:
    """What an action that is one file needs installed."""
    if not kind.startswith("python"):
        return None
    assumed = assumed_packages([code[:MAX_TEXT_BYTES]], (), is_isolated=False)
    return Requirements(assumed) if assumed else None


def _head(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with damage_reported(), zipped.open(entry) as content:
        return content.read(MAX_TEXT_BYTES)


def _listed(data: bytes) -> Requirements | None:
    with tempfile.TemporaryDirectory(prefix="roost-action-") as folder:
        root = Path(folder)
        unpack_action(data, root)
        # The reader would follow such a line to any file of the server's.
        if _includes(root / "requirements.txt"):
            raise InvalidInput("an action's requirements.txt cannot include other files")
        with unreadable_reported(Path("requirements.txt")):
            listed = read_requirements_file(root / "requirements.txt")
        if not all(path.is_relative_to(root) for path in listed.local_paths):
            raise InvalidInput("an action's requirements.txt names a path outside the action")
    if not listed.lines:
        return None
    # A URL that the file does not spell out would take its parts from the server's variables.
    url = listed.index_url
    own = {"UV_DEFAULT_INDEX": url} if url and url in "\n".join(listed.lines) else {}
    local_digest = hashlib.sha256(data).hexdigest() if listed.local_paths else ""
    return Requirements(tuple(listed.lines), local_digest=local_digest, index=own)


def unpack_action(data: bytes, target: Path) -> None:
    """Unzip into `target`, which must be new or empty. Links that lead outside are left out."""
    zipped = _open(data)
    files, links, folders = _contents(zipped)
    target.mkdir(parents=True, exist_ok=True)
    for folder in (*folders, *map(os.path.dirname, links)):
        (target / folder).mkdir(parents=True, exist_ok=True)
    for name, entry in files.items():
        extract(zipped, entry, target / name)
    # Links come last, and no entry lies beneath one, so nothing is written through a link.
    made = []
    for name, entry in links.items():
        with damage_reported(), zipped.open(entry) as content:
            leads_to = content.read(MAX_PATH_BYTES)
        if leads_to and b"\0" not in leads_to and not leads_to.startswith(b"/"):
            made.append(target / name)
            made[-1].symlink_to(os.fsdecode(leads_to))
    root = target.resolve()
    # Removing one link can leave another dangling.
    while strays := {link for link in made if not _leads_inside(link, root)}:
        for link in strays:
            link.unlink()
        made = [link for link in made if link not in strays]


def _includes(file: Path) -> bool:
    return file.is_file() and _INCLUDE.search(read_text(file)) is not None


def _leads_inside(link: Path, root: Path) -> bool:
    return os.path.exists(link) and link.resolve().is_relative_to(root)


def _open(data: bytes) -> zipfile.ZipFile:
    # `zipfile` loads the whole index before its entries can be counted.
    if data.count(_INDEX_ENTRY) > _MAX_INDEX_ENTRIES:
        raise TooLarge(f"the action's zip has more than the limit of {MAX_ACTION_FILES:,} files")
    with damage_reported():
        return zipfile.ZipFile(io.BytesIO(data))


def _contents(zipped: zipfile.ZipFile) -> _Contents:
    # Of two entries with one name, the later was added to replace the earlier.
    entries: dict[str, zipfile.ZipInfo] = {}
    folders = set()
    for entry in zipped.infolist():
        name = _plain_name(entry)
        if not name or name.partition("/")[0] == "__MACOSX":
            continue
        if entry.filename.endswith(("/", "\\")) or _file_type(entry) == stat.S_IFDIR:
            folders.add(name)
        elif _file_type(entry) in (0, stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO):
            # What `zip` read from a pipe is marked as one.
            check_readable(entry)
            entries[name] = entry
    sizes_bytes = {name: entry.file_size for name, entry in entries.items()}
    check_sizes(sizes_bytes, MAX_ACTION_FILES, MAX_ACTION_UNPACKED_BYTES)
    # A backslash is in no name by now, so it stands for a file in each folder.
    check_paths([*entries, *(f"{folder}/\\" for folder in folders)], MAX_ACTION_FILES)
    links = {name: each for name, each in entries.items() if _file_type(each) == stat.S_IFLNK}
    return _Contents({n: each for n, each in entries.items() if n not in links}, links, folders)


def _file_type(entry: zipfile.ZipInfo) -> int:
    return stat.S_IFMT(entry.external_attr >> 16)


def _plain_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8_FLAG:
        # macOS writes UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    name = name.replace("\\", "/")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or (parts and name.startswith("/")):
        raise InvalidInput(f"{name[:200]!r} in the action's zip is not a path inside it")
    return "/".join(parts)
