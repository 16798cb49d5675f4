"""A project that is imported from its source, as after `pip install -e`.

Its code is never installed, so a change to it needs no build. Its build backend still runs once:
only that knows where the packages are, what their metadata is, and which files to generate.
"""

import os
import sys
import tempfile
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple

from roost.formats.apps.projects import Project, usual_import_path
from roost.host.packages.cache import Cache
from roost.host.packages.indexes import index_settings
from roost.host.packages.uv import python_request, run_uv
from roost.model.errors import LoadFailed

SHOWN_LINES = 12
# What `importlib.metadata` reads.
_METADATA_FILES = ("METADATA", "entry_points.txt", "top_level.txt")


class Editable(NamedTuple):
    import_paths: list[Path]
    # The texts of its .dist-info folder's files, by their paths.
    metadata: dict[str, str]

    def headers(self, name: str) -> list[str]:
        """The values of one field of its metadata, such as Name."""
        texts = (text for path, text in self.metadata.items() if path.endswith("/METADATA"))
        return HeaderParser().parsestr(next(texts, "")).get_all(name, [])


def unbuilt(folder: Path) -> Editable:
    return Editable([usual_import_path(folder)], {})


def editable(project: Project, cache: Cache) -> Editable:
    if not project.is_package:
        return unbuilt(project.folder)
    try:
        paths, metadata = cache.get(
            ("editable", project.folder, sys.executable),
            lambda: (_build(project), [project.folder]),
        )
    except LoadFailed as error:
        # Many an app's pyproject.toml has never been built, and its code needs none of this.
        first, *lines = str(error).split("\n")
        said = "\n".join([first, *lines[-SHOWN_LINES:]])
        print(f"roost: {said}\nIts code is used without its metadata.", file=sys.stderr)
        return unbuilt(project.folder)
    built = Editable([*map(Path, paths)] or [usual_import_path(project.folder)], metadata)
    listed = (text for file, text in metadata.items() if file.endswith("/top_level.txt"))
    for name in next(listed, "").split():
        if not any(next(each.glob(f"{name}*"), None) for each in built.import_paths):
            print(
                f"roost: the package {name} cannot be imported, since its folder has another "
                "name; rename that, in place of `package-dir`",
                file=sys.stderr,
            )
    return built


def _build(project: Project) -> tuple[list[str], dict[str, str]]:
    folder, python = project.folder, project.table("project").get("requires-python")
    print(f"Building the project in {folder.name}...", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="roost-") as name:
        target = Path(name)
        words = ["pip", "install", "--no-deps", "--reinstall"]
        words += [python_request(python), f"--target={target}", "--editable=."]
        env = {**os.environ, **index_settings(os.environ, folder)}
        run_uv(words, env, folder, f"the project in {folder} could not be built")
        lines = [line for file in target.glob("*.pth") for line in file.read_text().splitlines()]
        paths = [Path(line).resolve() for line in lines if os.path.isabs(line)]
        metadata = {
            f"{file.parent.name}/{file.name}": file.read_text("utf-8", errors="replace")
            for file in target.glob("*.dist-info/*")
            if file.name in _METADATA_FILES
        }
    return [str(path) for path in paths if path.is_relative_to(folder)], metadata
