"""A script that builds in a temporary folder, and leaves its process however suits it."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

INPUTS = ["alpha", "missing", "beta"]
FILES = {"alpha.txt": "first\n", "beta.txt": "second\n"}
IS_A_SCRIPT = True
MAY_NOT_BE = ["moved"]


def run(name):
    start = Path.cwd()
    print("building", name)
    Path(f"{name}.started").touch()
    os.umask(0o077)
    sys.stdout = open(f"{name}.log", "w", buffering=1)  # noqa: SIM115
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print("copying")
        if (source := start / f"{name}.txt").exists():
            shutil.copy(source, "source")
        Path("built").write_text(Path("source").read_text().upper())
        shutil.move("built", start / f"{name}.out")
        return sorted(os.listdir())
