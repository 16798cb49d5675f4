"""What `roost run` and `roost split` ask of a program's run. It travels as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from roost.model.split.classifiers import DEFAULT_DEPTH, Classifier

MAX_INSTANCES = 200_000
# What a class's code can use, that ties it to a site.
FILES, GUI, TERMINAL, PROCESS = "files", "a GUI", "the terminal", "its process's state"


class Orders(NamedTuple):
    # Whether Abacus may move components.
    adapts: bool = True
    # The app's own, whose functions count as frames of a stack.
    modules: Sequence[str] = ()
    # Classes and modules to make components of. None: all the app's, unless it has components.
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


def kind_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def short_name(kind: str) -> str:
    return kind.rpartition(":")[2]


def is_named(kind: str, name: str) -> bool:
    """By its class, with or without the module; or by its module or package."""
    module, _, cls = kind.partition(":")
    return name in (kind, cls, f"{module}.{cls}") or f"{module}.".startswith(f"{name}.")
