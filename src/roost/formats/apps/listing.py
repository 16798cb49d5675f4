"""Lists the files of an app's folder, without clutter and what its ignore files name."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from roost.formats.text import read_text
from roost.model.errors import InvalidInput, TooLarge

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_FILES = 20_000
MAX_FOLDER_DEPTH = 64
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
# A folder's first one counts, so an app can ship what git ignores, such as a model's weights.
IGNORE_FILES = (".roostignore", ".gitignore")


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
                check_utf8(prefix + name)
                files.append(prefix + name)
            elif path.is_dir() and not _is_environment(path):
                real = path.resolve()
                # A link to a folder on the way here would never end.
                if not any(folder.is_relative_to(real) for folder in lineage):
                    pending.append((prefix + name + "/", [*lineage, real], rules))
            if len(files) > MAX_FILES:
                raise too_many_files(files)
    return files


def check_utf8(file: str) -> None:
    try:
        file.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"the file name {os.fsencode(file)!r} is not UTF-8; rename it") from None


def too_many_files(files: Iterable[str]) -> TooLarge:
    counts = Counter(file.partition("/")[0] if "/" in file else "." for file in files)
    fullest = ", ".join(f"{folder}/ ({count:,})" for folder, count in counts.most_common(3))
    return TooLarge(
        f"the app has more than the limit of {MAX_FILES:,} files; most are in {fullest}"
    )


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


class IgnoreRules:
    """The ignore rules of one folder and of the app's folders above it, in git's syntax."""

    def __init__(self, specs: "tuple[tuple[str, GitIgnoreSpec], ...]" = ()) -> None:
        self._specs = specs

    def within(self, root: Path, prefix: str) -> "IgnoreRules":
        """The rules for the folder `prefix`, which is empty or ends with a slash."""
        for name in IGNORE_FILES:
            if (file := root / prefix / name).is_file():
                return IgnoreRules(((prefix, _parse(read_text(file))), *self._specs))
        return self

    def ignores(self, path: str) -> bool:
        """Whether the rules list this path. A folder's path ends with a slash."""
        for prefix, spec in self._specs:
            verdict = spec.check_file(path.removeprefix(prefix)).include
            if verdict is not None:
                return verdict
        return False


def _parse(text: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    valid = []
    for line in text.split("\n"):
        # To git, a line that is no pattern matches nothing.
        with suppress(ValueError):
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)
