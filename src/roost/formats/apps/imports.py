"""Follows the imports among an app's Python files, without running any of them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from roost.formats.apps.listing import MAX_FILES, too_many_files, walk
from roost.formats.apps.pysource import DECORATORS, Outline, outline
from roost.model.errors import InvalidInput, TooLarge
from roost.sdk.loading import shadowing

# Parsing takes a few hundred times a file's size in memory.
MAX_SOURCE_BYTES = 4 * 2**20
# For a file that does not parse: a template is no error, but a module with functions is.
_DECORATOR_TEXT = re.compile(rf"roost\.({'|'.join(DECORATORS)})\b|from roost import".encode())
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.", re.MULTILINE)


class ImportGraph:
    """The Python files that an app can import, each parsed at most once."""

    def __init__(self, folder: Path, packages: Sequence[Path], sources: list[Path]) -> None:
        paths = _import_paths(folder, packages, sources)
        self.root = Path(os.path.commonpath([folder, *paths]))
        self.folder = relative(folder, self.root)
        self.import_paths = tuple(relative(path, self.root) for path in paths)
        self._outlines: dict[str, Outline] = {}

    def within_import_path(self, file: str) -> str:
        return importable_path(file, self.import_paths)

    def package_of(self, file: str) -> str:
        """The outermost package that holds `file`, or ""."""
        parts = file.split("/")
        first = len(parts) - self.within_import_path(file).count("/")
        folders = ("/".join(parts[:end]) for end in range(first, len(parts)))
        return next((each for each in folders if (self.root / each / "__init__.py").is_file()), "")

    def outline(self, file: str) -> Outline:
        if file not in self._outlines:
            source = _head(self.root / file)
            if len(source) > MAX_SOURCE_BYTES:
                raise TooLarge(
                    f"{file} is over the limit of {MAX_SOURCE_BYTES // 2**20} MB for one Python "
                    "file; move its data to a file of its own"
                )
            self._outlines[file] = outline(source, self.within_import_path(file))
        return self._outlines[file]

    def has_functions(self, file: str) -> bool:
        source = _head(self.root / file)
        # Without the zero bytes, so that a UTF-16 file is refused rather than passed over.
        text = source.replace(b"\0", b"")
        try:
            return b"roost" in text and self.outline(file).uses_decorator
        except InvalidInput:
            if _DECORATOR_TEXT.search(text):
                raise
            return False

    def defines_main(self, file: str) -> bool:
        try:
            return b"main" in _head(self.root / file) and self.outline(file).defines_main
        except InvalidInput:
            return False

    def with_packages(self, imported: set[str]) -> set[str]:
        """Add the rest of each imported package: its data, and modules that it loads by name."""
        files, scanned = set(imported), set[str]()
        while found := {self.package_of(file) for file in files} - scanned - {""}:
            scanned |= found
            members = [file for package in sorted(found) for file in walk(self.root, package)]
            files |= self.follow(members, strict=False)
        return files

    def follow(self, start: Iterable[str], *, strict: bool = True) -> set[str]:
        """`start` and the files that they import, transitively. If `strict`, all must be sound."""
        pending = list(start)
        found = set(pending)
        while pending:
            file = pending.pop()
            try:
                names = self.outline(file).imports if file.endswith(".py") else frozenset()
                # Importing a module runs the packages around it first.
                names |= {".".join(self.within_import_path(file).split("/")[:-1])} - {""}
                imported = {
                    f"{path}/{part}".lstrip("/")
                    for path in self.import_paths
                    for name in sorted(names)
                    for part in _resolve(name, self.root / path)
                }
            except InvalidInput:
                if strict:
                    raise
                continue
            pending += sorted(imported - found)
            found |= imported
            if len(found) > MAX_FILES:
                raise too_many_files(found)
        return found


def relative(path: Path, root: Path) -> str:
    """`path` within `root`, and the empty string for `root` itself."""
    return "/".join(path.relative_to(root).parts)


def importable_path(file: str, import_paths: Sequence[str]) -> str:
    """`file` as it is reached from the innermost import path that holds it."""
    return min((file.removeprefix(f"{path}/") for path in import_paths), key=len)


def _import_paths(folder: Path, packages: Sequence[Path], sources: list[Path]) -> list[Path]:
    """The app's folder and its project's, less any that the app imports as a package."""
    paths = list(dict.fromkeys([folder, *packages]))

    def is_package(path: Path) -> bool:
        outer = [each for each in paths if each in path.parents]
        if not outer:
            return False
        top = path.relative_to(max(outer)).parts[0]
        if (path / top).is_dir() or (path / f"{top}.py").is_file():
            return False
        if path != folder and (path / "__init__.py").is_file():
            return True
        by_name = re.compile(rf"^\s*(from|import)\s+{re.escape(top)}\b".encode(), re.MULTILINE)
        for source in sources:
            text = _head(source)
            is_member = source.parent == path and source.stem != "__init__"
            if by_name.search(text) or (is_member and _RELATIVE_IMPORT.search(text)):
                return True
        return False

    return [path for path in paths if not is_package(path)]


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(MAX_SOURCE_BYTES + 1)


def _resolve(name: str, root: Path) -> Iterator[str]:
    """The files that `import name` would run, in the order in which Python prefers them."""
    parts = name.split(".")
    if shadowing.is_never_shadowed(parts[0]):
        return
    for end in range(1, len(parts) + 1):
        stem = "/".join(parts[:end])
        options = [stem + ending for ending in ("/__init__.py", *EXTENSION_SUFFIXES, ".py")]
        file = next((option for option in options if os.path.isfile(root / option)), None)
        if file is None:
            # A folder without `__init__.py` is a package only if nothing else has its name.
            if parts[0] in sys.stdlib_module_names or not os.path.isdir(root / stem):
                return
            continue
        yield file
        if file != options[0]:
            return
