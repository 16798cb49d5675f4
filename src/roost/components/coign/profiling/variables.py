"""The variables that a run has changed in a way that could not follow a call to another site."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

from roost.components.coign.adopting import find
from roost.components.coign.profiling.weighing import weigh
from roost.components.outside.origins import is_apps_code
from roost.components.outside.reach import Reach
from roost.components.outside.readings import MAX_WATCHED_BYTES, PER_THREAD
from roost.model.components import CLIENT
from roost.model.split.orders import is_function, is_within

# Reading what code can reach is slow. With more kinds of part, all are taken to reach it.
MAX_READ_KINDS = 60


class Variables:
    """The variables of the program's modules and classes, as they are when this is made."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._modules = [
            each for name, each in list(sys.modules.items()) if is_within(name, modules)
        ]
        self._at_first = {label: _mark(value) for label, value in self._values()}

    def holding(self, kinds: set[str]) -> dict[str, str]:
        """For each kind that can reach a variable whose changes cannot be sent, its name."""
        stuck = [label for label, value in self._values() if self._is_stuck(label, value)]
        if not stuck or len(kinds) > MAX_READ_KINDS:
            return dict.fromkeys(kinds, stuck[0]) if stuck else {}
        found = {}
        for kind in kinds:
            reach = Reach(CLIENT, lambda rules: True)
            with suppress(ImportError, AttributeError):
                reach.add([find(kind)], "") if is_function(kind) else reach.add_component(
                    find(kind)
                )
            if reached := {variable.label for variable in reach.variables}.intersection(stuck):
                found[kind] = min(reached)
        return found

    def _is_stuck(self, label: str, value: object) -> bool:
        if issubclass(type(value), PER_THREAD):
            return True
        if _mark(value) == self._at_first.get(label):
            return False
        weight = weigh([value], lambda _: None)
        return weight.obstacle is not None or weight.size_bytes > MAX_WATCHED_BYTES

    def _values(self) -> Iterator[tuple[str, object]]:
        for module in self._modules:
            for name, value in list(vars(module).items()):
                if not name.startswith("__") and type(value) is not type(sys):
                    yield f"{module.__name__}.{name}", value
                if issubclass(type(value), type) and value.__module__ == module.__name__:
                    members = list(vars(value).items())
                    yield from (
                        (f"{value.__qualname__}.{key}", each)
                        for key, each in members
                        if not key.startswith(("__", "_abc_"))
                    )


def _mark(value: object) -> tuple[int, int]:
    """A pair that differs once the value has changed.

    A library's small object, such as a logger, counts as changed only when it is replaced.
    """
    is_read = type(value).__module__ in ("builtins", "collections") or is_apps_code(type(value))
    if (weight := weigh([value], lambda _: None)).size_bytes > MAX_WATCHED_BYTES:
        return id(value), weigh([value], lambda _: None, inf).state
    return id(value), weight.state if is_read else 0
