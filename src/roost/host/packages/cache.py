"""What slow tools have said of a project, kept until the files that they read change."""

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Part of every name, so that entries of another format are never read.
FORMAT = 1
UNUSED_KEPT_S = 7 * 86400

_DECLARATIONS = ("pyproject.toml", "setup.*", "uv.toml", "poetry.*", "req*.*", "req*/*")
# A project may also take its dependencies from any list that it names.
_LIST = re.compile(rb"\w[\w./-]{0,200}\.(?:txt|in|pip)\b")


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._used: list[Path] = []

    def get(self, key: object, make: Callable[[], tuple[T, Iterable[Path]]]) -> T:
        """The value under `key`. `make` gives it anew, with the projects and files that it read."""
        name = hashlib.sha256(json.dumps([FORMAT, key], default=str).encode()).hexdigest()[:32]
        self._used.append(file := self._folder / f"{name}.json")
        with suppress(OSError, ValueError, KeyError):
            entry = json.loads(file.read_bytes())
            if all(_digest(Path(path)) == digest for path, digest in entry["read"].items()):
                file.touch()
                found: T = entry["value"]
                return found
        value, read = make()
        # Without a cache it is only slower.
        with suppress(OSError):
            self._save(file, {"value": value, "read": {str(path): _digest(path) for path in read}})
        return value

    def forget_used(self) -> None:
        """Drop what this cache has given, since it has turned out not to work."""
        for file in self._used:
            file.unlink(missing_ok=True)

    def _save(self, file: Path, entry: dict[str, Any]) -> None:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as new:
            json.dump(entry, new)
        os.replace(new.name, file)
        for other in self._folder.iterdir():
            if time.time() - other.stat().st_mtime > UNUSED_KEPT_S:
                other.unlink()


def _digest(path: Path) -> str:
    """Hash a file, or the files in which a folder declares its project."""
    files = [path] if path.is_file() else [f for each in _DECLARATIONS for f in path.glob(each)]
    for name in ("pyproject.toml", "setup.py", "setup.cfg"):
        with suppress(OSError):
            files += (
                path / os.fsdecode(each) for each in _LIST.findall((path / name).read_bytes())
            )
    digest = hashlib.sha256()
    for file in sorted(filter(os.path.isfile, files)):
        with file.open("rb") as opened:
            digest.update(os.fsencode(file.name) + hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()
