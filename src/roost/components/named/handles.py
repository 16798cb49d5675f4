"""What programs hold in place of a named component. Stored pickles name `handle_of`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from roost.components.named import connections, messages
from roost.components.named.connections import Connection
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

    __slots__ = ("_roost_connection", "_roost_find", "_roost_named")
    _roost_find: Callable[[], Connection] | None
    _roost_named: Named
    _roost_connection: Connection | None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name.endswith("__") and name not in FORWARDED:
            # Libraries probe for these, which should cost no trip to a node.
            raise AttributeError(f"{self._roost_named.label} has no attribute {name!r}")
        named = self._roost_connection.named if self._roost_connection else self._roost_named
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
        if self._roost_connection is None:
            # Roost pickles an app's variables after its import, which must not make a component.
            return handle_of, (self._roost_named._replace(key=""), self._roost_find)
        return handle_of, (self._roost_connection.named,)

    def _roost_identity(self) -> tuple[object, ...]:
        return (self._roost_named.name,)


def handle_of(named: Named, find: Callable[[], Connection] | None = None) -> Any:
    """Make a handle. `find` is asked at its first use if it has no key, and after a removal."""
    handle = object.__new__(_handle_class(FORWARDED.intersection(named.methods)))
    object.__setattr__(handle, "_roost_named", named)
    object.__setattr__(handle, "_roost_find", find)
    object.__setattr__(
        handle, "_roost_connection", connections.connection_to(named) if named.key else None
    )
    return handle


def connection_of(handle: Handle) -> Connection:
    if (connection := handle._roost_connection) is None:
        assert handle._roost_find is not None
        object.__setattr__(handle, "_roost_connection", connection := handle._roost_find())
    return connection


def _note_error(handle: Handle, connection: Connection) -> None:
    if connection.is_removed and handle._roost_find is not None:
        object.__setattr__(handle, "_roost_connection", None)


def _call(handle: Handle, method: str, /, *args: Any, **kwargs: Any) -> Any:
    connection = connection_of(handle)
    try:
        return connection.call(method, args, kwargs)
    except NotFound:
        _note_error(handle, connection)
        raise


async def _call_async(handle: Handle, method: str, /, *args: Any, **kwargs: Any) -> Any:
    import asyncio

    connection = connection_of(handle)
    try:
        return await asyncio.wrap_future(connection.start(method, args, kwargs, is_awaited=True))
    except NotFound:
        _note_error(handle, connection)
        raise


def _spawn(handle: Handle, method: str, /, *args: Any, **kwargs: Any) -> Any:
    return connection_of(handle).start(method, args, kwargs, is_awaited=False)


@cache
def _handle_class(special_methods: frozenset[str]) -> type[Handle]:
    def forward(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: self.__getattr__(name)(*args, **kwargs)

    members = {name: forward(name) for name in special_methods}
    return type("Handle", (Handle,), {"__slots__": (), **members})
