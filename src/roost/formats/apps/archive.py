"""An app as a zip file. Equal content gives equal bytes, so their hash can name a version."""

import io
import os
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from roost.formats.apps.files import MAIN_ALIAS, AppSource
from roost.formats.apps.listing import MAX_FILES, MAX_FOLDER_DEPTH
from roost.formats.text import unreadable_reported
from roost.model.errors import InvalidInput, TooLarge

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_PATH_BYTES = 1024

_MAX_NAME_BYTES = 255  # Linux's limit for one part of a path.
_MAX_INDEX_BYTES = MAX_FILES * (46 + MAX_PATH_BYTES)  # An index entry is 46 bytes and the path.
_CHUNK_BYTES = 2**20
_UNIX = 3
_ENCRYPTED_FLAG = 0x1


def pack(source: AppSource) -> bytes:
    """Zip an app. Links are stored as the files that they point to."""
    paths = {file: source.root / file for file in source.files}
    if MAIN_ALIAS in (*source.modules, source.main_module):
        main = source.file_of(MAIN_ALIAS)
        paths[main.replace("__main__.py", f"{MAIN_ALIAS}.py")] = source.root / main
    check_paths([*paths, *source.generated])
    buffer = io.BytesIO()
    with unreadable_reported(source.root):
        stats = {file: path.stat() for file, path in paths.items()}
        sizes_bytes = {file: len(content) for file, content in source.generated.items()}
        check_sizes(sizes_bytes | {file: status.st_size for file, status in stats.items()})
        with zipfile.ZipFile(buffer, "w") as archive:
            for file, status in sorted(stats.items()):
                archive.writestr(_entry(file, status.st_mode), _content(file, paths[file], status))
            for file, content in sorted(source.generated.items()):
                archive.writestr(_entry(file, 0), content)
    return buffer.getvalue()


def unpack(archive: Path, target: Path) -> None:
    """Unzip into `target`, which must be new or empty, and is left empty if that fails.

    With nothing there beforehand and no link among the entries, no path can lead outside it.
    """
    with archive.open("rb") as stream:
        _check_index(stream)
        with damage_reported():
            zipped = zipfile.ZipFile(stream)
        entries = _checked_entries(zipped)
        target.mkdir(parents=True, exist_ok=True)
        if any(target.iterdir()):
            raise InvalidInput(f"cannot unpack into {str(target)!r}, which is not empty")
        try:
            for entry in entries:
                extract(zipped, entry, target / entry.filename)
        except BaseException:
            for path in target.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            raise


def _entry(file: str, mode: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(file, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system = _UNIX
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.external_attr = (stat.S_IFREG | _permissions(mode)) << 16
    return entry


def _permissions(mode: int) -> int:
    return 0o755 if mode & stat.S_IXUSR else 0o644


def _content(file: str, path: Path, status: os.stat_result) -> bytes:
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput(f"{file!r} is not a regular file")
    with path.open("rb") as stream:
        content = stream.read(status.st_size + 1)
    if len(content) != status.st_size:
        raise InvalidInput(f"{file!r} changed while the app was being packed; try again")
    return content


def check_sizes(
    sizes_bytes: dict[str, int], max_files: int = MAX_FILES, max_bytes: int = MAX_UNPACKED_BYTES
) -> None:
    total_bytes = sum(sizes_bytes.values())
    if len(sizes_bytes) > max_files:
        problem = f"has {len(sizes_bytes):,} files; the limit is {max_files:,}"
    elif total_bytes > max_bytes:
        problem = f"holds {_size(total_bytes)}; the limit is {_size(max_bytes)}"
    else:
        return
    largest = sorted(sizes_bytes, key=lambda file: (-sizes_bytes[file], file))[:3]
    listing = ", ".join(f"{file!r} ({_size(sizes_bytes[file])})" for file in largest)
    raise TooLarge(f"the app {problem}. Its largest files: {listing}")


def _size(size_bytes: int) -> str:
    if size_bytes < 2**20:
        return f"{size_bytes:,} bytes"
    # Rounded up, so that one byte too many does not read as equal to the limit.
    return f"{-(-size_bytes * 10 // 2**20) / 10:,.1f}".removesuffix(".0") + " MB"


def check_paths(files: list[str], max_folders: int = MAX_FILES) -> None:
    folders: set[str] = set()
    for file in files:
        parts = file.split("/")
        if {"", ".", ".."}.intersection(parts) or "\0" in file:
            raise InvalidInput(f"{file[:200]!r} is not a plain path inside the app")
        try:
            encoded = file.encode()
        except UnicodeEncodeError:
            raise InvalidInput(f"the file name {file[:200]!r} is not UTF-8; rename it") from None
        if (
            len(encoded) > MAX_PATH_BYTES
            or len(parts) > MAX_FOLDER_DEPTH
            or max(map(len, encoded.split(b"/"))) > _MAX_NAME_BYTES
        ):
            raise TooLarge(
                f"the path {file[:80]!r}… is over the limit of {MAX_PATH_BYTES:,} bytes, "
                f"{MAX_FOLDER_DEPTH} parts or {_MAX_NAME_BYTES} bytes a part"
            )
        folders.update("/".join(parts[:end]) for end in range(1, len(parts)))
        if len(folders) > max_folders:
            raise TooLarge(f"the app has more than the limit of {max_folders:,} folders")
    seen: set[str] = set()
    for file in files:
        if file in seen or file in folders:
            raise InvalidInput(f"the app has two entries named {file!r}")
        seen.add(file)


def _check_index(stream: BinaryIO) -> None:
    """Bound the zip's index, which `zipfile` loads whole before its entries can be counted."""
    # The end record is followed only by a comment of at most 64 kB.
    stream.seek(max(stream.seek(0, os.SEEK_END) - 2**17, 0))
    tail = stream.read()
    end = tail.rfind(b"PK\x05\x06", 0, len(tail) - 18)
    if end < 0:
        raise InvalidInput("the app's archive is not a zip file, or is cut short")
    (index_bytes,) = struct.unpack_from("<I", tail, end + 12)
    # Zip64, which would override that size, begins far beyond the limits.
    is_zip64 = end >= 20 and tail.startswith(b"PK\x06\x07", end - 20)
    if is_zip64 or index_bytes > _MAX_INDEX_BYTES:
        raise TooLarge(
            f"the app's archive is Zip64 or lists too many files; the limits are {MAX_FILES:,} "
            f"files and {_size(MAX_UNPACKED_BYTES)}"
        )


def _checked_entries(zipped: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    entries = []
    for entry in zipped.infolist():
        name = entry.filename[:200]
        if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise InvalidInput(f"{name!r} in the app's archive is a link or a special file")
        check_readable(entry)
        if not entry.filename.endswith("/"):
            entries.append(entry)
    check_paths([entry.filename for entry in entries])
    # `zipfile` never yields more than an entry's declared size.
    sizes_bytes = {entry.filename: entry.file_size for entry in entries}
    check_sizes(sizes_bytes, MAX_FILES, MAX_UNPACKED_BYTES)
    return entries


def check_readable(entry: zipfile.ZipInfo) -> None:
    name = entry.filename[:200]
    # For the other methods `zipfile` does not bound what one read may expand to.
    is_readable = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not is_readable or entry.flag_bits & _ENCRYPTED_FLAG:
        raise InvalidInput(f"{name!r} in the app's archive is encrypted, or not deflated")
    if entry.header_offset < 0:
        raise InvalidInput(f"the app's archive is damaged: {name!r} lies outside it")


def extract(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with damage_reported(), zipped.open(entry) as content, path.open("xb") as file:
        shutil.copyfileobj(content, file, _CHUNK_BYTES)
        os.fchmod(file.fileno(), _permissions(entry.external_attr >> 16))


@contextmanager
def damage_reported() -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        OverflowError,
        ValueError,
    ) as error:
        cause = str(error)[:200] or "it is cut short"
        raise InvalidInput(f"the app's archive is damaged: {cause}") from None
