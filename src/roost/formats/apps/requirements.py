"""Lists of requirements: a requirements.txt, inline script metadata and a project's table."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from roost.formats.apps.projects import Table, parse_toml
from roost.formats.text import read_text
from roost.model.errors import InvalidInput, TooLarge

MAX_LINES = 5000
MAX_INCLUDED_FILES = 50

_SCRIPT_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
# Roost's worker is put into every environment, so naming it must not fetch anything.
_ROOST = re.compile(r"roost\s*($|[\[<>=!~;@(]|--)|.*[#&]egg=roost\b(?![-_.])", re.IGNORECASE)
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(\S.*)")
_INDEX_URL = re.compile(r"(?:-i|--index-url)[\s=]*(\S+)")
_EXTRA_INDEX_URL = re.compile(r"--extra-index-url[\s=]*(\S+)")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]+")
_LOCAL = re.compile(
    r"((?:-f|--find-links)[\s=]+|[\w.-]+(?:\[.*\])?\s*@\s*|)([^\s;\[:@$=<>]+)((?:[\s;\[].*)?)"
)
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass
class RequirementList:
    """Requirements in the syntax of requirements.txt, without any that names Roost."""

    # Its paths are relative to this.
    folder: Path
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    python: str | None = None
    # The files and folders that its lines name by relative paths.
    local_paths: list[Path] = field(default_factory=list)

    @property
    def index_url(self) -> str | None:
        """The URL of the list's last `--index-url` line."""
        urls = [found[1] for found in map(_INDEX_URL.match, self.lines) if found]
        return os.path.expandvars(urls[-1]) if urls else None

    @property
    def extra_index_urls(self) -> list[str]:
        return [found[1] for found in map(_EXTRA_INDEX_URL.match, self.lines) if found]

    def add(self, line: str, where: str, *, is_constraint: bool = False) -> None:
        # An environment outlives the folder that it was built in, so nothing is editable.
        line = _EDITABLE.sub("", " ".join(line.split()))
        if names_roost(line):
            return
        if local := _LOCAL.fullmatch(line):
            lead, path, _ = local.groups()
            is_path = lead or path.startswith(".") or "/" in path or path.endswith(_ARCHIVES)
            if is_path and not path.startswith(("/", "-")):
                self.local_paths.append(Path(os.path.normpath(self.folder / path)))
        into = self.constraints if is_constraint else self.lines
        into.append(line)
        if len(into) > MAX_LINES:
            raise TooLarge(f"{where}: more than the limit of {MAX_LINES:,} requirements")


def names_roost(requirement: str) -> bool:
    return bool(_ROOST.match(requirement.strip()))


def read_requirements_file(file: Path) -> RequirementList:
    """Read a requirements.txt with the files that it includes."""
    listed, seen = RequirementList(file.parent), set()

    def read(path: Path, *, is_constraint: bool) -> None:
        if path.resolve() in seen:
            return
        seen.add(path.resolve())
        if len(seen) > MAX_INCLUDED_FILES:
            raise TooLarge(f"the requirements include more than {MAX_INCLUDED_FILES} files")
        pending = ""
        for number, raw in enumerate([*read_text(path).split("\n"), ""], 1):
            line = pending + re.sub(r"(^|\s)#.*", "", raw).rstrip()
            if line.endswith("\\"):
                pending = line[:-1] + " "
                continue
            line, pending = line.strip(), ""
            if (included := _INCLUDE.fullmatch(line)) and "://" not in included[2]:
                constrains = is_constraint or included[1] in ("-c", "--constraint")
                read(path.parent / included[2], is_constraint=constrains)
            elif line:
                listed.add(line, f"{path.name}, line {number}", is_constraint=is_constraint)

    read(file, is_constraint=False)
    return listed


def read_script_metadata(file: Path) -> Table | None:
    """The table in a file's `# /// script` block, if it has one that lists dependencies."""
    block = _SCRIPT_BLOCK.search(file.read_text("utf-8-sig", errors="replace"))
    if block is None:
        return None
    text = "\n".join(line[2:] for line in block[1].split("\n"))
    table = parse_toml(text, f"the script metadata of {file.name}")
    return table if "dependencies" in table else None


def read_dependencies(table: Table, folder: Path, where: str) -> RequirementList:
    """Read `dependencies` and `requires-python` of a script's table or a project's."""
    wanted, python = table.get("dependencies", []), table.get("requires-python")
    if not isinstance(wanted, list) or not all(isinstance(each, str) for each in wanted):
        raise InvalidInput(f"{where}: dependencies must be a list of strings")
    if python is not None and not _is_range(python):
        raise InvalidInput(f'{where}: requires-python must be a range, such as ">=3.11"')
    listed = RequirementList(folder, python=python)
    for line in wanted:
        listed.add(line, where)
    return listed


def _is_range(text: object) -> bool:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return isinstance(text, str) and SpecifierSet(text) is not None
    except InvalidSpecifier:
        return False
