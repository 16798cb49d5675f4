"""What the APP of `roost run` and `roost split` names: an app with a `main`, or a script."""

import ast
import os
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from roost.cli.apps.uploading import PackedApp
from roost.formats.apps.files import AppSource
from roost.formats.apps.imports import MAX_SOURCE_BYTES
from roost.formats.apps.names import MAX_NAME_CHARACTERS
from roost.formats.apps.pysource import parse_or_empty
from roost.formats.apps.requirements import read_script_metadata
from roost.model.errors import InvalidInput
from roost.sdk.run.script import Script, is_main_guard


class Program(NamedTuple):
    # As `sys.argv` has it.
    target: str
    app: PackedApp
    # None if the app's `main` is called.
    script: Script | None = None


def read_program(
    target: str,
    variables: dict[str, str] | None = None,
    *,
    is_module: bool = False,
    needs_main: bool = False,
) -> Program:
    """Read and pack the program that APP names.

    Unless it `needs_main`, a file with a main guard that does not import Roost is a script.
    """
    if is_module:
        if not all(part.isidentifier() for part in target.split(".")):
            raise InvalidInput(f"-m takes the name of a module, not {target!r:.80}")
        program = Program(target, _installed(target, variables), Script(target, True, target))
    elif command := _console_script(target):
        script = Script(command, False, "__main__", _packages_of(command))
        program = Program(command, _installed(Path(command).name, variables), script)
    else:
        program = _read_path(target, variables, needs_main)
    if program.app.source.main_module is None and (needs_main or program.script is None):
        remedy = "a main guard does not go with --detach" if program.script else None
        raise InvalidInput(
            f"{target} has no main() to run; "
            f"{remedy or 'define exactly one or add a main guard, or use `roost deploy`'}"
        )
    return program


def _read_path(target: str, variables: dict[str, str] | None, needs_main: bool) -> Program:
    path = Path(target)
    file = path / "__main__.py" if path.is_dir() else path
    is_entry = file.name == "__main__.py" and file.is_file()
    app = PackedApp(file.parent if is_entry else path, variables=variables)
    tree = _parse(file)
    has_guard = any(map(is_main_guard, tree.body))
    has_main = any(getattr(node, "name", None) == "main" for node in tree.body)
    if _imports_roost(tree) or not (has_guard or (is_entry and not has_main)):
        return Program(target, app)
    source = app.source
    if needs_main and source.main_module is not None:
        return Program(target, app)
    name = "__main__" if is_entry else source.modules[0]
    # Workers import only the files that have functions, since the script's own code may do work.
    app.source = replace(source, modules=tuple(each for each in source.modules if each != name))
    if not app.source.modules and read_script_metadata(file) is None:
        # It has the packages that `python` would give it, whatever its folder declares.
        app.requirements = None
    return Program(target, app, Script(target, False, name))


def _parse(file: Path) -> ast.Module:
    """Parse a file, or return an empty module. The app's reader or Python reports the fault."""
    with suppress(OSError), file.open("rb") as opened:
        return parse_or_empty(opened.read(MAX_SOURCE_BYTES))
    return ast.Module([], [])


def _imports_roost(tree: ast.Module) -> bool:
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.append(node.module or "")
    return any(name.partition(".")[0] == "roost" for name in names)


def _console_script(target: str) -> str | None:
    """A Python program without `.py`, by its path or as a command."""
    if target.endswith(".py") or os.path.isdir(target):
        return None
    folders = [os.environ.get("PATH", ""), os.path.dirname(sys.executable)]
    file = target if os.path.isfile(target) else shutil.which(target, path=os.pathsep.join(folders))
    if file is None:
        return None
    has_guard = any(map(is_main_guard, _parse(Path(file)).body))
    return file if has_guard or _interpreter(file) else None


def _interpreter(file: str) -> str | None:
    """The Python that a script's first lines name. A long path is on the second, after `sh`."""
    with suppress(OSError), open(file, "rb") as opened:
        head = opened.readline(4096) + opened.readline(4096)
        if head.startswith(b"#!") and (found := re.search(rb"""[^\s!'"]*python[\w.]*""", head)):
            return os.fsdecode(found[0])
    return None


def _packages_of(command: str) -> list[str]:
    """The site-packages of a console script's virtual environment, unless that is Roost's own."""
    prefix = Path(_interpreter(command) or "").parent.parent
    if not (prefix.is_absolute() and (prefix / "pyvenv.cfg").exists()) or prefix.samefile(
        sys.prefix
    ):
        return []
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    if not (packages := prefix / "lib" / python / "site-packages").is_dir():
        raise InvalidInput(
            f"{command} is not for {python}; install Roost in {prefix}, and use that"
        )
    return [str(packages)]


def _installed(name: str, variables: dict[str, str] | None) -> PackedApp:
    """An app with no files, for a program whose code is not in any folder of the user's."""
    name = re.sub(r"[^\w-]", "-", name)[:MAX_NAME_CHARACTERS]
    return PackedApp(AppSource(name, Path.cwd(), (), (), None), variables=variables)
