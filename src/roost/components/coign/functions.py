"""A module's function that a plan has placed, like an object with one method and no state.

Its code is replaced, and not the function itself, so that every name for it leads to its site.
"""

from __future__ import annotations

import sys
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any

from roost.components.calls import calling
from roost.components.calls.creating import create
from roost.components.classes import adopt
from roost.components.coign.adopting import find
from roost.components.objects import copying
from roost.components.outside import passed
from roost.components.sites import sites
from roost.model.components import CLIENT

_originals: dict[str, FunctionType] = {}
# By site.
_runners: dict[str, Any] = {}


class Functions:
    """The component that runs the placed functions of one site."""


def place(kind: str, where: str) -> None:
    """Route a function's calls to a node or the client. Every site calls this."""
    function = find(kind)
    if not isinstance(function, FunctionType) or function.__closure__:
        return
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    _originals[kind] = update_wrapper(original, function)  # type: ignore[assignment]
    del vars(original)["__wrapped__"]
    if where != CLIENT:
        # The variables that it uses then follow its calls.
        passed.note(original)
    code, route = _forward.__code__, partial(_call, kind, where)
    function.__code__ = code.replace(
        co_consts=tuple(route if each == "route" else each for each in code.co_consts),
        co_name="<placed>",
    )
    function.__wrapped__ = original  # type: ignore[attr-defined]
    # Errors name the method that was called.
    setattr(Functions, kind, staticmethod(original))
    adopt(Functions)


def _forward(*args: Any, **kwargs: Any) -> Any:
    route: Any = "route"
    return route(args, kwargs)


def _call(kind: str, where: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if where not in _runners:
        _runners[where] = sites.run_at(CLIENT, _runner, where)
    return calling.call(_runners[where]._roost_cell, kind, args, kwargs, sys._getframe(1))


def _runner(where: str) -> Any:
    if where not in _runners:
        copying.ledger.watch(Functions)
        _runners[where] = create(Functions, where, (), {})
    return _runners[where]
