"""A dump of sysfs in a tar or zip archive, held in memory. Nothing is written to disk."""

import io
import stat
import tarfile
import zipfile
from dataclasses import dataclass, field

from roost.formats.sources import Source, tar_members
from roost.formats.topologies.sysfs import MAX_ATTRIBUTE_BYTES
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

MAX_ENTRIES = 1_000_000
MAX_UNPACKED_BYTES = 4096 * MB
_MAX_KEPT_BYTES = 256 * MB
_MAX_LINKS_FOLLOWED = 40


@dataclass(slots=True)
class _Entry:
    parent: "_Entry | None" = None
    children: dict[str, "_Entry"] = field(default_factory=dict)
    data: bytes = b""
    link: str | None = None


class Archive:
    """An archive's small files in memory. Symbolic links are followed, but only within it."""

    def __init__(self) -> None:
        self._root = _Entry()
        self._entries = self._unpacked_bytes = self._kept_bytes = 0

    def add(self, path: str, size_bytes: int, data: bytes = b"", link: str | None = None) -> None:
        entry = self._root
        for name in path.split("/"):
            if name not in ("", "."):
                if name not in entry.children:
                    entry.children[name] = _Entry(entry)
                    self._entries += 1
                entry = entry.children[name]
        entry.data, entry.link = data.rstrip(b"\0"), link
        self._unpacked_bytes += tarfile.BLOCKSIZE + size_bytes
        self._kept_bytes += len(entry.data)
        if (
            self._entries > MAX_ENTRIES
            or self._unpacked_bytes > MAX_UNPACKED_BYTES
            or self._kept_bytes > _MAX_KEPT_BYTES
        ):
            raise TooLarge(
                f"the archive is over the limit of {MAX_ENTRIES:,} entries, "
                f"{MAX_UNPACKED_BYTES // MB:,} MB, or {_MAX_KEPT_BYTES // MB} MB in small files; "
                "pack only sys/devices/system/cpu and node"
            )

    def read(self, path: str) -> bytes:
        return entry.data if (entry := self._find(path)) else b""

    def names(self, path: str) -> list[str]:
        return list(entry.children) if (entry := self._find(path)) else []

    def _find(self, path: str) -> _Entry | None:
        entry, ahead, links = self._root, path.split("/")[::-1], 0
        while ahead:
            if (name := ahead.pop()) in ("", "."):
                continue
            found = entry.parent if name == ".." else entry.children.get(name)
            if found is None or links > _MAX_LINKS_FOLLOWED:
                return None
            if found.link is None:
                entry = found
            else:
                links += 1
                ahead += found.link.split("/")[::-1]
                entry = self._root if found.link.startswith("/") else entry
        return entry


def read_tar(source: Source) -> Archive:
    archive = Archive()
    for member, content in tar_members(source):
        data = content.read() if content and member.size <= MAX_ATTRIBUTE_BYTES else b""
        if member.islnk():
            data = archive.read(member.linkname)
        archive.add(member.name, member.size, data, member.linkname if member.issym() else None)
    return archive


def read_zip(data: bytes) -> Archive:
    archive = Archive()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            for member in zipped.infolist():
                content = zipped.read(member) if member.file_size <= MAX_ATTRIBUTE_BYTES else b""
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                link = content.decode(errors="replace") if is_link else None
                archive.add(member.filename.replace("\\", "/"), len(content), content, link)
    except (RuntimeError, UnicodeError):
        raise InvalidInput("it is encrypted or packed in an unknown way; unpack it first") from None
    return archive
