"""The Python project that an app belongs to, as its pyproject.toml or setup.py declares it."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roost.formats.text import read_text
from roost.model.errors import InvalidInput

Table = dict[str, Any]

_CALLS_SETUP = re.compile(rb"\b(setuptools|distutils|skbuild)\b.*\bsetup\(", re.DOTALL)


@dataclass(frozen=True)
class Project:
    folder: Path
    # Its pyproject.toml, which is empty if it has only a setup.py.
    document: Table
    has_setup_script: bool

    def table(self, *keys: str) -> Table:
        return table_at(self.document, *keys)

    @property
    def name(self) -> str | None:
        name = self.table("project").get("name") or self.table("tool", "poetry").get("name")
        return name if isinstance(name, str) else None

    @property
    def is_package(self) -> bool:
        """Whether its own tool would build and install it, and not only its dependencies."""
        declared = self.table("tool", "uv").get("package")
        if declared is None:
            declared = self.table("tool", "poetry").get("package-mode")
        builds = "build-system" in self.document or self.has_setup_script
        return builds if declared is None else bool(declared)


def read_project(folder: Path) -> Project | None:
    """The project in `folder` itself, if there is one."""
    file, script = folder / "pyproject.toml", folder / "setup.py"
    document = read_toml(file) if file.is_file() else {}
    has_script = script.is_file() and bool(_CALLS_SETUP.search(script.read_bytes()))
    project = Project(folder, document, has_script)
    declares = (
        has_script
        or "project" in document
        or project.table("build-system")
        or project.table("tool", "poetry")
        or project.table("tool", "uv", "workspace")
    )
    # An app that is tried in Roost's own checkout does not need what Roost needs.
    return project if declares and project.name != "roost" else None


def find_project(folder: Path) -> Project | None:
    """The project in `folder`, or else the one whose `src` folder or package that is."""
    while (project := read_project(folder)) is None:
        is_inner = folder.name == "src" or (folder / "__init__.py").is_file()
        if not is_inner or folder == folder.parent or requirements_file(folder):
            return None
        if folder.name == "src":
            return read_project(folder.parent)
        folder = folder.parent
    return project


def usual_import_path(folder: Path) -> Path:
    """Where the packages of the project in `folder` are, unless its build says otherwise."""
    return folder / "src" if next((folder / "src").rglob("*.py"), None) else folder


def requirements_file(folder: Path) -> Path | None:
    """The folder's requirements.txt, however its name is capitalised."""
    found = (file for file in folder.iterdir() if file.name.lower() == "requirements.txt")
    return max(found, default=None)


def read_toml(file: Path) -> Table:
    return parse_toml(read_text(file), file.name)


def parse_toml(text: str, where: str) -> Table:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{where} is not valid TOML: {error}") from None


def table_at(document: Table, *keys: str) -> Table:
    """The table under these keys, or an empty one."""
    for key in keys:
        inner = document.get(key)
        document = inner if isinstance(inner, dict) else {}
    return document
