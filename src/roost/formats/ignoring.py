"""Which of an app's files its ignore files list."""

from pathlib import Path
from typing import TYPE_CHECKING

from roost.formats.text import read_text
from roost.model.errors import InvalidInput

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# A folder's first one counts, so an app can ship what git ignores, such as a model's weights.
IGNORE_FILES = (".roostignore", ".gitignore")


class IgnoreRules:
    """Those of one folder and the folders above it, within the app. The syntax is git's."""

    def __init__(self, specs: "tuple[tuple[str, GitIgnoreSpec], ...]" = ()) -> None:
        self._specs = specs

    def within(self, root: Path, prefix: str) -> "IgnoreRules":
        """The rules for the folder `prefix`, which is empty or ends with a slash."""
        for name in IGNORE_FILES:
            if (file := root / prefix / name).is_file():
                from pathspec import GitIgnoreSpec

                lines = read_text(file).split("\n")
                try:
                    return IgnoreRules(((prefix, GitIgnoreSpec.from_lines(lines)), *self._specs))
                except ValueError as error:
                    raise InvalidInput(f"{prefix}{name}: {error}") from None
        return self

    def ignores(self, path: str) -> bool:
        """A folder's path ends with a slash."""
        for prefix, spec in self._specs:
            verdict = spec.check_file(path.removeprefix(prefix)).include
            if verdict is not None:
                return verdict
        return False
