"""Which of an app's files its ignore files list."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from roost.formats.text import read_text

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# A folder's first one counts, so an app can ship what git ignores, such as a model's weights.
IGNORE_FILES = (".roostignore", ".gitignore")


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
