"""Running a program as `python FILE`, `python FOLDER` or `python -m MODULE` runs it."""

import __future__

import ast
import builtins
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import CodeType, ModuleType, TracebackType
from typing import Any, NamedTuple

from roost.model.errors import InvalidInput

_FUTURES = sum(getattr(__future__, name).compiler_flag for name in __future__.all_feature_names)
# The modules whose frames come before the program's in a traceback.
_MACHINERY = ("roost.", "contextlib", "importlib")


class Script(NamedTuple):
    # A file, a folder or a module's name, as the user gave it.
    target: str
    is_module: bool
    # What profiles and plans call its `__main__`.
    name: str
    # The packages of another environment, if it is a console script of that.
    search_path: Sequence[str] = ()


def is_main_guard(node: ast.stmt) -> bool:
    """Whether it is `if __name__ == "__main__":`, in any of the usual spellings."""
    if not isinstance(node, ast.If):
        return False
    parts = list(ast.walk(node.test))
    return any(isinstance(part, ast.Name) and part.id == "__name__" for part in parts) and any(
        isinstance(part, ast.Constant) and part.value == "__main__" for part in parts
    )


def set_search_path(script: Script) -> None:
    """Put first on `sys.path` what Python would."""
    if script.is_module:
        first = os.getcwd()
    elif os.path.isdir(script.target):
        first = os.path.join(os.getcwd(), script.target)
    else:
        first = os.path.dirname(os.path.realpath(script.target))
    sys.path[:0] = [first, *script.search_path]


def run(script: Script, after_definitions: Callable[[], None] | None = None) -> None:
    """Run a script as `__main__`. An exception is shown as by Python, and becomes SystemExit."""
    try:
        if after_definitions is None:
            variables, source = _load(script)
            exec(compile(source, variables["__file__"], "exec", dont_inherit=True), variables)
        else:
            work = define(script)
            after_definitions()
            exec(work, vars(sys.modules["__main__"]))
    except SystemExit:
        raise
    except BaseException as error:
        frames = own_frames(error)
        if frames is None and isinstance(error, InvalidInput):
            raise
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def own_frames(error: BaseException) -> TracebackType | None:
    """An error's traceback from the program's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        frames = frames.tb_next
    return frames


def define(script: Script) -> CodeType:
    """Run the part before the main guard, and return the rest.

    Without a guard, the first part is the imports and definitions that the file begins with.
    """
    variables, source = _load(script)
    body = ast.parse(source, file := variables["__file__"]).body
    guards = (at for at, node in enumerate(body) if is_main_guard(node))
    others = (at for at, node in enumerate(body) if not _is_definition(node))
    end = next(guards, next(others, len(body)))
    first = compile(ast.Module(body[:end], []), file, "exec", dont_inherit=True)
    flags = first.co_flags & _FUTURES
    rest: CodeType = compile(ast.Module(body[end:], []), file, "exec", flags, dont_inherit=True)
    exec(first, variables)
    return rest


def _is_definition(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr | ast.Assign):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)


def _load(script: Script) -> tuple[dict[str, Any], bytes]:
    """Make a new `__main__`. Returns its variables, and its source."""
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={}, __cached__=None)
    # Python would clear the first `__main__`, whose code is still running.
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    file = os.path.join(os.getcwd(), script.target)
    if script.is_module or os.path.isdir(file):
        spec = _module_spec(script.target) if script.is_module else _folder_spec(file)
        file = spec.origin if spec and spec.origin else os.path.join(file, "__main__.py")
        module.__spec__, module.__package__ = spec, spec.parent if spec else ""
    if script.is_module:
        sys.argv[0] = file
    module.__file__, module.__loader__ = file, SourceFileLoader("__main__", file)
    # On a node, only its own loader knows whether a module is that machine's or the client's.
    if script.is_module and isinstance(loader := module.__spec__.loader, SourceFileLoader):  # type: ignore[union-attr]
        return vars(module), loader.get_data(file)
    with open(file, "rb") as opened:
        return vars(module), opened.read()


def _folder_spec(folder: str) -> ModuleSpec | None:
    return PathFinder.find_spec("__main__", [folder])


def _module_spec(name: str) -> ModuleSpec:
    sys.argv[0] = "-m"
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is not None and spec.submodule_search_locations is not None:
        return _module_spec(f"{name}.__main__")
    if spec is not None and spec.origin == "frozen":
        spec.origin = spec.loader_state.filename
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise InvalidInput(f"there is no module {name!r:.80} to run")
    return spec


_replaced: list[ModuleType] = []
