"""A Python action, which runs in the worker itself."""

import glob
import importlib
import os
import site
import sys
from collections.abc import Callable
from types import ModuleType

from roost.model.actions.code import CODE_FILE, ActionCode
from roost.sdk.tracebacks import format_traceback
from roost.wire.workers.reading import Reading
from roost.worker.actions.results import ActionFailed, ApplicationError
from roost.worker.event_loop import finished

# As in OpenWhisk, so that a `__name__ == "__main__"` block does not run.
_ENTRY_MODULE = "main__"
# Only the first is documented, but OpenWhisk runs a zip with any of them.
_ENTRY_FILES = ("__main__.py", "main__.py", "exec")


class PythonAction:
    def __init__(self, action: ActionCode, root: str) -> None:
        self._root = root
        _use_virtualenv(root)
        sys.path.insert(0, root)
        try:
            self._main = _find_main(action, root)
        except (ActionFailed, MemoryError):
            raise
        except BaseException as error:
            said = f"{type(error).__name__}: {error}"
            raise ActionFailed(said, self._trace(error)) from None

    def start(self, memory_mb: int | None) -> None:
        """Do nothing, since a Python action was loaded before the fork."""

    def run(self, value: object, variables: dict[str, str | None]) -> object:
        for name, text in variables.items():
            if text is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = text
        try:
            return finished(self._main(value))
        except MemoryError:
            raise
        except SystemExit as error:
            raise ActionFailed(f"the action called sys.exit({error.code!r})") from None
        except Exception as error:
            trace = self._trace(error)
            os.write(2, trace.encode(errors="backslashreplace"))
            raise ApplicationError(str(error), trace) from None

    def complete(self, reading: Reading) -> Reading:
        return reading

    def _trace(self, error: BaseException) -> str:
        return format_traceback(error).replace(f"{self._root}/", "")


def _use_virtualenv(root: str) -> None:
    """Its own activation script would look only under the running Python's version."""
    before = list(sys.path)
    # The second is the layout on Windows.
    patterns = ("virtualenv/lib*/python*/site-packages", "virtualenv/Lib/site-packages")
    for packages in sorted(each for one in patterns for each in glob.glob(one, root_dir=root)):
        site.addsitedir(os.path.join(root, packages))
    if added := [path for path in sys.path if path not in before]:
        sys.path[:] = [*added, *before]
        os.environ["PATH"] = f"{root}/virtualenv/bin:{os.environ.get('PATH', os.defpath)}"


def _find_main(action: ActionCode, root: str) -> Callable[[object], object]:
    module_name, _, function = action.main.rpartition(".")
    stem = os.path.join(root, *module_name.split("."))
    is_module = os.path.isfile(f"{stem}.py") or os.path.isdir(stem)
    if action.packing == "zip" and module_name not in ("", "__main__") and is_module:
        module, names = importlib.import_module(module_name), [function]
    else:
        module = _load_entry(_entry_file(action, root))
        names = action.main.removeprefix("__main__.").split(".")
    found: object = module
    for name in names:
        found = getattr(found, name, None)
    if not callable(found):
        raise ActionFailed(f"its code defines no function {action.main!r}")
    return found


def _entry_file(action: ActionCode, root: str) -> str:
    if action.packing != "zip":
        return os.path.join(root, CODE_FILE)
    for name in _ENTRY_FILES:
        if os.path.isfile(file := os.path.join(root, name)):
            return file
    raise ActionFailed("a zipped Python action must have __main__.py at its root")


def _load_entry(file: str) -> ModuleType:
    module = sys.modules[_ENTRY_MODULE] = ModuleType(_ENTRY_MODULE)
    module.__file__ = file
    with open(file, "rb") as source:
        code = compile(source.read(), file, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module
