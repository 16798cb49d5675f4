"""Which packages an app needs: the first of its declarations that there is, or that one's lock."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from roost.formats.apps.files import AppSource
from roost.formats.apps.pip_settings import constraint_files
from roost.formats.apps.projects import Project, Table, read_project, requirements_file, table_at
from roost.formats.apps.requirements import (
    RequirementList,
    read_dependencies,
    read_requirements_file,
    read_script_metadata,
)
from roost.formats.text import read_text
from roost.host.packages.cache import Cache
from roost.host.packages.editable import Editable
from roost.host.packages.indexes import index_settings, project_settings, with_main_index
from roost.model.errors import InvalidInput

if TYPE_CHECKING:
    from roost.formats.apps.pylock import Pylock


@dataclass(frozen=True)
class Listed:
    """Requirements that each node resolves, as pip would.

    That works with an index that only the nodes know, and for any image's Python.
    """

    requirements: RequirementList
    index: dict[str, str]


@dataclass(frozen=True)
class Locked:
    lock: "Pylock"
    python: str | None
    # uv's settings and variables, for the indexes' passwords and for building source packages.
    settings: list[Table]
    index: dict[str, str]
    # Requirements that only the installed packages can show the lock to meet.
    to_check: tuple[str, ...] = ()


class RequirementsFinder:
    """Finds what one app needs. `project` is the one that it is part of."""

    def __init__(
        self, source: AppSource, project: Project | None, members: list[Path], cache: Cache
    ) -> None:
        """`members` are the folders of the project's workspace, with its root first."""
        self._source = source
        self._folder = source.root / source.folder
        self._project = project
        self._members = members
        self._cache = cache

    def find(self, own: Editable | None) -> Listed | Locked | None:
        """The app's requirements, or None if it declares none. `own` is its built project."""
        source, project = self._source, self._project
        for module in filter(None, (source.main_module, *source.modules)):
            file = source.root / source.file_of(module)
            if (table := read_script_metadata(file)) is not None:
                return self._of_script(file, table)
        folder = project.folder if project else self._folder
        if (listing := requirements_file(folder)) is not None:
            listed = read_requirements_file(listing)
            if locked := self._of_pylock(listed, listing.name):
                return locked
            for file in constraint_files(os.environ):
                listed.constraints += read_requirements_file(file).lines
            return self._of_list(listed)
        if project is None:
            return self._of_pylock(RequirementList(folder), "")
        return self._of_project(project, own)

    def _of_script(self, file: Path, table: Table) -> Listed | Locked:
        listed = read_dependencies(table, file.parent, f"the script metadata of {file.name}")
        settings = table_at(table, "tool", "uv")
        if not (settings or file.with_name(f"{file.name}.lock").is_file()):
            return self._of_list(listed)
        from roost.host.packages.locks import lock_script

        return self._locked(lock_script(file, table, self._cache), listed, settings)

    def _of_list(self, listed: RequirementList) -> Listed | Locked:
        index = index_settings(os.environ, listed.folder)
        if listed.index_url is not None:
            index = with_main_index(index, listed.index_url)
        if listed.extra_index_urls:
            # As in pip, a version that one index lacks comes from the other. Unlike in pip, a
            # stranger's later version on the usual index does not replace a private package. If
            # the file names both, either may be the private one.
            strategy = "unsafe-best-match" if listed.index_url else "unsafe-first-match"
            urls = [*map(os.path.expandvars, listed.extra_index_urls), index.get("UV_INDEX", "")]
            index["UV_INDEX"] = " ".join(urls).strip()
            index["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", strategy)
        settings = project_settings(listed.folder) or self._poetry_sources(listed)
        if settings is None and listed.folder not in listed.local_paths:
            return Listed(listed, index)
        from roost.host.packages.locks import lock_list

        lock = lock_list(listed, settings or {}, index, self._cache)
        return replace(self._locked(lock, listed, settings), index=index)

    def _poetry_sources(self, listed: RequirementList) -> Table | None:
        """Poetry's bindings of names to indexes as uv's, for a list that names no index itself."""
        if self._project is None or listed.index_url or listed.extra_index_urls:
            return None
        poetry = self._project.table("tool", "poetry")
        urls = {each.get("name"): each.get("url") for each in poetry.get("source", ())}
        sources = {
            name: {"index": wanted["source"]}
            for name, wanted in table_at(poetry, "dependencies").items()
            if isinstance(wanted, dict) and urls.get(wanted.get("source"))
        }
        names = sorted({each["index"] for each in sources.values()})
        indexes = [{"name": name, "url": urls[name], "explicit": True} for name in names]
        return {"sources": sources, "index": indexes} if sources else None

    def _of_project(self, project: Project, own: Editable | None) -> Listed | Locked | None:
        from roost.host.packages import locks

        table, poetry = project.table("project"), project.table("tool", "poetry")
        listed = read_dependencies(table, project.folder, "pyproject.toml")
        is_root = project.folder == self._members[0] and len(self._members) > 1
        dynamic = not table or "dependencies" in table.get("dynamic", ())
        declares = is_root or "dependencies" in table or "dependencies" in poetry
        if dynamic and own is not None:
            declares |= any("extra ==" not in line for line in own.headers("Requires-Dist"))
        if not (declares or (table and dynamic)):
            return self._of_pylock(listed, "pyproject.toml")
        if (self._members[0] / "uv.lock").is_file() and (table or is_root):
            return self._locked(locks.export_uv_lock(project, whole_workspace=is_root), listed)
        has_poetry_lock = (project.folder / "poetry.lock").is_file()
        if not has_poetry_lock and (locked := self._of_pylock(listed, "pyproject.toml")):
            return locked
        if has_poetry_lock or poetry.keys() & {"dependencies", "source"}:
            lock, urls = locks.export_poetry_lock(project, self._cache)
            return _with_indexes(self._locked(lock, listed), urls)
        if not dynamic and project_settings(project.folder) is None:
            return self._of_list(listed)
        projects = [*filter(None, map(read_project, self._members))] if is_root else [project]
        return self._locked(locks.lock_projects(projects, listed.python, self._cache), listed)

    def _of_pylock(self, listed: RequirementList, declared_in: str) -> Locked | None:
        if not (file := listed.folder / "pylock.toml").is_file():
            return None
        from roost.formats.apps.pylock import MAX_LOCK_BYTES, Pylock

        lock = Pylock(read_text(file, MAX_LOCK_BYTES), listed.folder, file.name)
        if unmet := lock.first_unmet(listed.lines, listed.constraints):
            raise InvalidInput(
                f"pylock.toml is out of date: {declared_in} asks for {unmet}, and it has no such "
                "package; lock again"
            )
        urls = filter(None, (listed.index_url, *map(os.path.expandvars, listed.extra_index_urls)))
        locked = replace(self._locked(lock, listed), to_check=lock.with_extras(listed.lines))
        return _with_indexes(locked, list(urls))

    def _locked(self, lock: "Pylock", listed: RequirementList, own: Table | None = None) -> Locked:
        """Combine a lock with the uv settings that apply to it, and with a script's `own`."""
        in_workspace = self._project is not None and listed.folder == self._project.folder
        tables = [
            project_settings(self._members[0]) if in_workspace else None,
            project_settings(listed.folder),
            own,
        ]
        # Their folders of wheels are relative to where the settings were.
        settings = [{k: v for k, v in each.items() if k != "find-links"} for each in tables if each]
        index = index_settings(os.environ, listed.folder)
        return Locked(lock, listed.python or lock.python, settings, index)


def _with_indexes(locked: Locked, urls: list[str]) -> Locked:
    """Tell uv of more indexes only for their passwords: it looks up no name in them."""
    more = [{"name": f"roost-{n}", "url": url, "explicit": True} for n, url in enumerate(urls)]
    return replace(locked, settings=[{"index": more}, *locked.settings]) if more else locked
