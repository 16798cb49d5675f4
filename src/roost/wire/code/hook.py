"""Where every pickler of values finds the rules for code. Without any, code is pickled by name."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# As a pickler's `reducer_override`.
Rules = Callable[[Any], Any]


class _Hook:
    # For the value that is being pickled in this context.
    current: ContextVar[Rules | None] = ContextVar("rules", default=None)
    # In a worker that has been sent code: for all other values, such as its results.
    default: Rules | None = None


hook = _Hook()


def reduce_code(value: object) -> Any:
    rules = hook.current.get() or hook.default
    return NotImplemented if rules is None else rules(value)
