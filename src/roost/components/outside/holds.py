"""Why a component must not be moved automatically: the state outside it that its code uses."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from roost.components.outside import libraries, passed, variables
from roost.components.outside.bytecode import names_of
from roost.components.outside.origins import apps_modules, is_apps_code, name_of
from roost.components.outside.reach import Reach
from roost.components.outside.readings import has_any, has_cache, mutable_ids, portable_digest
from roost.components.outside.variables import Key, Variable

_PASSED = "a value that it may be given"

_reasons: dict[type, str] = {}
# With how much code had been passed by then.
_reaches: dict[type, tuple[Reach, int]] = {}
# By module: the names in its code.
_mentioned: dict[str, frozenset[str]] = {}


def reach_of(cls: type, here: str, more: Iterable[Variable] = ()) -> Reach:
    """What a component that exists can use from now on. One that it makes starts beside it."""
    reach = Reach(here, lambda rules: rules.anchor is None)
    reach.add_component(cls, is_made=True)
    for variable in more:
        reach.add_variable(variable, "its state")
    reach.add(filter(_may_hold, list(passed.code.values())), _PASSED)
    return reach


def why_class_held(cls: type, here: str) -> str | None:
    """Why a class may not move, as `why_held` says, but cached. Once held, a class stays held."""
    if cls not in _reasons:
        reach, passed_count = _reaches.get(cls, (None, 0))
        if reach is None or reach.has_grown or passed_count != len(passed.code):
            passed_count = len(passed.code)
            _reaches[cls] = (reach := reach_of(cls, here)), passed_count
        for variable in reach.variables:
            variable.look(here)
        if (reason := why_held(reach)) is not None:
            _reasons[cls] = reason
    return _reasons.get(cls)


def why_held(reach: Reach) -> str | None:
    for variable, user in reach.written.items():
        return f"{user} changes {variable.label}"
    for variable, user in reach.variables.items():
        if variable.versions:
            return f"{user} uses {variable.label}, which the program changes"
    for function, user in reach.caches.items():
        return f"{user} uses the cache of {function}"
    for name, user in reach.libraries.items():
        if libraries.depends_on_site(name):
            name = name.removeprefix("builtins.").replace("os._Environ", "os.environ")
            return f"{user} uses {name}, and so {_what_is_used(name)}"
    for variable, user in reach.variables.items():
        if why := variable.reading.blind_spot:
            return f"{user} uses {variable.label}, whose changes cannot be followed: {why}"
    packages = {libraries.package_of(name) for name in reach.libraries}
    packages |= {libraries.package_of(name_of(each)) for each in list(passed.code.values())}
    for name, user in reach.names.items():
        if libraries.tie_of(f".{name}") or name in libraries.file_methods(packages):
            return f"{user} uses .{name}, and so {libraries.FILES}"
    for package in sorted(packages & libraries.SETTERS.keys()):
        if app_mentions(*libraries.SETTERS[package]):
            return f"it may use the settings of {package}, which the program changes"
    return None


def why_copied(objects: Mapping[int, object]) -> str | None:
    """Why a state may not move, if one of these objects in it is also part of a variable."""
    ids = mutable_ids(objects.values())
    # Also the globals that the program has made since its import.
    modules = apps_modules()
    latest = [variables.in_module(vars(m), name) for m in modules for name in variables.names_in(m)]
    for variable in dict.fromkeys((*variables.known(), *latest)):
        if has_any(variable.get(), ids):
            return f"its state shares an object with {variable.label}, and a move would copy that"
    return None


def digests(reach: Reach) -> dict[Key, bytes]:
    """Digests of the variables that a component uses, for the site that it would move to."""
    return {each.key: portable_digest(each.get()) for each in reach.variables if each.key}


def why_unlike(expected: dict[Key, bytes], where: str) -> str | None:
    """Why this site's variables differ from those digests, as when an import reads the clock."""
    for key, digest in expected.items():
        variable = variables.find(key)
        if variable is None or portable_digest(variable.get()) != digest:
            label = variable.label if variable else ".".join(key[:2])
            return f"it uses {label}, which has another value on {where}"
    return None


def app_mentions(*names: str) -> bool:
    """Whether any of the app's code has one of these names."""
    return any(not each.isdisjoint(names) for each in _names_by_module())


def app_names() -> frozenset[str]:
    return frozenset[str]().union(*_names_by_module())


def _names_by_module() -> list[frozenset[str]]:
    """The names in each of the app's modules, also in what only its import runs."""
    for module in apps_modules():
        if module.__name__ not in _mentioned:
            _mentioned[module.__name__] = frozenset()
            with suppress(AttributeError, ImportError, OSError, SyntaxError, TypeError):
                _mentioned[module.__name__] = names_of(_code_of(module))
    return list(_mentioned.values())


def _code_of(module: Any) -> Any:
    if module.__name__ == "__main__":
        # `get_code` would leave bytecode beside the script.
        source = module.__loader__.get_source("__main__")
        with warnings.catch_warnings(action="ignore"):
            return compile(source, "", "exec", dont_inherit=True)
    return module.__spec__.loader.get_code(module.__name__)


def _may_hold(code: object) -> bool:
    """Whether passed code could keep a component from moving.

    Pickles name many harmless functions of the standard library, which rebuild values.
    """
    name = name_of(code)
    is_plain = is_apps_code(code) or has_cache(code) or not libraries.is_standard(name)
    return is_plain or libraries.tie_of(name.removeprefix("builtins.")) is not None


def _what_is_used(name: str) -> str:
    if name.startswith(("random.", "numpy.random.")):
        return "the shared random generator"
    if name.startswith(("os.getcwd", "os.chdir", "os.path.abspath")):
        return "the working directory"
    if name.startswith(("os.environ", "os.getenv")):
        return "the environment"
    return libraries.tie_of(name) or "perhaps the state of its process or machine"
