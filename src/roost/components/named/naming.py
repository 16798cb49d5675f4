"""Making, finding, listing and removing named components."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from roost.components.named import messages
from roost.components.named.connections import Connection, connection_to
from roost.components.named.handles import FORWARDED, connection_of, handle_of
from roost.model.components import (
    CLIENT,
    HOST_FUNCTION,
    ComponentInfo,
    Named,
    Node,
    check_component_name,
)
from roost.model.errors import InvalidInput, NotFound, RoostError
from roost.sdk.calls import client
from roost.sdk.calls.arguments import Arguments
from roost.sdk.calls.target import Target, new_key
from roost.sdk.context import context
from roost.sdk.decorator import is_async
from roost.sdk.inline import InlineCalls
from roost.sdk.scripts import runs
from roost.sdk.scripts.shipping import Shipper, declare_host
from roost.sdk.transport import get, request
from roost.wire import values
from roost.wire.code.hook import hook
from roost.wire.code.rules import is_named_in_main


def create(
    cls: type, name: str, anchor: str | Node | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if (place := anchor.name if isinstance(anchor, Node) else anchor) == CLIENT:
        raise InvalidInput(f"{name} outlasts its program, so it cannot be anchored at the client")
    make = partial(_make, cls, name, place, args, kwargs)
    # Every worker imports the app, and may never use the component.
    if context.importing:
        return handle_of(_describe(cls, name), make)
    return handle_of(make().named, partial(_find, cls, name))


def lookup(cls: type, name: str) -> Any:
    find = partial(_find, cls, check_component_name(name))
    return handle_of(_describe(cls, name) if context.importing else find().named, find)


def listed() -> list[ComponentInfo]:
    if (inline := InlineCalls.current) is not None:
        made = (connection.named for connection in inline.components.values())
        return sorted(ComponentInfo(each.name, each.kind, "running", CLIENT) for each in made)
    found = _get("/v1/components")["components"]
    return [ComponentInfo(e["name"], e["class"], e["status"], e["node"]) for e in found]


def node_of(handle: Any) -> str:
    """The node of a named component, whose host is started if it has none."""
    return connection_of(handle).wait_for_host()


def remove(component: Any) -> None:
    """Remove a named component. A handle never removes a later one of the same name."""
    connection = None if isinstance(component, str) else connection_of(component)
    name = check_component_name(component) if connection is None else connection.named.name
    if (inline := InlineCalls.current) is None:
        runs.need_server()
        headers = {"Roost-Component-Key": connection.named.key} if connection else None
        request("DELETE", f"/v1/components/{name}", headers=headers)
    elif (connection := inline.components.pop(name, None)) is None:
        raise NotFound(f"no component is named {name!r}")
    if connection is not None:
        connection.note_removed()


def _describe(cls: type, name: str, key: str = "") -> Named:
    members = {n: member for base in cls.__mro__[-2::-1] for n, member in vars(base).items()}
    methods = {
        method: is_async(getattr(cls, method))
        for method, member in members.items()
        if (callable(member) or isinstance(member, classmethod)) and not isinstance(member, type)
        if method in FORWARDED or not method.startswith("__")
    }
    return Named(name, key, cls.__name__, methods, 0)


def _find(cls: type, name: str) -> Connection:
    if (inline := InlineCalls.current) is None:
        return _checked(cls, Named(*_get(f"/v1/sdk/components/{name}")["named"]))
    if name not in inline.components:
        raise NotFound(f"no component is named {name!r}")
    return _checked(cls, inline.components[name].named)


def _checked(cls: type, named: Named) -> Connection:
    if named.kind != cls.__name__:
        raise InvalidInput(f"the component {named.name!r} is a {named.kind}, and no {cls.__name__}")
    return connection_to(named)


def _make(
    cls: type, name: str, anchor: str | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Connection:
    if context.importing:
        raise RoostError(
            f"{name} was used while its app was being imported or set up; every worker does that, "
            "so move the call into main() or into a function"
        )
    # Its key lets whoever has a handle call it.
    named = _describe(cls, name, os.urandom(16).hex())
    if InlineCalls.current is not None:
        if name not in InlineCalls.current.components:
            _make_inline(InlineCalls.current, cls, named, args, kwargs)
        return _find(cls, name)
    # Its arguments may be large.
    with suppress(NotFound):
        if (found := _get(f"/v1/sdk/components/{name}"))["is_made"]:
            return _checked(cls, Named(*found["named"]))
    target, arguments = _host_call((named, cls, args, kwargs))
    header = client.submit_header(target, new_key()) | {"named": named, "anchor": anchor}
    send: Callable[[bytes], bytes] = partial(request, "POST", "/v1/sdk/hosts", repeatable=True)
    connection = _checked(cls, Named(*json.loads(client.post(header, [arguments], send))["named"]))
    connection.wait_for_host()
    return connection


def _host_call(given: tuple[Any, ...]) -> tuple[Target, Arguments]:
    """The target and the arguments of the call that hosts a named component.

    A script's own classes go along by value, since its later calls can only name them.
    """
    app, version = runs.enter()
    target = Target(function := f"{app}.{HOST_FUNCTION}", version, {})
    if not context.is_script and hook.default is None:
        return client.prepare(target, (), {"named": given})
    declare_host(version)

    def prepare(classes: list[type]) -> tuple[Target, Arguments]:
        shipping = target._replace(ship=Shipper(version, function, None))
        return client.prepare(shipping, (), {"named": given, "classes": classes})

    variables = list(vars(sys.modules["__main__"]).values())
    try:
        return prepare([c for c in variables if isinstance(c, type) and is_named_in_main(c)])
    except InvalidInput:
        # One that it may never meet cannot be pickled.
        return prepare([])


def _get(path: str) -> Any:
    runs.need_server()
    return get(path)


def _make_inline(
    inline: InlineCalls, cls: type, named: Named, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    from roost.components.named.instance import Instance

    instance = Instance(cls, named, None)
    inline.teardowns.callback(instance.end)
    instance.make(*values.loads(messages.dumps((args, kwargs), "the arguments of __init__")))
    inline.components[named.name] = connection = connection_to(named)
    connection.serve_here = instance.serve
    inline.teardowns.callback(connection.note_removed)
