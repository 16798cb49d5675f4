"""What a program has around it at the client, and how a process on a node takes that on."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from roost.components.coign.native import guarded, unguarded
from roost.components.coign.remote import children, guards, modules
from roost.components.coign.remote.files import redirecting
from roost.components.coign.remote.handles import traffic
from roost.components.coign.remote.machines import mounts_id
from roost.components.coign.remote.requests import ask, place, stop_away_from_client
from roost.components.coign.remote.view import copies_of, fingerprint, installed_folders, view
from roost.model.components import CLIENT
from roost.sdk.run.script import Script

# These open far more than a worker's own credential, and no worker is given them.
_CREDENTIALS = ("ROOST_TOKEN", "ROOST_KEY", "ROOST_STORE", "ROOST_BUS")


class Surroundings(NamedTuple):
    script: Script | None
    argv: list[str]
    cwd: str
    variables: dict[str, str]
    search_path: list[str]
    python: str
    # The encoding and the error handler of each standard stream, and whether it is a terminal.
    streams: list[tuple[str, str | None, bool]]
    # By path: a node's name. None if each site is to use its own files.
    sites: Mapping[str, str] | None
    copies: dict[str, str]
    may_use_machine: bool
    # By the client's folder of packages or translations: what to list there, and its fingerprint.
    installed: dict[str, tuple[str, int]]
    # The content of /etc/localtime.
    time_zone: bytes
    mounts_id: str


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def of_client(
    script: Script | None, sites: Mapping[str, str] | None, *, may_use_machine: bool
) -> Surroundings:
    streams = [
        (each.encoding, each.errors, os.isatty(fd)) if each else ("utf-8", None, False)
        for fd, each in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__))
    ]
    variables = {name: value for name, value in os.environ.items() if name not in _CREDENTIALS}
    cwd = view.cwd or os.getcwd()
    installed = {
        path: (each, fingerprint(path, each)) for path, each in installed_folders().items()
    }
    return Surroundings(
        script, list(sys.argv), cwd, variables, list(sys.path), python_version(), streams, sites,
        copies_of(sites or {}), may_use_machine, installed, _time_zone(), mounts_id(),
    )  # fmt: skip


def _time_zone() -> bytes:
    with suppress(OSError):
        return Path("/etc/localtime").read_bytes()
    return b""


def installed_sites(given: Surroundings) -> dict[str, str | None]:
    """Packages' data and metadata are the client's, unless this node has installed the same."""
    return {
        path: None if fingerprint(path, pattern) == theirs else CLIENT
        for path, (pattern, theirs) in given.installed.items()
    }


def take_on(given: Surroundings, node: str, scratch: str, guard: socket.socket | None) -> None:
    """Make this process on a node like the client's.

    `scratch` is a folder of its own. There is a `guard` unless it has the client's very files.
    """
    place.name, place.pid = node, os.getpid()
    sys.argv = list(given.argv)
    # To read descriptor 0 itself is then an error, and not the end of the input.
    os.dup2(unreadable := os.open(os.devnull, os.O_WRONLY), 0)
    os.close(unreadable)
    os.environ.clear()
    os.environ.update(given.variables)
    if "TZ" not in given.variables and given.time_zone != _time_zone():
        # For the C library alone, so that `os.environ` stays as the client's.
        (zone := Path(scratch, "localtime")).write_bytes(given.time_zone)
        os.putenv("TZ", f":{zone}")
    time.tzset()
    if given.sites is not None:
        view.reset(installed_sites(given) | dict(given.sites), given.copies)
    if guard is not None:
        place.why_unguarded = guarded.start(guard, given.cwd, may_use_machine=given.may_use_machine)
    search_path = given.search_path if given.script is not None else None
    _install(given.cwd, search_path, may_use_machine=given.may_use_machine)


def use_sites(sites: Mapping[str, str], guard: socket.socket, journal: str | None) -> None:
    """Make the client use each of these paths at its node. A profiled run has a `journal`."""
    view.reset(dict(sites), copies_of(sites))
    why = guarded.start(guard, os.getcwd(), may_use_machine=True, journal=journal)
    if why and any(ask(each, mounts_id) != mounts_id() for each in set(sites.values())):
        place.why_unguarded = why
    _install(os.getcwd(), None, may_use_machine=True)
    os.register_at_fork(before=children.open_relay)


def _install(cwd: str, search_path: list[str] | None, *, may_use_machine: bool) -> None:
    def task_for_child() -> children.Task:
        if place.is_part:
            stop_away_from_client("starts processes")
        children.open_relay()
        traffic.expect_children()
        whereabouts = {name: each for name, each in vars(place).items() if name != "flush"}
        return _resume, (whereabouts, vars(view), search_path, may_use_machine)

    if search_path is not None:
        modules.install(search_path)
    if view.sites:
        children.prepare_spawned(task_for_child, lambda: view.cwd)
        redirecting.install(cwd)
        if place.why_unguarded is not None:
            unguarded.refuse_native_code(place.why_unguarded)
    guards.install(may_use_machine=may_use_machine)


def _resume(
    whereabouts: dict[str, Any],
    paths: dict[str, Any],
    search_path: list[str] | None,
    may_use_machine: bool,
) -> None:
    """Give a child that `multiprocessing` has spawned its parent's view of files and modules."""
    vars(place).update(whereabouts)
    vars(view).update(paths)
    if view.stand_in is not None:
        guarded.resume()
    _install(view.cwd, search_path, may_use_machine=may_use_machine)
