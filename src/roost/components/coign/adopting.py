"""Which of a program's classes become components, and why the others would not behave as before."""

from __future__ import annotations

import ast
import dataclasses
import gc
import importlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any

from roost.components.classes import why_not_a_component
from roost.components.coign.uses import members_of, names_used
from roost.components.outside import origins
from roost.components.rules import rules_of
from roost.model.errors import InvalidInput
from roost.model.split.orders import Orders, aliases, is_named, is_within, kind_of, short_name
from roost.sdk.context import context
from roost.sdk.run.script import Script

# Their subclasses are ordinary objects.
_HARMLESS_BASES = ("builtins.object", "abc.", "typing.", "collections.abc.", "contextlib.Abstract")
_SPECIAL = {
    "__new__": "it makes its own instances",
    "__del__": "it relies on when it is freed",
    "__get__": "it is a descriptor",
    "__getattribute__": "it intercepts every attribute",
    **dict.fromkeys(
        ("__copy__", "__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__"),
        "it is copied or pickled, as a value is",
    ),
}
_WAITS = (
    "threading.Thread", "threading.Timer", "threading.Condition", "threading.Event",
    "threading.Barrier", "threading.Semaphore", "threading.BoundedSemaphore", "queue.",
    "concurrent.futures.", "multiprocessing.",
)  # fmt: skip
_BY_IDENTITY = {"id", "remove", "discard", "index", "count", "copy", "deepcopy"}


def declare_program(modules: Sequence[str], script: Script | None) -> None:
    """Have these count as the program's own code, wherever they are installed."""
    origins.declared.update(modules)
    if script is not None:
        aliases["__main__"] = script.name


def find(kind: str) -> Any:
    """The class or function. Raises ImportError or AttributeError."""
    module, _, name = kind.removesuffix("()").partition(":")
    module = "__main__" if module == aliases.get("__main__") else module
    return reduce(getattr, name.split("."), importlib.import_module(module))


class PartFinder:
    """Decides which of a program's classes and functions can be parts, once they are defined."""

    def __init__(self, orders: Orders) -> None:
        """Read the program's modules. Raises InvalidInput for a name that the program lacks."""
        self._orders = orders
        self._modules = [name for name in list(sys.modules) if is_within(name, orders.modules)]
        self._has_instances = {id(type(each)) for each in gc.get_objects()}
        self._trees = {name: tree for name in self._modules if (tree := _parse(sys.modules[name]))}
        self._compared = {name for tree in self._trees.values() for name in _exact_types(tree)}
        self.left_out: dict[str, str] = {}
        self.adopted: list[str] = []
        names = orders.instrument
        if names is None:
            names = [] if context.components else orders.modules
        self._names = [aliases.get(name, name) for name in names]
        for name in [*(orders.instrument or ()), *orders.skip]:
            self._classes_named(name)

    @property
    def instrumented(self) -> list[str]:
        """The names that are profiled or skipped. Runs that differ in them have other graphs."""
        names = ["*"] if self._orders.instrument is None else self._names
        return sorted([*names, *(f"-{name}" for name in self._orders.skip)])

    def adoptable(self, names: Sequence[str]) -> list[str]:
        """The classes that these names stand for and that can be components."""
        for name in names:
            if ":" in name and not self.has(name):
                continue
            for cls in self._classes_named(name):
                if rules_of(cls) is None and self._suits(cls, is_asked=True):
                    self.adopted.append(kind_of(cls))
        return self.adopted

    def has(self, kind: str) -> bool:
        try:
            return callable(find(kind))
        except (ImportError, AttributeError):
            self.left_out[kind] = "the plan has it, but the source no longer does"
            return False

    def takes(self, code: type | FunctionType) -> bool:
        """Whether a profile counts the function, or the class's instances, as parts."""
        if type(code.__module__) is not str or code.__module__ not in self._trees:
            return False
        kind = kind_of(code)
        asked = [name for name in self._names if is_named(kind, name)]
        if not isinstance(code, type):
            is_skipped = any(is_named(kind, name) for name in self._orders.skip)
            return bool(asked) and not is_skipped and code.__name__.strip("_") != "main"
        is_asked = any(not is_within(kind.partition(":")[0], [name]) for name in asked)
        return bool(asked) and rules_of(code) is None and self._suits(code, is_asked=is_asked)

    def _suits(self, cls: type, *, is_asked: bool) -> bool:
        reason = self._why_not(cls, is_asked)
        # A subclass is made in the way of its base, whether or not that suits it.
        for sub in _subclasses(cls) if reason is None else ():
            if rules_of(sub) is None and (why := self._why_not(sub, is_asked=True)):
                reason = f"its subclass {sub.__name__} is left out: {why}"
                break
        if reason is not None:
            self.left_out[kind_of(cls)] = reason
        return reason is None

    def _classes_named(self, name: str) -> list[type]:
        modules = [sys.modules.get(each) for each in self._modules]
        if found := [
            cls for each in modules for cls in _classes(each) if is_named(kind_of(cls), name)
        ]:
            return found
        members = (each for module in modules for each in list(vars(module).values()))
        if any(type(each) is FunctionType and is_named(kind_of(each), name) for each in members):
            return []
        if name in aliases.values() or name in sys.modules or _exists(name):
            return []
        raise InvalidInput(f"the app has no class or module {name!r:.80}")

    def _why_not(self, cls: type, is_asked: bool) -> str | None:
        """Why a class cannot be a part. One that `is_asked` for by name may look like a value."""
        if any(is_named(kind_of(cls), name) for name in self._orders.skip):
            return "--skip names it"
        if "<" in cls.__qualname__:
            return "it is defined within a function"
        if reason := why_not_a_component(cls):
            return reason
        own = []
        for base in cls.__mro__:
            if base.__module__ in self._trees:
                own.append(base)
            elif not f"{base.__module__}.{base.__name__}".startswith(_HARMLESS_BASES):
                return f"it derives from {base.__name__}, whose code expects the object itself"
        members = {name: member for base in own for name, member in members_of(base).items()}
        if special := next((name for name in _SPECIAL if name in members), None):
            return f"it has {special}: {_SPECIAL[special]}"
        if not is_asked and (reason := _why_a_value(cls, members)):
            return f"{reason}, so it is taken for a value; name it to instrument it"
        if id(cls) in self._has_instances:
            return "an instance is made while the app is imported; make it in main()"
        if cls.__name__ in self._compared:
            return "the app compares type(...) with it; use isinstance"
        for used, function in names_used(cls, self._modules):
            if used.startswith(_WAITS):
                return f"{function} uses {used}, and a component runs one call at a time"
        trees = (_definition(self._trees[base.__module__], base) for base in own)
        return next(filter(None, map(_why_not_its_code, trees)), None)


def _exists(module: str) -> bool:
    """Whether a module's package can be found, which is told without importing it."""
    with suppress(ImportError, ValueError):
        return find_spec(module.partition(".")[0]) is not None and ":" not in module
    return False


def _classes(holder: ModuleType | type | None) -> Iterator[type]:
    if holder is None:
        return
    module = aliases.get(holder.__name__, holder.__name__)
    prefix = f"{kind_of(holder)}." if isinstance(holder, type) else f"{module}:"
    for name, member in list(vars(holder).items()):
        if issubclass(type(member), type) and kind_of(member) == prefix + name:
            yield member
            yield from _classes(member)


def _subclasses(cls: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    for sub in subclasses:
        yield sub
        yield from _subclasses(sub)


def _why_a_value(cls: type, members: dict[str, object]) -> str | None:
    if dataclasses.is_dataclass(cls):
        return "it is a dataclass"
    if "__eq__" in members:
        return "it has __eq__"
    methods = {name for name, member in members.items() if isinstance(member, FunctionType)}
    return None if methods - {"__init__", "__repr__", "__str__"} else "it has no methods"


def _why_not_its_code(tree: ast.AST | None) -> str | None:
    """Why the class's code depends on the identity of `self`, which is a proxy outside it."""
    for node in ast.walk(tree) if tree else ():
        match node:
            case ast.Compare(left=left, comparators=others) if any(
                _is_self(each) and not isinstance(op, ast.In | ast.NotIn)
                for op, each in zip(node.ops, others, strict=True)
            ) or _is_self(left):
                return f"`{ast.unparse(node):.60}` depends on the identity of self"
            case ast.Call(
                func=ast.Name(id=name) | ast.Attribute(attr=name), args=[subject, *_]
            ) if name in _BY_IDENTITY and _is_self(subject):
                return f"`{ast.unparse(node):.60}` depends on the identity of self"
            case ast.Subscript(slice=key) if _is_self(key):
                return f"`{ast.unparse(node):.60}` depends on the identity of self"
            case ast.Attribute(attr="__new__"):
                return "it calls __new__ itself"
    return None


def _exact_types(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=ast.Call(func=ast.Name(id="type")), comparators=[other]):
                for part in ast.walk(other):
                    if isinstance(part, ast.Name | ast.Attribute):
                        yield short_name(ast.unparse(part).replace(".", ":"))


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _definition(tree: ast.Module, cls: type) -> ast.AST | None:
    nodes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    return next((node for node in nodes if node.name == cls.__qualname__.partition(".")[0]), None)


def _parse(module: ModuleType) -> ast.Module | None:
    with suppress(OSError, KeyError, TypeError, SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with open(vars(module)["__file__"], "rb") as file:
            return ast.parse(file.read())
    return None
