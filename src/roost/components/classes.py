"""Making a class a component's. Calling it then gives a proxy; otherwise it is as it was."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar, overload

from roost.components.rules import RULES, Rules, rules_of
from roost.model.components import Node, check_component_name
from roost.model.errors import InvalidInput
from roost.model.settings.options import (
    check_called_apps,
    check_image,
    check_labels,
    check_mounts,
    check_secret_names,
)
from roost.model.settings.slo import check_utility
from roost.sdk import hooks
from roost.sdk.context import context
from roost.sdk.decorator import is_async

T = TypeVar("T")


@overload
def component(cls: type[T], /) -> type[T]: ...


@overload
def component(
    *,
    anchor: str | None = None,
    calls: Sequence[str] = (),
    secrets: Sequence[str] = (),
    image: str | None = None,
    mounts: Sequence[str] | Mapping[str, str] = (),
    utility: str | Sequence[tuple[float, float]] | None = None,
) -> Callable[[type[T]], type[T]]: ...


def component(
    cls: type | None = None,
    /,
    *,
    anchor: str | None = None,
    calls: Sequence[str] = (),
    secrets: Sequence[str] = (),
    image: str | None = None,
    mounts: Sequence[str] | Mapping[str, str] = (),
    utility: str | Sequence[tuple[float, float]] | None = None,
) -> Any:
    """Let a class's instances live on any node. Write `@roost.component`, with or without options.

    `Class.options(anchor=node)(...)` anchors one instance. `Class.options(name="hits")(...)` makes
    one that outlasts its program, and `Class.lookup("hits")` finds that again.

    anchor: Where its instances are made and stay: "client", or a node's label or name.
    calls, secrets, image, mounts, utility: As for `@roost.function`. They hold for all of a
        program's components on a node, since those share a worker.
    """
    needs = {
        "calls": check_called_apps(calls),
        "secrets": check_secret_names(secrets),
        "image": check_image(image),
        "mounts": check_mounts(mounts),
        "utility": utility and check_utility(utility),
    }
    _check_anchor(anchor)

    def decorate(cls: type) -> type:
        if not isinstance(cls, type):
            raise InvalidInput(f"@roost.component goes on a class, not on {cls!r:.60}")
        if reason := _why_not_an_object(cls):
            raise InvalidInput(f"{cls.__name__} cannot be a component: {reason}")
        _take_over(cls, anchor, is_adopted=False)
        context.components.append(needs)
        if context.importing and _remember_import not in hooks.after_import:
            hooks.after_import.append(_remember_import)
        for name, method in (("options", _options), ("lookup", _lookup)):
            if not hasattr(cls, name):
                setattr(cls, name, classmethod(method))
        return cls

    return decorate if cls is None else decorate(cls)


def adopt(cls: type) -> str | None:
    """Make a component of a class that is not annotated. Returns why that cannot be done."""
    if rules_of(cls) is None:
        if reason := why_not_a_component(cls):
            return reason
        _take_over(cls, None, is_adopted=True)
    return None


def why_not_a_component(cls: type) -> str | None:
    """Why the class cannot be a component without a name, or None if it can."""
    return _why_not_an_object(cls) or _why_needs_a_name(cls)


def _why_not_an_object(cls: type) -> str | None:
    if issubclass(cls, BaseException | tuple | str | bytes | int | float | frozenset | type):
        return "its instances are values"
    if type(cls).__call__ is not type.__call__:
        return "its metaclass makes its instances"
    return None


@cache
def _why_needs_a_name(cls: type) -> str | None:
    for base in cls.__mro__[:-1]:
        for name, member in vars(base).items():
            if callable(member) and is_async(member):
                return f"{name} is `async def`, which only a named component can have"
    return None


def _remember_import() -> None:
    from roost.components.outside.variables import remember_import

    remember_import()


def _check_anchor(anchor: object) -> None:
    if anchor is not None and not isinstance(anchor, Node):
        if not isinstance(anchor, str):
            raise InvalidInput(
                f'anchor must be "client", a label or one of roost.nodes(), not {anchor!r:.60}'
            )
        check_labels([anchor])


def _take_over(cls: type, anchor: str | None, *, is_adopted: bool) -> None:
    inherited = rules_of(cls)
    new = inherited.new if inherited and "__new__" not in vars(cls) else cls.__new__
    setattr(cls, RULES, Rules(new, anchor, is_adopted))
    cls.__new__ = staticmethod(_new)  # type: ignore[method-assign]


def _new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    return _create(cls, None, *args, **kwargs)


def _options(
    cls: type, *, anchor: str | Node | None = None, name: str | None = None
) -> Callable[..., Any]:
    """A constructor with an anchor or a name.

    With a name, the instance outlasts this program, and an existing one of that name is reused.
    """
    _check_anchor(anchor)
    if name is None:
        return partial(_create, cls, anchor)
    create = partial(_create_named, cls, check_component_name(name), anchor)
    # For a class that has a `lookup` of its own.
    vars(create)["lookup"] = partial(_lookup, cls, name)
    return create


def _lookup(cls: type, name: str) -> Any:
    """Find a named component. Raises `roost.NotFound` if there is none."""
    from roost.components.named.naming import lookup

    return lookup(cls, name)


def _create_named(
    cls: type, name: str, anchor: str | Node | None, /, *args: Any, **kwargs: Any
) -> Any:
    from roost.components.named.naming import create

    rules = rules_of(cls)
    return create(cls, name, anchor or (rules and rules.anchor), args, kwargs)


def _create(cls: type, anchor: str | Node | None, /, *args: Any, **kwargs: Any) -> Any:
    from roost.components.runtime import create

    if reason := _why_needs_a_name(cls):
        raise InvalidInput(f"{reason}; make it with {cls.__name__}.options(name=...)()")
    return create(cls, anchor, args, kwargs)
