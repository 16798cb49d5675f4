"""What programs hold in place of a named component. Stored pickles name `handle_of`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from roost.components.named import messages, reaching
from roost.components.named.reaching import Reach
from roost.model.components import Named
from roost.model.errors import NotFound

# Python looks these up on the type, so a handle's class needs those that the component's has.
FORWARDED = frozenset(
    f"__{word}__"
    for word in ["bool", "call", "contains", "delitem", "getitem", "iter", "len", "setitem"]
)


class Handle:
    """A reference to one named component.

    Once it has raised that this component is gone, it looks for another of the same name.
    """

    __slots__ = ("_roost_find", "_roost_named", "_roost_reach")
    _roost_find: Callable[[], Reach] | None
    _roost_named: Named
    _roost_reach: Reach | None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name.endswith("__") and name not in FORWARDED:
            # Libraries probe for these, which should cost no trip to a node.
            raise AttributeError(f"{self._roost_named.label} has no attribute {name!r}")
        named = self._roost_reach.named if self._roost_reach else self._roost_named
        if (is_async := named.methods.get(name)) is None:
            return _call(self, messages.GET, name)
        method: Any = partial(_call_async if is_async else _call, self, name)
        method.spawn = partial(_spawn, self, name)
        return method

    def __setattr__(self, name: str, value: Any) -> None:
        _call(self, messages.SET, name, value)

    def __delattr__(self, name: str) -> None:
        _call(self, messages.DELETE, name)

    def __dir__(self) -> list[str]:
        return [*self._roost_named.methods]

    def __repr__(self) -> str:
        return f"<component {self._roost_named.label}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._roost_identity() == other._roost_identity()

    def __hash__(self) -> int:
        return hash(self._roost_named.name)

    def __reduce__(self) -> tuple[Callable[..., Handle], tuple[object, ...]]:
        if self._roost_reach is None:
            # Roost pickles an app's variables after its import, which must not make a component.
            return handle_of, (self._roost_named._replace(key=""), self._roost_find)
        return handle_of, (self._roost_reach.named,)

    def _roost_identity(self) -> tuple[object, ...]:
        return (self._roost_named.name,)


def handle_of(named: Named, find: Callable[[], Reach] | None = None) -> Any:
    """Without a key, `find` is asked at the first use. It is also asked after a removal."""
    handle = object.__new__(_handle_class(FORWARDED.intersection(named.methods)))
    object.__setattr__(handle, "_roost_named", named)
    object.__setattr__(handle, "_roost_find", find)
    object.__setattr__(handle, "_roost_reach", reaching.reach_of(named) if named.key else None)
    return handle


def reach_behind(handle: Handle) -> Reach:
    if (reach := handle._roost_reach) is None:
        assert handle._roost_find is not None
        object.__setattr__(handle, "_roost_reach", reach := handle._roost_find())
    return reach


def _note_error(handle: Handle, reach: Reach) -> None:
    if reach.is_removed and handle._roost_find is not None:
        object.__setattr__(handle, "_roost_reach", None)


def _call(handle: Handle, method: str, /, *args: Any, **kwargs: Any) -> Any:
    reach = reach_behind(handle)
    try:
        return reach.call(method, args, kwargs)
    except NotFound:
        _note_error(handle, reach)
        raise


async def _call_async(handle: Handle, method: str, /, *args: Any, **kwargs: Any) -> Any:
    import asyncio

    reach = reach_behind(handle)
    try:
        return await asyncio.wrap_future(reach.start(method, args, kwargs, is_awaited=True))
    except NotFound:
        _note_error(handle, reach)
        raise


def _spawn(handle: Handle, method: str, /, *args: Any, **kwargs: Any) -> Any:
    return reach_behind(handle).start(method, args, kwargs, is_awaited=False)


@cache
def _handle_class(special_methods: frozenset[str]) -> type[Handle]:
    def forward(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: self.__getattr__(name)(*args, **kwargs)

    members = {name: forward(name) for name in special_methods}
    return type("Handle", (Handle,), {"__slots__": (), **members})
