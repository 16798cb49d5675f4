"""Which code is a program's own, and whether that has changed."""

import hashlib
import re
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from roost.cli.apps.programs import Program
from roost.formats.apps.pysource import outline
from roost.formats.splits import source_digest

_TOP_LEVEL = re.compile(r"^(\w+)(?:/[^,]*)?\.py,", re.MULTILINE)


class OwnCode(NamedTuple):
    # Modules, and whole packages.
    modules: list[str]
    digest: str


def own_code(program: Program) -> OwnCode:
    """An app's files; or all that was installed together with a module or a console script."""
    source, script = program.app.source, program.script
    files = [source.module_name(file) for file in source.files if file.endswith(".py")]
    if script is None:
        return OwnCode(files, source_digest(source))
    names = {script.target.partition(".")[0]} if script.is_module else set()
    if files:
        # A package's `__main__.py` imports the package by its name.
        names = {source.root.name} if (source.root / "__init__.py").exists() else names
        return OwnCode(sorted({"__main__", *files, *names}), source_digest(source))
    if not script.is_module:
        imports = outline(Path(script.target).read_bytes(), "__main__.py").imports
        names = {name.partition(".")[0] for name in imports} - sys.stdlib_module_names
    digest, installed = hashlib.blake2b(digest_size=8), set[str]()
    for each in distributions(path=[*script.search_path, *sys.path]):
        listed = each.read_text("RECORD") or ""
        if any(f"\n{name}{end}" in f"\n{listed}" for name in names - installed for end in "/."):
            installed.update(_TOP_LEVEL.findall(listed))
            # It has the hash of each file.
            digest.update("".join(re.findall(r"\.py,.*", listed)).encode())
    return OwnCode(sorted({"__main__", *names, *installed}), digest.hexdigest())
