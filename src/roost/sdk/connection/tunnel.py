"""Connections that are upgraded from HTTP, to carry the calls between components."""

import http.client
import socket
from typing import cast

from roost.model.components import LINK_PROBE, LINK_UPGRADE
from roost.model.errors import RoostError
from roost.sdk.connection.link import (
    HANG_S,
    SERVING_PATH,
    new_link,
    no_reply,
    refused,
    request_once,
)
from roost.sdk.connection.posting import read_upgrade_reply
from roost.sdk.connection.refusals import is_roosts, no_tunnel
from roost.sdk.connection.retrying import patiently

FIRST_UPGRADE_S = 1.0


def open_tunnel(path: str) -> socket.socket:
    """Return a new connection to the server that has left HTTP, to carry a link."""
    return patiently(lambda _: _open_tunnel_once(path), repeatable=True)


def _open_tunnel_once(path: str, *, was_healthy: bool = False) -> socket.socket:
    link = new_link()
    try:
        link.connect(HANG_S)
        link.send("POST", path, None, {"Connection": "Upgrade", "Upgrade": LINK_UPGRADE})
        taken = cast(socket.socket, link.connection.sock)
        # A proxy that carries no upgrade may say nothing, and a second try costs little.
        taken.settimeout(HANG_S if was_healthy else FIRST_UPGRADE_S)
        if (reply := read_upgrade_reply(taken)).status == 101:
            # Some proxies pass the 101 on, and nothing after it.
            taken.settimeout(HANG_S)
            taken.sendall(LINK_PROBE)
            if taken.recv(1) != LINK_PROBE:
                raise ConnectionError("the link has ended")
            link.connection.sock = None
            return taken
    except (OSError, http.client.HTTPException) as error:
        failure = no_reply(link, error, untouched=True)
    else:
        failure = refused(link, reply)
        if is_roosts(reply.data):
            raise failure
    # If the server answers other requests before and after a failure, a proxy is at fault.
    if not _is_healthy():
        raise failure
    if was_healthy:
        raise no_tunnel(link.url)
    return _open_tunnel_once(path, was_healthy=True)


def _is_healthy() -> bool:
    try:
        return bool(request_once("GET", SERVING_PATH, None, None, 0.0))
    except RoostError:
        return False
