"""What programs hold in place of a component."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

from roost.components.calls import calling, quick
from roost.components.errors import sendable
from roost.components.objects.cell import Cell
from roost.components.objects.copying import ATOMS
from roost.components.objects.site import site
from roost.components.rules import is_adopted

# Python looks these up on the type, so the proxy's class needs those that the component's has.
_OPERATORS = "add and divmod floordiv lshift matmul mod mul or pow rshift sub truediv xor"
_OTHERS = """
    abs bool bytes call ceil complex contains delitem enter eq exit float floor format fspath ge
    getitem gt hash index int invert iter le len lt ne neg next pos repr reversed round setitem str
    trunc
"""
_FORWARDED = [*_OTHERS.split(), *(way + op for op in _OPERATORS.split() for way in ("", "r", "i"))]

_making = threading.RLock()
# By the id of a proxy and a name: the methods of plain parts elsewhere that the program holds.
_held_methods: weakref.WeakValueDictionary[tuple[int, str], Any] = weakref.WeakValueDictionary()


class Proxy:
    __slots__ = ("__dict__", "__weakref__", "_roost_cell")
    _roost_cell: Cell

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._roost_cell.cls

    def __getattr__(self, name: str) -> Any:
        cell = self._roost_cell
        found = next((vars(c)[name] for c in cell.cls.__mro__ if name in vars(c)), None)
        if isinstance(found, staticmethod | classmethod):
            return getattr(cell.cls, name)
        if not callable(found) or isinstance(found, type):
            if name.startswith("__") and name.endswith("__"):
                # Libraries probe for these, which should cost no trip to a node.
                return getattr(cell.cls, name)
            return calling.call(cell, calling.GET, (name,), {})
        bound = _held_methods.get((id(self), name)) or _bind(cell, name, found)
        if is_adopted(cell.cls):
            vars(bound).update(__self__=self, __func__=found)
            if cell.where is not None:
                # The two would otherwise keep each other, and so the part, after it is dropped.
                _held_methods[id(self), name] = bound
                return bound
        # From now on it is found without this method.
        _methods_of(self)[name] = bound
        return bound

    def __setattr__(self, name: str, value: Any) -> None:
        calling.call(self._roost_cell, calling.SET, (name, value), {})

    def __delattr__(self, name: str) -> None:
        calling.call(self._roost_cell, calling.DELETE, (name,), {})

    def __repr__(self) -> str:
        return f"<component {self._roost_cell.name}>"

    def __dir__(self) -> list[str]:
        return dir(self._roost_cell.cls)

    def __copy__(self, *_: object) -> Proxy:
        _refuse_if_adopted(self._roost_cell.cls, "copies")
        return self

    __deepcopy__ = __copy__

    def __reduce_ex__(self, protocol: object) -> Any:
        _refuse_if_adopted(self._roost_cell.cls, "pickles")
        raise TypeError(
            f"{self._roost_cell.name} is a component, and can be passed only to other components "
            "of its program. One that is made with options(name=...) can be passed to anything"
        )


_methods_of: Callable[[Proxy], dict[str, Any]] = vars(Proxy)["__dict__"].__get__


def _refuse_if_adopted(cls: type, verb: str) -> None:
    """Stop a plain program that copies or pickles a proxy, since it expects a new instance."""
    if is_adopted(cls) and site.observer is not None:
        site.observer.fail(
            f"the program {verb} an instance of {cls.__name__}, for which the plan has a proxy; "
            "profile this scenario and plan again"
        )


def proxy_of(cell: Cell) -> Any:
    """A component's proxy, which stays the same for as long as anything at this site holds it."""
    with _making:
        if (proxy := cell.proxy and cell.proxy()) is None:
            proxy = object.__new__(_proxy_class(cell.cls))
            object.__setattr__(proxy, "_roost_cell", cell)
            cell.proxy = weakref.ref(proxy)
            site.handles[id(proxy)] = proxy
        return proxy


def _bind(cell: Cell, name: str, member: Any) -> Callable[..., Any]:
    function = member if isinstance(member, FunctionType) else partial(_call_member, name)
    method = quick.method_for(cell, name, function)
    method.__name__, method.__doc__ = name, member.__doc__
    method.__qualname__ = f"{cell.cls.__name__}.{name}"
    vars(method).update(spawn=partial(_spawn, cell, name), _roost_method=(cell, name))
    site.handles[id(method)] = method
    return method


def _call_member(name: str, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(obj, name)(*args, **kwargs)


def _spawn(cell: Cell, name: str, /, *args: Any, **kwargs: Any) -> Any:
    from roost.components.calls.spawning import spawn

    return spawn(cell, name, args, kwargs)


@cache
def _proxy_class(cls: type) -> type:
    def forward(name: str) -> Callable[..., Any]:
        def special(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
            if name == "__exit__":
                # A traceback cannot travel, and no error may keep the exit from running.
                args = (args[0], None if args[1] is None else sendable(args[1]), None)
            return (_methods_of(self).get(name) or self.__getattr__(name))(*args, **kwargs)

        return special

    members: dict[str, Any] = {"__slots__": ()}
    if is_adopted(cls):
        members["__module__"] = cls.__module__
        members["__dict__"] = property(
            lambda self: calling.call(self._roost_cell, calling.GET, ("__dict__",), {})
        )
    for name in (f"__{word}__" for word in _FORWARDED):
        if (own := getattr(cls, name, ...)) is not getattr(object, name, ...) and any(
            name in vars(base) for base in cls.__mro__[:-1]
        ):
            members[name] = own and forward(name)
    ATOMS.add(made := type(cls.__name__, (Proxy,), members))
    return made
