"""The way from an action's container back to the server."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from roost.invoker.context import Controllers
from roost.invoker.relay import ApiRelay, first_url, needs_encrypting
from roost.wire.sockets import address_of, url_host


def way_back(gateway: str, controllers: Controllers) -> tuple[str, ApiRelay | None]:
    """Return the server's URL for one container, and the relay if that URL names one."""
    url = first_url(controllers)
    if gateway and (needs_encrypting(controllers) or _is_loopback(urlsplit(url).hostname or "")):
        with suppress(OSError):
            relay = ApiRelay(gateway, controllers)
            return relay.url, relay
    if needs_encrypting(controllers):
        # A rootless engine's gateway is not the node's. The controller's port takes TLS too.
        host, port = address_of(url)
        return f"https://{url_host(host)}:{port}", None
    return url, None


def is_own_address(address: str) -> bool:
    with suppress(OSError), socket.socket() as probe:
        probe.bind((address, 0))
        return True
    return False


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"
