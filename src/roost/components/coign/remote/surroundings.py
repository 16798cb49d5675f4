"""What a program has around it at the client, and how a process on a node takes that on."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from roost.components.coign.remote import files, guards, modules
from roost.components.coign.remote.requests import place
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
    may_use_machine: bool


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
    return Surroundings(
        script, list(sys.argv), files.view.cwd or os.getcwd(), variables, list(sys.path),
        python_version(), streams, sites, may_use_machine,
    )  # fmt: skip


def take_on(given: Surroundings, node: str) -> None:
    place.name, place.pid = node, os.getpid()
    sys.argv = list(given.argv)
    os.environ.clear()
    os.environ.update(given.variables)
    time.tzset()
    if given.script is not None:
        modules.install(given.search_path)
    if given.sites is not None:
        files.install(given.sites, given.cwd)
    guards.install(may_use_machine=given.may_use_machine)
