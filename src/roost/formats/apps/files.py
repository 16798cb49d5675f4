"""Which files make up an app and which of its modules to import, found without running any."""

import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from roost.formats.apps.ignoring import IgnoreRules
from roost.formats.apps.pysource import DECORATORS, Outline, outline
from roost.model.errors import InvalidInput, TooLarge
from roost.sdk.loading import shadowing

MAX_NAME_CHARACTERS = 64
MAX_FILES = 20_000
MAX_FOLDER_DEPTH = 64
# Parsing takes a few hundred times a file's size in memory.
MAX_SOURCE_BYTES = 4 * 2**20

# The import name of a folder's `__main__.py`, since `__main__` is the worker itself. The archive
# holds a copy of the file under this name.
MAIN_ALIAS = "__app__"

# Version control, environments, caches, editors' droppings, and places that hold credentials.
_LEFT_OUT = re.compile(
    r"""
    \.(git|hg|svn|bzr|jj|venv|tox|nox|eggs|pixi|direnv|roost|idea|vscode|cache|hypothesis)
    | \.(mypy|pytest|ruff|import_linter)_cache | \.ipynb_checkpoints | \.DS_Store
    | __pycache__ | __MACOSX | node_modules | .*\.(egg-info|pyc|swp) | .*~ | \._.* | \.\#.*
    | \.env(\..*)? | \.(envrc|ssh|aws|gnupg|netrc|pypirc)
    """,
    re.VERBOSE,
)
# These are shipped, but not searched for functions or `main`.
_NOT_THE_APP = re.compile(r"(.*/)?(tests?/|\.|conftest\.py$)|build/lib|(setup|noxfile)\.py$")
_PREFERRED_MAINS = ("main.py", "app.py", "__main__.py")
# For a file that does not parse: a template is no error, but a module with functions is.
_DECORATOR_TEXT = re.compile(rf"roost\.({'|'.join(DECORATORS)})\b|from roost import".encode())
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.", re.MULTILINE)


@dataclass(frozen=True)
class AppSource:
    name: str
    root: Path
    # Relative to `root`, with forward slashes, sorted.
    files: tuple[str, ...]
    # What a worker imports to find the functions. A file app's own module comes first.
    modules: tuple[str, ...]
    main_module: str | None
    # The files and folders of a folder app that its ignore files list.
    ignored: tuple[str, ...] = ()
    # The app's own folder. `root` is above it if the app needs files of its project.
    folder: str = ""
    # The folders that modules are imported from, in order.
    import_paths: tuple[str, ...] = ("",)
    # Files that Roost made for it, which are in the archive and not under `root`.
    generated: dict[str, bytes] = field(default_factory=dict)

    def module_name(self, file: str) -> str:
        inner = _within(file, self.import_paths)
        if inner == "__main__.py":
            return MAIN_ALIAS
        # Beside a package of its name, a file is known by its whole name.
        if not os.path.isfile(self.root / file.removesuffix(".py") / "__init__.py"):
            inner = inner.removesuffix(".py").removesuffix("/__init__")
        return shadowing.module_name(inner.split("/"))

    def file_of(self, module: str) -> str:
        """The file of one of `modules`, or of `main_module`."""
        return next(f for f in self.files if f.endswith(".py") and self.module_name(f) == module)

    def including(
        self, files: Sequence[Path], import_paths: Sequence[Path] = (), within: Path | None = None
    ) -> "AppSource":
        """The app with more files and import paths, and a root that holds them and `within`."""
        folders = [self.root, within or self.root, *(file.parent for file in files), *import_paths]
        root = Path(os.path.commonpath(folders))

        def rebased(paths: Iterable[str | Path]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(relative(self.root / path, root) for path in paths))

        return replace(
            self,
            root=root,
            files=tuple(sorted(rebased((*self.files, *files)))),
            folder=relative(self.root / self.folder, root),
            import_paths=rebased((*self.import_paths, *import_paths)),
        )


def relative(path: Path, root: Path) -> str:
    """`path` within `root`, and the empty string for `root` itself."""
    return "/".join(path.relative_to(root).parts)


def check_app_name(name: str) -> str:
    """Return `name` in Unicode's composed form, or raise `InvalidInput`."""
    name = unicodedata.normalize("NFC", name)
    if len(name) > MAX_NAME_CHARACTERS:
        raise InvalidInput(
            f"the app name {name[:20]!r}… has {len(name)} characters; "
            f"the limit is {MAX_NAME_CHARACTERS}"
        )
    if not name or not all(map(_fits_a_name, name)):
        raise InvalidInput(f"{name!r} cannot be an app's name: use only letters, digits, _ and -")
    return name


def app_folder(path: Path) -> Path:
    """The folder that is the app at `path`, or that holds its file."""
    if path.is_dir():
        return path.resolve()
    if not path.exists():
        raise InvalidInput(f"there is no file or folder {str(path)!r}")
    if path.suffix != ".py" or not path.is_file():
        raise InvalidInput(f"{str(path)!r} is neither a .py file nor a folder")
    return _script(path).parent


def read_app(path: Path, name: str | None = None, packages: Sequence[Path] = ()) -> AppSource:
    """Read the app at `path`, a Python file or a folder. `name` defaults to the path's own.

    `packages` are the folders in which its project's packages lie.
    """
    with unreadable_reported(path):
        # Not `resolve`: a link gives the app its own name, not its target's.
        folder, named = app_folder(path), Path(os.path.abspath(path))
        if path.is_dir():
            return _read_folder(folder, _app_name(name, named.name), packages)
        _check_text(path.name)
        return _read_file(_script(path), _app_name(name, named.stem), packages)


def read_modules(
    name: str, folder: Path, files: Sequence[Path], import_paths: Sequence[Path], modules: list[str]
) -> AppSource:
    """The app of a process that has imported these files. Workers are to import `modules`."""
    with unreadable_reported(folder):
        tree = _Tree(folder, import_paths, [])
        given = [relative(Path(os.path.abspath(file)), tree.root) for file in files]
        found = tree.with_packages(tree.follow(given, strict=False))
        return replace(tree.source(_app_name(None, name), found, [], None), modules=tuple(modules))


@contextmanager
def unreadable_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(
            f"cannot read {str(error.filename or path)!r}: {error.strerror}"
        ) from None


def importable_files(folder: Path) -> list[Path]:
    """The files under an import path, with any ignored module that its packages import."""
    files = walk(folder, "")
    packages = [file for file in files if file.endswith("/__init__.py")]
    imported = _Tree(folder, (), []).follow(packages, strict=False)
    return [folder / file for file in sorted({*files, *imported})]


def _fits_a_name(character: str) -> bool:
    return (
        character in "_-" or character.isalnum() or unicodedata.category(character) in ("Mn", "Mc")
    )


def _app_name(given: str | None, default: str) -> str:
    default = unicodedata.normalize("NFC", default)[:MAX_NAME_CHARACTERS]
    default = "".join(each if _fits_a_name(each) else "-" for each in default)
    try:
        return check_app_name(default if given is None else given)
    except InvalidInput as error:
        if given is None:
            raise InvalidInput(f"{error}; rename it or give the app a name with --name") from None
        raise


def _script(path: Path) -> Path:
    """Python looks for a linked script's siblings beside its target, and so does Roost."""
    target = path.resolve()
    if target.suffix == ".py":
        return target
    return path.parent.resolve() / path.name


def _read_file(path: Path, name: str, packages: Sequence[Path]) -> AppSource:
    if path.stem in ("__main__", "__init__"):
        raise InvalidInput(f"{path.name} cannot be an app by itself; give its folder instead")
    tree = _Tree(path.parent, packages, [path])
    own = relative(path, tree.root)
    _check_text(own)
    imported = tree.follow([own])
    files = tree.with_packages(imported)
    siblings = [
        file
        for file in sorted(imported - {own})
        if file.endswith(".py") and tree.outline(file).uses_decorator
    ]
    return tree.source(name, files, [own, *siblings], own if tree.outline(own).binds_main else None)


def _read_folder(folder: Path, name: str, packages: Sequence[Path]) -> AppSource:
    ignored: list[str] = []
    own = sorted(walk(folder, "", ignored))
    sources = [file for file in own if file.endswith(".py")]
    if not sources:
        raise InvalidInput(f"the folder {str(folder)!r} has no Python files")
    candidates = [file for file in sources if not _NOT_THE_APP.match(file)]
    tree = _Tree(folder, packages, [folder / file for file in candidates])
    prefix = tree.folder and f"{tree.folder}/"
    importable = {tree.within_import_path(prefix + file) for file in sources}
    if f"{MAIN_ALIAS}.py" in importable:
        raise InvalidInput(f"{MAIN_ALIAS}.py would hide a module of Roost's own; rename it")
    with_functions = [file for file in candidates if tree.has_functions(prefix + file)]
    main_file = _find_main(tree, prefix, candidates, with_functions)
    with_functions = [prefix + file for file in with_functions]
    main_file = main_file and prefix + main_file
    entries = with_functions + ([main_file] if main_file else [])
    # A module that the app imports goes with it, whatever an ignore file says.
    files = {*(prefix + file for file in own), *tree.follow(entries)}
    for package in {tree.package_of(file) for file in files if not file.startswith(prefix)} - {""}:
        files.update(walk(tree.root, package))
    left_out = tuple(sorted(each for each in set(ignored) if prefix + each not in files))
    return replace(tree.source(name, files, with_functions, main_file), ignored=left_out)


def _find_main(
    tree: "_Tree", prefix: str, candidates: list[str], with_functions: list[str]
) -> str | None:
    """Find the file with the app's `main`. Files are relative to its folder, at `prefix`."""
    for file in _PREFERRED_MAINS:
        if file in candidates and tree.outline(prefix + file).binds_main:
            return file
    preferred = [file for file in candidates if file.rpartition("/")[2] in _PREFERRED_MAINS]
    top_level = [file for file in candidates if "/" not in file]
    for group in (with_functions, preferred, top_level, candidates):
        if mains := [file for file in group if tree.defines_main(prefix + file)]:
            # Between equals, running the wrong program would be worse than running none.
            return mains[0] if len(mains) == 1 else None
    return None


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


class _Tree:
    """The Python files that an app can import, each parsed at most once."""

    def __init__(self, folder: Path, packages: Sequence[Path], sources: list[Path]) -> None:
        paths = _import_paths(folder, packages, sources)
        self.root = Path(os.path.commonpath([folder, *paths]))
        self.folder = relative(folder, self.root)
        self._import_paths = tuple(relative(path, self.root) for path in paths)
        self._outlines: dict[str, Outline] = {}

    def source(
        self, name: str, files: set[str], with_functions: list[str], main_file: str | None
    ) -> AppSource:
        found = AppSource(
            name, self.root, tuple(sorted(files)), (), None, (), self.folder, self._import_paths
        )
        modules = tuple(map(found.module_name, with_functions))
        return replace(
            found, modules=modules, main_module=main_file and found.module_name(main_file)
        )

    def within_import_path(self, file: str) -> str:
        return _within(file, self._import_paths)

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
                    for path in self._import_paths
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
                raise _too_many(found)
        return found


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


def _check_text(file: str) -> None:
    try:
        file.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"the file name {os.fsencode(file)!r} is not UTF-8; rename it") from None


def _within(file: str, import_paths: Sequence[str]) -> str:
    """`file` as it is reached from the innermost import path that holds it."""
    return min((file.removeprefix(f"{path}/") for path in import_paths), key=len)


def walk(root: Path, start: str, ignored: list[str] | None = None) -> list[str]:
    """The regular files under `root / start`, through links, that no ignore file lists."""
    files: list[str] = []
    folder_count = 0
    above = IgnoreRules().within(root, "") if start else IgnoreRules()
    pending = [(start + "/" if start else "", [(root / start).resolve()], above)]
    while pending:
        prefix, lineage, rules = pending.pop()
        rules = rules.within(root, prefix)
        folder_count += 1
        if folder_count > MAX_FILES or len(lineage) > MAX_FOLDER_DEPTH:
            raise TooLarge(
                f"at {prefix[:200]!r} the app passes the limit of {MAX_FILES:,} folders, "
                f"{MAX_FOLDER_DEPTH} deep"
            )
        for name in sorted(os.listdir(root / prefix)):
            path = root / prefix / name
            if _LEFT_OUT.fullmatch(name):
                continue
            if rules.ignores(entry := prefix + name + "/" * path.is_dir()):
                if ignored is not None:
                    ignored.append(entry)
                continue
            # Sockets, pipes and links to nothing are neither files nor folders.
            if path.is_file():
                _check_text(prefix + name)
                files.append(prefix + name)
            elif path.is_dir() and not _is_environment(path):
                real = path.resolve()
                # A link to a folder on the way here would never end.
                if not any(folder.is_relative_to(real) for folder in lineage):
                    pending.append((prefix + name + "/", [*lineage, real], rules))
            if len(files) > MAX_FILES:
                raise _too_many(files)
    return files


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _too_many(files: Iterable[str]) -> TooLarge:
    counts = Counter(file.partition("/")[0] if "/" in file else "." for file in files)
    fullest = ", ".join(f"{folder}/ ({count:,})" for folder, count in counts.most_common(3))
    return TooLarge(
        f"the app has more than the limit of {MAX_FILES:,} files; most are in {fullest}"
    )
