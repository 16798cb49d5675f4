"""The guard of a host that has some of a program's parts."""

from __future__ import annotations

import os
import socket

from roost.components.coign.native import guarded
from roost.components.coign.remote.requests import stop_at_client
from roost.components.objects.site import site
from roost.components.sites import sites
from roost.components.sites.exchange import within_chain
from roost.components.sites.link import PAIR_WITHIN_S, Link
from roost.model.components import CLIENT


def start(scratch: str) -> socket.socket:
    """Start this host's guard, linked to the client, and return the socket to it."""
    name = os.urandom(16).hex()

    def prepare() -> None:
        # Other hosts must not take it for this one.
        site.name = f"{site.name}'s guard"
        sites.attach(CLIENT, Link(name))

    with within_chain(None):
        guard = guarded.fork_guard(scratch, stop_at_client, prepare)
    sites.run_at(CLIENT, _answer, name)
    return guard


def _answer(name: str) -> None:
    """At the client. The guard is no site, so it is not among the peers."""
    (link := Link(name)).wait_for_peer(PAIR_WITHIN_S)
    sites.serve_on(link)
