"""Streams the content of files out of folders, archives and compression."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from roost.formats.text import open_input
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

MAX_FILES = 100_000
HEAD_BYTES = MB
ZIP_MAGIC = b"PK\x03\x04"

# A compressed tar of compressed tables has three layers, and a file can be made to hold itself.
_MAX_LAYERS = 4
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"BZh\d1AY": bz2.open,
}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile)
_CLUTTER = re.compile(r"(^|/)(\.[^./]|~\$|__macosx|(readme|licen[cs]e)[^/]*$)|\.(xlsx|ods)$", re.I)


class Unrecognised(InvalidInput):
    """The file is of another kind than the one wanted. In a folder, such a file is skipped."""


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Turn a failure to read into bad input, and put the file's name before every message."""
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{name}: {error}") from None
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise InvalidInput(
            f"{name}: the file begins in {error.encoding.upper()}, but {near!r} is in another "
            "encoding; save all of it as UTF-8"
        ) from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.strerror:
            raise InvalidInput(f"{name}: {error.strerror.lower()}") from None
        raise InvalidInput(f"{name}: the file is truncated or damaged ({error})") from None


class Source(io.RawIOBase):
    """A stream whose first bytes, `head`, can be looked at before it is read. It may be a pipe."""

    def __init__(self, stream: Any, on_read: Callable[[], None] = lambda: None) -> None:
        self.head: bytes = stream.read(HEAD_BYTES)
        self._unread, self._stream, self._on_read = io.BytesIO(self.head), stream, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._on_read()
        return self._unread.readinto(buffer) or int(self._stream.readinto(buffer))

    @property
    def is_tar(self) -> bool:
        return self.head[257:262] == b"ustar" and b"\0" in self.head[:512]


def decompressed(stream: Any) -> Source:
    """Undo gzip, bzip2 or xz, if the stream has been compressed with one of them."""
    source = Source(stream)
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, source.head):
            return Source(decompress(io.BufferedReader(source)))
    return source


def find_files(paths: Sequence[Path]) -> list[Path]:
    """List the given files and those in the given folders, each once, without hidden ones."""
    files: dict[str, Path] = {}
    for path in paths:
        found = [path]
        if os.path.isdir(path):
            inside = (p for p in path.rglob("*") if not _CLUTTER.search(str(p.relative_to(path))))
            found = sorted(filter(os.path.isfile, inside), key=lambda file: str(file).lower())
        for file in found:
            if file in paths or os.path.realpath(file) not in files:
                files[os.path.realpath(file)] = file
        if len(files) > MAX_FILES:
            raise TooLarge(f"{path}: over the limit of {MAX_FILES:,} files")
    return list(files.values())


def contents(
    path: Path, progress: Callable[[int], None] = lambda read_bytes: None
) -> Iterator[tuple[str, Source]]:
    """Give the name and the content of the file, or of each member if it is an archive.

    Archives are streamed, so each member must be read before the next is asked for.
    """
    with blaming(path), open_input(path) as file:
        is_zip = file.peek(4).startswith(ZIP_MAGIC)
        for name, stream in _zip_members(file) if is_zip else [("", file)]:
            watched = Source(stream, lambda: progress(file.tell() if file.seekable() else 0))
            for inner, source in _unpacked(name, io.BufferedReader(watched, MB), _MAX_LAYERS):
                yield str(path / inner.lstrip("/")), source


def _unpacked(name: str, stream: Any, layers: int) -> Iterator[tuple[str, Source]]:
    if _CLUTTER.search(name):
        return
    if layers < 0:
        raise InvalidInput("it has too many archives within archives; unpack it first")
    source = decompressed(stream)
    if any(re.match(magic, source.head) for magic in _DECOMPRESSORS):
        yield from _unpacked(name, io.BufferedReader(source), layers - 1)
        return
    if not source.is_tar:
        yield name, source
        return
    for member, content in tar_members(source):
        if content:
            yield from _unpacked(str(PurePath(name, member.name)), content, layers - 1)


def tar_members(source: Source) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Give each member of a tar archive, with its content if it is a regular file."""
    with tarfile.open(fileobj=io.BufferedReader(source), mode="r|") as archive:
        for member in archive:
            yield member, archive.extractfile(member) if member.isfile() else None
        # tarfile takes a missing or garbled header for the end, which is two blocks of zeros.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the archive has no end mark")
        # The compressor's checksum is checked on reaching it, past the last record's padding.
        archive.fileobj.read(MB)


def _zip_members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Give the name and the content of each file in a zip archive."""
    try:
        with zipfile.ZipFile(file) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                raise InvalidInput("the file is a workbook; save it as CSV")
            for member in archive.infolist():
                if not member.is_dir():
                    with archive.open(member) as content:
                        yield member.filename.replace("\\", "/"), content
    except RuntimeError:
        raise InvalidInput("it is encrypted or packed in an unknown way; unpack it first") from None
