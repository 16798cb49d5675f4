"""Where no guard can run, a planned run may use no native code, whose files would go unchecked."""

from __future__ import annotations

import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from inspect import getattr_static
from typing import Any

from roost.components.coign.remote import guards
from roost.components.coign.remote.requests import is_roosts, place, stop
from roost.components.coign.remote.view import view
from roost.model.split.paths import is_inside


def refuse_native_code(why: str) -> None:
    def refuse(what: str) -> None:
        stop(f"the program {what}, and Roost cannot check its files on {place.name}: {why}")

    def check_module(name: str, file: object) -> None:
        is_standard = name in sys.stdlib_module_names or is_inside(str(file), standard)
        if type(file) is str and file.endswith(tuple(EXTENSION_SUFFIXES)) and not is_standard:
            refuse(f"imports the compiled module {name}")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "import":
            check_module(*args[:2])
        elif what := _native_use(event, args):
            frame = sys._getframe().f_back
            if not is_roosts(frame, is_wrapped=True) and not (frame and guards.is_import(frame)):
                refuse(what)

    standard = sysconfig.get_config_var("DESTSHARED") or sys.base_exec_prefix
    for name, module in list(sys.modules.items()):
        check_module(name, getattr_static(module, "__file__", None))
    sys.addaudithook(audit)


def _native_use(event: str, args: tuple[Any, ...]) -> str | None:
    if event == "ctypes.dlopen" and args[0] is not None:
        return f"loads the library {args[0]}"
    if event in ("open", "sqlite3.connect") and (path := guards.path_in(args[0])):
        return f"gives {path} to native code" if view.locate(path)[0] != place.name else None
    return guards.STARTS if guards.machine_use(event, args) == guards.STARTS else None
