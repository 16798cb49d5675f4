"""What `roost run` and `roost split` ask of a program's run. It travels as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType
from typing import NamedTuple

from roost.model.split.classifiers import DEFAULT_DEPTH, Classifier

MAX_INSTANCES = 200_000


class Orders(NamedTuple):
    # Whether Abacus may move components.
    adapts: bool = True
    # The program's own modules and packages, whose functions count as frames of a stack.
    modules: Sequence[str] = ()
    # The classes and modules to profile. None: all of the program's, unless it has components.
    instrument: Sequence[str] | None = ()
    skip: Sequence[str] = ()
    # Where to write the record of the run, if it is profiled.
    record_to: str | None = None
    # With a plan: its classifier; each classification's site, and why it must stay there.
    classifier: Classifier | None = None
    depth: int = DEFAULT_DEPTH
    placements: Mapping[str, tuple[str, str | None]] = {}
    # By the name of a class or module: the site of instances that no placement covers.
    class_sites: Mapping[str, str] = {}
    # The classes, or modules, to make components of; and the sites of functions.
    adopted: Sequence[str] = ()
    functions: Mapping[str, str] = {}
    # The sites of files and folders. Any other is the client's.
    paths: Mapping[str, str] = {}
    # The site that runs the whole script.
    whole_at: str | None = None
    # Whether code on a node may start programs and use the network there.
    may_use_machine: bool = False

    @property
    def sites(self) -> set[str]:
        placed = (site for site, _ in self.placements.values())
        named = (*self.class_sites.values(), *self.functions.values(), *self.paths.values())
        return {*placed, *named, *filter(None, [self.whole_at])}


# What profiles and plans call a module, where that is not its name: a script's `__main__`.
aliases: dict[str, str] = {}


def kind_of(code: type | FunctionType) -> str:
    """The name of a class or function in plans, such as "app:Reader" or "app:read()"."""
    module = aliases.get(code.__module__, code.__module__)
    return f"{module}:{code.__qualname__}{'()' * (type(code) is FunctionType)}"


def is_function(kind: str) -> bool:
    return kind.endswith("()")


def short_name(kind: str) -> str:
    return kind.rpartition(":")[2]


def is_named(kind: str, name: str) -> bool:
    """Whether a name means this kind: its class or function, or its module or package."""
    module, _, own = kind.removesuffix("()").partition(":")
    name = name.removesuffix("()")
    return name in (f"{module}:{own}", own, f"{module}.{own}") or is_within(module, [name])


def is_within(module: str, names: Iterable[str]) -> bool:
    """Whether it is one of these modules, or in one of these packages."""
    return any(module == name or module.startswith(f"{name}.") for name in names)
