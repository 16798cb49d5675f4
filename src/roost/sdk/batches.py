"""Turns calls of a function with `batch=` into one call with lists, and its list into results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any

from roost.model.errors import InvalidInput
from roost.sdk.signatures import signature_of


def check_takes_lists(function: Callable[..., Any], name: str) -> None:
    """Raise InvalidInput unless each of the function's parameters can be given a list."""
    parameters = list(signature_of(function).parameters.values())
    if not parameters or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise InvalidInput(
            f"with batch=, {name} gets a list for each of its parameters, so it needs at least "
            "one, and can have no *args or **kwargs"
        )
    if parameters[0].name in ("self", "cls"):
        raise InvalidInput(
            f"batch= cannot go on the method {name}, since each call brings its own copy of the "
            "instance; use a plain function, and load what it needs in setup="
        )


class Batcher:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._signature = signature_of(function)
        self._names = list(self._signature.parameters)
        parameters = self._signature.parameters.values()
        self._positional = sum(each.kind != each.KEYWORD_ONLY for each in parameters)

    def row(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """One item's value for each parameter. Raises TypeError, as a call would."""
        if not kwargs and len(args) == self._positional == len(self._names):
            return args
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return [bound.arguments[name] for name in self._names]

    def call(self, rows: Sequence[Sequence[Any]]) -> Any:
        columns, count = [list(column) for column in zip(*rows, strict=True)], self._positional
        keywords = dict(zip(self._names[count:], columns[count:], strict=True))
        return self.function(*columns[:count], **keywords)


def results_of(returned: object, count: int) -> list[object]:
    """Each item's result or exception. Raises unless there is one for each."""
    # Iterating a dict or a table gives its keys, which might happen to be as many.
    has_keys = hasattr(returned, "keys") and getattr(returned, "ndim", None) != 1
    if has_keys or isinstance(returned, str | bytes | Set) or not isinstance(returned, Iterable):
        kind = type(returned).__name__
        raise TypeError(f"a function with batch= must return a list of results, not a {kind}")
    # A row of a tensor would be pickled with all the others, which are other callers'.
    results = [each.clone() if type(each).__module__ == "torch" else each for each in returned]
    if len(results) != count:
        raise ValueError(f"a batch of {count:,} items returned {len(results):,} results")
    return results
