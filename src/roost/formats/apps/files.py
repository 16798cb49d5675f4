"""Which files make up an app and which of its modules to import, found without running any."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from roost.formats.apps.imports import ImportGraph, importable_path, relative
from roost.formats.apps.listing import check_utf8, walk
from roost.formats.apps.names import app_name
from roost.formats.text import unreadable_reported
from roost.model.errors import InvalidInput
from roost.sdk.loading import shadowing

# The import name of a folder's `__main__.py`, since `__main__` is the worker itself. The archive
# holds a copy of the file under this name.
MAIN_ALIAS = "__app__"

# These are shipped, but not searched for functions or `main`.
_NOT_THE_APP = re.compile(r"(.*/)?(tests?/|\.|conftest\.py$)|build/lib|(setup|noxfile)\.py$")
_PREFERRED_MAINS = ("main.py", "app.py", "__main__.py")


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
        inner = importable_path(file, self.import_paths)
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
            return _read_folder(folder, app_name(name, named.name), packages)
        check_utf8(path.name)
        return _read_file(_script(path), app_name(name, named.stem), packages)


def read_modules(
    name: str, folder: Path, files: Sequence[Path], import_paths: Sequence[Path], modules: list[str]
) -> AppSource:
    """The app of a process that has imported these files. Workers are to import `modules`."""
    with unreadable_reported(folder):
        graph = ImportGraph(folder, import_paths, [])
        given = [relative(Path(os.path.abspath(file)), graph.root) for file in files]
        found = graph.with_packages(graph.follow(given, strict=False))
        return replace(
            _source(graph, app_name(None, name), found, [], None), modules=tuple(modules)
        )


def importable_files(folder: Path) -> list[Path]:
    """The files under an import path, with any ignored module that its packages import."""
    files = walk(folder, "")
    packages = [file for file in files if file.endswith("/__init__.py")]
    imported = ImportGraph(folder, (), []).follow(packages, strict=False)
    return [folder / file for file in sorted({*files, *imported})]


def _script(path: Path) -> Path:
    """Python looks for a linked script's siblings beside its target, and so does Roost."""
    target = path.resolve()
    if target.suffix == ".py":
        return target
    return path.parent.resolve() / path.name


def _read_file(path: Path, name: str, packages: Sequence[Path]) -> AppSource:
    if path.stem in ("__main__", "__init__"):
        raise InvalidInput(f"{path.name} cannot be an app by itself; give its folder instead")
    graph = ImportGraph(path.parent, packages, [path])
    own = relative(path, graph.root)
    check_utf8(own)
    imported = graph.follow([own])
    files = graph.with_packages(imported)
    siblings = [
        file
        for file in sorted(imported - {own})
        if file.endswith(".py") and graph.outline(file).uses_decorator
    ]
    return _source(
        graph, name, files, [own, *siblings], own if graph.outline(own).binds_main else None
    )


def _read_folder(folder: Path, name: str, packages: Sequence[Path]) -> AppSource:
    ignored: list[str] = []
    own = sorted(walk(folder, "", ignored))
    sources = [file for file in own if file.endswith(".py")]
    if not sources:
        raise InvalidInput(f"the folder {str(folder)!r} has no Python files")
    candidates = [file for file in sources if not _NOT_THE_APP.match(file)]
    graph = ImportGraph(folder, packages, [folder / file for file in candidates])
    prefix = graph.folder and f"{graph.folder}/"
    importable = {graph.within_import_path(prefix + file) for file in sources}
    if f"{MAIN_ALIAS}.py" in importable:
        raise InvalidInput(f"{MAIN_ALIAS}.py would hide a module of Roost's own; rename it")
    with_functions = [file for file in candidates if graph.has_functions(prefix + file)]
    main_file = _find_main(graph, prefix, candidates, with_functions)
    with_functions = [prefix + file for file in with_functions]
    main_file = main_file and prefix + main_file
    entries = with_functions + ([main_file] if main_file else [])
    # A module that the app imports goes with it, whatever an ignore file says.
    files = {*(prefix + file for file in own), *graph.follow(entries)}
    for package in {graph.package_of(file) for file in files if not file.startswith(prefix)} - {""}:
        files.update(walk(graph.root, package))
    left_out = tuple(sorted(each for each in set(ignored) if prefix + each not in files))
    return replace(_source(graph, name, files, with_functions, main_file), ignored=left_out)


def _source(
    graph: ImportGraph, name: str, files: set[str], with_functions: list[str], main_file: str | None
) -> AppSource:
    found = AppSource(
        name, graph.root, tuple(sorted(files)), (), None, (), graph.folder, graph.import_paths
    )
    modules = tuple(map(found.module_name, with_functions))
    return replace(found, modules=modules, main_module=main_file and found.module_name(main_file))


def _find_main(
    graph: ImportGraph, prefix: str, candidates: list[str], with_functions: list[str]
) -> str | None:
    """Find the file with the app's `main`. Files are relative to its folder, at `prefix`."""
    for file in _PREFERRED_MAINS:
        if file in candidates and graph.outline(prefix + file).binds_main:
            return file
    preferred = [file for file in candidates if file.rpartition("/")[2] in _PREFERRED_MAINS]
    top_level = [file for file in candidates if "/" not in file]
    for group in (with_functions, preferred, top_level, candidates):
        if mains := [file for file in group if graph.defines_main(prefix + file)]:
            # Between equals, running the wrong program would be worse than running none.
            return mains[0] if len(mains) == 1 else None
    return None
