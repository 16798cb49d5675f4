"""Having a project's own tool say exactly which packages it would install.

This happens on the user's machine, so that the tool reads the user's own settings.

Each answer is a pylock.toml that holds for any platform, and names every file by its URL. A node
that installs from it looks up no package by name.
"""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import tomli_w
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from roost.formats.apps.projects import Project, Table, read_project, table_at
from roost.formats.apps.pylock import Pylock
from roost.formats.apps.requirements import RequirementList, names_roost
from roost.host.packages.cache import Cache
from roost.host.packages.indexes import index_settings, is_index_variable, user_settings
from roost.host.packages.uv import python_request, run_uv
from roost.model.errors import InvalidInput, LoadFailed

POETRY = ("poetry>=2.1", "poetry-plugin-export>=1.10")
OLDEST_MINOR, NEWEST_MINOR = 11, 30

_FORMAT = ("--format=pylock.toml", "--no-header")
_UNSOLVED = "its requirements could not be resolved"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


def workspace_members(project: Project) -> list[Path]:
    """The folders of the uv workspace that the project is in, with the workspace's own first."""
    folder = project.folder
    around = (each for each in map(_readable_project, (folder, *folder.parents)) if each)
    if not any("workspace" in each.table("tool", "uv") for each in around):
        return [folder]
    root, members = (
        run_uv(["workspace", *words], os.environ, folder, "uv cannot read its workspace")
        for words in (["dir"], ["list", "--paths"])
    )
    return [*map(Path, dict.fromkeys([*root.splitlines(), *members.splitlines()]))]


def export_uv_lock(project: Project, *, whole_workspace: bool) -> Pylock:
    choice = "--all-packages" if whole_workspace else "--prune=roost"
    words = ["--no-dev", choice, python_request(project.table("project").get("requires-python"))]
    return _export_locked(words, project.folder, "uv.lock", "uv lock")


def lock_script(file: Path, table: Table, cache: Cache) -> Pylock:
    """Lock a script whose metadata has settings for uv, or that has a lock file beside it."""
    folder, python = file.parent, python_request(table.get("requires-python"))
    if (folder / f"{file.name}.lock").is_file():
        words = [f"--script={file}", "--prune=roost", python]
        return _export_locked(words, folder, f"{file.name}.lock", f"uv lock --script {file.name}")

    def resolve(env: dict[str, str]) -> str:
        with ExitStack() as stack:
            script = str(file)
            wanted = [each for each in table["dependencies"] if not names_roost(each)]
            if wanted != table["dependencies"]:
                # Beside it, so that its paths and a uv.toml mean the same.
                copy = tempfile.NamedTemporaryFile("w", dir=folder, prefix=".#", suffix=".py")  # noqa: SIM115
                script = stack.enter_context(copy).name
                lines = tomli_w.dumps({**table, "dependencies": wanted}).splitlines()
                block = "".join(
                    f"# {line}".rstrip() + "\n" for line in ("/// script", *lines, "///")
                )
                Path(script).write_text(block, encoding="utf-8")
            return run_uv(
                ["export", f"--script={script}", python, *_FORMAT], env, folder, _UNSOLVED
            )

    return _remembered(("script", table), folder, resolve, cache)


def lock_projects(projects: list[Project], python: str | None, cache: Cache) -> Pylock:
    """Resolve projects that have no lock file. Paths are relative to the first project."""
    files = [
        each.folder / ("pyproject.toml" if "project" in each.document else "setup.py")
        for each in projects
        if "project" in each.document or each.has_setup_script
    ]
    files = files or [projects[0].folder / "pyproject.toml"]

    def resolve(env: dict[str, str]) -> str:
        return _compile(files, {}, python, env, projects[0].folder)

    return _remembered(files, projects[0].folder, resolve, cache, [file.parent for file in files])


def lock_list(
    listed: RequirementList, settings: Table, index: dict[str, str], cache: Cache
) -> Pylock:
    """Resolve a list of requirements that has uv `settings` or names the project itself."""
    names = {canonicalize_name(found[0]) for found in map(_NAME.match, listed.lines) if found}
    # uv binds a name to its index only where a project depends on it.
    bound = {
        name: source
        for name, source in table_at(settings, "sources").items()
        if canonicalize_name(name) in names and _names_index(source)
    }
    texts = {"requirements.txt": "\n".join(listed.lines)}
    if listed.constraints:
        texts["constraints.txt"] = "\n".join(listed.constraints)
    if bound:
        project = {"name": "bound-names", "version": "0", "dependencies": list(bound)}
        uv = {"sources": bound, "index": settings.get("index", [])}
        texts["pyproject.toml"] = tomli_w.dumps({"project": project, "tool": {"uv": uv}})

    def resolve(_: dict[str, str]) -> str:
        plain = {name: text for name, text in os.environ.items() if not is_index_variable(name)}
        return _compile([], texts, listed.python, plain | index, listed.folder)

    return _remembered(("list", texts, listed.python), listed.folder, resolve, cache)


def export_poetry_lock(project: Project, cache: Cache) -> tuple[Pylock, list[str]]:
    """Export a project's Poetry lock, with the URLs of its sources that need a password."""
    folder, lock = project.folder, project.folder / "poetry.lock"

    def export(*options: str) -> str:
        had_lock = lock.exists()
        stale = "poetry.lock is out of date, or could not be exported; run `poetry lock`"
        with tempfile.TemporaryDirectory(prefix="roost-") as scratch:
            words = ["tool", "run", "--quiet", python_request(None), f"--from={POETRY[0]}"]
            words += [f"--with={POETRY[1]}", "poetry", f"--project={folder}", "export", *options]
            # To a file, since Poetry also prints its progress.
            words.append(f"--output={scratch}/pylock.toml")
            env = {**os.environ, **index_settings(os.environ, Path(scratch))}
            # Poetry makes an environment even for this.
            env |= {"POETRY_VIRTUALENVS_PATH": scratch, "POETRY_VIRTUALENVS_IN_PROJECT": "false"}
            try:
                run_uv(words, env, Path(scratch), stale if had_lock else _UNSOLVED)
            finally:
                if not had_lock:
                    lock.unlink(missing_ok=True)
            return Path(scratch, "pylock.toml").read_text("utf-8")

    # Asked for each time, since the cache is a plain file and must hold no password.
    @functools.cache
    def urls_with_passwords() -> list[str]:
        listing = export("--with-credentials", "--without-hashes")
        return re.findall(r"index-url (\S+://[^/\s]+@\S+)", listing)

    def make() -> tuple[tuple[str, bool], list[Path]]:
        print(f"Asking Poetry for the requirements of {folder.name}...", file=sys.stderr)
        text = export("--format=pylock.toml")
        has_passwords = project.table("tool", "poetry").get("source") and urls_with_passwords()
        local = Pylock(text, folder, lock.name).local_packages()
        return (text, bool(has_passwords)), [folder, *(each.path for each in local)]

    own = {name: value for name, value in os.environ.items() if name.startswith("POETRY_")}
    text, has_passwords = cache.get(("poetry", folder, sorted(own.items())), make)
    return Pylock(text, folder, lock.name), urls_with_passwords() if has_passwords else []


def _export_locked(words: list[str], folder: Path, name: str, command: str) -> Pylock:
    """Export a uv lock file. pip's settings are left out, since uv would then call it stale."""
    failure = f"{name} is out of date, or could not be checked; run `{command}`"
    return Pylock(
        run_uv(["export", "--locked", *_FORMAT, *words], os.environ, folder, failure), folder, name
    )


def _remembered(
    key: object,
    folder: Path,
    resolve: Callable[[dict[str, str]], str],
    cache: Cache,
    read: Iterable[Path] = (),
) -> Pylock:
    """Resolve a lock, or reuse the cached one until the requirements or their indexes change."""
    index = index_settings(os.environ, folder)

    def make() -> tuple[str, list[Path]]:
        print(f"Resolving the requirements of {folder.name}...", file=sys.stderr)
        text = resolve({**os.environ, **index})
        local = Pylock(text, folder, "uv's lock").local_packages()
        return text, [folder, *folder.parents, *read, *(each.path for each in local)]

    settings = (sorted(index.items()), user_settings(os.environ), sys.version_info[:2])
    return Pylock(cache.get((key, folder, settings), make), folder, "uv's lock")


def _compile(
    files: list[Path], texts: dict[str, str], python: str | None, env: dict[str, str], folder: Path
) -> str:
    """Resolve `files`, and files of these `texts`, for as many Pythons as can be."""
    with tempfile.TemporaryDirectory(prefix="roost-") as name:
        words: list[str | Path] = ["pip", "compile", "--universal", *_FORMAT, *files]
        words.append(python_request(None))
        # Nor may a dependency bring in a `roost` from an index.
        for file, text in {**texts, "excludes.txt": "roost"}.items():
            Path(name, file).write_text(text + "\n", encoding="utf-8")
            option = {"constraints.txt": "--constraints=", "excludes.txt": "--excludes="}.get(file)
            words.append(f"{option or ''}{name}/{file}")
        oldest = _oldest_minor(python)
        try:
            return run_uv([*words, f"--python-version=3.{oldest}"], env, folder, _UNSOLVED)
        except LoadFailed:
            if (own := sys.version_info.minor) <= oldest:
                raise
            # A pin may need the Python that its user works with.
            return run_uv([*words, f"--python-version=3.{own}"], env, folder, _UNSOLVED)


def _oldest_minor(requires_python: str | None) -> int:
    """The oldest 3.N that both Roost and the app can run on."""
    wanted = SpecifierSet(requires_python or "")
    for minor in range(OLDEST_MINOR, NEWEST_MINOR):
        if any(f"3.{minor}.{patch}" in wanted for patch in range(100)):
            return minor
    raise InvalidInput(f"the app needs Python {wanted}, and Roost 3.{OLDEST_MINOR} or later")


def _names_index(source: object) -> bool:
    """Whether a uv source, which is one table or several with markers, names only indexes."""
    tables = source if isinstance(source, list) else [source]
    return all(isinstance(each, dict) and "index" in each for each in tables)


def _readable_project(folder: Path) -> Project | None:
    try:
        return read_project(folder)
    except (InvalidInput, OSError):
        return None
