"""The npm package `openwhisk`, which Node actions take for granted: OpenWhisk's images have it.

It goes beside the actions' folders, where Node looks after an action's own `node_modules`.
"""

import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from roost.model import events
from roost.model.actions.code import CODE_FILE
from roost.model.limits import MB
from roost.worker.actions.node import module_folders

PACKAGE, RELEASE = "openwhisk", "3.21.9"
INSTALL_TIMEOUT_S = 60
MAX_SEARCHED_FILES = 1000

_USE = re.compile(rb"""\b(?:require|import|from)[\s(]{0,20}["'`]openwhisk["'`]""")
_installing = threading.Lock()


def lacks_client(root: Path) -> bool:
    """Whether the action unpacked at `root` asks for it, and Node would not find it. Blocks."""
    node = shutil.which("node")
    if node is None:
        return False
    folders = [root / "node_modules", root.parent / "node_modules"]
    folders += map(Path, module_folders(node).split(os.pathsep))
    if any(os.path.exists(folder / PACKAGE) for folder in folders):
        return False
    return any(_USE.search(source) for source in islice(_sources(root), MAX_SEARCHED_FILES))


def install_client(root: Path) -> None:
    """Install the package with npm. Blocks. If that fails, the action's next start tries again."""
    target = root.parent / "node_modules"
    with _installing, tempfile.TemporaryDirectory(dir=root.parent) as folder:
        if target.exists():
            return
        command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--prefer-offline"]
        command += ["--no-audit", "--no-fund", "--fetch-retries=0", f"{PACKAGE}@{RELEASE}"]
        try:
            subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True,
                timeout=INSTALL_TIMEOUT_S,
            )  # fmt: skip
            Path(folder, "node_modules").rename(target)
        except (OSError, subprocess.SubprocessError) as error:
            events.warning("install_failed", str(error), package=PACKAGE)


def _sources(root: Path) -> Iterator[bytes]:
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name != "node_modules"]
        for name in names:
            file = Path(folder, name)
            if (name == CODE_FILE or name.endswith((".js", ".cjs", ".mjs"))) and file.is_file():
                with file.open("rb") as source:
                    yield source.read(MB)
