"""The node of `--storage`, whose files lie over the client's. What it lacks is the client's."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from roost.components.coign.remote.requests import ask, place
from roost.components.coign.remote.view import view
from roost.model.components import CLIENT
from roost.model.split.paths import EVERYTHING, site_of

# On that node: its folders that the client lacks. Nothing can be made in them at the client.
_only_here: dict[str, None] = {}


def node() -> str | None:
    return None if (where := view.sites.get(EVERYTHING)) == CLIENT else where


def is_only_there(absolute: str) -> bool:
    """Whether it is known to be in a folder that the client lacks."""
    return site_of(os.path.normpath(absolute), _only_here) is None


def client_has(absolute: str) -> bool:
    """Whether the client has an entry at a path that would be that node's."""
    if node() is None or view.locate(absolute)[0] != node() or is_only_there(absolute):
        return False
    missing = ask(CLIENT, _first_missing, absolute)
    if missing and place.name == node() and os.path.isdir(missing):
        _only_here[os.path.normpath(missing)] = None
    return missing is None


def is_clients_alone(where: str, absolute: str) -> bool:
    """Whether a path that is about to be used at that site is one that only the client has."""
    if where != node():
        return False
    if place.name == where:
        return not os.path.lexists(absolute) and client_has(absolute)
    return client_has(absolute) and not ask(where, os.path.lexists, absolute)


def has_two(absolute: str) -> bool:
    """Whether that node and the client each have an entry of their own at a path.

    On a disk that they share it is one entry, and to remove it twice could hit a new one.
    """
    if not client_has(absolute):
        return False
    theirs = ask(str(node()), _inode, absolute)
    return theirs is not None and theirs != ask(CLIENT, _inode, absolute)


def repeat_on_copy(function: Callable[..., object], *args: object) -> None:
    """Remove or rename the client's copy too, as plain Python would. It would else reappear."""
    with suppress(OSError):
        ask(CLIENT, function, *args)


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_ino
    return None


def _first_missing(path: str) -> str | None:
    missing = None
    while path and not os.path.lexists(path):
        missing, path = path, os.path.dirname(path)
    return missing
