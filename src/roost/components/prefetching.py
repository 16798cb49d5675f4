"""How a generator's author lets it make items before its consumer asks for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from roost.model.errors import InvalidInput

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__roost_prefetch__"


def prefetch(method: F, /) -> F:
    """Let a component's generator method run ahead of a consumer at another site.

    Its items then come in batches of up to 256 items, 1 MB or 10 ms, and not one a round trip.
    Use it where making an item that nobody takes does no harm. It cannot be sent values,
    and `throw` closes it.
    """
    if isinstance(method, type) or not (callable(method) and hasattr(method, "__dict__")):
        raise InvalidInput(f"@roost.prefetch goes on a component's method, not on {method!r:.60}")
    setattr(method, _MARK, True)
    return method


def may_run_ahead(cls: type, method: str) -> bool:
    return hasattr(getattr(cls, method, None), _MARK)
