"""The code that has passed between components here, in arguments, results or states.

A component can run it though its own code never names it, as when it is given a strategy.
"""

from __future__ import annotations

from types import BuiltinFunctionType, FunctionType, MethodType

from roost.components.outside.origins import attribute, is_shared_generator
from roost.components.outside.readings import has_cache
from roost.components.rules import rules_of

# By id.
code: dict[int, object] = {}


def note(value: object) -> None:
    """Remember a callable that is being pickled for another component."""
    if id(value) in code:
        return
    if isinstance(value, type | FunctionType):
        is_component = isinstance(value, type) and rules_of(value) is not None
        # Pickle refuses one that is local to a function.
        if not is_component and "<" not in value.__qualname__:
            code[id(value)] = value
    elif isinstance(value, BuiltinFunctionType | MethodType):
        owner = attribute(value, "__self__")
        if type(owner).__name__ == "module" or is_shared_generator(owner):
            code[id(value)] = value
    elif has_cache(value):
        code[id(value)] = value
        note(attribute(value, "__wrapped__"))
