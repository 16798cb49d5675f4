"""Which of a program's classes become components, and why the others would not behave as before."""

from __future__ import annotations

import ast
import dataclasses
import gc
import importlib
import inspect
import sys
import textwrap
from collections.abc import Iterator, Sequence
from functools import reduce
from types import FunctionType, ModuleType

from roost.components.classes import why_not_a_component
from roost.components.coign.uses import members_of, names_used
from roost.components.rules import rules_of
from roost.model.errors import InvalidInput
from roost.model.split.orders import Orders, is_named, kind_of, short_name
from roost.sdk.context import context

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


def choose(orders: Orders) -> tuple[list[type], dict[str, str]]:
    """The classes to adopt, and those left out with the reason. Raises InvalidInput."""
    names = orders.instrument
    if names is None:
        names = [] if context.components else [m for m in orders.modules if m in sys.modules]
    asked: dict[type, bool] = {}
    left_out: dict[str, str] = {}
    for name in names:
        try:
            classes, is_module = _find(name, orders.modules)
        except InvalidInput:
            if orders.classifier is None:
                raise
            left_out[name] = "the plan has it, but the source no longer does"
            continue
        for cls in classes:
            asked[cls] = asked.get(cls, False) or not is_module
    for name in orders.skip:
        if not any(is_named(kind_of(cls), name) for cls in asked):
            raise InvalidInput(f"--skip {name!r:.80} is none of the classes to instrument")
    vetting = _Vetting(orders)
    reasons = {cls: vetting.why_not(cls, asked[cls]) for cls in asked if rules_of(cls) is None}
    # A subclass is made in the way of its base, whether or not that suits it.
    for cls in [cls for cls, reason in reasons.items() if reason is None]:
        for sub in _subclasses(cls):
            if rules_of(sub) is None and (reason := vetting.why_not(sub, is_asked=True)):
                reasons[cls] = f"its subclass {sub.__name__} is left out: {reason}"
    left_out |= {kind_of(cls): reason for cls, reason in reasons.items() if reason}
    return [cls for cls, reason in reasons.items() if reason is None], left_out


def class_of(kind: str) -> type:
    module, _, name = kind.partition(":")
    found = reduce(getattr, name.split("."), importlib.import_module(module))
    if not isinstance(found, type):
        raise AttributeError(name)
    return found


def cautions(modules: Sequence[str]) -> Iterator[str]:
    """What would show of an instrumented instance, though the code does not tell of which class."""
    for name, tree in _trees(modules):
        for node in ast.walk(tree):
            match node:
                case (
                    ast.Attribute(value=subject, attr="__dict__")
                    | ast.Call(func=ast.Name(id="vars"), args=[subject])
                ) if not _is_self(subject):
                    yield (
                        f"{name}, line {node.lineno}: {ast.unparse(node)} does not show an "
                        "instrumented instance's attributes; if it is one, --skip its class"
                    )


def _find(name: str, modules: Sequence[str]) -> tuple[list[type], bool]:
    """A name's classes, and whether it is that of a module or package."""
    if inside := [each for each in modules if f"{each}.".startswith(f"{name}.")]:
        _import(name)
        return [cls for each in inside for cls in _classes(sys.modules.get(each))], True
    loaded = (cls for each in modules for cls in _classes(sys.modules.get(each)))
    if found := [cls for cls in loaded if is_named(kind_of(cls), name)]:
        return found, False
    if module := _import(name):
        return list(_classes(module)), True
    try:
        return [class_of(name if ":" in name else ":".join(name.rsplit(".", 1)))], False
    except (ImportError, AttributeError, ValueError, TypeError):
        raise InvalidInput(f"the app has no class or module {name!r:.80}") from None


def _import(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except (ImportError, ValueError, TypeError):
        return None


def _classes(holder: ModuleType | type | None) -> Iterator[type]:
    if holder is None:
        return
    prefix = f"{kind_of(holder)}." if isinstance(holder, type) else f"{holder.__name__}:"
    for name, member in list(vars(holder).items()):
        if isinstance(member, type) and kind_of(member) == prefix + name:
            yield member
            yield from _classes(member)


def _subclasses(cls: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    for sub in subclasses:
        yield sub
        yield from _subclasses(sub)


class _Vetting:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._has_instances = set(map(type, gc.get_objects()))
        self._compared = {n for _, tree in _trees(orders.modules) for n in _exact_types(tree)}

    def why_not(self, cls: type, is_asked: bool) -> str | None:
        """A class that `is_asked` for by its own name may look like a value."""
        if any(is_named(kind_of(cls), name) for name in self._orders.skip):
            return "--skip names it"
        if reason := why_not_a_component(cls):
            return reason
        own = []
        for base in cls.__mro__:
            if base.__module__ in (*self._orders.modules, cls.__module__):
                own.append(base)
            elif not f"{base.__module__}.{base.__name__}".startswith(_HARMLESS_BASES):
                return f"it derives from {base.__name__}, whose code expects the object itself"
        members = {name: member for base in own for name, member in members_of(base).items()}
        if special := next((name for name in _SPECIAL if name in members), None):
            return f"it has {special}: {_SPECIAL[special]}"
        if not is_asked and (reason := _why_a_value(cls, members)):
            return f"{reason}, so it is taken for a value; name it to instrument it"
        if cls in self._has_instances:
            return "an instance is made while the app is imported; make it in main()"
        if cls.__name__ in self._compared:
            return "the app compares type(...) with it; use isinstance"
        for used, function in names_used(cls, self._orders.modules):
            if isinstance(used, str) and used.startswith(_WAITS):
                return f"{function} uses {used}, and a component runs one call at a time"
        return next(filter(None, map(_why_not_its_code, own)), None)


def _why_a_value(cls: type, members: dict[str, object]) -> str | None:
    if dataclasses.is_dataclass(cls):
        return "it is a dataclass"
    if "__eq__" in members:
        return "it has __eq__"
    methods = {name for name, member in members.items() if isinstance(member, FunctionType)}
    return None if methods - {"__init__", "__repr__", "__str__"} else "it has no methods"


def _why_not_its_code(cls: type) -> str | None:
    """Within its methods `self` is the object, and everywhere else it is a proxy."""
    if (tree := _parse(cls)) is None:
        return None
    for node in ast.walk(tree):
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


def _trees(modules: Sequence[str]) -> Iterator[tuple[str, ast.AST]]:
    for name in modules:
        if name in sys.modules and (tree := _parse(sys.modules[name])):
            yield name, tree


def _parse(subject: type | ModuleType) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(subject)))
    except (OSError, TypeError, SyntaxError):
        return None
