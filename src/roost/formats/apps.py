"""Which files make up an app and which of its modules to import, found without running any."""

import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES, FrozenImporter
from pathlib import Path

from roost.formats.ignoring import IgnoreRules
from roost.formats.pysource import DECORATORS, Outline, outline
from roost.model.errors import InvalidInput, TooLarge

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


def check_app_name(name: str) -> str:
    """Return `name` in Unicode's composed form, or raise `InvalidInput`."""
    name = unicodedata.normalize("NFC", name)
    if len(name) > MAX_NAME_CHARACTERS:
        raise InvalidInput(
            f"the app name {name[:20]!r}… has {len(name)} characters; "
            f"the limit is {MAX_NAME_CHARACTERS}"
        )
    if not name or not all(c in "_-" or c.isalnum() or _is_accent(c) for c in name):
        raise InvalidInput(f"{name!r} cannot be an app's name: use only letters, digits, _ and -")
    return name


def read_app(path: Path, name: str | None = None) -> AppSource:
    """Read the app at `path`, a Python file or a folder. `name` defaults to the path's own."""
    try:
        # Not `resolve`: a link gives the app its own name, not its target's.
        named = Path(os.path.abspath(path))
        if path.is_dir():
            return _read_folder(path.resolve(), _app_name(name, named.name))
        if not path.exists():
            raise InvalidInput(f"there is no file or folder {str(path)!r}")
        if path.suffix != ".py" or not path.is_file():
            raise InvalidInput(f"{str(path)!r} is neither a .py file nor a folder")
        _check_importable(path.name)
        return _read_file(_script(path), _app_name(name, named.stem))
    except OSError as error:
        raise InvalidInput(
            f"cannot read {str(error.filename or path)!r}: {error.strerror}"
        ) from None


def _is_accent(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc")


def _app_name(given: str | None, default: str) -> str:
    try:
        return check_app_name(default if given is None else given)
    except InvalidInput as error:
        if given is None:
            raise InvalidInput(f"{error}; rename it or give the app a name with --name") from None
        raise


def _script(path: Path) -> Path:
    """Python looks for a linked script's siblings beside its target, and so does Roost."""
    target = path.resolve()
    if target.suffix == ".py" and "." not in target.stem:
        return target
    return path.parent.resolve() / path.name


def _read_file(path: Path, name: str) -> AppSource:
    if path.stem in ("__main__", "__init__"):
        raise InvalidInput(f"{path.name} cannot be an app by itself; give its folder instead")
    _check_importable(path.name)
    tree = _Tree(path.parent)
    imported = tree.follow([path.name])
    files = set(imported)
    # A package goes whole, for its data files and the modules that it loads by name.
    scanned: set[str] = set()
    while packages := {_package_of(file, tree.root) for file in files} - scanned - {""}:
        scanned |= packages
        members = [file for package in sorted(packages) for file in walk(tree.root, package)]
        files |= tree.follow(members, strict=False)
    siblings = [
        module_name(file)
        for file in sorted(imported - {path.name})
        if file.endswith(".py") and tree.outline(file).uses_decorator
    ]
    main_module = path.stem if tree.outline(path.name).binds_main else None
    return AppSource(name, tree.root, tuple(sorted(files)), (path.stem, *siblings), main_module)


def _read_folder(root: Path, name: str) -> AppSource:
    ignored: list[str] = []
    files = sorted(walk(root, "", ignored))
    sources = [file for file in files if file.endswith(".py")]
    if not sources:
        raise InvalidInput(f"the folder {str(root)!r} has no Python files")
    if shadow := {"roost.py", "roost/__init__.py", MAIN_ALIAS + ".py"}.intersection(files):
        raise InvalidInput(f"{min(shadow)} would hide a module of Roost's own; rename it")
    tree = _Tree(root)
    candidates = [file for file in sources if not _NOT_THE_APP.match(file)]
    with_functions = [file for file in candidates if tree.has_functions(file)]
    main_file = _find_main(tree, candidates, with_functions)
    entries = with_functions + ([main_file] if main_file else [])
    for file in entries:
        _check_importable(file)
    # A module that the app imports goes with it, whatever an ignore file says.
    files = sorted({*files, *tree.follow(entries)})
    modules = tuple(map(module_name, with_functions))
    return AppSource(
        name,
        root,
        tuple(files),
        modules,
        main_file and module_name(main_file),
        tuple(sorted(set(ignored) - set(files))),
    )


def _find_main(tree: "_Tree", candidates: list[str], with_functions: list[str]) -> str | None:
    for file in _PREFERRED_MAINS:
        if file in candidates and tree.outline(file).binds_main:
            return file
    preferred = [file for file in candidates if file.rpartition("/")[2] in _PREFERRED_MAINS]
    top_level = [file for file in candidates if "/" not in file]
    for group in (with_functions, preferred, top_level, candidates):
        if mains := [file for file in group if tree.defines_main(file)]:
            # Between equals, running the wrong program would be worse than running none.
            return mains[0] if len(mains) == 1 else None
    return None


class _Tree:
    """The Python files under one root, each parsed at most once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._outlines: dict[str, Outline] = {}

    def outline(self, file: str) -> Outline:
        if file not in self._outlines:
            source = self._source(file)
            if len(source) > MAX_SOURCE_BYTES:
                raise TooLarge(
                    f"{file} is over the limit of {MAX_SOURCE_BYTES // 2**20} MB for one Python "
                    "file; move its data to a file of its own"
                )
            self._outlines[file] = outline(source, file)
        return self._outlines[file]

    def has_functions(self, file: str) -> bool:
        source = self._source(file)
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
            return b"main" in self._source(file) and self.outline(file).defines_main
        except InvalidInput:
            return False

    def follow(self, start: Iterable[str], *, strict: bool = True) -> set[str]:
        """`start` and the files that they import, transitively. If `strict`, all must be sound."""
        pending = list(start)
        found = set(pending)
        while pending:
            file = pending.pop()
            try:
                names = self.outline(file).imports if file.endswith(".py") else frozenset()
                imported = {part for name in sorted(names) for part in self._resolve(name)}
            except InvalidInput:
                if strict:
                    raise
                continue
            pending += sorted(imported - found)
            found |= imported
            if len(found) > MAX_FILES:
                raise _too_many(found)
        return found

    def _resolve(self, name: str) -> Iterator[str]:
        """The files that `import name` would run, in the order in which Python prefers them."""
        parts = name.split(".")
        if parts[0] in ("roost", "__main__") or _is_built_in(parts[0]):
            return
        for end in range(1, len(parts) + 1):
            stem = "/".join(parts[:end])
            options = [stem + ending for ending in ("/__init__.py", *EXTENSION_SUFFIXES, ".py")]
            file = next((option for option in options if os.path.isfile(self.root / option)), None)
            if file is None:
                # A folder without `__init__.py` is a package only if nothing else has its name.
                if parts[0] in sys.stdlib_module_names or not os.path.isdir(self.root / stem):
                    return
                continue
            _check_importable(file)
            yield file
            if file != options[0]:
                return

    def _source(self, file: str) -> bytes:
        with (self.root / file).open("rb") as stream:
            return stream.read(MAX_SOURCE_BYTES + 1)


def _is_built_in(name: str) -> bool:
    """Whether Python finds this module before it looks at any folder."""
    return name in sys.builtin_module_names or FrozenImporter.find_spec(name) is not None


def _check_importable(file: str) -> None:
    _check_text(file)
    top = file.partition("/")[0].partition(".")[0]
    if file.endswith(".py") and "." in file.removesuffix(".py"):
        raise InvalidInput(f"{file} cannot be imported because of the dot in its name; rename it")
    if top == "roost" or top in sys.stdlib_module_names:
        owner = "Roost's" if top == "roost" else "the standard library's"
        raise InvalidInput(f"{file} has the name of {owner} module {top!r}; rename it")


def _check_text(file: str) -> None:
    try:
        file.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"the file name {os.fsencode(file)!r} is not UTF-8; rename it") from None


def module_name(file: str) -> str:
    if file == "__main__.py":
        return MAIN_ALIAS
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _package_of(file: str, root: Path) -> str:
    """The outermost folder with an `__init__.py` that holds `file`, or ""."""
    parts = file.split("/")
    folders = ("/".join(parts[:end]) for end in range(1, len(parts)))
    return next((folder for folder in folders if (root / folder / "__init__.py").is_file()), "")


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
