"""An app with all that its project adds: a name, import paths, metadata and requirements."""

import hashlib
import os
import re
import socket
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from roost.formats.apps.files import (
    AppSource,
    app_folder,
    importable_files,
    read_app,
)
from roost.formats.apps.imports import relative
from roost.formats.apps.listing import walk
from roost.formats.apps.names import MAX_NAME_CHARACTERS
from roost.formats.apps.projects import Project, find_project, read_project
from roost.formats.text import unreadable_reported
from roost.host.packages.cache import Cache
from roost.host.packages.editable import Editable, editable, unbuilt
from roost.host.packages.indexes import portable_config, user_settings
from roost.host.packages.needs import Listed, Locked, RequirementsFinder
from roost.model.apps import GENERATED_FOLDER, LOCK_FILE, Naming, Requirements
from roost.model.errors import InvalidInput

METADATA_FOLDER = f"{GENERATED_FOLDER}/metadata"


class Bundle(NamedTuple):
    source: AppSource
    # None if the app declares none, and so runs in the server's own environment.
    requirements: Requirements | None = None
    # None unless the app is a whole project.
    naming: Naming | None = None


def read_bundle(path: Path, name: str | None, cache: Cache) -> Bundle:
    """Read the app at `path`. `name` defaults to its project's, or else to the path's own."""
    with unreadable_reported(path):
        project = find_project(app_folder(path))
        if project is None:
            source = read_app(path, name)
            return Bundle(
                *_with_needs(
                    source, RequirementsFinder(source, None, [], cache).find(None), [], cache
                )
            )
        return _read_in_project(path, name, project, cache)


def _read_in_project(path: Path, name: str | None, project: Project, cache: Cache) -> Bundle:
    from roost.host.packages.locks import workspace_members

    members, naming = workspace_members(project), None
    # A workspace's root holds its members, whose functions are the app's too.
    inner = [each for each in members if each != project.folder == members[0]]
    if path.is_dir() or _imports_a_package(path, name, [project.folder, *inner]):
        built = [_editable_at(folder, cache) for folder in (project.folder, *inner)]
    else:
        built = [unbuilt(folder) for folder in (project.folder, *inner)]
    if path.resolve() in (project.folder, project.folder / "src"):
        own, naming = _name_after(project, built[0], path)
        name, naming = (own, naming) if name is None else (name, Naming(naming.place, ()))
    source = read_app(path, name, [each for one in built for each in one.import_paths])
    needs = RequirementsFinder(source, project, members, cache).find(built[0])
    return Bundle(*_with_needs(source, needs, built, cache, {project.folder, *inner}), naming)


def _imports_a_package(file: Path, name: str | None, projects: list[Path]) -> bool:
    """Whether a file needs its project's code, without which the project need not be built."""
    paths = [each for folder in projects for each in unbuilt(folder).import_paths]
    source = read_app(file, name, paths)
    return len(source.files) > 1 or bool(source.folder)


def _editable_at(folder: Path, cache: Cache) -> Editable:
    project = read_project(folder)
    return editable(project, cache) if project else unbuilt(folder)


def _name_after(project: Project, built: Editable, path: Path) -> tuple[str, Naming]:
    given = project.name or next(iter(built.headers("Name")), project.folder.name)
    name = re.sub(r"[^\w-]+", "-", given)[:MAX_NAME_CHARACTERS]
    place = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{project.folder}")).hexdigest()
    folders = {Path(os.path.abspath(path)).name, project.folder.name}
    folders |= {"src"} if (project.folder / "src").is_dir() else set()
    return name, Naming(place[:32], tuple(sorted(filter(str.isprintable, folders))))


def _with_needs(
    source: AppSource,
    needs: Listed | Locked | None,
    built: list[Editable],
    cache: Cache,
    own: set[Path] | None = None,
) -> tuple[AppSource, Requirements | None]:
    """Add the local packages that the app needs. `own` are the projects that it already has."""
    installed: list[Path] = []
    if isinstance(needs, Listed):
        installed = [file for path in needs.requirements.local_paths for file in _files_at(path)]
        source = source.including(
            installed, within=needs.requirements.folder if installed else None
        )
    elif isinstance(needs, Locked):
        for path, is_editable in dict.fromkeys(needs.lock.local_packages()):
            if not is_editable:
                installed += _files_at(path)
            elif path not in (own or ()):
                built = [*built, member := _editable_at(path, cache)]
                files = [file for each in member.import_paths for file in importable_files(each)]
                source = source.including(files, member.import_paths)
        source = source.including(installed)
    # From here on the root is settled.
    generated = {
        f"{METADATA_FOLDER}/{file}": text.encode()
        for each in built
        for file, text in each.metadata.items()
    }
    if generated:
        source = replace(source, import_paths=(*source.import_paths, METADATA_FOLDER))
    lock = b""
    if isinstance(needs, Locked):
        lock = needs.lock.for_archive(source.root / GENERATED_FOLDER)
        generated[f"{GENERATED_FOLDER}/{LOCK_FILE}"] = lock
    source = replace(source, generated=generated)
    if needs is None:
        return source, None
    return source, _requirements(needs, source, _digest(lock, installed, source.root))


def _requirements(needs: Listed | Locked, source: AppSource, digest: str) -> Requirements:
    user = user_settings(os.environ)
    if isinstance(needs, Locked):
        config = portable_config(user, *needs.settings) or ""
        return Requirements(
            needs.to_check,
            (),
            needs.python,
            digest,
            needs.index,
            config,
            GENERATED_FOLDER,
            locked=True,
        )
    listed = needs.requirements
    folder = relative(listed.folder, source.root) if listed.local_paths else ""
    return Requirements(
        tuple(listed.lines), tuple(listed.constraints), listed.python, digest, needs.index,
        portable_config(user), folder,
    )  # fmt: skip


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return [path / file for file in walk(path, "")]
    if not path.is_file():
        raise InvalidInput(f"the requirements name {str(path)!r}, which does not exist")
    return [path]


def _digest(lock: bytes, files: list[Path], root: Path) -> str:
    digest = hashlib.sha256(lock)
    for file in sorted(set(files)):
        with file.open("rb") as opened:
            content = hashlib.file_digest(opened, "sha256").digest()
        digest.update(relative(file, root).encode() + content)
    return digest.hexdigest() if lock or files else ""
